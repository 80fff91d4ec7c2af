# shellcheck shell=bash
# The ghost write. "old" is held in the switch of link 1, the cable is pulled, and "old" completes
# over link 2. Then "new" is written, and the switch delivers its "old" to the target after all.
# The volume has no label, and so no journal: "new" has to wait.

# ghost_write DEVICE SECONDS: "new" gets that long to overtake the ghost. Sets FOUND to what is read
# in the end. Fails unless the ghost did land, so that a pass cannot be luck.
ghost_write() {
  local device=$1 writer writes
  block_put "$device" 100 start
  link_hold 1
  link_sent 1
  block_put "$device" 100 old &
  writer=$!
  await 3 link_sent_reaches 1 $((REPLY + 4096))
  link_cable 1 down
  wait "$writer"

  block_put "$device" 100 new &
  writer=$!
  eventually "$2" has_exited "$writer" || :
  disk_count remote writes
  writes=$REPLY
  link_release 1
  await 3 has_written_since "$writes"
  wait "$writer"
  FOUND=$(block_get "$device" 100)
}

# The target must keep the association until the ghost arrives, which takes a long keep-alive. A
# first start with a short one, stopped cleanly, saves waiting for three of the long ones.
start_for_ghost() {
  target_start
  volume_start 1 2 "label = no"
  daemon_stop
  volume_start 1 "2 priority=2" "keep-alive-tmo = 5s" "retry-floor = 500ms" "label = no"
  await_status 'link(1) | in_use'
}

case_ghost_write_is_fenced() {
  start_for_ghost
  ghost_write "$DEVICE" 1
  expect_equal "$FOUND" new
}

case_ghost_write_wins_without_the_fence() {
  DAEMON=nvpathd-unfenced
  start_for_ghost
  ghost_write "$DEVICE" 3
  expect_equal "$FOUND" old
}
