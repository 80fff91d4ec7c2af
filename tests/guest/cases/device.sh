# shellcheck shell=bash
# A volume on a disk that the kernel attaches, and a device that cannot be resized.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="grows_at_the_next_attach_on_an_older_kernel"
# shellcheck disable=SC2034
LTS_ONLY="grows_at_the_next_attach_on_an_older_kernel"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"
# shellcheck source=../lib/fc.sh
. "${BASH_SOURCE[0]%/*}/../lib/fc.sh"

TIME_LIMIT["fibre_channel_disk_is_adopted_and_may_vanish"]=150
case_fibre_channel_disk_is_adopted_and_may_vanish() {
  disk_add remote 16
  disk_add local 16
  fc_start /dev/remote
  printf '[volume %s]\ndevice = %s\nmirror = /dev/local\n' "$VOLUME" "$FC_DEVICE" >"$CONFIG"
  ext4_mount /dev/local
  echo before >"$MOUNT/file"
  daemon_start
  ctl wait "$VOLUME" connected

  # The outage is rehearsed first.
  expect_answer "would overwrite 16.* in use now" mirror init "$VOLUME" --from local --dry-run
  expect_refusal mounted mirror init "$VOLUME" --from local
  umount "$MOUNT"
  ctl mirror init "$VOLUME" --from local
  await_in_sync
  mount -o errors=remount-ro "$DEVICE" "$MOUNT"
  load_start files "$MOUNT/data" --size=1m --fsync=8

  fc_cut
  await_status '.serving == "local" and .usable_paths == 0'
  daemon_kill
  daemon_start
  await_status '.serving == "local"'
  fc_restore
  await_in_sync
  ctl rollback "$VOLUME"
  expect_status '.serving == "local"'
  ctl rollforward "$VOLUME"
  await_in_sync
  load_stop
  expect_equal "$(<"$MOUNT/file")" before
  ext4_check "$DEVICE"
  expect_copies_equal
}

case_grows_at_the_next_attach_on_an_older_kernel() {
  growable_add remote 16
  target_start tcp tcp
  volume_start 1 2
  block_put "$DEVICE" 3800 last
  namespace_grow 32
  await_status '.can_grow_to == 31 * 1048576'
  expect_answer "at the next attach.*Linux 6.16" grow "$VOLUME"
  expect_status '.size == 15 * 1048576 and .size_at_next_attach == 31 * 1048576'
  ctl detach "$VOLUME"
  ctl attach "$VOLUME"
  expect_status '.size == 31 * 1048576 and .label.offset == .size'
  expect_equal "$(block_get "$DEVICE" 3800)$(block_get "$DEVICE" 3840)" last
}
