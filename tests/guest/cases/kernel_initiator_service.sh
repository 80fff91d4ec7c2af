# shellcheck shell=bash
# The installed unit's sandbox lets the daemon hold the kernel's own device.

# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/service.sh"
# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/kernel_initiator.sh"
GUEST_OPTIONS=-s

case_the_service_holds_a_device_that_came_first() {
  service_install
  target_start tcp tcp
  kernel_connect 2 tcp
  mkfs.ext4 -q -E nodiscard,lazy_journal_init=1 "$KERNEL_DEVICE"
  mkdir -p "$MOUNT"
  mount -o ro "$KERNEL_DEVICE" "$MOUNT"
  service_volume_start 1
  await_status '.kernel_devices[0] | .held == false and (.problem // "" | test("mounted"))'
  await_journal kernel-attached

  umount "$MOUNT"
  await_held
  expect_exit 32 mount -o ro "$KERNEL_DEVICE" "$MOUNT"
  expect_match "$OUTPUT" busy
  expect_match "$(journal_entries NVPATH_EVENT=kernel-attached)" "cannot hold.*$KERNEL_DEVICE"

  ctl detach "$VOLUME"
  await 10 can_claim "$KERNEL_DEVICE"
  expect_status '.kernel_devices == []'
  kernel_disconnect
}
