# shellcheck shell=bash
# Growing a volume, on a kernel whose ublk driver can resize a device.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="unlabelled_mirrored_and_once_mirrored"

# shellcheck disable=SC2034 # for tests/guest/run
GUEST_OPTIONS='-k new'

# shellcheck source=../lib/nodes.sh
. "${BASH_SOURCE[0]%/*}/../lib/nodes.sh"

expect_size() { expect_equal "$(blockdev --getsize64 "$DEVICE")" $(($1 * 1048576)); }

TIME_LIMIT["two_nodes_grow_under_a_filesystem"]=180
case_two_nodes_grow_under_a_filesystem() {
  growable_add remote 16
  growable_add second 16
  nodes_start
  pair_start
  ext4_mount "$DEVICE"
  load_start files "$MOUNT/data" --size=1m --fsync=8

  namespace_grow 48
  await_log "namespace has grown to 50331648"
  expect_answer "all that the node2 copy holds" grow "$VOLUME"
  namespace_grow 40 "$NQN2"
  await_status '.can_grow_to == 39 * 1048576'
  block_put /dev/second 6000 left-over
  ctl grow "$VOLUME"
  expect_size 39
  resize2fs "$DEVICE"
  random_file "$MOUNT/large" 18
  sha256sum "$MOUNT/large" >"$WORK/sums"
  daemon_kill
  daemon_start
  load_stop
  await_in_sync
  ext4_check "$DEVICE"
  expect_nodes_equal
  daemon_stop

  on_host b host_start
  on_host b await_status '.ready and .size == 39 * 1048576 and .mirror.complete == "both"'
  mount "$DEVICE_B" "$MOUNT"
  sha256sum --check "$WORK/sums"
}

case_unlabelled_mirrored_and_once_mirrored() {
  growable_add remote 8
  growable_add local 12
  target_start tcp tcp
  volume_start 1 2 "label = no"
  load_start raw "$DEVICE" --size=1m
  namespace_grow 12
  await_status '.can_grow_to != null'
  ctl grow "$VOLUME"
  expect_size 12

  config_reload 1 2 "label = no" "mirror = /dev/local"
  ctl mirror init "$VOLUME" --from remote
  await_in_sync
  namespace_grow 24
  disk_grow local 20
  await_status '.namespace_size == 24 * 1048576'
  ctl grow "$VOLUME"
  expect_size 20
  block_put "$DEVICE" 5000 new-room
  expect_equal "$(block_get /dev/local 5000)" new-room
  expect_status '.mirror.complete == "both" and .mirror.local_demotions == 0'

  ctl mirror retire "$VOLUME"
  ctl grow "$VOLUME"
  daemon_kill
  daemon_start
  load_stop
  expect_size 24
  expect_equal "$(block_get "$DEVICE" 5000)" new-room
}
