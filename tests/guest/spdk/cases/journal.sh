# shellcheck shell=bash
# The ghost write of ../../cases/fence.sh, on a volume with a journal and a reservation.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

remote_has() { [[ $(block_get /dev/remote 100) == "$1" ]]; }

# The ghost comes from the holder, so the reservation does not stop it.
TIME_LIMIT["undoes_a_ghost_write_even_after_a_takeover"]=180
case_undoes_a_ghost_write_even_after_a_takeover() {
  local writer
  target_start rdma rdma tcp
  volume_start 1 2
  daemon_stop
  volume_start 1 "2 priority=2" "keep-alive-tmo = 5s" "retry-floor = 500ms"
  await_status '(link(1) | in_use) and .reservation.state == "held"'
  exec 3<"$DEVICE"
  link_hold 1
  link_sent 1
  block_put "$DEVICE" 100 old &
  writer=$!
  await 3 link_sent_reaches 1 $((REPLY + 4096))
  link_cable 1 down
  wait "$writer"
  block_put "$DEVICE" 100 new
  link_release 1
  await 3 remote_has old
  expect_equal "$(block_get "$DEVICE" 100)" new

  daemon_kill
  exec 3<&-
  ctl detach "$VOLUME" --force
  remote_has old
  on_host b config_write 3
  on_host b daemon_start
  on_host b await_status '.label.state == "foreign" and .label.journal_bytes == 4096'
  on_host b ctl takeover "$VOLUME-b" --force
  expect_equal "$(block_get "$DEVICE_B" 100)" new
  on_host b ctl detach "$VOLUME-b"
  remote_has new
}
