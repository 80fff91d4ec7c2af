# shellcheck shell=bash
# Rolling back to the mirror, and forward again.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="healthy_fabric_does_not_roll_back manual_rollback_and_roll_forward_under_load"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

# The baseline and the injected delay are far above the noise of emulation, and the mirror's timeout
# is far above both, so that only the latency policy can move the volume.
start_guarded() {
  disk_add remote 16
  target_start
  mirror_start 1 2 "keep-alive-tmo = 2s" "mirror-timeout = 10s" \
    "baseline-read = 120ms" "baseline-write = 120ms" "rollback-window = 1s" "rollback-after = 3s"
}

start_steady_load() {
  load_start steady "$DEVICE" --bssplit=4k/100 --size=2m --iodepth=32 --verify_backlog=64 \
    --rate_iops=100
}

expect_served_locally() { expect_status '.rolled_back and .serving == "local"'; }

roll_forward() {
  ctl rollforward "$VOLUME"
  ctl wait "$VOLUME" in-sync --timeout 40s
  await_status '.serving == "remote" and (.rolled_back | not) and .mirror.complete == "both"'
}

case_healthy_fabric_does_not_roll_back() {
  start_guarded
  start_steady_load
  nap 9 # three times rollback-after
  load_stop
  expect_status '.serving == "remote" and (.rolled_back | not) and .mirror.complete == "both"'
  expect_copies_equal
}

TIME_LIMIT["slow_fabric_rolls_back_under_load"]=150
case_slow_fabric_rolls_back_under_load() {
  start_guarded
  start_steady_load
  link_fault 1 delay 120ms
  link_fault 2 delay 120ms
  await_status .rolled_back 60
  expect_served_locally
  block_put "$DEVICE" 3000 "only-local"
  load_stop
  link_heal 1 2

  daemon_stop
  daemon_start
  await_ready
  expect_served_locally
  expect_answer "Rollback at 20.*Rolling back: the remote's p99 for small" status
  expect_equal "$(block_get "$DEVICE" 3000)" only-local
  expect_equal "$(block_get /dev/remote 3000)" ""

  roll_forward
  expect_copies_equal
}

case_manual_rollback_and_roll_forward_under_load() {
  disk_add remote 16
  target_start
  random_file original 16
  copy_to /dev/remote original # so it gets no label
  mirror_start 1 2 "mirror-timeout = 10s" "rollback = off"
  expect_content /dev/local original
  load_start raw "$DEVICE" --size=4m

  ctl rollback "$VOLUME"
  expect_served_locally
  block_put "$DEVICE" 3000 only-local
  expect_equal "$(block_get /dev/local 3000)" only-local
  expect_status '.mirror.complete == "local" and .mirror.dirty_bytes > 0'

  roll_forward
  load_stop
  await_in_sync
  expect_equal "$(block_get /dev/remote 3000)" only-local
  expect_copies_equal
}
