# shellcheck shell=bash
# The raw-device rows of tests/bench/failover, as guest cases that print samples. nvpath and Linux's
# initiator keep their defaults, and take turns on one namespace.

# shellcheck source=failover-faults.sh
. "${BASH_SOURCE[0]%/*}/failover-faults.sh"

REGION_MIB=256
HOT_BLOCKS=(--size=64k)

# prepare TRANSPORT: nvpath's first start waits out one hold, which passes while Linux is measured.
prepare() {
  TRANSPORT=$1
  arm_faults
  disk_add remote $((2 * REGION_MIB + 1)) # and the label
  target_start "$1" "$1" "$1" "$1"
  config_write 1 2 "${DEFAULT_TIMERS[@]}"
  daemon_start
  await_status '.ready or .label.state == "claiming"' 60 # before Linux writes to the blank namespace
}

# attach HOST: fresh connections, with no memory of earlier faults. Sets TARGET_DEVICE.
attach() {
  if [[ $1 == nvpath ]]; then
    await_ready
    daemon_stop
    daemon_start
    await_ready
    TARGET_DEVICE=$DEVICE
  else
    kernel_connect 3 "$TRANSPORT"
    kernel_connect 4 "$TRANSPORT"
    TARGET_DEVICE=$KERNEL_DEVICE
  fi
}

detach() { [[ $1 == nvpath ]] || kernel_disconnect; }

# measure_start SECONDS [FIO-OPTION]...: fio visits no block twice until it has visited them all.
measure_start() {
  fio --name=bench --filename="$TARGET_DEVICE" --thread --eta=never --disk_util=0 --direct=1 \
    --ioengine=libaio --iodepth=8 --bs=4k --rw=randrw --rwmixread=70 --size="${REGION_MIB}m" \
    --ramp_time=500ms --time_based --runtime="$1" --randseed="$RANDOM" --lat_percentiles=1 \
    --unified_rw_reporting=1 --output-format=json --output="$WORK/fio.json" "${@:2}" &
  FIO_PID=$!
}

# measure_end HOST FIGURE=iops|p99|longest...
measure_end() {
  local figure filter=''
  for figure in "${@:2}"; do filter+=", \"sample $TRANSPORT $1 ${figure%=*} \\(.${figure#*=})\""; done
  wait "$FIO_PID"
  gojq -r '.jobs[0].mixed | {iops, p99: (.lat_ns.percentile["99.000000"] / 1e6),
    longest: (.lat_ns.max / 1e6)} | empty'"$filter" "$WORK/fio.json"
}

row_healthy() {
  local host
  prepare "$1"
  for host in kernel nvpath; do
    attach "$host"
    measure_start 5
    measure_end "$host" iops=iops p99_ms=p99 longest_ms=longest
    detach "$host"
  done
  sample nvpath retried_percent "$(status_query '100 * .early_retries / .commands')"
}

# This load has a region of its own, clear of the blocks that the fault left fenced.
time_return() {
  local began before
  measure_start 50 --offset="${REGION_MIB}m" >/dev/null
  await_load nvpath
  nap "0.$((RANDOM % 10))" # so that the repair does not keep step with the reconnects
  link_sent "$IN_USE"
  before=$REPLY began=${EPOCHREALTIME/./}
  link_heal "$IN_USE"
  POLL_INTERVAL=0.05 await 40 link_sent_reaches "$IN_USE" $((before + 64 * 1024))
  sample nvpath restored_ms $(((${EPOCHREALTIME/./} - began) / 1000))
  kill "$FIO_PID"
  wait "$FIO_PID" || :
  expect_status "link($IN_USE).reconnects > 0"
}

row_black_hole() {
  local round host
  prepare "$1"
  for ((round = 0; round < ROUNDS; round++)); do
    for host in kernel nvpath; do
      attach "$host"
      measure_start 4
      find_link_in_use "$host" 1
      strike "$IN_USE" loss 100%
      measure_end "$host" black_hole_ms=longest black_hole_p99_ms=p99
      if [[ $host == nvpath ]]; then time_return; else link_heal "$IN_USE"; fi
      detach "$host"
    done
  done
}

# paced_p99 HOST FIGURE DELAY: the healthy run sets a delay of 0, so that both pass through netem.
paced_p99() {
  measure_start 5 --rate_iops=140,60
  find_link_in_use "$1" 0.7
  strike "$IN_USE" delay "$3"
  measure_end "$1" "$2=p99"
}

paced_pair() {
  attach "$1"
  paced_p99 "$1" healthy_p99_ms 0ms
  link_heal "$IN_USE"
  paced_p99 "$1" slow_p99_ms 25ms
  link_heal "$IN_USE"
  detach "$1"
}

row_slow_path() {
  local round
  prepare "$1"
  paced_pair kernel
  for ((round = 0; round < ROUNDS; round++)); do paced_pair nvpath; done
}

# Prints the longest I/O of each 0.1 s, and when that was, counted from the fault.
row_trace() {
  local host struck
  prepare "$1"
  for host in kernel nvpath; do
    attach "$host"
    measure_start 14 --rate_iops=140,60 --write_lat_log="$WORK/trace" --log_unix_epoch=1
    find_link_in_use "$host" 2
    struck=$EPOCHREALTIME
    strike "$IN_USE" loss 100%
    measure_end "$host" trace_longest_ms=longest
    # shellcheck disable=SC2016 # variables of jq
    gojq -nRr --arg sample "sample $TRANSPORT $host" --argjson struck "$struck" '
      [inputs / ", " | {at: (((.[0] | tonumber) / 100 - $struck * 10 | ceil) / 10), ms: ((.[1] | tonumber) / 1e6)}]
      | group_by(.at)[] | max_by(.ms) | "\($sample) trace_at_s \(.at)", "\($sample) trace_ms \(.ms)"' \
      "$WORK/trace_lat.1.log"
    link_heal "$IN_USE"
    detach "$host"
  done
}

# Only writes, so that the black hole is sure to swallow one.
row_fenced_block() {
  prepare "$1"
  await_ready
  TARGET_DEVICE=$DEVICE
  measure_start 3 "${HOT_BLOCKS[@]}" --rw=randwrite
  find_link_in_use nvpath 1
  strike "$IN_USE" loss 100%
  measure_end nvpath fenced_ms=longest
  link_heal "$IN_USE"
}

row_mirror() {
  TRANSPORT=$1 TARGET_DEVICE=$DEVICE
  arm_faults
  disk_add remote 8
  target_start "$1" "$1"
  mirror_start 1 2 "${DEFAULT_TIMERS[@]}" >/dev/null
  measure_start 4 "${HOT_BLOCKS[@]}"
  find_link_in_use nvpath 1
  strike "$IN_USE" loss 100%
  strike $((3 - IN_USE)) loss 100%
  measure_end nvpath mirror_ms=longest
  link_heal 1 2
  await_in_sync
  expect_copies_equal
}

for row in healthy black_hole slow_path trace fenced_block mirror; do
  for transport in rdma tcp; do
    eval "case_${row}_$transport() { row_$row $transport; }"
    # shellcheck disable=SC2034 # for the runner
    TIME_LIMIT["${row}_$transport"]=$((60 + 60 * ROUNDS))
  done
done
