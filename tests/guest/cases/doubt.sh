# shellcheck shell=bash
# Copies and state that others have touched, on real disks with their real write counters.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="mirror_written_outside_is_noticed_wherever_and_whenever
  replaced_and_restored_state_serves_nothing_stale
  a_difference_is_doubt_everywhere_until_it_is_repaired"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

PATIENT="mirror-timeout = 20s"

# mount_inner DISK: the filesystem that lies well inside it, as an LV or a partition does.
mount_inner() {
  dmsetup create inner --table "0 16384 linear $1 8192"
  [[ ${2:-} != new ]] || mkfs.ext4 -q -E nodiscard /dev/mapper/inner
  mkdir -p "$MOUNT"
  mount /dev/mapper/inner "$MOUNT"
}

unmount_inner() {
  umount "$MOUNT"
  await 10 dmsetup remove inner
}

# keep_local_with FILE: the change was noticed, and choosing the local copy keeps it.
keep_local_with() {
  await_status '.mirror | .changed == "local" and .state == "changed" and (.in_sync | not)'
  expect_status '.mirror.copied_bytes == 0'
  ctl mirror accept "$VOLUME" local --force
  ctl wait "$VOLUME" in-sync
  await_ready
  mount_inner "$DEVICE"
  [[ -e $MOUNT/$1 ]]
  unmount_inner
}

change_local() {
  mount_inner /dev/local
  touch "$MOUNT/$1"
}

TIME_LIMIT["mirror_written_outside_is_noticed_wherever_and_whenever"]=180
case_mirror_written_outside_is_noticed_wherever_and_whenever() {
  modprobe dm-mod
  disk_add remote 16
  target_start tcp
  mirror_start 1 "$PATIENT"
  defer sh -c 'dmsetup remove --force inner 2>/dev/null || :'
  mount_inner "$DEVICE" new
  unmount_inner

  daemon_stop
  change_local after-a-stop
  unmount_inner
  daemon_start
  await_log "local copy was changed"
  no_device_left
  keep_local_with after-a-stop

  daemon_stop
  change_local held-at-the-start
  daemon_start
  await_status '.ready and .mirror.complete == "remote"'
  unmount_inner
  keep_local_with held-at-the-start

  # Without the runtime directory, only the fingerprint can tell before the volume serves.
  daemon_stop
  change_local in-another-boot
  unmount_inner
  rm -r "$RUNTIME_DIR"
  daemon_start
  await_status '.mirror.changed == "local"'
  no_device_left
  keep_local_with in-another-boot

  nap 2 # else a write this small could pass for nvpath's own, until the comparison
  daemon_kill
  ctl detach "$VOLUME" --force
  block_put /dev/local 3500 after-a-crash
  daemon_start
  keep_local_with in-another-boot
  expect_equal "$(block_get /dev/remote 3500)" after-a-crash
}

case_another_hosts_folder_survives_a_crash() {
  disk_add remote 16
  faulty_add local 16
  target_start tcp
  mirror_begin remote 1 "mirror = /dev/mapper/local" "$PATIENT"
  await_in_sync
  ext4_mount "$DEVICE"
  umount "$MOUNT"
  nap 2 # so that the count of writes to the mirror is exact, and nobody need be asked
  daemon_kill
  ctl detach "$VOLUME" --force

  kernel_connect 1 tcp
  mount "$KERNEL_DEVICE" "$MOUNT"
  mkdir "$MOUNT/folder"
  umount "$MOUNT"
  kernel_disconnect
  daemon_start
  ctl wait "$VOLUME" in-sync
  await_ready
  expect_copies_equal
  mount "$DEVICE" "$MOUNT"
  [[ -d $MOUNT/folder ]]
  umount "$MOUNT"

  # The remote has every acknowledged write, so it needs no mirror disk to start.
  daemon_kill
  mv /dev/mapper/local /dev/mapper/away
  defer rm -f /dev/mapper/away
  daemon_start
  await_status '.ready and .serving == "remote" and (.mirror.local_present | not)'
  mv /dev/mapper/away /dev/mapper/local
  ctl wait "$VOLUME" in-sync
}

restore_state() {
  rm -r "$STATE_DIR"
  cp -a "$1" "$STATE_DIR"
}

# expect_no_stale_data REGEX
expect_no_stale_data() {
  daemon_start
  await_status '.serving == "none" and (.serving_reason | test("'"$1"'"))'
  no_device_left
}

# Without a label, nothing but the state and the copies themselves can tell.
case_replaced_and_restored_state_serves_nothing_stale() {
  disk_add remote 8
  target_start tcp
  mirror_start 1 "$PATIENT" "label = no"
  daemon_stop
  daemon_start
  ctl wait "$VOLUME" in-sync
  cp -a "$STATE_DIR" backup
  restore_state backup
  ctl rollback "$VOLUME"
  await_log "metadata was deleted or replaced"
  await_ready
  block_put "$DEVICE" 1000 newer
  daemon_stop
  daemon_start
  await_status '.ready and .rolled_back'
  expect_equal "$(block_get "$DEVICE" 1000)" newer
  daemon_stop

  restore_state backup
  expect_no_stale_data "older than the one last used"
  daemon_stop
  rm -r "$RUNTIME_DIR"
  expect_no_stale_data "restored or copied and the copies differ"
  ctl mirror accept "$VOLUME" local --force
  ctl wait "$VOLUME" in-sync
  expect_equal "$(block_get /dev/remote 1000)" newer
}

expect_doubt() {
  expect_status '.mirror | .state == "in-doubt" and (.in_sync | not) and .doubt.differs'
  expect_ctl 0 "in doubt" status
  refute matches "$OUTPUT" "healthy|safe"
  expect_refusal "in doubt" wait "$VOLUME" in-sync --timeout 1s
  expect_refusal "in doubt" rollback "$VOLUME"
  expect_refusal "in doubt" mirror retire "$VOLUME"
}

case_a_difference_is_doubt_everywhere_until_it_is_repaired() {
  disk_add remote 8
  target_start tcp
  mirror_start 1 "$PATIENT"
  block_put /dev/remote 1000 wrong
  expect_refusal differ mirror verify "$VOLUME"
  expect_doubt
  daemon_stop
  daemon_start
  await_ready
  expect_doubt
  ctl mirror verify "$VOLUME" --repair --from local
  ctl wait "$VOLUME" in-sync
  expect_copies_equal
}
