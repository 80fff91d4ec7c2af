# shellcheck shell=bash
# What is different on iWARP. These need "run -r siw".

case_doctor_asks_nothing_of_roce() {
  target_start
  config_write 1 "2 dscp=26" "connect-timeout = 20s"
  expect_exit 0 ctl --json doctor --config "$CONFIG" --state-dir "$STATE_DIR"
  OUTPUT=$(gojq -r '.checks[] | "\(.check) \(.result): \(.value) -> \(.remedy)"' <<<"$OUTPUT")
  echo "$OUTPUT"
  expect_match "$OUTPUT" "RDMA device siw_host1.*link-layer pass: iWARP.*large-read (pass|warn)"
  refute matches "${OUTPUT//the RoCE checks do not apply/}" '\<(roce|pfc|ecn|gid|dscp)\>'
}

case_refused_and_silent_connects_are_explained() {
  target_start
  port_unlink 1
  link_fault 2 loss 100%
  config_write 1 2 "connect-timeout = 2s"
  daemon_start
  await_status 'link(1).reason | test("listen")'
  await_status 'link(2) | .tried and (live | not)'
  status_query 'link(2).reason'
  refute log_has '\<roce\>'
  port_link 1
  link_heal 2
  await_status 'every_path(live)' 60
}

case_a_connect_in_a_black_hole_does_not_hold_up_a_stop() {
  target_start
  volume_start 1 2
  link_fault 1 loss 100%
  await_log "The path cannot connect" 30
  daemon_stop
  refute log_has "did not stop in time"
}

# Link 1 passes the command and loses the data. That stays in siw's socket, which outlives the path,
# and arrives when the write has long been done over link 2 and its buffer has held other data.
# shellcheck disable=SC2034 # for tests/guest/run
TIME_LIMIT["abandoned_write_lands_with_its_own_data"]=240
case_abandoned_write_lands_with_its_own_data() {
  local writes
  target_start
  random_file first 1
  truncate -s 16K first
  volume_start 1 2 "label = no"
  daemon_stop
  printf '[agent]\nworkers = 1\n' >"$CONFIG"
  config_volume 1 "2 priority=2" "keep-alive-tmo = 30s" "retry-floor = 500ms" "label = no"
  daemon_start
  await_ready
  await_status 'link(1) | in_use'

  defer ip link set host1 gso_max_segs 65535
  ip link set host1 gso_max_segs 1
  ip link set to-host1 mtu 1500
  copy_to "$DEVICE" first
  # siw ends connections only for a port that is turned off, whose packets would then take loopback.
  ip rule add pref 5 to "$(target_addr 1)" blackhole
  ip link set host1 down
  await_status 'link(1) | live | not'
  fio_round 1 "$DEVICE" --offset=8m --size=1m --bssplit=16k/100 --iodepth=32 >fio.log

  disk_count remote writes
  writes=$REPLY
  link_restore 1
  ip rule del pref 5
  await 25 has_written_since "$writes"
  expect_content /dev/remote first
}
