# shellcheck shell=bash
# The rows of tests/bench/two-nodes, as guest cases that print samples. Each node has a RAM disk, and
# a port on each of links 1 and 2. The SETUP is nvpath, md or failfast.

# shellcheck source=failover-faults.sh
. "${BASH_SOURCE[0]%/*}/failover-faults.sh"
# shellcheck source=failover-databases.sh
. "${BASH_SOURCE[0]%/*}/failover-databases.sh"

DISK_MIB["sqlite"]=16
OUTAGE_MIN=5
OUTAGE_MAX=12 # untuned, Linux keeps I/O waiting for ctrl_loss_tmo, which is 600 s
COMMITS=${WORK:-}/commits.sqlite
ARRAY=/dev/md0

# nvpath

nvpath_is_whole() {
  await_in_sync
  await_status 'every_path(live) and (.copies[0] | every_path(live) and .fenced_bytes == 0)
    and .fenced_bytes == 0' 60
}

nvpath_start() {
  config_write 1 2 "${DEFAULT_TIMERS[@]}" "mirror = copy:node2"
  { echo "[copy node2]" && node2_keys; } >>"$CONFIG"
  daemon_start
  await_status 'every_path(live) and (.copies[0] | every_path(live))'
  ctl mirror init "$VOLUME" --from remote >/dev/null
  nvpath_is_whole
  await_ready
  MIRROR_DEVICE=$DEVICE
}

nvpath_has_lost() {
  local survivor=([1]=node2 [2]=remote)
  status_is ".mirror.complete == \"${survivor[$1]}\""
}

nvpath_mend() { nvpath_is_whole; }

nvpath_is_undisturbed() { status_is '.mirror | .remote_demotions + .local_demotions == 0'; }

# md RAID1

# The short reconnect_delay only saves time: no figure includes a node's return.
md_start() {
  local node n nqns=([1]=$NQN [2]=$NQN2) options=reconnect_delay=1 flags=()
  [[ $SETUP == md ]] || options+=,keep_alive_tmo=2,fast_io_fail_tmo=0 flags=(--failfast)
  modprobe -a raid1 "nvme-$TRANSPORT"
  for node in 1 2; do
    for n in 1 2; do
      echo "transport=$TRANSPORT,traddr=$(node_addr "$node" "$n"),trsvcid=4420,nqn=${nqns[node]},$options" \
        >/dev/nvme-fabrics
    done
    await 10 kernel_device_of "${nqns[node]}"
    MEMBERS[node]=$REPLY
  done
  export MDADM_NO_UDEV=1
  mdadm --quiet --create "$ARRAY" --run --level=1 --raid-devices=2 --metadata=1.2 --bitmap=internal \
    --assume-clean "${flags[@]}" "${MEMBERS[@]}"
  defer mdadm --quiet --stop "$ARRAY"
  MIRROR_DEVICE=$ARRAY
}

md_has_lost() { [[ $(<"/sys/block/${ARRAY##*/}/md/dev-${MEMBERS[$1]##*/}/state") == *faulty* ]]; }

md_is_whole() { [[ $(<"/sys/block/${ARRAY##*/}/md/degraded") == 0 ]]; }

controllers_are_live() {
  local state
  for state in /sys/class/nvme/*/state; do [[ $(<"$state") == live ]] || return; done
}

md_mend() {
  await 60 controllers_are_live
  ! md_has_lost "$1" || mdadm --quiet "$ARRAY" --re-add "${MEMBERS[$1]}"
  await 60 md_is_whole
}

md_is_undisturbed() { md_is_whole && ! dmesg | grep -E 'nvme.*(error recovery|timeout)'; }

# Measuring

# A RAM disk allocates a page on its first write, and has nothing to copy for a read before that.
measure_iops() {
  local depth
  dd if=/dev/zero of="$MIRROR_DEVICE" bs=1M count=8 oflag=direct status=none
  for depth in 1 8; do
    fio --name=bench --filename="$MIRROR_DEVICE" --thread --eta=never --disk_util=0 --direct=1 \
      --ioengine=libaio --iodepth="$depth" --bs=4k --rw=randrw --rwmixread=70 --size=8m \
      --ramp_time=1 --time_based --runtime=3 --unified_rw_reporting=1 --output-format=json \
      --output="$WORK/fio.json"
    sample "$SETUP" "iops_$depth" "$(gojq .jobs[0].mixed.iops "$WORK/fio.json")"
  done
  "${HOST}_is_undisturbed" || fail "a copy or a path was lost without a fault"
}

# Whether another commit ends within a second. It starts no process, which would delay one.
commits_go_on() {
  mapfile -u "$NEW_COMMITS"
  eventually 1 read -r -u "$NEW_COMMITS"
}

# measure_death NODE: a commit that still waits at the end of the outage gives only a lower bound.
measure_death() {
  local struck ended waiting=0 longest
  sqlite_load_start
  await 30 commits_go_on
  nap 1
  struck=$EPOCHREALTIME
  node_silence "$1" >&"$FAULTS"
  nap "$OUTAGE_MIN"
  eventually $((OUTAGE_MAX - OUTAGE_MIN - 1)) commits_go_on || waiting=1
  ended=$EPOCHREALTIME
  if ((waiting)); then
    node_return "$1"
    sqlite_load_stop
  else
    sqlite_load_stop
    "${HOST}_has_lost" "$1" || fail "commits went on, but node $1 was not given up"
    node_return "$1"
  fi
  longest=$(awk -v struck="$struck" -v ended="$ended" '
    { end = $5 + $6 / 1e6; start = end - $3 / 1e6 }
    end > ended { end = ended }
    end >= struck && end - start > longest { longest = end - start }
    END { print longest * 1000 }' "$COMMITS")
  sample "$SETUP" "node$1_longest_ms" "$longest"
  sample "$SETUP" "node$1_still_waiting" "$waiting"
  "${HOST}_mend" "$1"
}

row() {
  SETUP=$1 TRANSPORT=$2 HOST=${1/failfast/md} MEMBERS=()
  modprobe -a sch_ingress cls_flower act_gact # now, and not in the midst of a commit
  arm_faults
  disk_add remote 20
  disk_add second 20
  target_start "$TRANSPORT" "$TRANSPORT"
  node2_start /dev/second "$TRANSPORT" "$TRANSPORT"
  "${HOST}_start"
  [[ $SETUP == failfast ]] || measure_iops # the flag changes nothing while all is well
  sqlite_create "$MIRROR_DEVICE"
  : >"$COMMITS"
  exec {NEW_COMMITS}<"$COMMITS"
  measure_death 1
  measure_death 2
  umount "$MOUNT"
  mount "$MIRROR_DEVICE" "$MOUNT"
  expect_equal "$(sqlite_count)" "$(wc -l <"$COMMITS")"
}

for setup in nvpath md failfast; do
  for transport in rdma tcp; do
    eval "case_${setup}_$transport() { row $setup $transport; }"
    # shellcheck disable=SC2034 # for the runner
    TIME_LIMIT["${setup}_$transport"]=240
  done
done
