# shellcheck shell=bash
# Another host reserves the namespace. It is Linux's initiator, on link 2.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"
# shellcheck source=../../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../../lib/mirror.sh"

WRITE_EXCLUSIVE=1
EXCLUSIVE_ACCESS=2

holder_connect() {
  local id=5f0c7a1e-2b3d-4c8f-9a60-1d2e3f4a5b6c
  kernel_connect 2 tcp "hostnqn=nqn.2014-08.org.nvmexpress:uuid:$id,hostid=$id"
  nvme resv-register "$KERNEL_DEVICE" --nrkey=7
}

# reserve TYPE TEXT: the holder then writes block 1.
reserve() {
  nvme resv-acquire "$KERNEL_DEVICE" --crkey=7 --rtype="$1"
  block_put "$KERNEL_DEVICE" 1 "$2"
}

release() { nvme resv-release "$KERNEL_DEVICE" --crkey=7 --rtype="$1"; }

expect_conflict_named() {
  local text
  await_log "reservation"
  text=$(ctl status || :)
  expect_match "$text" "reservation"
  refute matches "$text" "healthy|safe"
}

case_without_a_mirror() {
  target_start rdma tcp
  volume_start 1
  holder_connect
  reserve $WRITE_EXCLUSIVE theirs
  refute block_put "$DEVICE" 1 ours
  expect_conflict_named
  expect_equal "$(block_get "$DEVICE" 1)" theirs
  release $WRITE_EXCLUSIVE

  reserve $EXCLUSIVE_ACCESS private
  refute block_get "$DEVICE" 1
  expect_status 'every_path(live and .reconnects == 0)'
  release $EXCLUSIVE_ACCESS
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

TIME_LIMIT["mirror_copies_nothing_until_the_operator_chooses"]=180
case_mirror_copies_nothing_until_the_operator_chooses() {
  disk_add remote 8
  target_start tcp tcp
  mirror_start 1 "mirror-timeout = 20s"
  holder_connect
  reserve $WRITE_EXCLUSIVE theirs
  refute block_put "$DEVICE" 1 ours
  expect_conflict_named
  release $WRITE_EXCLUSIVE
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
  reserve $EXCLUSIVE_ACCESS again
  port_link 1
  await_status .mirror.conflict
  release $EXCLUSIVE_ACCESS
  expect_standstill again
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  expect_equal "$(block_get /dev/remote 1)" ahead
  expect_copies_equal
  kernel_disconnect
}
