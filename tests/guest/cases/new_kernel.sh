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

# A loop device whose file is gone holds the partition in a way that only the driver can see.
case_partition_keeps_the_device_until_its_last_user_goes() {
  local device
  target_start tcp
  sfdisk -q /dev/remote <<<'size=16M'
  volume_start 1
  device=$(realpath "$DEVICE")
  refute test -e "${device}p1"
  partx --add "$device"
  ext4_mount "${device}p1"
  echo kept >"$MOUNT/file"
  umount "$MOUNT"

  modprobe loop
  cp -a "${device}p1" /dev/unseen
  losetup /dev/loop5 /dev/unseen
  rm /dev/unseen
  expect_exit 1 ctl detach "$VOLUME"
  expect_match "$OUTPUT" "in use.*cannot see"
  daemon_stop
  daemon_start
  await_ready
  mount /dev/loop5 "$MOUNT"
  expect_equal "$(<"$MOUNT/file")" kept
  umount "$MOUNT"

  losetup --detach /dev/loop5
  daemon_stop
  no_device_left
  refute log_has "device is lost"
}
