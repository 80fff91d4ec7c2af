# shellcheck shell=bash
# The newer kernel, whose ublk driver recovers a device in another way.

# shellcheck disable=SC2034 # for tests/guest/run
GUEST_OPTIONS='-k new'

case_fails_over_and_survives_a_kill() {
  local device
  target_start rdma tcp rdma
  volume_start 1 "2 priority=2" "3 priority=3"
  device=$(realpath "$DEVICE")
  load_start raw "$DEVICE" --size=2m
  await_writes_on 1
  link_fault 1 loss 100%
  await_writes_on 2
  link_fault 2 loss 100%
  await_writes_on 3

  link_heal 1 2
  daemon_kill
  daemon_start
  await_ready
  await_writes_on 1
  load_stop
  expect_equal "$(realpath "$DEVICE")" "$device"
}
