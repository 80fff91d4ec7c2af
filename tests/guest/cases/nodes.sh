# shellcheck shell=bash
# A mirror on a second storage node.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="slow_node_rolls_back_unless_the_other_is_no_faster is_replaced_in_place
  replacement_host_needs_only_the_configuration stale_copy_never_serves_by_itself"

# shellcheck source=../lib/nodes.sh
. "${BASH_SOURCE[0]%/*}/../lib/nodes.sh"

TIME_LIMIT["either_may_die_under_a_filesystem"]=180
case_either_may_die_under_a_filesystem() {
  nodes_start rdma tcp
  pair_start "mirror-timeout = 1s"
  ext4_mount "$DEVICE"
  load_start files "$MOUNT/data" --size=1m --fsync=8

  # A link that both copies use.
  await_writes_on 1
  link_fault 1 loss 100%
  await_writes_on 2
  link_heal 1
  await_status 'every_path(live) and (.copies[0].paths | all(live))'
  expect_status '.mirror.local_demotions + .mirror.remote_demotions == 0'

  node_die 1
  await_status '.serving == "node2" and .mirror.complete == "node2"'
  daemon_kill
  daemon_start
  await_status '.serving == "node2"'
  node_return 1
  await_in_sync
  node_die 2
  await_status '.serving == "remote" and .mirror.complete == "remote"'
  node_return 2
  await_in_sync

  load_stop
  expect_status '.io.errors == 0'
  ext4_check "$DEVICE"
  expect_answer "copies are equal" mirror verify "$VOLUME"
  expect_nodes_equal
}

TIME_LIMIT["replacement_host_needs_only_the_configuration"]=180
case_replacement_host_needs_only_the_configuration() {
  nodes_start
  pair_start
  node_die 1
  block_put "$DEVICE" 7 only-on-node2
  host_lose

  # It has never seen node 1.
  on_host b host_start
  on_host b expect_refusal "$HOSTNAME.* owns it" takeover "$VOLUME-b"
  on_host b ctl takeover "$VOLUME-b" --force
  expect_equal "$(block_get "$DEVICE_B" 7)" only-on-node2
  node_return 1
  on_host b await_in_sync
  expect_equal "$(block_get /dev/remote 7)" only-on-node2
  block_put "$DEVICE_B" 7 from-b
  expect_match "$(on_host b ctl --json detach "$VOLUME-b")" '"released": ?true'
  on_host b daemon_stop

  # This host's metadata is outdated, and one label cannot say that the other copy never served.
  node_die 2
  daemon_start
  await_status '.serving_reason | test("may have served alone")'
  expect_refusal "every write from then on would be lost" mirror accept "$VOLUME" remote
  expect_status '.ready == false'
  node_return 2
  await_status '.ready and .mirror.complete == "both" and .mirror.copied_bytes == 0'
  expect_equal "$(block_get "$DEVICE" 7)" from-b
}

TIME_LIMIT["stale_copy_never_serves_by_itself"]=180
case_stale_copy_never_serves_by_itself() {
  nodes_start
  pair_start "no-path-timeout = 1s" "io-timeout = 1s"
  block_put "$DEVICE" 7 old
  ctl rollback "$VOLUME"
  block_put "$DEVICE" 7 new
  expect_match "$(ctl --json detach "$VOLUME")" '"released": ?true'

  # With or without state, and with or without the copy's section.
  node_die 2
  expect_refusal STALE attach "$VOLUME"
  daemon_stop
  on_host b config_write 1 2
  on_host b daemon_start
  on_host b await_status '.ready == false and (.serving_reason | test("STALE copy.*elsewhere.node2"))'
  on_host b daemon_stop
  rm -r "$STATE_DIR" "$RUNTIME_DIR"
  daemon_start
  await_status '.ready == false and (.serving_reason | test("STALE"))'

  # The operator gives node 2 up. When it returns after all, its data is kept.
  ctl mirror accept "$VOLUME" remote --force
  await_status .ready
  expect_equal "$(block_get "$DEVICE" 7)" old
  node_return 2
  await_status '.mirror.changed == "node2"'
  expect_equal "$(block_get /dev/second 7)" new
  ctl mirror accept "$VOLUME" node2 --force
  await_in_sync
  expect_equal "$(block_get "$DEVICE" 7)" new
  expect_nodes_equal
}

# The baseline and the delays are far above the noise of emulation, and the mirror's timeout is far
# above both, so that only the latency policy can move the volume.
TIME_LIMIT["slow_node_rolls_back_unless_the_other_is_no_faster"]=150
case_slow_node_rolls_back_unless_the_other_is_no_faster() {
  faulty_add one 16
  faulty_add two 16
  subsystem_add /dev/mapper/one
  port_add 1 tcp
  port_add 2 tcp
  node2_start /dev/mapper/two tcp tcp
  pair_start "mirror-timeout = 10s" "baseline-read = 120ms" "baseline-write = 120ms" \
    "rollback-window = 1s" "rollback-after = 3s"
  faulty_set two 250
  faulty_set one 250
  load_start steady "$DEVICE" --bssplit=4k/100 --size=1m --iodepth=64 --verify_backlog=64
  await_log "Rollback is refused.* node2 copy is no faster" 60
  expect_status '.rolled_back == false'
  faulty_set two healthy
  await_status '.rolled_back and .serving == "node2"' 60
  faulty_set one healthy
  load_stop
  ctl rollforward "$VOLUME"
  await_in_sync
  expect_copies_equal /dev/one "$DEVICE"
}

case_is_replaced_in_place() {
  nodes_start
  pair_start
  block_put "$DEVICE" 7 kept
  exec 3<"$DEVICE"
  namespace_remove 1 "$NQN2"
  disk_add third 16
  block_put /dev/third 0 something
  namespace_add 1 /dev/third "$NQN2"
  block_put "$DEVICE" 8 later
  await_status '.mirror.complete == "remote" and .mirror.local_failing'

  ctl mirror retire "$VOLUME"
  expect_refusal "data without a signature.*--force" mirror init "$VOLUME" --from remote
  ctl mirror init "$VOLUME" --from remote --force
  await_pair
  exec 3<&-
  expect_equal "$(block_get /dev/third 7) $(block_get /dev/third 8)" "kept later"
}
