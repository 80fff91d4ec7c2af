# shellcheck shell=bash
# The commit rows of tests/bench/failover, as guest cases that print samples: a database commits
# while the path in use turns into a black hole. The SETUP is nvpath, mirror, unlabelled or a peer.
# TARGET is linux or spdk.

# shellcheck source=failover-faults.sh
. "${BASH_SOURCE[0]%/*}/failover-faults.sh"
# shellcheck source=failover-databases.sh
. "${BASH_SOURCE[0]%/*}/failover-databases.sh"
# shellcheck source=peer-hosts.sh
. "${BASH_SOURCE[0]%/*}/peer-hosts.sh"

STRIKES_MAX=10

# The label's place is checked at once, and written after the first start's hold. The database is made
# meanwhile, without the fabric.
begin_volume() {
  config_write 1 2 "${DEFAULT_TIMERS[@]}" "$@"
  daemon_start
  await_status '.ready or .label.state == "claiming"' 60
}

mount_over_fabric() {
  if is_peer "$SETUP"; then
    peer_attach "$SETUP"
    mount "$PEER_DEVICE" "$MOUNT"
    return
  fi
  await_ready
  if [[ $SETUP == mirror ]]; then
    disk_add local $(($(</sys/block/remote/size) / 2048))
    config_write 1 2 "${DEFAULT_TIMERS[@]}" "mirror = /dev/local"
    ctl reload >/dev/null
    ctl mirror init "$VOLUME" --from remote >/dev/null
    await_in_sync
  fi
  blockdev --flushbufs "$DEVICE"
  mount "$DEVICE" "$MOUNT"
}

# A database that is starting only reads.
disk_writes_reach() { disk_count remote writes && ((REPLY >= $1)); }

await_commits() {
  disk_count remote writes
  await 60 disk_writes_reach $((REPLY + 20))
}

# The fault outlasts the load. The load outlasts the fence of 10.5 s, but not SPDK's of 35 s.
commit_through_black_hole() {
  local host=nvpath
  ! is_peer "$SETUP" || host=kernel
  "${DATABASE}_load_start"
  await_commits
  find_link_in_use "$host" 1.5
  : "${FIRST_STRUCK:=$EPOCHREALTIME}"
  strike "$IN_USE" loss 100%
  nap 6
  [[ $host == kernel ]] || ctl --json status >"$WORK/status.json"
  nap 5
  "${DATABASE}_load_stop"
}

# A peer keeps to one path, so whatever came next went into the black hole.
expect_peer_was_hit() {
  ((IN_USE_PERCENT >= 90)) || fail "link $IN_USE carried only $IN_USE_PERCENT% of the load"
  peer_lost_path "$SETUP" "$IN_USE" || fail "$SETUP did not lose its path over link $IN_USE"
}

# nvpath uses both paths, so the fault can meet a probe or a flush first. Only a swallowed write counts,
# and with a label only one whose blocks were then written again.
nvpath_was_hit() {
  # shellcheck disable=SC2016 # variables of jq
  gojq -e --arg struck "$(target_addr "$IN_USE")" --argjson before "$JOURNALLED" '.volumes[0]
    | .fenced_bytes > 0 and (.label == null or .label.journal_writes > $before)
      and (.paths[] | select(.traddr == $struck) | .state != "live")' "$WORK/status.json" >/dev/null
}

strike_until_hit() {
  for ((STRIKES = 1; STRIKES <= STRIKES_MAX; STRIKES++)); do
    is_peer "$SETUP" || JOURNALLED=$(status_query '.label.journal_writes // 0')
    commit_through_black_hole
    if is_peer "$SETUP"; then
      expect_peer_was_hit
      return
    fi
    ! nvpath_was_hit || return 0
    link_heal "$IN_USE"
    await_ready
    [[ $SETUP != mirror ]] || await_in_sync
  done
  fail "none of $STRIKES_MAX black holes swallowed part of a commit"
}

# Nothing that is only in memory gets written, and the target's disk is then read without the fabric.
crash_and_mount_remote() {
  "${DATABASE}_kill"
  xfs_io -x -c shutdown "$MOUNT"
  umount "$MOUNT"
  link_heal "$IN_USE"
  if [[ $SETUP == mirror ]]; then
    await_in_sync
    sample mirror "${TARGET}_${DATABASE}_demotions" "$(status_query .mirror.remote_demotions)"
  fi
  if is_peer "$SETUP"; then peer_detach "$SETUP"; else daemon_stop; fi
  if [[ $TARGET == spdk ]]; then kill "$SPDK_PID" && await 30 has_exited "$SPDK_PID"; else target_reset; fi
  [[ $SETUP != mirror ]] || cmp -n "${DISK_MIB[$DATABASE]}M" /dev/remote /dev/local
  mount /dev/remote "$MOUNT"
}

# check_and_print COMMITS-FOUND
check_and_print() {
  local acknowledged healthy longest
  read -r acknowledged healthy longest < <(awk -v struck="$FIRST_STRUCK" '
    { after = $5 + $6 / 1e6 >= struck; if ($3 > longest[after]) longest[after] = $3 }
    END { print NR, longest[0] / 1000, longest[1] / 1000 }' "$WORK"/commits.*)
  [[ $1 == "$acknowledged" ]] || fail "$acknowledged commits were acknowledged, but the disk holds $1"
  [[ $healthy != 0 && $longest != 0 ]] || fail "there were not commits both before and after the fault"
  sample "$SETUP" "${TARGET}_${DATABASE}_longest_ms" "$longest"
  sample "$SETUP" "${TARGET}_${DATABASE}_longest_before_ms" "$healthy"
  sample "$SETUP" "${TARGET}_${DATABASE}_commits" "$acknowledged"
  sample "$SETUP" "${TARGET}_${DATABASE}_strikes" "$STRIKES"
}

row_commit() {
  local found
  DATABASE=$1 SETUP=$2 TRANSPORT=$3
  arm_faults
  disk_add remote $((${DISK_MIB[$DATABASE]} + 12))
  target_start "$TRANSPORT" "$TRANSPORT" "$TRANSPORT" "$TRANSPORT"
  case $SETUP in
    nvpath | mirror) begin_volume ;;
    unlabelled) begin_volume "label = no" ;;
  esac
  "${DATABASE}_create" /dev/remote
  umount "$MOUNT"
  mount_over_fabric
  "${DATABASE}_start"
  strike_until_hit
  crash_and_mount_remote
  found=$("${DATABASE}_count")
  check_and_print "$found"
}

# rounds_as_cases NAME COMMAND...: each round is a case, so that its connections and data are fresh.
rounds_as_cases() {
  local round
  for ((round = 1; round <= ROUNDS; round++)); do
    eval "case_$1_$round() { ${*:2}; }"
    # shellcheck disable=SC2034 # for the runner
    TIME_LIMIT["$1_$round"]=450
  done
}

commit_cases() {
  local row
  for row in {sqlite,postgres}_{nvpath,mirror,unlabelled,kernel}_{rdma,tcp}; do
    rounds_as_cases "commit_$row" row_commit "${row//_/ }"
  done
}
