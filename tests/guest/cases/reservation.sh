# shellcheck shell=bash
# Reservations. The outsider is Linux's initiator under a host ID of its own, always on link 2.

# shellcheck disable=SC2034 # for tests/guest/run
GUEST_OPTIONS='-k new'
# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

OUTSIDER=5f0c7a1e-2b3d-4c8f-9a60-1d2e3f4a5b6c
WRITE_EXCLUSIVE=1
EXCLUSIVE_ACCESS=2

# namespace_set NSID ATTRIBUTE=VALUE...
namespace_set() { set_attributes "$NVMET/subsystems/$NQN/namespaces/$1" "${@:2}"; }

# reserving_target_start TRANSPORT: on link 1. Link 2 is TCP.
reserving_target_start() {
  target_start "$1" tcp
  namespace_set 1 enable=0 resv_enable=1 enable=1
}

outsider_connect() {
  kernel_connect 2 tcp "hostnqn=nqn.2014-08.org.nvmexpress:uuid:$OUTSIDER,hostid=$OUTSIDER"
}

# outsider_reserves TYPE
outsider_reserves() {
  nvme resv-register "$KERNEL_DEVICE" --nrkey=7
  nvme resv-acquire "$KERNEL_DEVICE" --crkey=7 --rtype="$1"
}

outsider_releases() { nvme resv-release "$KERNEL_DEVICE" --crkey=7 --rtype="$1"; }

# expect_kept_out [DEVICE]: the target answers the outsider's write with a reservation conflict.
expect_kept_out() {
  LC_ALL=C expect_exit 1 block_put "${1:-$KERNEL_DEVICE}" 7000 outsider
  expect_match "$OUTPUT" 'invalid exchange'
}

expect_let_in() { block_put "$KERNEL_DEVICE" 7000 outsider; }

case_labelled_volume_has_it_until_detached() {
  reserving_target_start rdma
  volume_start 1
  expect_status '.label.state == "owned" and .reservation.state == "held" and
    .reservation.holder == .label.owner_hostid and every_path(.reconnects == 0)'
  outsider_connect
  expect_kept_out
  ext4_mount "$DEVICE"

  daemon_kill
  expect_kept_out
  daemon_start
  await_ready
  echo killed >"$MOUNT/killed"
  sync "$MOUNT/killed"
  daemon_stop
  expect_kept_out
  daemon_start
  await_ready
  expect_status '.reservation.state == "held"'
  expect_kept_out
  ext4_check "$DEVICE"

  expect_match "$(ctl --json detach "$VOLUME")" '"released": *true'
  expect_let_in
  ctl attach "$VOLUME"
  expect_kept_out
  daemon_stop
  expect_let_in
}

case_unlabelled_volume_has_one_host_at_a_time() {
  local holder
  reserving_target_start tcp
  block_put /dev/remote 0 data
  volume_start 1
  expect_status '.label == null and .reservation.state == "held"'
  holder=$(status_query .reservation.holder)
  outsider_connect
  expect_kept_out
  expect_equal "$(block_get "$KERNEL_DEVICE" 0)" data

  on_host b config_write 1
  on_host b daemon_start
  on_host b await_status ".state == \"waiting\" and (.serving_reason | contains(\"$holder\")) and
    .reservation == {state: \"foreign\", holder: \"$holder\"}"
  on_host b expect_refusal "$holder has reserved" attach "$VOLUME-b"
  refute test -e "$DEVICE_B"
  block_put "$DEVICE" 1 first

  daemon_stop
  expect_let_in
  on_host b ctl attach "$VOLUME-b"
  expect_equal "$(block_get "$DEVICE_B" 1)" first
  expect_kept_out
  expect_match "$(on_host b ctl --json detach "$VOLUME-b")" '"released": *true'
  expect_let_in
}

case_none_is_taken_if_turned_off_or_unsupported() {
  reserving_target_start tcp
  disk_add plain 32
  namespace_add 2 /dev/plain
  config_write 1 "reservation = no"
  VOLUME=plain config_volume 1 "nsid = 2"
  daemon_start
  outsider_connect
  await_ready
  VOLUME=plain await_ready
  expect_status '.label.state == "owned" and .reservation == null'
  VOLUME=plain expect_status '.label.state == "owned" and .reservation == null'
  expect_let_in
  refute log_has reservation
}

# expect_taken_again COUNT: for the COUNTth time, by both volumes, whose loads have met no error.
expect_taken_again() {
  await 20 has_forgotten "$VOLUME" "$1"
  await 20 has_forgotten bare "$1"
  await_status '.reservation.state == "held"'
  VOLUME=bare await_status '.reservation.state == "held"'
  await_writes_on 1
  await_writes_on 3
}

has_forgotten() {
  expect_loads_running
  (($(grep -c "$1.*forgotten the reservation" "$DAEMON_LOG") == $2))
}

case_is_taken_again_when_the_target_forgets() {
  local n uuids=() disks=('' remote bare)
  reserving_target_start rdma
  port_add 3 tcp
  disk_add bare 32
  block_put /dev/bare 0 data
  namespace_add 2 /dev/bare "$NQN" resv_enable=1
  config_write 1
  VOLUME=bare config_volume 3 "nsid = 2"
  daemon_start
  await_ready
  VOLUME=bare await_ready
  load_start labelled "$DEVICE" --size=1m
  load_start bare /dev/nvpath/bare --size=1m
  await_writes_on 1
  await_writes_on 3

  for n in 1 2; do namespace_set "$n" enable=0 enable=1; done
  expect_taken_again 1

  for n in 1 2; do uuids[n]=$(<"$NVMET/subsystems/$NQN/namespaces/$n/device_uuid"); done
  target_reset
  mkdir "$NVMET/subsystems/$NQN"
  set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=1
  for n in 1 2; do
    namespace_add "$n" "/dev/${disks[n]}" "$NQN" resv_enable=1 device_uuid="${uuids[n]}"
  done
  port_add 1 rdma
  port_add 2 tcp
  port_add 3 tcp
  expect_taken_again 2
  load_stop
  outsider_connect
  await 10 test -b "${KERNEL_DEVICE%1}2"
  expect_kept_out
  expect_kept_out "${KERNEL_DEVICE%1}2"
}

# It never gives up, so that any gap would let a write through.
write_for_ever() {
  exec 3<"$DEVICE"
  while :; do
    block_put "$DEVICE" 1 owner 2>/dev/null || :
    nap 0.2
  done
}

# take_from_a_writer [HOST-ID]: host b takes the volume, writes, and lets go at once.
take_from_a_writer() {
  local writer
  write_for_ever &
  writer=$!
  on_host b config_write 1
  (($# == 0)) || sed -i "s/^hostid = .*/hostid = $1/" "$WORK/nvpath-b.conf"
  on_host b daemon_start
  on_host b await_status '.state == "waiting" and .reservation.state == "foreign"'
  on_host b expect_refusal 'add --force' takeover "$VOLUME-b"
  block_put "$DEVICE" 2 owner

  on_host b ctl takeover "$VOLUME-b" --force
  block_put "$DEVICE_B" 1 taker
  refute block_put "$DEVICE" 2 late
  on_host b expect_status '.reservation.state == "held"'
  expect_equal "$(block_get "$DEVICE_B" 2)" owner
  expect_match "$(on_host b ctl --json detach "$VOLUME-b")" '"released": *true'

  refute block_put "$DEVICE" 1 late
  expect_status '.serving == "none" and (.serving_reason | contains("no longer owns")) and
    .reservation.state != "held"'
  kill "$writer"
  expect_equal "$(block_get /dev/remote 1)" taker
}

case_takeover_of_a_labelled_volume() {
  reserving_target_start rdma
  volume_start 1
  take_from_a_writer
}

# Nobody holds it when the owner wakes, just as if the target had forgotten.
case_paused_owner_of_an_unlabelled_volume_stays_out() {
  local writer
  reserving_target_start tcp
  block_put /dev/remote 0 data
  volume_start 1
  exec 3<"$DEVICE"
  on_host b config_write 1
  on_host b daemon_start 3<&-
  kill -STOP "$DAEMON_PID"
  block_put "$DEVICE" 1 paused &
  writer=$!
  on_host b await_status '.state == "waiting"'
  on_host b ctl takeover "$VOLUME-b" --force
  block_put "$DEVICE_B" 1 taker
  expect_match "$(on_host b ctl --json detach "$VOLUME-b")" '"released": *true'

  kill -CONT "$DAEMON_PID"
  refute wait "$writer"
  expect_status '.serving == "none" and (.serving_reason | contains("no longer owns"))'
  expect_equal "$(block_get /dev/remote 1)" taker
  exec 3<&-
}

# The target takes the two for one host, and so stops neither.
case_takeover_under_the_same_host_id() {
  reserving_target_start tcp
  block_put /dev/remote 0 data
  volume_start 1
  take_from_a_writer "$(status_query .reservation.holder)"
}

case_outsider_that_came_first_keeps_it_until_a_takeover() {
  reserving_target_start rdma
  outsider_connect
  outsider_reserves $WRITE_EXCLUSIVE
  config_write 1
  daemon_start
  await_status ".state == \"waiting\" and .reservation == {state: \"foreign\", holder: \"$OUTSIDER\"}"
  refute test -e "$DEVICE"
  block_put "$KERNEL_DEVICE" 1 theirs

  # This kind keeps even the search for a label out.
  outsider_releases $WRITE_EXCLUSIVE
  outsider_reserves $EXCLUSIVE_ACCESS
  expect_refusal "$OUTSIDER has reserved" attach "$VOLUME"
  ctl takeover "$VOLUME" --force
  expect_kept_out
  expect_equal "$(block_get "$DEVICE" 1)" theirs
  block_put "$DEVICE" 1 ours
  expect_equal "$(block_get "$KERNEL_DEVICE" 1)" ours
}
