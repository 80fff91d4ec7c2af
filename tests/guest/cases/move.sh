# shellcheck shell=bash
# Moving a volume to another storage node.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="leaves_a_dead_node_behind is_found_by_another_host_and_can_be_undone"

# shellcheck source=../lib/nodes.sh
. "${BASH_SOURCE[0]%/*}/../lib/nodes.sh"

crash() {
  daemon_kill
  daemon_start
}

TIME_LIMIT["under_a_busy_filesystem"]=180
case_under_a_busy_filesystem() {
  local device mover
  nodes_start rdma tcp
  volume_start 1 2
  device=$(realpath "$DEVICE")
  ext4_mount "$DEVICE"
  load_start files "$MOUNT/data" --size=1m --fsync=8

  pair_config "resync-rate = 1MiB"
  ctl reload
  ctl move "$VOLUME" --to node2 &
  mover=$!
  await_status '.mirror.moving and .mirror.copied_bytes > 0'
  pair_config
  crash
  refute wait "$mover"
  await_status '.moved_to == "node2" and .mirror == null and .serving == "remote"' 60
  expect_answer "already" move "$VOLUME" --to node2

  # The same configuration, without the old node; then one that names only the new.
  node_die 1
  crash
  await_status '.ready and .moved_to == "node2"'
  : >"$CONFIG"
  config_copy "[volume $VOLUME]"
  expect_answer '^Reloaded\.$' reload
  crash
  await_ready
  load_stop
  expect_equal "$(realpath "$DEVICE")" "$device"
  ext4_check "$DEVICE"
  e2fsck -fn /dev/second

  node_return 1
  on_host b config_write 1 2
  on_host b daemon_start
  on_host b await_status '.ready == false and (.serving_reason | test("STALE"))'
}

case_is_found_by_another_host_and_can_be_undone() {
  nodes_start
  pair_start
  block_put "$DEVICE" 7 before
  expect_answer "has moved to node2" move "$VOLUME" --to node2
  block_put "$DEVICE" 7 after
  daemon_stop

  on_host b host_start
  on_host b await_status '.ready and .moved_to == "node2"'
  expect_equal "$(block_get "$DEVICE_B" 7)" after
  on_host b daemon_stop

  : >"$CONFIG"
  config_copy "[volume $VOLUME]"
  echo "mirror = copy:node1" >>"$CONFIG"
  config_volume 1 2
  sed -i '0,/^\[volume/! s/^\[volume.*/[copy node1]/' "$CONFIG"
  daemon_start
  await_status .ready
  expect_refusal "a volume with a label.*--force" move "$VOLUME" --to node1
  ctl move "$VOLUME" --to node1 --force
  expect_equal "$(block_get /dev/remote 7)" after
}

case_leaves_a_dead_node_behind() {
  nodes_start
  pair_start
  exec 3<"$DEVICE"
  node_die 1
  block_put "$DEVICE" 7 kept
  ctl move "$VOLUME" --to node2
  expect_status '.serving == "remote" and .copies == [] and .nqn == "'"$NQN2"'"'
  expect_equal "$(block_get "$DEVICE" 7)" kept
  exec 3<&-
}
