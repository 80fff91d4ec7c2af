# shellcheck shell=bash
# The rows of tests/bench/peers, as guest cases that print samples.

# shellcheck disable=SC2034 # for the commit rows
TARGET=linux
# shellcheck source=failover-commits.sh
. "${BASH_SOURCE[0]%/*}/failover-commits.sh"

IOPS_ROUNDS=5

prepare() {
  local n
  TRANSPORT=$1
  for n in "${LINKS[@]}"; do link_keep_order "$n"; done # as any earlier RDMA row would leave them
  target_start "$1" "$1" "$1" "$1"
}

# The switch keeps "old" until the host has given up on it, sent it another way, and written "new".
row_ghost() {
  local host=$1 device=$DEVICE link=1 writes landed=0
  prepare "$2"
  if is_peer "$host"; then
    peer_attach "$host"
    device=$PEER_DEVICE link=3
  else
    volume_start 1 "2 priority=2" "${DEFAULT_TIMERS[@]}"
    await_status 'link(1) | in_use'
  fi
  block_put "$device" 100 start
  link_hold "$link"
  link_sent "$link"
  writes=$REPLY
  block_put "$device" 100 old
  link_sent_reaches "$link" $((writes + 4096)) || fail "the write did not go over link $link"
  block_put "$device" 100 new
  disk_count remote writes
  writes=$REPLY
  link_release "$link"
  ! eventually 2 has_written_since "$writes" || landed=1
  sample "$host" ghost_landed "$landed"
  if [[ $(block_get "$device" 100) == new ]]; then sample "$host" write_lost 0; else sample "$host" write_lost 1; fi
  if is_peer "$host"; then
    peer_detach "$host"
  else
    expect_equal "$(block_get "$device" 100)" new
    daemon_stop
    expect_equal "$(block_get /dev/remote 100)" new
  fi
}

# measure_iops HOST DEVICE: on CPU 0 where SPDK polls on CPU 1.
measure_iops() {
  local depth jobs=() cpus=0-1
  [[ $1 != spdk_host ]] || cpus=0
  for depth in 1 8; do jobs+=(--name="$depth" --iodepth="$depth" --stonewall); done
  # shellcheck disable=SC2016 # a variable of jq
  fio --filename="$2" --thread --eta=never --disk_util=0 --direct=1 --ioengine=libaio --bs=4k --rw=randrw \
    --rwmixread=70 --norandommap --size=16m --time_based --runtime=1 --unified_rw_reporting=1 \
    --cpus_allowed="$cpus" --output-format=json "${jobs[@]}" |
    gojq -r --arg sample "sample $TRANSPORT $1" '.jobs[] | "\($sample) iops_\(.jobname) \(.mixed.iops)"'
}

# One host after another, since SPDK's poller would take a CPU from the others.
row_iops() {
  local round host
  prepare "$1"
  volume_start 1 2 "${DEFAULT_TIMERS[@]}"
  for ((round = 0; round < IOPS_ROUNDS; round++)); do measure_iops nvpath "$DEVICE"; done
  daemon_stop
  for host in kernel spdk_host; do
    peer_attach "$host"
    for ((round = 0; round < IOPS_ROUNDS; round++)); do measure_iops "$host" "$PEER_DEVICE"; done
    peer_detach "$host"
  done
}

for transport in rdma tcp; do
  for host in nvpath kernel kernel_tuned spdk_host; do
    # On Soft-RoCE, SPDK's only thread blocks in the kernel as it gives a path up.
    [[ $host/$transport != spdk_host/rdma ]] || continue
    rounds_as_cases "commit_${host}_$transport" row_commit sqlite "$host" "$transport"
    rounds_as_cases "ghost_${host}_$transport" row_ghost "$host" "$transport"
  done
  eval "case_iops_$transport() { row_iops $transport; }"
  # shellcheck disable=SC2034 # for the runner
  TIME_LIMIT["iops_$transport"]=200
done
