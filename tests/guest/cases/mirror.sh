# shellcheck shell=bash
# A mirror from its first copy to its retirement, with real disks failing under it.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="policy_learns_observes_refuses_and_reports outside_changes_wait_for_the_operator
  a_sparse_mirror_stays_sparse added_verified_replaced_and_retired_while_live
  mirror_cannot_lie_on_a_volume mkfs_demotes_nothing either_copy_may_go_away_under_hot_writes
  full_filesystem_is_adopted_despite_interruptions"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

# Emulation can stall either copy for a while, which must not pass for a fault.
PATIENT="mirror-timeout = 20s"

fill_filesystem() {
  local n=1
  while head -c 3M /dev/urandom >"$MOUNT/file$n"; do ((n++)); done 2>/dev/null
  ((n > 2))
  cksum "$MOUNT"/file* >sums
}

expect_files_on() {
  mount -t ext4 -o "${2:-rw}" "$1" "$MOUNT"
  expect_equal "$(cksum "$MOUNT"/file*)" "$(<sums)"
  umount "$MOUNT"
}

refuse_unsafe_adoptions() {
  local init=(mirror init "$VOLUME" --from local) before
  expect_refusal "/dev/local is mounted" "${init[@]}" --force
  umount "$MOUNT"
  before=$(checksum /dev/remote /dev/local)
  faulty_add large 17
  config_reload 1 "mirror = /dev/large"
  expect_refusal "/dev/large is .* held" "${init[@]}" --force
  config_reload 1 "mirror = /dev/mapper/large"
  expect_refusal "remote is smaller" "${init[@]}" --force
  config_reload "$@"
  expect_answer 'would overwrite 16 MiB of the remote .ext2 .*old.*needs --force' "${init[@]}" --dry-run
  expect_refusal 'ext2 filesystem.*--force' "${init[@]}"
  expect_equal "$(checksum /dev/remote /dev/local)" "$before"
  no_device_left
}

TIME_LIMIT["full_filesystem_is_adopted_despite_interruptions"]=180
case_full_filesystem_is_adopted_despite_interruptions() {
  local slow=(1 "mirror = /dev/local" "$PATIENT" "resync-rate = 256KiB") left
  disk_add remote 16 # with no room for a label
  disk_add local 16
  mkfs.ext2 -q -L old /dev/remote
  target_start rdma
  config_write "${slow[@]}"
  daemon_start
  ext4_mount /dev/local
  fill_filesystem
  await_status '.mirror.state == "needs-init" and .mirror.complete == null and every_path(live)'
  refuse_unsafe_adoptions "${slow[@]}"

  ctl mirror init "$VOLUME" --from local --force
  ctl wait "$VOLUME" ready
  expect_files_on "$DEVICE" ro
  await_status '.serving == "local" and .rollback.possible and
    (.mirror | .state == "initialising" and .progress > 0.02 and .seconds_left > 0)'
  left=$(status_query .mirror.dirty_bytes)
  daemon_stop
  daemon_start
  await_status '.mirror.copied_bytes > 0'
  expect_status ".mirror.initialising and .mirror.dirty_bytes < $left"
  daemon_kill
  config_write 1 "mirror = /dev/local" "$PATIENT"
  daemon_start
  await_in_sync
  daemon_stop

  expect_copies_equal
  expect_files_on /dev/local
  ext4_check /dev/local
}

expect_mirror_refused() {
  config_reload 1 "${@:2}"
  expect_refusal "$1" mirror init "$VOLUME" --from remote --force --dry-run
}

# btrfs gives its files a made-up device number, so only the list of mounts leads to the volume.
case_mirror_cannot_lie_on_a_volume() {
  # Outside $WORK, whose mounts the reset would remove while the loop device still holds this one.
  local place="$LAB/my data" on_volume="lies on, an nvpath device"
  disk_add remote 32
  disk_add local 32
  target_start rdma
  volume_start 1
  modprobe -a btrfs loop
  mkfs.btrfs -q --mixed --nodiscard "$DEVICE"
  mkdir -p "$place"
  mount -t btrfs "$DEVICE" "$place"
  defer unmount_leftover "$place"
  truncate -s 32M "$place/image"
  losetup /dev/loop5 "$place/image"
  defer losetup --detach-all

  expect_mirror_refused "$on_volume" "mirror = $(realpath "$DEVICE")"
  expect_mirror_refused "$on_volume" "mirror = $place/image"
  expect_mirror_refused "$on_volume" "mirror = /dev/loop5"
  expect_mirror_refused "$on_volume" "mirror = /dev/local" "metadata = $place/metadata"
  expect_refusal "has a mounted filesystem" detach "$VOLUME"
  config_reload 1 "mirror = /dev/local"
  expect_answer "would overwrite 31 MiB of /dev/local" mirror init "$VOLUME" --from remote --dry-run
  losetup --detach /dev/loop5
  await 10 umount --quiet "$place"
}

discard_and_zero() {
  fio --name=trim --filename="$DEVICE" --thread --eta=never --disk_util=0 --direct=1 --offset=2m \
    --size=6m --io_size=1m --rw=randtrim --bs=32k --randseed="$1" >fio-trim.log
  blkdiscard --force --zeroout --offset $((2048 + $1 * 520 % 5000))K --length 516K "$DEVICE" 2>fio-trim.log
}

TIME_LIMIT["added_verified_replaced_and_retired_while_live"]=180
case_added_verified_replaced_and_retired_while_live() {
  local round=0
  disk_add remote 9
  disk_add local 8 discard=0
  disk_add second 9
  random_file original 8
  target_start rdma
  volume_start 1
  copy_to /dev/remote original
  load_start raw "$DEVICE" --size=2m --rate=512k

  config_reload 1 "mirror = /dev/local" "$PATIENT" "resync-rate = 2MiB"
  ctl mirror init "$VOLUME" --from remote
  until discard_and_zero $((++round)) && status_is .mirror.in_sync; do ((round < 60)); done
  discard_and_zero $((++round))
  config_reload 1 "mirror = /dev/local" "$PATIENT"
  expect_answer "copies are equal" mirror verify "$VOLUME"

  block_put "$DEVICE" 2000 right
  block_put /dev/remote 2000 wrong
  expect_refusal "differ .* first at byte $((2000 * 4096))" mirror verify "$VOLUME"
  expect_answer "repaired from the local" mirror verify "$VOLUME" --repair --from local
  expect_equal "$(block_get /dev/remote 2000)" right

  config_reload 1 "mirror = /dev/second" "$PATIENT"
  ctl mirror init "$VOLUME" --from remote
  await_status '.mirror | .disk == "/dev/second" and .in_sync'
  expect_answer "copies are equal" mirror verify "$VOLUME"
  ctl mirror retire "$VOLUME"
  block_put "$DEVICE" 2000 later
  expect_equal "$(block_get /dev/second 2000) $(block_get /dev/remote 2000)" "right later"
  expect_status '.mirror == null and .serving == "remote" and (.rollback.possible | not)'
}

# Together, the zeroes take the target twice mirror-timeout.
case_mkfs_demotes_nothing() {
  disk_add remote 65 mbps=16
  truncate -s 64M image
  target_start tcp
  mirror_begin remote 1 "mirror = $WORK/image" "$PATIENT"
  await_in_sync
  config_reload 1 "mirror = $WORK/image" "mirror-timeout = 2s"
  block_put "$DEVICE" 9000 old
  mkfs.ext4 -q -E lazy_journal_init=1 "$DEVICE"
  expect_equal "$(block_get /dev/remote 9000)$(block_get image 9000)" ""
  expect_status '.mirror | .remote_demotions + .local_demotions == 0'
}

# Like a SATA disk, null_blk can discard but has no Write Zeroes.
case_trimming_writes_nothing_to_a_disk_that_cannot_zero() {
  local writes
  disk_add remote 16
  target_start tcp
  mirror_start 1 "$PATIENT"
  expect_equal "$(</sys/block/local/queue/write_zeroes_max_bytes)" 0
  ext4_mount "$DEVICE"
  sync -f "$MOUNT"
  fsfreeze --freeze "$MOUNT" && fsfreeze --unfreeze "$MOUNT"
  writes=$(awk '{ print $7 }' /sys/block/local/stat)
  expect_match "$(fstrim -v "$MOUNT")" "MiB .*trimmed"
  (($(awk '{ print $7 }' /sys/block/local/stat) - writes < 2048))
  ext4_check "$DEVICE"
  expect_copies_equal
}

metadata_operations() {
  local reads
  disk_count meta reads
  reads=$REPLY
  disk_count meta writes
  echo $((reads + REPLY))
}

# expect_progress TEXT: I/O ends while a copy is away, and not only once it is back.
expect_progress() {
  block_put "$DEVICE" 2000 "$1"
  expect_equal "$(block_get "$DEVICE" 2000)" "$1"
  expect_loads_running
}

TIME_LIMIT["either_copy_may_go_away_under_hot_writes"]=240
case_either_copy_may_go_away_under_hot_writes() {
  local settings=(1 2 "mirror = /dev/mapper/local" "metadata = /dev/meta") operations
  faulty_add remote 9
  faulty_add local 8
  disk_add meta 1
  subsystem_add /dev/mapper/remote
  port_add 1 rdma
  port_add 2 tcp
  mirror_begin remote "${settings[@]}" "$PATIENT"
  await_in_sync

  fio_round 1 "$DEVICE" >fio.log
  operations=$(metadata_operations)
  ((operations > 0))
  fio_round 2 "$DEVICE" >fio.log
  expect_equal "$(metadata_operations)" "$operations"

  config_reload "${settings[@]}" "mirror-timeout = 1s"
  load_start hot "$DEVICE" --size=32k --bssplit=4k/100 --loops=20 --rate_iops=100
  await_writes_on 1
  link_fault 1 loss 100%
  link_fault 2 loss 100%
  expect_progress black-holed
  await_status '.serving == "local" and .mirror.complete == "local" and .usable_paths == 0'
  link_heal 1 2
  await_in_sync
  expect_equal "$(block_get /dev/remote 2000)" black-holed

  faulty_freeze remote
  expect_progress frozen
  expect_status '.serving == "local" and .mirror.complete == "local"'
  faulty_thaw remote
  await_in_sync

  faulty_set local 3000
  await_status '.mirror | .complete == "remote" and (.reason | test("local copy did not answer"))'
  faulty_set local broken
  expect_progress no-local-disk
  await_status '.rollback | (.possible | not) and (.reason | test("local disk failed"))'
  await_log "rollback is unavailable"
  expect_refusal "local disk failed" rollback "$VOLUME"
  faulty_set local healthy
  await_in_sync

  daemon_kill
  daemon_start
  expect_progress killed
  load_stop
  await_in_sync
  expect_copies_equal
}

# reseal FILE: makes both records of the metadata equal to the first, with a right checksum.
reseal() {
  head -c 4 /dev/zero | patch_file "$1" 12
  head -c 4096 "$1" | gzip | tail -c 8 | head -c 4 | patch_file "$1" 12
  dd if="$1" of="$1" bs=4096 count=1 seek=1 conv=notrunc status=none
}

# patch_file FILE OFFSET: with standard input.
patch_file() { dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }

# expect_metadata_refused FILE REGEX
expect_metadata_refused() {
  cp "$1" next && mv next metadata
  if [[ -z $DAEMON_PID ]]; then daemon_start; else ctl reload; fi
  await_status '.serving == "none" and .mirror.state == "refused" and
    (.serving_reason | test("'"$2"'"))'
  cmp "$1" metadata
  no_device_left
}

# Of the volume's bytes: every start writes to the label.
copies_checksum() { { disk_head /dev/remote 8M && disk_head /dev/local 8M; } | cksum; }

refuse_bad_metadata() {
  local before kind
  before=$(copies_checksum)
  for kind in good damaged foreign newer; do cp metadata $kind; done
  head -c 8192 good >truncated
  echo x | patch_file damaged 100
  echo x | patch_file damaged 4196
  printf %040d 7 | patch_file foreign 72
  reseal foreign
  printf '\3' | patch_file newer 8
  reseal newer

  expect_metadata_refused damaged damaged
  expect_metadata_refused truncated truncated
  expect_metadata_refused foreign "another namespace"
  expect_metadata_refused newer "newer nvpath"
  expect_equal "$(copies_checksum)" "$before"
  mv good metadata
}

TIME_LIMIT["stale_remote_is_never_exposed"]=180
case_stale_remote_is_never_exposed() {
  disk_add remote 9
  faulty_add local 8
  target_start tcp
  mirror_begin remote 1 "mirror = /dev/mapper/local" "metadata = $WORK/metadata" \
    "mirror-mode = behind" "mirror-timeout = 1h"
  ctl wait "$VOLUME" in-sync
  faulty_freeze local
  block_put "$DEVICE" 1000 behind
  expect_equal "$(block_get "$DEVICE" 1000)/$(block_get /dev/local 1000)" behind/
  faulty_thaw local
  ctl rollback "$VOLUME"
  expect_equal "$(block_get /dev/local 1000)" behind
  block_put "$DEVICE" 1000 only-local
  expect_refusal "remote copy is not complete" mirror retire "$VOLUME"
  daemon_stop

  VOLUME=renamed DEVICE=/dev/nvpath/renamed
  config_write 1
  refuse_bad_metadata
  ctl reload
  ctl wait "$VOLUME" ready
  expect_equal "$(block_get "$DEVICE" 1000)" only-local
  daemon_stop

  mv /dev/mapper/local /dev/mapper/away
  defer rm -f /dev/mapper/away
  daemon_start
  await_status '.serving == "none" and (.serving_reason | test("only the local copy is complete"))'
  expect_refusal "incomplete.* is lost" mirror accept "$VOLUME" remote
  no_device_left
  ctl mirror accept "$VOLUME" remote --force
  ctl wait "$VOLUME" ready
  expect_equal "$(block_get "$DEVICE" 1000)" behind
}

case_outside_changes_wait_for_the_operator() {
  disk_add remote 9
  disk_add local 8
  target_start tcp
  mirror_start 1 "$PATIENT"
  daemon_stop
  block_put /dev/remote 2047 outside
  daemon_start
  await_status '.serving == "none" and .mirror.changed == "remote"'
  expect_refusal "changes made to the remote copy outside nvpath are lost" mirror accept "$VOLUME" local
  ctl mirror accept "$VOLUME" remote --force
  await_in_sync
  expect_equal "$(block_get /dev/local 2047)" outside

  daemon_kill
  ctl detach "$VOLUME" --force
  ext4_mount /dev/local
  daemon_start
  await_status '.mirror | .complete == "remote" and (.disk_problem | test("mounted"))'
  umount "$MOUNT"
  await_status '.ready and .mirror.changed == "local"'
  ext4_check /dev/local
  ctl mirror accept "$VOLUME" local --force
  await_in_sync
  expect_copies_equal
  ext4_check "$DEVICE"
}

# A loop device keeps its writes in the page cache until it is flushed, which makes it a disk with a
# volatile cache. null_blk's own cache would not do: it passes overwrites straight through.
declare -A CACHED=([remote]=/dev/loop5 [local]=/dev/loop6 [meta]=/dev/loop7)

cached_disks_add() {
  local disk
  modprobe loop
  for disk in "${!CACHED[@]}"; do
    if [[ $disk == remote ]]; then faulty_add remote 9; else faulty_add "$disk" 8; fi
    losetup "${CACHED[$disk]}" "/dev/mapper/$disk"
    defer losetup --detach "${CACHED[$disk]}"
  done
}

# The host and the target both lose power.
cut_power() {
  local namespace=$NVMET/subsystems/$NQN/namespaces/1 disk
  daemon_kill
  for disk in "${!CACHED[@]}"; do faulty_set "$disk" broken; done
  ctl detach "$VOLUME" --force
  # The boot ID stays, so without its owner file the next daemon would wait as for a takeover.
  find "$RUNTIME_DIR" ! -type d ! -name '*.owner' -delete
  set_attributes "$namespace" enable=0
  losetup --detach "${CACHED[@]}"
  await 10 no_loop_left
  blockdev --flushbufs /dev/mapper/{remote,local,meta}
  for disk in "${!CACHED[@]}"; do
    faulty_set "$disk" healthy
    sync "/dev/mapper/$disk" 2>/dev/null || : # collects the error that the cut left behind
    losetup "${CACHED[$disk]}" "/dev/mapper/$disk"
  done
  set_attributes "$namespace" enable=1
}

no_loop_left() { ! exists '/sys/block/loop[5-7]/loop'; }

# expect_complete_copies FILE COPY...: the metadata names just these, and they start with FILE.
expect_complete_copies() {
  local names=('' remote local "remote local") complete copy
  complete=$(dd if=/dev/meta bs=4096 count=1 iflag=direct status=none | od -An -j 36 -N 1 -t u1)
  expect_equal "${names[complete]}" "${*:2}"
  for copy in "${@:2}"; do expect_content "/dev/$copy" "$1"; done
}

write_flushed() {
  random_file "$1" 6
  dd if="$1" of="$DEVICE" bs=1M oflag=direct conv=notrunc,fsync status=none
}

TIME_LIMIT["power_cuts_lose_nothing_that_was_flushed"]=180
case_power_cuts_lose_nothing_that_was_flushed() {
  local settings=(1 "mirror = ${CACHED[local]}" "metadata = ${CACHED[meta]}" "$PATIENT"
    "write-cache = back")
  cached_disks_add
  subsystem_add "${CACHED[remote]}"
  port_add 1 rdma
  mirror_begin remote "${settings[@]}"
  await_in_sync
  # A checkpoint flushes both copies when it finds a marked region that nobody has written.
  dd if=/dev/zero of="$DEVICE" bs=1M count=8 oflag=direct conv=notrunc status=none
  write_flushed first
  block_put "$DEVICE" 2000 unflushed
  cut_power
  expect_complete_copies first remote local
  expect_equal "$(block_get /dev/local 2000)$(block_get /dev/remote 2000)" ""

  config_write "${settings[@]}" "resync-rate = 256KiB"
  daemon_start
  ctl wait "$VOLUME" ready
  write_flushed second
  await_status '.mirror | .copied_bytes > 0 and .dirty_bytes > 0'
  cut_power
  expect_complete_copies second remote

  config_write "${settings[@]}"
  daemon_start
  await_in_sync
  cut_power
  expect_complete_copies second remote local
  expect_copies_equal
}

report_query() { ctl --json report "$VOLUME" | gojq -c "$1"; }

TIME_LIMIT["policy_learns_observes_refuses_and_reports"]=240
case_policy_learns_observes_refuses_and_reports() {
  local settings=(1 "mirror = /dev/mapper/local" "$PATIENT" "baseline-learn = 2s"
    "rollback-threshold = 100%" "rollback-window = 1s" "rollback-after = 2s") reader limit report
  local kept='[.would_be_rollbacks, .refused_rollbacks, .rollbacks, .peak_iops, .decisions,
    .classes.small_read.baseline_ns, .since]'
  faulty_add remote 8
  faulty_add local 8
  subsystem_add /dev/mapper/remote
  port_add 1 tcp
  mirror_begin remote "${settings[@]}" "rollback = observe"
  await_in_sync
  fio --name=reader --filename="$DEVICE" --thread --eta=never --direct=1 --ioengine=libaio \
    --rw=randread --iodepth=32 --rate_iops=250 --time_based --runtime=1h >fio.log &
  reader=$!
  await_status '.rollback.classes.small_read.origin == "learned"' 60
  expect_answer "small reads" baseline show "$VOLUME"
  limit=$(status_query '.rollback.classes.small_read.limit_ns / 1e6 | ceil')

  ctl maintenance "$VOLUME" --for 1h
  faulty_set remote $((limit + 200))
  nap 4 # twice rollback-after
  await_status '.rollback | .p99_ns > .limit_ns and (.reason | test("maintenance"))'
  refute log_has "would have rolled back"
  ctl maintenance "$VOLUME" --end
  await_log "would have rolled back" 60

  faulty_set local broken
  await_log "rollback is refused.*local disk failed" 60
  config_reload "${settings[@]}"
  expect_status '.serving == "remote" and (.rollback | .mode == "auto" and (.possible | not))'
  faulty_set local healthy
  await_status .rolled_back 60
  kill -INT "$reader"
  wait "$reader" || :
  expect_match "$(<fio.log)" "err= 0"

  await_status '.io.iops == 0' # until then the peak can rise
  report=$(report_query "$kept")
  daemon_stop
  daemon_start
  ctl wait "$VOLUME" ready
  expect_equal "$(report_query "$kept")" "$report"
  report_query '.decisions[-1].windows |= .[-1:] | .decisions |= .[-1:]' >report.log
  expect_equal "$(report_query '.verdict == "no-go" and .would_be_rollbacks == 1 and
    .refused_rollbacks == 1 and .rollbacks == 1 and .latency.application.p99_9_ns > 0 and
    (.decisions[-1] | .decision == "rollback" and .threshold == 1 and .paths[0].state == "live" and
      .windows[-1].verdict == "slow") and .decisions[0].classes.small_read.local_p99_ns > 0')" true
  expect_answer "NO-GO.*rolled back.*P99.9.*Would-be rollbacks 1 " report "$VOLUME"
}

allocated_mib() { echo $(($(stat -c %b "$1") / 2048)); }

# first_copy_stays_thin local|remote: from that side, which has 4 MiB in use, to the other.
first_copy_stays_thin() {
  local source=$WORK/$1.img other=$WORK/remote.img
  [[ $1 == local ]] || other=$WORK/local.img
  truncate -s 32M "$source" "$other"
  dd if=/dev/urandom of="$source" bs=1M seek=9 count=4 conv=notrunc status=none
  dd if=/dev/urandom of="$other" bs=4k seek=5000 count=1 conv=notrunc status=none
  modprobe loop
  subsystem_add "$(losetup --find --show "$WORK/remote.img")"
  defer losetup --detach-all
  port_add 1 tcp
  config_write 1 "mirror = $WORK/local.img" "label = no"
  daemon_start
  await_status 'every_path(live)'
  ctl mirror init "$VOLUME" --from "$1" --force
  await_in_sync
  daemon_stop
  cmp "$source" "$other"
  expect_equal "$(allocated_mib "$other")" 4
}

case_a_thin_namespace_stays_thin() { first_copy_stays_thin local; }
case_a_sparse_mirror_stays_sparse() { first_copy_stays_thin remote; }
