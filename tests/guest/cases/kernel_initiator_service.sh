# shellcheck shell=bash
# The installed unit's sandbox lets the daemon hold the kernel's own device.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="the_service_holds_a_device_that_came_first"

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

shown_by_lsblk() {
  udevadm settle
  lsblk --noheadings --raw --nodeps --output LOG-SEC,PHY-SEC,MIN-IO,OPT-IO,DISC-GRAN,WWN "$1"
}

case_block_sizes_and_wwn_are_as_linux_shows_them() {
  local expected disk
  service_install
  modprobe scsi_debug dev_size_mb=32 physblk_exp=3 opt_blks=256 lbpu=1
  defer modprobe -r scsi_debug
  await 10 exists '/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*'
  disk=(/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*)
  udevadm settle
  subsystem_add "/dev/${disk[0]##*/}"
  port_add 1 tcp
  kernel_connect 1 tcp
  expected=$(shown_by_lsblk "$KERNEL_DEVICE")
  kernel_disconnect
  expect_match "$expected" '^512 4096 4096 131072 4K uuid\.'
  service_volume_start 1
  expect_equal "$(shown_by_lsblk "$DEVICE")" "$expected"
}
