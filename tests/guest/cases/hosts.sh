# shellcheck shell=bash
# That the lab's hosts are as separate as real ones.

case_peer_keeps_its_own_device() {
  local device
  target_start tcp
  block_put /dev/remote 0 data # not blank, so that it gets no label and both may use it
  config_write 1
  daemon_start
  on_host b volume_start 1
  await_ready
  device=$(realpath "$DEVICE_B")
  refute test "$DEVICE" -ef "$device"
  block_put "$DEVICE" 1 shared
  expect_equal "$(block_get "$DEVICE_B" 1)" shared
  expect_match "$(on_host b ctl --json status)" "$(host_nqn b)"

  on_host b daemon_kill
  on_host b daemon_start
  on_host b await_ready
  expect_equal "$(realpath "$DEVICE_B")" "$device"
  expect_equal "$(block_get "$DEVICE_B" 1)" shared
  expect_status '.serving == "remote"'
}
