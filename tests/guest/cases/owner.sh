# shellcheck shell=bash
# One owner for each volume, and the journal that goes along with it.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="cloned_host_is_another_host"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

# refused_start [LINE]...: the daemon finds that the volume is another host's.
refused_start() {
  config_write "$@"
  daemon_start
  await_status '.label.state == "foreign" and .ready == false'
}

case_moves_by_detach_and_attach() {
  target_start tcp tcp
  volume_start 1 2
  ext4_mount "$DEVICE"
  echo first >"$MOUNT/file"
  on_host b refused_start 1 2 "quiesce-time = 1min"
  on_host b await_log owned-elsewhere

  # Neither a restart nor a crash lets go of it.
  daemon_stop
  on_host b expect_refusal "$HOSTNAME.* owns it" attach "$VOLUME-b"
  daemon_start
  await_ready
  daemon_kill
  on_host b expect_refusal "owns it" attach "$VOLUME-b"
  daemon_start
  umount "$MOUNT"
  expect_status '.label.epoch == 1'

  expect_match "$(ctl --json detach "$VOLUME")" '"released": ?true'
  on_host b ctl attach "$VOLUME-b"
  on_host b expect_status '.fenced_bytes == 0 and .label.epoch == 2' # long before its hold is over
  mount "$DEVICE_B" "$MOUNT"
  echo second >>"$MOUNT/file"
  umount "$MOUNT"
  expect_refusal "host-b.* owns it" attach "$VOLUME"

  on_host b daemon_stop
  ctl attach "$VOLUME"
  mount "$DEVICE" "$MOUNT"
  expect_equal "$(<"$MOUNT/file")" $'first\nsecond'
  ext4_check "$DEVICE"
}

# write_until_refused DEVICE TEXT: its last attempt fails.
write_until_refused() { while block_put "$1" 5 "$2" 2>/dev/null; do :; done; }

TIME_LIMIT["takeover_stops_the_old_owner_first"]=180
case_takeover_stops_the_old_owner_first() {
  local writer
  target_start tcp rdma
  volume_start 1
  on_host b refused_start 2

  # It is still writing.
  write_until_refused "$DEVICE" a &
  writer=$!
  on_host b expect_refusal "owns it.*no mirror.*--force" takeover "$VOLUME-b"
  refute has_exited "$writer"
  on_host b ctl takeover "$VOLUME-b" --force
  has_exited "$writer" || fail "the old owner was still writing when the new one started"
  block_put "$DEVICE_B" 5 b
  expect_equal "$(block_get /dev/remote 5)" b
  expect_status '.label.state == "lost" and .serving == "none"'
  await_log ownership-lost
  refute block_get "$DEVICE" 5
  ctl detach "$VOLUME" --force

  # It is paused, with a write waiting.
  kill -STOP "$DAEMON_PID_B"
  write_until_refused "$DEVICE_B" paused &
  writer=$!
  ctl takeover "$VOLUME" --force
  block_put "$DEVICE" 5 awake
  kill -CONT "$DAEMON_PID_B"
  await 20 has_exited "$writer"
  expect_equal "$(block_get /dev/remote 5)" awake
  on_host b ctl detach "$VOLUME-b" --force

  # It is cut off.
  link_fault 1 loss 100%
  write_until_refused "$DEVICE" absent &
  writer=$!
  on_host b ctl takeover "$VOLUME-b" --force
  block_put "$DEVICE_B" 5 present
  link_heal 1
  await 20 has_exited "$writer"
  expect_equal "$(block_get /dev/remote 5)" present
}

case_cloned_host_is_another_host() {
  target_start tcp tcp
  volume_start 1
  cp -a "$STATE_DIR" "$WORK/state-b"
  on_host b refused_start 2
  on_host b daemon_stop
  PEER_MACHINE='' on_host b refused_start 2
  on_host b expect_status '.serving_reason | test("copy of this host.s state directory")'
  block_put "$DEVICE" 1 undisturbed
  expect_status '.label.state == "owned" and .label.epoch == 1'
}

# The guest has been up for longer than the hold, which a daemon that counted from its own start
# would still be waiting out.
case_comes_back_after_a_power_cut_without_a_hold() {
  local uptime began
  target_start tcp
  on_host b volume_start 1
  on_host b daemon_stop
  read -r uptime _ </proc/uptime
  on_host b volume_start 1 "quiesce-time = $((${uptime%.*} - 3))s"
  block_put "$DEVICE_B" 1 before
  on_host b daemon_kill
  on_host b ctl detach "$VOLUME-b" --force
  began=$SECONDS
  PEER_BOOT=second on_host b daemon_start
  on_host b await_ready
  ((SECONDS - began < ${uptime%.*})) || fail "it waited for the hold"
  on_host b expect_status '.label.epoch == 3'
  expect_equal "$(block_get "$DEVICE_B" 1)" before
}

# "old" is held in the switch of link 1, and lands after "new" has been acknowledged.
TIME_LIMIT["journal_outlives_its_host"]=150
case_journal_outlives_its_host() {
  local writer writes
  target_start rdma rdma tcp
  volume_start 1 2
  daemon_stop
  volume_start 1 "2 priority=2" "keep-alive-tmo = 2s" "retry-floor = 500ms"
  await_status 'link(1) | in_use'
  on_host b refused_start 3
  exec 3<"$DEVICE"
  link_hold 1
  link_sent 1
  block_put "$DEVICE" 100 old &
  writer=$!
  await 3 link_sent_reaches 1 $((REPLY + 4096))
  link_cable 1 down
  wait "$writer"
  block_put "$DEVICE" 100 new
  disk_count remote writes
  writes=$REPLY
  link_release 1
  await 3 has_written_since "$writes"
  expect_equal "$(block_get /dev/remote 100)" old
  expect_equal "$(block_get "$DEVICE" 100)" new

  daemon_kill
  daemon_start 3<&-
  expect_equal "$(block_get "$DEVICE" 100)" new
  daemon_kill
  exec 3<&-
  ctl detach "$VOLUME" --force
  expect_equal "$(block_get /dev/remote 100)" old
  on_host b ctl takeover "$VOLUME-b" --force
  expect_equal "$(block_get "$DEVICE_B" 100)" new
  on_host b ctl detach "$VOLUME-b"
  expect_equal "$(block_get /dev/remote 100)" new
}
