# shellcheck shell=bash
# The soak's loads, and the checks of their data.
#
# A raw volume has 6 MiB that every round rewrites, then the ledger, then 2 MiB that nothing touches.
# A round would hide what an earlier one lost on the copy that was not being read. The ledger's
# sectors are written only once in a soak, so such a loss stays there until the last check.

FIO_LOAD=(--size=6m --bssplit=512/10:4k/60:20k/20:64k/8:260k/2)
FIO_PACE=--rate=640k # fio would reckon rate_iops in blocks of the smallest size
XFS_FIO_LOAD=("${FIO_LOAD[@]}" "$FIO_PACE" --fallocate=none --fsync=32)
XFS_ROUNDS_KEPT=3
LEDGER_IOPS=4
HOLDERS=()

# loads_plan SECONDS: sets the raw volumes' layout, with a ledger that lasts for so long.
loads_plan() {
  local mib=$(($1 * LEDGER_IOPS / 2048 + 1))
  # In a larger namespace, a label can start only at a multiple of up to 32 MiB.
  ((mib + 8 <= 64)) || mib=$(((mib + 8 + 31) / 32 * 32 - 8))
  LEDGER=(--offset=6m --size="${mib}m" --bssplit=512/100 --iodepth=1)
  COLD_AT_MIB=$((6 + mib))
  RAW_MIB=$((COLD_AT_MIB + 2))
}

# tallied LOAD FIO-COMMAND...: adds "WRITES READS SLOWEST-MS" to $WORK/LOAD.tally, and each I/O
# of a second or more to the timeline. Every read is one that fio verifies.
tallied() {
  local report writes=.write.total_ios log=(--write_lat_log="$WORK/$1" --log_unix_epoch=1)
  [[ $2 != fio_verify ]] || writes=0 # fio counts those that it skips
  # fio aborts if it logs a long verifying pass. This one comes after the faults.
  [[ $1/$2 != *-ledger/fio_verify ]] || log=()
  "${@:2}" --output-format=json --output="$WORK/$1.json" "${log[@]}"
  if ((${#log[@]})); then
    awk -F, -v volume="${1%-ledger}" '$2 >= 1e9 { printf "io %.0f %.0f %s\n", $1 - $2 / 1e6, $1, volume; fflush() }' \
      "$WORK/$1_lat.1.log" >>"$TIMELINE"
    rm "$WORK/$1"_*lat.1.log
  fi
  report=$(<"$WORK/$1.json")
  gojq -er '.jobs[0] | select(.error == 0) | ['"$writes"', .read.total_ios,
    ([.read, .write, .sync | .lat_ns.max] | max / 1e6 | floor)] | join(" ")' \
    <<<"{${report#*\{}" >>"$WORK/$1.tally"
}

# raw_round NAME ROUND: the second pass finds an old write that has landed on a newer one.
raw_round() {
  tallied "$1" fio_round "$2" "/dev/nvpath/$1" "${FIO_LOAD[@]}" "$FIO_PACE"
  tallied "$1" fio_verify "$2" "/dev/nvpath/$1" "${FIO_LOAD[@]}"
}

# xfs_verify ROUND
xfs_verify() {
  tallied xfs fio_verify "$1" "$MOUNT/$1/direct" "${FIO_LOAD[@]}"
  expect_content "$MOUNT/$1/buffered" "$WORK/cold"
}

# xfs_round NAME ROUND: new files, in place of the oldest.
xfs_round() {
  local oldest=$(($2 - XFS_ROUNDS_KEPT))
  mkdir "$MOUNT/$2"
  cp "$WORK/cold" "$MOUNT/$2/buffered"
  tallied xfs fio_round "$2" "$MOUNT/$2/direct" "${XFS_FIO_LOAD[@]}"
  ((oldest > 0)) || return 0
  xfs_verify "$oldest"
  rm -r "${MOUNT:?}/$oldest"
}

# rounds_start NAME FUNCTION: a load for load_stop. It leaves its last round in $WORK/NAME.round.
rounds_start() {
  echo 0 >"$WORK/$1.round"
  (
    renice 10 "$BASHPID" >/dev/null # the faults must not wait for the CPU
    for ((round = 1; ; round++)); do
      "$2" "$1" "$round" >"$WORK/load-$1.log" 2>&1
      echo "$round" >"$WORK/$1.round"
      [[ ! -e $WORK/$1.stop ]] || break
    done
  ) &
  LOAD_PIDS[$1]=$!
}

declare -A ROUND_SEEN

has_ended_a_round() {
  expect_loads_running
  REPLY=$(<"$WORK/$1.round")
  ((REPLY > ${ROUND_SEEN[$1]:-0}))
}

# One I/O that never ends stops the rounds, while the ledger makes the volume look busy.
await_rounds() {
  local name
  for name in "${VOLUMES[@]}"; do
    POLL_INTERVAL=0.5 await "$PATIENCE" has_ended_a_round "$name"
    ROUND_SEEN[$name]=$REPLY
  done
}

# ledger_start NAME: a load for load_stop, which checks nothing until ledger_verify.
ledger_start() {
  local load=$1-ledger
  tallied "$load" fio_round 0 "/dev/nvpath/$1" "${LEDGER[@]}" --rate_iops="$LEDGER_IOPS" \
    --do_verify=0 --verify_backlog=0 --trigger-file="$WORK/$load.stop" >"$WORK/load-$load.log" 2>&1 &
  LOAD_PIDS["$load"]=$!
}

# ledger_verify NAME DEVICE
ledger_verify() {
  local writes reads
  read -r writes _ <"$WORK/$1-ledger.tally"
  tallied "$1-ledger" fio_verify 0 "$2" "${LEDGER[@]}" --io_size=$((writes * 512))
  read -r _ reads _ < <(tail -n 1 "$WORK/$1-ledger.tally")
  ((writes > 0 && reads == writes)) || fail "$reads of the ledger's $writes writes were checked"
}

# A restart removes a device that nobody has open, and fio would then make a file of its name.
hold_open() {
  { sleep infinity & } 3<"$1"
  HOLDERS+=($!)
}

loads_stop() {
  load_stop
  kill "${HOLDERS[@]}"
  wait "${HOLDERS[@]}" 2>/dev/null || :
}

loads_start() {
  local name
  for name in "${RAW[@]}"; do
    hold_open "/dev/nvpath/$name"
    rounds_start "$name" raw_round
    ledger_start "$name"
  done
  rounds_start xfs xfs_round
}

# XFS retries some failed writes in silence, and the daemon repairs a write that outlived its fence.
expect_no_hidden_damage() {
  refute grep -E 'error, dev ublkb|XFS .*([Ee]rror|[Cc]orrupt|[Ss]hut)|BUG:|Oops' "$KERNEL_LOG"
  refute grep 'differed at byte' "$DAEMON_LOG"
}

# With the daemon stopped: everything that was acknowledged is on the target's own disks.
expect_data_on_target() {
  local name round last
  for name in "${MIRRORED[@]}"; do expect_copies_equal "/dev/remote-$name" "/dev/local-$name"; done
  for name in "${RAW[@]}"; do
    tallied "$name" fio_verify "$(<"$WORK/$name.round")" "/dev/remote-$name" "${FIO_LOAD[@]}"
    ledger_verify "$name" "/dev/remote-$name"
    dd if="/dev/remote-$name" bs=1M skip="$COLD_AT_MIB" count=2 iflag=direct status=none |
      cmp - "$WORK/cold"
  done
  xfs_repair -n /dev/remote-xfs
  mount -t xfs /dev/remote-xfs "$MOUNT" # fio opens for writing even to verify
  expect_content "$MOUNT/cold" "$WORK/cold"
  last=$(<"$WORK/xfs.round")
  for ((round = last; round > 0 && round > last - XFS_ROUNDS_KEPT; round--)); do
    xfs_verify "$round"
  done
  umount "$MOUNT"
}

loads_report() {
  local name
  printf '%-16s %10s %15s %14s\n' volume writes 'reads verified' 'longest pause'
  for name in "${VOLUMES[@]}"; do
    awk -v name="$name" '{ writes += $1; reads += $2; if ($3 > pause) pause = $3 }
      END { printf "%-16s %10d %15d %12.1f s\n", name, writes, reads, pause / 1000 }' \
      "$WORK/$name"*.tally
  done
  echo
  gojq -nRr -f "${BASH_SOURCE[0]%/*}/pauses.jq" "$TIMELINE" "$DAEMON_LOG"
}
