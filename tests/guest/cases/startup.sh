# shellcheck shell=bash
# Starting and stopping, and what the operator is told when something is missing.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="idle_daemon_does_not_spin"

case_help_and_version() {
  local program
  for program in nvpathd nvpathctl; do
    expect_exit 0 "$program" --help
    expect_match "$OUTPUT" "usage.*--runtime-dir"
    expect_exit 0 "$program" --version
    expect_match "$OUTPUT" "nvpath.* [0-9]+\.[0-9]+"
    expect_exit 2 "$program" --no-such-option
  done
}

case_bad_configuration_names_file_line_and_cause() {
  config_write 1
  expect_exit 0 nvpathd --config "$CONFIG" --check-config

  config_write 1 "keep-alive-tmi = 1s"
  expect_exit 1 nvpathd --config "$CONFIG" --check-config
  expect_match "$OUTPUT" "nvpath.conf:3.*keep-alive-tmi"

  config_write "quiesce-time = soon" 1
  daemon_start
  daemon_reap
  expect_equal "$REPLY" 1
  await_log "nvpath.conf:2.*soon"
  no_device_left

  expect_exit 1 nvpathd --config "$WORK/absent.conf" --check-config
  expect_match "$OUTPUT" "absent.conf"
}

case_missing_ublk_driver_is_explained() {
  target_start
  config_write 1 2
  rmmod ublk_drv
  defer modprobe ublk_drv
  daemon_start
  await_log "modprobe ublk_drv"
  daemon_reap
  expect_equal "$REPLY" 1
  no_device_left
}

case_missing_rdma_device_is_explained_and_picked_up() {
  target_start rdma
  rdma link delete "${RDMA_DRIVER}_host1"
  config_write 1
  daemon_start
  await_status 'link(1).reason | test("RDMA (device|interface)"; "i")'
  await_log "RDMA (device|interface)"
  no_device_left
  link_rdma_add 1
  await_ready
}

case_missing_target_is_explained_and_picked_up() {
  config_write 1
  daemon_start
  await_status 'link(1).reason | test("listen|refused|rejected"; "i")'
  await_log "$(target_addr 1)"
  expect_exit 1 ctl wait "$VOLUME" ready --timeout 1s
  no_device_left
  target_start rdma
  ctl wait "$VOLUME" ready --timeout 40s
  block_put "$DEVICE" 1 late
  expect_equal "$(block_get /dev/remote 1)" late
}

case_failed_export_leaves_no_device() {
  target_start
  config_write 1 2
  echo "in the way" >/dev/nvpath
  daemon_start
  await_log "/dev/nvpath.*(not a directory|exists)"
  await 10 no_device_left
  daemon_stop
  no_device_left
}

case_stop_while_connecting_leaves_no_device() {
  target_start rdma
  link_fault 1 loss 100%
  config_write 1
  daemon_start
  await_status '.serving == "none"'
  daemon_stop
  no_device_left
}

case_only_root_may_use_the_socket() {
  target_start
  volume_start 1 2
  expect_match "$(stat -c '%U %a' "$RUNTIME_DIR/control.sock")" '^root [67]00$'
  expect_exit 1 setpriv --reuid=65534 --regid=65534 --clear-groups \
    nvpathctl --runtime-dir "$RUNTIME_DIR" status
  expect_match "$OUTPUT" "root|sudo"
  expect_exit 0 ctl status
  expect_match "$OUTPUT" "$VOLUME.*$(target_addr 1).*$(target_addr 2)"
}

no_connection_left() { [[ $(rdma resource show cm_id) != *"state CONNECT"* ]]; }

case_clean_shutdown_leaves_nothing_behind() {
  target_start
  volume_start 1 2
  block_put "$DEVICE" 1 kept
  refute no_connection_left
  daemon_stop
  no_device_left
  await 5 no_connection_left
  expect_exit 1 ctl status

  # No write can be under way after a clean stop, so the next start has nothing to wait out.
  config_write 1 2 "keep-alive-tmo = 60s"
  daemon_start
  ctl wait "$VOLUME" ready
  expect_status '.fenced_bytes == 0'
  expect_equal "$(block_get "$DEVICE" 1)" kept
}

case_idle_daemon_does_not_spin() {
  local before
  target_start
  volume_start 1 2 "keep-alive-tmo = 2s"
  block_put "$DEVICE" 1 warm
  daemon_cpu_time
  before=$REPLY
  nap 4
  daemon_cpu_time
  # One spinning thread would use 400. Keep-alives are costly under emulation.
  ((REPLY - before < 80)) || fail "idle for 4 s, it used $((REPLY - before))0 ms of CPU"
}

case_a_wrong_nsid_is_told_the_right_ones() {
  disk_add second 8
  target_start tcp
  namespace_add 7 /dev/second
  config_write 1 "nsid = 2"
  daemon_start
  await_status '.paths[0].reason | endswith("correct nsid. It shows 1, 7")'
}
