# shellcheck shell=bash
# What the mirror and the label mean for each other.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="only_a_released_volume_needs_a_path_to_start label_catches_restored_and_lost_state
  rolled_back_volume_is_not_released_and_keeps_its_data adoption_labels_a_namespace_that_has_room"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

# Emulation can stall either copy for a while, which must not pass for a fault.
PATIENT="mirror-timeout = 20s"

device_size() { blockdev --getsize64 "$1"; }

case_adoption_labels_a_namespace_that_has_room() {
  disk_add remote 16
  disk_add exact 16
  disk_add local 12
  block_put /dev/local 1 adopted
  target_start tcp
  config_write 1 "mirror = /dev/exact" "$PATIENT"
  daemon_start
  await_status '.mirror.state == "needs-init" and every_path(live)'
  expect_answer 'no room for a label.*grow it by 1 MiB' mirror init "$VOLUME" --from local --dry-run
  config_reload 1 "mirror = /dev/local" "$PATIENT"
  expect_answer 'would get a label' mirror init "$VOLUME" --from local --dry-run
  expect_status '.label == null'
  expect_answer 'has got a label' mirror init "$VOLUME" --from local
  await_in_sync
  expect_status '.label.state == "owned" and .label.generation > 0'
  ctl detach "$VOLUME"
  expect_status '.label.state != "owned"'

  # Away and back: the other host has the same size, and what it writes reaches the local copy.
  on_host b volume_start 1
  expect_equal "$(device_size "$DEVICE_B")" $((12 << 20))
  expect_equal "$(block_get "$DEVICE_B" 1)" adopted
  block_put "$DEVICE_B" 1500 elsewhere
  on_host b ctl detach "$VOLUME-b"
  ctl attach "$VOLUME"
  await_in_sync
  expect_equal "$(block_get /dev/local 1500)" elsewhere
}

case_rolled_back_volume_is_not_released_and_keeps_its_data() {
  disk_add remote 16
  target_start tcp
  mirror_start 1 "$PATIENT"
  expect_equal "$(device_size "$DEVICE")" $((15 << 20))
  ext4_mount "$DEVICE"
  sync -f "$MOUNT"
  ctl rollback "$VOLUME"
  echo newer >"$MOUNT/file"
  umount "$MOUNT"
  expect_answer 'rolled back' detach "$VOLUME"

  on_host b config_write 1
  on_host b daemon_start
  on_host b await_status '.label.state == "foreign" and (.ready | not)'
  on_host b expect_refusal 'is stale.*/dev/local' takeover "$VOLUME-b"
  on_host b ctl takeover "$VOLUME-b" --force
  mount -t ext4 "$DEVICE_B" "$MOUNT"
  refute test -e "$MOUNT/file"
  umount "$MOUNT"
  on_host b ctl detach "$VOLUME-b"

  local before
  before=$(checksum /dev/local)
  expect_refusal 'another host has taken the volume over.*mirror accept' attach "$VOLUME"
  daemon_stop
  daemon_start
  await_status '.mirror.conflict and (.ready | not) and (.mirror.reason | test("taken"))'
  expect_equal "$(checksum /dev/local)" "$before"
  expect_refusal 'another host has had the volume' mirror accept "$VOLUME" local
  ctl mirror accept "$VOLUME" local --force
  await_ready
  mount -t ext4 "$DEVICE" "$MOUNT"
  expect_equal "$(<"$MOUNT/file")" newer
  umount "$MOUNT"
}

# On a disk, the metadata has no time of change to give a restore away.
restart_after_restoring_metadata() {
  daemon_stop
  copy_to /dev/meta old.meta
  rm "$RUNTIME_DIR"/*.mirror
  daemon_start
}

case_label_catches_restored_and_lost_state() {
  disk_add remote 16
  disk_add meta 1
  target_start tcp
  mirror_start 1 "$PATIENT" "metadata = /dev/meta"
  dd if=/dev/meta of=old.meta bs=1M iflag=direct status=none
  ctl rollback "$VOLUME"
  block_put "$DEVICE" 1500 newer
  restart_after_restoring_metadata
  await_status '(.ready | not) and (.mirror.reason | test("restored.*copies differ"))'
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  ctl rollback "$VOLUME"
  await_ready
  block_put "$DEVICE" 1500 newest

  daemon_stop
  rm -r "$STATE_DIR"/volumes/* "$RUNTIME_DIR"/*.mirror
  config_write 1
  daemon_start
  await_status '.mirror.state == "refused" and (.serving_reason | test("by the label.*mirror accept"))'
  no_device_left
  config_reload 1 "mirror = /dev/local" "$PATIENT"
  ctl mirror accept "$VOLUME" local --force
  await_ready
  expect_equal "$(block_get "$DEVICE" 1500)" newest
}

case_only_a_released_volume_needs_a_path_to_start() {
  disk_add remote 16
  target_start tcp
  mirror_start 1 "$PATIENT"
  block_put "$DEVICE" 1 first
  daemon_stop
  port_unlink 1
  daemon_start
  await_status '.serving_reason | test("was released.*takeover")'
  no_device_left
  ctl takeover "$VOLUME" --force
  expect_status '.serving == "local"'
  block_put "$DEVICE" 1 second
  port_link 1
  await_in_sync
  expect_equal "$(block_get /dev/remote 1)" second

  ctl label "$VOLUME" --remove
  daemon_stop
  port_unlink 1
  daemon_start
  await_status '.ready and .serving == "local" and .size == 15728640'
  expect_equal "$(block_get "$DEVICE" 1)" second
}

# commit_to BLOCK: rewrites it and syncs, until the file "stop" exists. So a write that a dead path
# has caught is followed by one that meets its fence.
commit_to() {
  # shellcheck disable=SC2016 # perl's
  perl -MIO::Handle -e 'open(my $f, "+<", $ARGV[0]) or die $!;
    until (-e "stop") {
      sysseek($f, $ARGV[1] * 4096, 0) && syswrite($f, sprintf("%4096d", ++$n)) == 4096 && $f->sync
        or die "commit $n: $!";
    }
    print $n' "$DEVICE" "$1" >"commits$1"
}

stop_committing() {
  local block
  : >stop
  for block in "${!WRITERS[@]}"; do
    wait "${WRITERS[block]}" || fail "a commit failed"
    expect_equal "$(block_get "$DEVICE" "$block")" "$(<"commits$block")"
  done
}

switch_has_dropped() { [[ $(tc -s filter show dev "$1" egress) == *"(dropped "[1-9]* ]]; }

# A black hole that caught a Flush or a probe first would get no write. So this one begins with a
# packet of the blanks that commit_to writes.
black_hole_from_a_write() {
  switch_filter to-target1 match u32 0x20202020 0xffffffff at 1000 action drop
  await 30 switch_has_dropped to-target1
  link_fault 1 loss 100%
  tc filter del dev to-target1 egress
}

# The timeout is what emulation needs, and still less than a fence lasts.
fail_over_under_fsync() {
  local block
  target_start tcp tcp
  mirror_begin remote "1 priority=0" "2 priority=1" "mirror = /dev/mapper/local" \
    "mirror-timeout = 2s" "$@"
  await_in_sync
  await_ready
  for block in 0 1 2; do
    commit_to "$block" &
    WRITERS[block]=$!
  done
  black_hole_from_a_write
}

case_dead_path_demotes_nothing() {
  disk_add remote 16
  faulty_add local 16
  fail_over_under_fsync
  await_status '.label.journal_writes > 0 and .fenced_bytes == 0'
  stop_committing
  expect_status '.mirror.remote_demotions == 0 and .mirror.local_demotions == 0'
  link_heal 1
}

case_disk_error_after_a_dead_path_only_delays_an_unlabelled_volume() {
  disk_add remote 16
  faulty_add local 16
  fail_over_under_fsync "label = no"
  await_log 'the local copy serves alone'
  nap 0.3
  faulty_set local broken
  nap 1.5
  expect_status '.mirror.complete == "local" and .mirror.local_failing'
  faulty_set local healthy
  stop_committing
  link_heal 1
  await_in_sync
}
