# shellcheck shell=bash
# The daemon's own work: bindings, restarts, reloads, discovery and steering paths by hand.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="another_disk_gets_no_io_until_bound_anew state_follows_a_namespace_to_another_nqn
  drains_are_kept_and_expire newer_binding_stops_its_volume"

case_device_in_use_survives_restart_and_kill() {
  local device
  target_start rdma tcp
  volume_start 1 2 "max-io-size = 32KiB"
  device=$(realpath "$DEVICE")
  expect_equal "$(queue_limit max_hw_sectors_kb)" 32
  load_start main "$DEVICE"
  daemon_stop
  config_write 1 2
  daemon_start
  await_ready
  await_writes_on 1
  daemon_kill
  config_write 1 2 "queue-depth = 8" "max-io-size = 16KiB"
  printf '[agent]\nworkers = 1\n' >>"$CONFIG"
  daemon_start
  await_ready
  load_stop
  expect_equal "$(realpath "$DEVICE")" "$device"
  expect_equal "$(queue_limit max_hw_sectors_kb)" 32
}

case_reload_changes_only_what_differs() {
  target_start tcp tcp
  disk_add second 16
  namespace_add 2 /dev/second
  volume_start 1
  config_write 1 2
  VOLUME=other config_volume 1 "nsid = 2"
  ctl reload
  VOLUME=other await_ready
  await_status '(.paths | length) == 2 and every_path(live and .reconnects == 0)'

  echo "nonsense" >>"$CONFIG"
  expect_exit 1 ctl reload
  expect_match "$OUTPUT" "nvpath.conf:[0-9]+"

  exec 7</dev/nvpath/other
  config_write 2 "write-cache = back"
  expect_exit 1 ctl reload
  expect_match "$OUTPUT" "write-cache of match needs a restart.*other stays"
  expect_status '[.paths[].traddr] == ["192.0.2.10"] and .ready'
  expect_exit 1 ctl detach other
  exec 7<&-
  kill -HUP "$DAEMON_PID"
  await 10 test ! -L /dev/nvpath/other

  block_put "$DEVICE" 1 kept
  ctl detach "$VOLUME"
  no_device_left
  await_status '.state == "detached" and .usable_paths == 1'
  ctl reload
  await_ready
  expect_equal "$(block_get "$DEVICE" 1)" kept
}

case_stop_removes_just_the_unused_devices() {
  local n
  target_start tcp
  config_write 1
  for n in 2 3 4 5 6; do
    disk_add "disk$n" 4
    namespace_add "$n" "/dev/disk$n"
    VOLUME=v$n config_volume 1 "nsid = $n"
  done
  daemon_start
  for n in "$VOLUME" v{2..6}; do VOLUME=$n await_ready; done
  exec 7</dev/nvpath/v3 8</dev/nvpath/v6
  daemon_stop
  expect_equal "$(echo /dev/nvpath/*)" "/dev/nvpath/v3 /dev/nvpath/v6"
  exec 7<&- 8<&-
  daemon_start
  for n in v3 v6; do VOLUME=$n await_ready; done
  daemon_stop
  no_device_left
}

case_drains_are_kept_and_expire() {
  target_start tcp tcp
  volume_start 1 2
  ctl path drain "$VOLUME" "$(target_addr 1)"
  ctl path priority "$VOLUME" "$(target_addr 2)" 5 --for 1h
  expect_exit 1 ctl path drain "$VOLUME" "$(target_addr 2)"
  expect_match "$OUTPUT" "last way"
  daemon_stop
  daemon_start
  await_ready
  expect_status 'link(1).drained and link(2).priority == 5'
  ctl path restore "$VOLUME" "$(target_addr 1)"
  ctl path drain "$VOLUME" "$(target_addr 2)" --for 1s
  await_status 'every_path(.drained | not)'
}

case_another_disk_gets_no_io_until_bound_anew() {
  target_start tcp
  volume_start 1
  daemon_stop
  namespace_remove 1
  namespace_add 1 /dev/remote
  daemon_start
  await_status '.state == "waiting" and (.serving_reason | test("another disk.*nvpathctl rebind"))'
  no_device_left
  ctl rebind "$VOLUME"
  await_ready
}

case_state_follows_a_namespace_to_another_nqn() {
  local uuid
  target_start tcp tcp
  volume_start 1 2
  ctl path drain "$VOLUME" "$(target_addr 1)"
  daemon_stop
  uuid=$(<"$NVMET/subsystems/$NQN/namespaces/1/device_uuid")
  namespace_remove 1
  subsystem_add /dev/remote "$NQN.moved"
  namespace_remove 1 "$NQN.moved"
  namespace_add 1 /dev/remote "$NQN.moved" device_uuid="$uuid"
  port_link 1 "$NQN.moved"
  port_link 2 "$NQN.moved"
  VOLUME=renamed config_write 1 2 "nqn = $NQN.moved"
  daemon_start
  VOLUME=renamed await_ready
  VOLUME=renamed expect_status 'link(1).drained'

  namespace_add 1 /dev/remote "$NQN" device_uuid="$uuid"
  config_volume 1
  ctl reload
  await_status '.state == "failed" and (.serving_reason | test("same namespace as volume renamed"))'
  VOLUME=renamed expect_status '.ready'
}

case_newer_binding_stops_its_volume() {
  local files
  target_start tcp
  volume_start 1
  daemon_stop
  files=("$STATE_DIR"/volumes/*/binding.json)
  cp "${files[0]}" "$WORK/binding.json"
  echo '{"version": 99}' >"${files[0]}"
  daemon_start
  await_status '.state == "failed" and (.serving_reason | test("binding.json"))'
  no_device_left
  expect_exit 1 nvpathd --config "$CONFIG" --state-dir "$STATE_DIR" --runtime-dir "$WORK/run2"
  expect_match "$OUTPUT" "another nvpathd"
  cp "$WORK/binding.json" "${files[0]}"
  ctl reload
  await_ready
}

case_discovered_paths_join_the_configured_ones() {
  target_start tcp tcp
  volume_start 1 "discover = transport=tcp traddr=$(target_addr 1) trsvcid=4420" \
    "discover = transport=tcp traddr=$(target_addr 2) trsvcid=4420"
  await_status '[.paths[].discovered] == [false, true] and every_path(live)'
  config_write 1
  ctl reload
  await_status '[.paths[].discovered] == [false]'
}

# With this keep-alive timeout, only the kernel's news can end a path within the case's patience.
# Without a label, the device does not wait for the first hold.
case_lost_carrier_or_address_ends_a_path_at_once() {
  target_start tcp tcp tcp
  config_write 1 2 3 "keep-alive-tmo = 60s" "label = no"
  daemon_start
  await_status 'every_path(live) and .ready'
  link_cable 1 down
  ip address del "$(host_addr 2)/30" dev host2
  await_log 'path-down[^[]*host1 is down or has no carrier'
  await_log "path-down[^[]*address $(host_addr 2) was removed from host2"
  link_restore 1
  link_restore 2
  await_status 'every_path(live) and link(3).reconnects == 0'
}
