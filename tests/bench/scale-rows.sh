# shellcheck shell=bash
# shellcheck disable=SC2034,SC2153 # tests/guest/run and lib/ read and set these variables
# shellcheck disable=SC2016 # jq programs
# The rows of tests/bench/scale, as guest cases. They print "sample SETTING FIGURE VALUE" lines.

GUEST_OPTIONS='-m 8G'
TIME_LIMIT["count"]=400
TIME_LIMIT["memory"]=200
TIME_LIMIT["start"]=600
TIME_LIMIT["scrapes"]=$((90 + 60 * ROUNDS))
TIME_LIMIT["neighbour"]=$((90 + 60 * ROUNDS))
METRICS=http://127.0.0.1:14420/metrics
DISK_MIB=8 # the least that gets a label
REQUESTS=4
BATCHES=7

sample() { echo "sample $*"; }

# volume_add NAME: a subsystem of its own. Add the ports afterwards.
volume_add() {
  disk_add "remote-$1" "$DISK_MIB"
  subsystem_add "/dev/remote-$1" "$NQN.$1"
}

# volume_configure NAME LINE...: with the product's timers, in place of the tests' short ones.
volume_configure() {
  VOLUME=$1 config_volume "nqn = $NQN.$1" "keep-alive-tmo = 2s" "quiesce-time = 2s" "${@:2}"
}

# The unit's watchdog wakes every worker, which is part of the cost of idling.
daemon_start_watched() { WATCHDOG_USEC=10000000 daemon_start; }

# all_show CONDITION
all_show() {
  expect_daemon_alive
  [[ $(trap - ERR && ctl --json status 2>/dev/null | gojq ".volumes and all(.volumes[]; $1)") == true ]]
}

await_all() { POLL_INTERVAL=0.5 await 240 all_show "$1"; }
CONNECTED='(.paths | length == 4) and all(.paths[]; .state == "live")'
HEALTHY="$CONNECTED"' and .ready and .fenced_bytes == 0 and (.mirror.complete // "both") == "both"'

# These set REPLY.
microseconds() { REPLY=${EPOCHREALTIME/./}; }
control_thread_ns() { read -r REPLY _ <"/proc/$DAEMON_PID/schedstat"; }

page_faults() { read -r _ _ _ _ _ _ _ _ _ REPLY _ <"/proc/$DAEMON_PID/stat"; }

# How often the daemon's threads have gone to sleep.
sleeps() {
  local thread sum=0
  for thread in "/proc/$DAEMON_PID"/task/*; do
    [[ ! $(<"$thread/status") =~ [[:space:]]voluntary_ctxt_switches:[[:space:]]+([0-9]+) ]] ||
      sum=$((sum + BASH_REMATCH[1]))
  done
  REPLY=$sum
}

resident_kib() {
  [[ $(<"/proc/$DAEMON_PID/status") =~ VmRSS:[[:space:]]+([0-9]+) ]]
  REPLY=${BASH_REMATCH[1]}
}

# The count of volumes

# configure_mirrored COUNT [LINE]...
configure_mirrored() {
  local i
  : >"$CONFIG"
  for ((i = 1; i <= $1; i++)); do volume_configure "v$i" "mirror = /dev/local-v$i" 1 2 3 4 "${@:2}"; done
}

# prepare_mirrored COUNT [LINE]...: a volume's very first start waits out a fixed hold, so that one
# is not measured.
prepare_mirrored() {
  local i
  for ((i = 1; i <= $1; i++)); do
    volume_add "v$i"
    disk_add "local-v$i" "$DISK_MIB"
  done
  for i in "${LINKS[@]}"; do port_add "$i" rdma; done
  configure_mirrored "$@"
  daemon_start
  await_all "$CONNECTED"
  for ((i = 1; i <= $1; i++)); do ctl mirror init "v$i" --from remote >/dev/null; done
  await_all "$HEALTHY"
  daemon_stop
}

devices_reach() {
  local links=(/dev/nvpath/v*)
  [[ -b ${links[0]} ]] && ((${#links[@]} >= $1))
}

measure_start() {
  local began
  configure_mirrored "$1"
  microseconds && began=$REPLY
  daemon_start_watched
  POLL_INTERVAL=0.05 await 90 devices_reach 1
  microseconds && sample "$1" first_device_ms $(((REPLY - began) / 1000))
  POLL_INTERVAL=0.05 await 240 devices_reach "$1"
  microseconds && sample "$1" start_ms $(((REPLY - began) / 1000))
  daemon_cpu_time && sample "$1" start_cpu_ms $((REPLY * 10))
  await_all "$HEALTHY"
}

# measure_idle COUNT SECONDS: also sets IDLE_NS_PER_MS, the control thread's share.
measure_idle() {
  local began ticks control slept elapsed_ms
  sleeps && slept=$REPLY
  microseconds && began=$REPLY
  daemon_cpu_time && ticks=$REPLY
  control_thread_ns && control=$REPLY
  nap "$2"
  microseconds && elapsed_ms=$(((REPLY - began) / 1000))
  control_thread_ns && IDLE_NS_PER_MS=$(((REPLY - control) / elapsed_ms))
  daemon_cpu_time && sample "$1" idle_cpu_ppm $(((REPLY - ticks) * 10000000 / elapsed_ms))
  sleeps && sample "$1" idle_wake_ups_per_minute $(((REPLY - slept) * 60000 / elapsed_ms))
}

# scrape TIMES
scrape() {
  local i
  for ((i = 0; i < $1; i++)); do echo "url = $METRICS"; done >"$WORK/urls"
  curl -sS --fail --fail-early --noproxy '*' --config "$WORK/urls" >/dev/null
}

ask_status() {
  local i
  for ((i = 0; i < $1; i++)); do ctl --json status >/dev/null; done
}

# measure_requests COUNT NAME COMMAND: the control thread's time for one, beyond its idling.
measure_requests() {
  local began control faults idling
  page_faults && faults=$REPLY
  microseconds && began=$REPLY
  control_thread_ns && control=$REPLY
  "$3" "$REQUESTS"
  microseconds && idling=$(((REPLY - began) * IDLE_NS_PER_MS / 1000))
  control_thread_ns && sample "$1" "$2_cpu_us" $(((REPLY - control - idling) / REQUESTS / 1000))
  page_faults && sample "$1" "$2_faults" $(((REPLY - faults) / REQUESTS))
}

# load SECONDS DEVICES [FIO-OPTION]...: 4k 70/30, unless the options say otherwise.
load() {
  fio --name=load --filename="$2" --thread --direct=1 --ioengine=libaio --iodepth=8 --bs=4k \
    --rw=randrw --rwmixread=70 --time_based --runtime="$1" --eta=never --disk_util=0 \
    --output-format=json --output="$WORK/fio.json" "${@:3}"
}

# Whole buffers, and as many on each CPU as its worker takes.
FILLING=(--bs=128k --iodepth=64 --numjobs=2 --cpus_allowed=0-1 --cpus_allowed_policy=split)

measure_memory() {
  local devices
  printf -v devices %s: /dev/nvpath/v*
  load 2 "${devices%:}" "${FILLING[@]}"
  resident_kib && sample "$1" memory_kib "$REPLY"
}

measure_memory_over_time() {
  local fio i
  load 15 /dev/nvpath/v1 --iodepth=32 &
  fio=$!
  for ((i = 0; i < 5; i++)); do
    nap 3
    resident_kib && sample 1 loaded_memory_kib "$REPLY"
  done
  wait "$fio"
}

# measure_count COUNT IDLE-SECONDS
measure_count() {
  local batch
  measure_start "$1"
  scrape 1 # the first allocates what the others reuse
  nap 11 # NIC counters are read every second for ten after the last I/O
  measure_idle "$1" "$2"
  for ((batch = 0; batch < BATCHES; batch++)); do
    measure_requests "$1" scrape scrape
    measure_requests "$1" status ask_status
  done
  measure_memory "$1"
  (($1 > 1)) || measure_memory_over_time
  daemon_stop
}

case_count() {
  prepare_mirrored 20
  measure_count 1 30 # the longest period of any timer
  measure_count 5 5
  measure_count 20 5
}

case_start() {
  local count began
  prepare_mirrored 64 "max-io-size = 16KiB" # which is quicker
  for count in 1 16 64; do
    measure_start "$count"
    microseconds && began=$REPLY
    daemon_stop
    microseconds && sample "$count" stop_ms $(((REPLY - began) / 1000))
  done
}

# measure_further SETTING LINE...
measure_further() {
  local count devices resident=()
  for count in 1 3; do
    # Or this load would demote the remote, and measure the local disk.
    configure_mirrored "$count" "mirror-timeout = 1min" "${@:2}"
    daemon_start
    await_all "$HEALTHY"
    printf -v devices %s: /dev/nvpath/v*
    load 2 "${devices%:}" "${FILLING[@]}"
    resident_kib && resident+=("$REPLY")
    ((count > 1)) ||
      gojq -er --arg setting "$1" '.jobs | "sample \($setting) filling_kib_per_s \(map(.read.bw + .write.bw) | add)"' \
        "$WORK/fio.json"
    daemon_stop
  done
  sample "$1" further_kib $(((resident[1] - resident[0]) / 2))
}

case_memory() {
  prepare_mirrored 3
  measure_further 128KiB
  measure_further 32KiB "max-io-size = 32KiB"
  measure_further 16KiB "max-io-size = 16KiB"
  measure_further shallow "max-io-size = 16KiB" "queue-depth = 32"
}

# A neighbour

OWN_LINKS=(5 6 7 8) # of the volume that stalls

# has_in_flight VOLUME
has_in_flight() {
  local device reads writes
  for device in /dev/ublkb*; do [[ ! $device -ef /dev/nvpath/$1 ]] || break; done
  read -r reads writes <"/sys/block/${device##*/}/inflight"
  ((reads + writes > 0))
}

# measure_beside SETTING: the run spans the loss of a stalled volume's connections and its first
# attempts to reconnect.
measure_beside() {
  "begin_$1"
  load 4 /dev/nvpath/busy --ramp_time=1 --lat_percentiles=1 --unified_rw_reporting=mixed
  "end_$1"
  gojq -er --arg setting "$1" '.jobs[0] | select(.error == 0) | .mixed
    | "sample \($setting) iops \(.iops)",
      "sample \($setting) p99_us \(.lat_ns.percentile["99.000000"] / 1000)"' "$WORK/fio.json"
}

begin_alone() { :; }
end_alone() { :; }

begin_stalled() {
  local n
  for n in "${OWN_LINKS[@]}"; do link_fault "$n" loss 100%; done
  dd if=/dev/zero of=/dev/nvpath/stalled bs=4M count=1 oflag=direct status=none &
  BESIDE=$!
  POLL_INTERVAL=0.05 await 30 has_in_flight stalled
}

end_stalled() {
  has_in_flight stalled || fail "the stalled volume has no I/O pending"
  link_heal "${OWN_LINKS[@]}"
  wait "$BESIDE"
  await_all "$CONNECTED"
}

# One curl serves every round, since its start costs more than many scrapes. It is stopped between
# them, and goes on at the same pace.
begin_scraped() { kill -CONT "$BESIDE"; }
end_scraped() { kill -STOP "$BESIDE" || fail "the scrapes ended early"; }

start_neighbours() {
  local n
  volume_add busy
  volume_add stalled
  for n in "${OWN_LINKS[@]}"; do link_add "$n"; done
  for n in "${LINKS[@]}" "${OWN_LINKS[@]}"; do port_add "$n" rdma; done
  volume_configure busy "${LINKS[@]}"
  volume_configure stalled "${OWN_LINKS[@]}"
  daemon_start_watched
  await_all "$HEALTHY"
}

case_neighbour() {
  local round
  start_neighbours
  for ((round = 0; round < ROUNDS; round++)); do
    measure_beside alone
    measure_beside stalled
  done
}

begin_unscraped() { :; }
end_unscraped() { :; }

case_scrapes() {
  local round batch
  start_neighbours
  curl -sS --fail --fail-early --noproxy '*' --rate 1/s -w '%{stderr}%{http_code}\n' \
    "$METRICS?[1-10000]" >/dev/null 2>"$WORK/scrapes" &
  BESIDE=$!
  defer kill -KILL "$BESIDE"
  await 30 grep -q 200 "$WORK/scrapes"
  for ((round = 0; round < ROUNDS; round++)); do
    measure_beside scraped
    measure_beside unscraped
  done
  (($(grep -c 200 "$WORK/scrapes") >= 4 * ROUNDS)) || fail "there was not a scrape every second"
  measure_idle busy 2
  for ((batch = 0; batch < BATCHES; batch++)); do measure_requests busy scrape scrape; done
}
