# shellcheck shell=bash
# This host's own kernel attaches a volume's namespace too. No udevd runs here.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="partitions_are_covered_and_a_stuck_open_delays_no_stop"

# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/kernel_initiator.sh"

no_subsystem_left() { ! exists '/sys/class/nvme-subsystem/*'; }

is_blocked() { grep -qs '^State:.D' "/proc/$1/status"; }

case_a_device_that_comes_later_is_held_and_delays_no_stop() {
  local child
  target_start tcp tcp
  volume_start 1
  expect_status '.kernel_devices == []'
  kernel_connect 2 tcp
  await_held
  await_log "kernel has attached the namespace too, as $KERNEL_DEVICE"
  refute mkfs.ext4 -q "$KERNEL_DEVICE"
  kernel_disconnect
  await_status '.kernel_devices == []' 20
  await 10 no_subsystem_left

  kernel_connect 2 tcp
  await_held
  daemon_kill
  await 10 can_claim "$KERNEL_DEVICE"
  daemon_start
  await_ready
  await_held

  # The last close writes this page back, and so sleeps for as long as the kernel has no path.
  child=$(pgrep -P "$DAEMON_PID" -f nvpathd-claim)
  port_unlink 2
  dd if=/dev/zero of="$KERNEL_DEVICE" bs=4k count=1 status=none
  daemon_stop
  await 10 is_blocked "$child"
  daemon_start
  await_ready
  await_status '.kernel_devices[0].held == false'
  daemon_stop
  kernel_disconnect
  await 20 has_exited "$child"
}

case_partitions_are_covered_and_a_stuck_open_delays_no_stop() {
  local scan
  target_start tcp tcp
  kernel_connect 2 tcp
  addpart "$KERNEL_DEVICE" 1 2048 8192
  can_claim "${KERNEL_DEVICE}p1"
  volume_start 1
  await_held
  refute can_claim "${KERNEL_DEVICE}p1"
  daemon_stop
  await 10 can_claim "${KERNEL_DEVICE}p1"

  # Every open waits for a scan of the partitions, and that for a path.
  port_unlink 2
  blockdev --rereadpt "$KERNEL_DEVICE" &
  scan=$!
  await 10 is_blocked "$scan"
  daemon_start
  await_ready
  expect_status '.kernel_devices[0].problem | test("being opened")'
  daemon_stop
  daemon_start
  await_ready
  daemon_stop
  kernel_disconnect
  await 20 has_exited "$scan"
}
