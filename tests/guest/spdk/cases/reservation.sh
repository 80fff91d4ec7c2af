# shellcheck shell=bash
# SPDK always has reservations. The outsider is Linux's initiator, on link 2.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow reservation labelled_volume_has_it_until_detached takeover_of_a_labelled_volume \
  takeover_under_the_same_host_id outsider_that_came_first_keeps_it_until_a_takeover
# shellcheck disable=SC2034 # the borrowed file's kernel is for its target
GUEST_OPTIONS=''
UNRESERVED=("reservation = no" "label = no")
ALL_REGISTRANTS=5

reserving_target_start() { target_start "$1" tcp; }

# reserve TYPE TEXT: the outsider then writes block 1.
reserve() {
  outsider_reserves "$1"
  block_put "$KERNEL_DEVICE" 1 "$2"
}

# preempt TEXT: the same, from the first registrant.
preempt() {
  local key
  nvme resv-report "$KERNEL_DEVICE" --eds --numd=31 --output-format=binary >report
  key=$(od -An -tu8 -j72 -N8 report)
  nvme resv-register "$KERNEL_DEVICE" --nrkey=7
  nvme resv-acquire "$KERNEL_DEVICE" --crkey=7 --prkey=$((key)) --racqa=1 --rtype="$WRITE_EXCLUSIVE"
  block_put "$KERNEL_DEVICE" 1 "$1"
}

expect_conflict_named() {
  local text
  await_log "reservation"
  text=$(ctl status || :)
  expect_match "$text" "reservation"
  refute matches "$text" "healthy|safe"
}

case_preempted_owner_stops_and_leaves_its_mirror_alone() {
  disk_add remote 8
  target_start rdma tcp
  mirror_start 1 "mirror-timeout = 20s"
  expect_status '.reservation.state == "held"'
  outsider_connect
  preempt theirs
  refute block_put "$DEVICE" 1 ours
  await_status '.label.state == "lost" and .mirror.conflict and .reservation.state != "held"'
  outsider_releases "$WRITE_EXCLUSIVE"
  refute block_put "$DEVICE" 1 ours

  daemon_kill
  daemon_start
  await_status '.mirror.conflict and every_path(live) and .fenced_bytes == 0'
  refute block_put "$DEVICE" 1 ours
  expect_equal "$(block_get /dev/remote 1)" theirs
  kernel_disconnect
}

# SPDK leaves the type as it is when this kind is preempted.
case_takeover_from_all_registrants() {
  target_start tcp tcp
  outsider_connect
  reserve $ALL_REGISTRANTS theirs
  config_write 1
  daemon_start
  await_status '.state == "waiting" and .reservation.state == "foreign"'
  ctl takeover "$VOLUME" --force
  expect_status '.reservation.state == "held"'
  nvme resv-register "$KERNEL_DEVICE" --nrkey=7
  expect_kept_out
}

case_turned_off_without_a_mirror() {
  target_start rdma tcp
  volume_start 1 "${UNRESERVED[@]}"
  outsider_connect
  reserve "$WRITE_EXCLUSIVE" theirs
  refute block_put "$DEVICE" 1 ours
  expect_conflict_named
  expect_equal "$(block_get "$DEVICE" 1)" theirs
  outsider_releases "$WRITE_EXCLUSIVE"

  reserve "$EXCLUSIVE_ACCESS" private
  refute block_get "$DEVICE" 1
  expect_status 'every_path(live and .reconnects == 0)'
  outsider_releases "$EXCLUSIVE_ACCESS"
  block_put "$DEVICE" 1 ours
  expect_equal "$(block_get /dev/remote 1)" ours
  kernel_disconnect
}

# expect_standstill REMOTE-TEXT: even though the holder has let go.
expect_standstill() {
  await_status '.ready and .mirror.conflict and .fenced_bytes == 0 and every_path(live)'
  refute block_put "$DEVICE" 1 refused
  refute ctl wait "$VOLUME" in-sync --timeout 2s
  expect_equal "$(block_get /dev/remote 1)" "$1"
}

TIME_LIMIT["turned_off_mirror_copies_nothing_until_the_operator_chooses"]=180
case_turned_off_mirror_copies_nothing_until_the_operator_chooses() {
  disk_add remote 8
  target_start tcp tcp
  mirror_start 1 "mirror-timeout = 20s" "${UNRESERVED[@]}"
  outsider_connect
  reserve "$WRITE_EXCLUSIVE" theirs
  refute block_put "$DEVICE" 1 ours
  expect_conflict_named
  outsider_releases "$WRITE_EXCLUSIVE"
  expect_standstill theirs
  daemon_kill
  daemon_start
  expect_standstill theirs
  daemon_stop
  daemon_start
  expect_standstill theirs
  expect_refusal "reserved.*--force" mirror accept "$VOLUME" remote
  ctl mirror accept "$VOLUME" remote --force
  await_in_sync
  expect_equal "$(block_get /dev/local 1)" theirs

  # This time the local copy is ahead, and it is the resync that meets the reservation.
  port_unlink 1
  await_status '.usable_paths == 0'
  block_put "$DEVICE" 1 ahead
  reserve "$EXCLUSIVE_ACCESS" again
  port_link 1
  await_status .mirror.conflict
  outsider_releases "$EXCLUSIVE_ACCESS"
  expect_standstill again
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  expect_equal "$(block_get /dev/remote 1)" ahead
  expect_copies_equal
  kernel_disconnect
}
