# shellcheck shell=bash
# Whether it is the network, the target's disk or the mirror's that is slow.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="each_slow_part_is_named"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

# Unlike log_has, on one line.
is_logged() { grep -q "$1" "$DAEMON_LOG"; }

# doctor_says CHECK REGEX
doctor_says() {
  ctl --json doctor >doctor.json || :
  expect_match "$(gojq -r ".checks[] | select(.check == \"$1\") | [.result, .value, .remedy] | @tsv" doctor.json)" "$2"
}

TIME_LIMIT["each_slow_part_is_named"]=240
case_each_slow_part_is_named() {
  faulty_add remote 8
  faulty_add local 8
  subsystem_add /dev/mapper/remote
  port_add 1 tcp
  mirror_begin remote 1 "mirror = /dev/mapper/local" "mirror-timeout = 10s" "rollback = observe" \
    "baseline-read = 120ms" "baseline-write = 120ms" "rollback-window = 1s" "rollback-after = 15s"
  await_in_sync
  fio --name=load --filename="$DEVICE" --thread --eta=never --direct=1 --ioengine=libaio \
    --rw=randrw --iodepth=48 --rate_iops=100 --time_based --runtime=1h >fio.log &
  local load=$!
  await_status '.paths[0].round_trip_ns > 0'
  doctor_says mirror-disk pass

  faulty_set remote 300
  await 60 is_logged "would have rolled back.*the likelier cause is the target's disk"
  expect_answer "likely the target's disk" status
  doctor_says small-read "warn.*cause is the target's disk"
  faulty_set remote healthy
  await_status '.rollback.breach_ns == 0'

  link_fault 1 delay 100ms
  await 60 is_logged "would have rolled back.*the likelier cause is the network"
  expect_equal "$(ctl --json report "$VOLUME" | gojq -r '.decisions[-1].likely_cause')" network
  expect_status '.paths[0].round_trip_ns >= 200e6'
  doctor_says small-read "warn.*cause is the network"
  link_heal 1
  await_status '.rollback.breach_ns == 0'

  faulty_set local 600
  await_status '.rollback.local_slow_ns > 0' 90
  doctor_says mirror-disk "warn.*/dev/mapper/local takes"
  expect_status '.rollback.likely_cause == null'
  faulty_set local healthy
  kill -INT "$load"
  wait "$load" || :
  expect_match "$(<fio.log)" "err= 0"
}
