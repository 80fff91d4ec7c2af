# shellcheck shell=bash
# The installed unit, rules and catalog under real systemd, udevd and journald.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="a_blank_disk_is_hidden_too_and_a_stale_one_stays_so
  alerts_reach_a_stalled_journal_late_and_delay_no_io each_clone_gets_its_own_host_identity
  full_state_filesystem_stops_no_io partitions_md_and_luks_appear_on_the_volume_only"

# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/service.sh"
GUEST_OPTIONS=-s
FS_UUID=0b5e7a10-4c1d-4e6f-8a2b-93c7d5f1e204
BY_UUID=/dev/disk/by-uuid/$FS_UUID
MEMBERS=/etc/nvpath/members.json

# loop_add MIB: sets DISK to an empty loop device. Unlike a RAM disk, udev looks inside it.
loop_add() {
  truncate -s "$1M" "$WORK/disk"
  DISK=$(losetup --find --show --partscan "$WORK/disk")
  defer losetup --detach "$DISK"
}

replace_daemon() { cp "$1" /usr/local/sbin/nvpathd.new && mv /usr/local/sbin/nvpathd{.new,}; }

TIME_LIMIT["mount_outlives_restart_kill_watchdog_and_bad_upgrade"]=240
case_mount_outlives_restart_kill_watchdog_and_bad_upgrade() {
  local device id
  service_install
  target_start rdma
  service_volume_start 1
  device=$(realpath "$DEVICE")
  expect_equal "$(unit_property StatusText)" "1 of 1 volumes ready, 0 failed"
  mkfs.ext4 -q -b 4096 -E nodiscard,lazy_journal_init=1 "$DEVICE"
  fstab_mount "$DEVICE"
  id=$(mount_id)
  load_start main "$MOUNT/file" "${LIGHT_LOAD[@]}"

  systemctl restart "$UNIT"
  await_writes_on 1
  service_signal KILL
  await_writes_on 1
  service_signal STOP
  await_writes_on 1
  expect_match "$(journalctl -q -u "$UNIT" -o cat)" "watchdog timeout"

  replace_daemon /bin/false
  defer cp "$BUILD_DIR/stage/usr/local/sbin/nvpathd" /usr/local/sbin/ --remove-destination
  refute systemctl restart "$UNIT"
  replace_daemon "$LAB/bin/nvpathd"
  await_writes_on 1
  load_stop
  expect_equal "$(mount_id) $(realpath "$DEVICE")" "$id $device"

  # This daemon's namespace was made with the volume mounted, and must not keep it so.
  systemctl stop "$MOUNT"
  refute test -e "/sys/fs/ext4/${device##*/}"
  ext4_check "$DEVICE"
  await 10 none_blocked
}

holds_channel() {
  local fd
  service_pid || return
  for fd in "/proc/$REPLY/fd"/*; do [[ ! $fd -ef /dev/ublkc0 ]] || return 0; done
  return 1
}

# kill_when_claiming DELAY: kills the daemon this long after it has opened the device's channel.
kill_when_claiming() {
  local pid
  POLL_INTERVAL=0.001 await 40 holds_channel
  pid=$REPLY
  nap "$1"
  kill -KILL "$pid"
  await 20 has_exited "$pid"
}

TIME_LIMIT["killed_while_creating_and_recovering"]=$((90 + 30 * ${KILL_ROUNDS:-1}))
case_killed_while_creating_and_recovering() {
  local round
  service_install
  target_start tcp
  config_write 1
  systemctl start --no-block "$UNIT"
  kill_when_claiming 0.001
  await_ready
  load_start main "$DEVICE" "${LIGHT_LOAD[@]}"
  await_writes_on 1
  service_signal KILL
  for ((round = 0; round < ${KILL_ROUNDS:-1}; round++)); do
    kill_when_claiming "0.0$((round % 10))1"
  done
  await_ready
  load_stop
  expect_equal "$(echo /sys/class/ublk-char/*)" /sys/class/ublk-char/ublkc0
  await 10 none_blocked
}

# As at boot.
coldplug() { udevadm trigger --settle --action=add "$1"; }

case_uuid_names_the_volume_and_never_the_mirror() {
  loop_add 32
  service_install
  disk_add remote 33
  target_start tcp
  mkfs.ext4 -q -U "$FS_UUID" -L data -E nodiscard,lazy_journal_init=1 "$DISK"
  await 10 links_to "$BY_UUID" "$DISK"

  # Until it is adopted, the disk may still be in use under that name.
  config_write 1 "mirror = $DISK"
  systemctl start "$UNIT"
  await_status 'every_path(live)'
  coldplug "$DISK"
  links_to "$BY_UUID" "$DISK"

  ctl mirror init "$VOLUME" --from local
  await_in_sync
  await 10 links_to "$BY_UUID" "$DEVICE"
  fstab_mount "UUID=$FS_UUID"
  expect_equal "$(findmnt -no SOURCE "$MOUNT")" "$(realpath "$DEVICE")"
  systemctl stop "$MOUNT"
  systemctl stop "$UNIT"
  udevadm settle
  refute test -L "$BY_UUID"
  refute test -L /dev/disk/by-label/data

  # Without the daemon: by the saved state alone, the list of members alone, the configuration alone.
  systemctl stop nvpath-members
  mv "$MEMBERS" "$WORK/members"
  coldplug "$DISK"
  refute test -L "$BY_UUID"
  mv "$WORK/members" "$MEMBERS"
  mv "$STATE_DIR" "$WORK/state"
  coldplug "$DISK"
  refute test -L "$BY_UUID"
  expect_match "$(udevadm info "$DISK")" 'disk/by-diskseq/.*ID_FS_TYPE=nvpath_member'
  rm "$MEMBERS"
  coldplug "$DISK"
  refute test -L "$BY_UUID"
  : >"$CONFIG"
  coldplug "$DISK"
  links_to "$BY_UUID" "$DISK"
}

# The target's disk would be in another machine, out of LVM's sight.
distant_target_start() {
  disk_add remote 33
  target_start tcp
  rm /dev/remote
}

adopt() {
  config_write 1 "mirror = $DISK"
  systemctl start "$UNIT"
  await_status 'every_path(live)'
  ctl mirror init "$VOLUME" --from local
}

# Prints the PVs that LVM sees, and its complaints.
visible_pvs() { LVM_SUPPRESS_FD_WARNINGS=1 pvs --noheadings -o pv_name 2>&1 | tr -d ' '; }

lies_on() { [[ -b $1 && $(lsblk -snrpo NAME "$1") == *"$(realpath "$2")" ]]; }

# What the unit does when the host shuts down. Leaves what it printed in OUTPUT.
release_as_at_shutdown() {
  udevadm settle
  mkdir -p "$WORK/bin"
  printf '#!/bin/sh\necho stopping\n' >"$WORK/bin/systemctl"
  chmod +x "$WORK/bin/systemctl"
  PATH=$WORK/bin:$PATH expect_exit 0 /usr/local/libexec/nvpath/nvpath-shutdown
  refute matches "$OUTPUT" 'by force'
  no_device_left
}

TIME_LIMIT["lvm_uses_the_volume_and_never_a_member"]=240
case_lvm_uses_the_volume_and_never_a_member() {
  loop_add 32
  service_install
  distant_target_start
  defer dmsetup remove_all
  # As after a boot and "vgchange -an": LVM has seen the group on this disk, and udev activates nothing.
  defer udevadm control --start-exec-queue
  udevadm control --stop-exec-queue
  lvm <<<"vgcreate -q data $DISK"$'\n'"lvcreate -q -an -Zn -L 8m -n files data"
  lvm pvscan --cache --listvg --checkcomplete --vgonline "$DISK"
  udevadm control --start-exec-queue

  adopt
  await 30 lies_on /dev/data/files "$DEVICE"
  expect_equal "$(visible_pvs)" "$(realpath "$DEVICE")"
  expect_exit 1 nvpath-members release "$DISK"
  expect_match "$OUTPUT" "nvpathd is using"
  await_in_sync
  release_as_at_shutdown
  systemctl stop "$UNIT"
  coldplug "$DISK"
  expect_equal "$(visible_pvs)" ""

  nvpath-members release "$DISK"
  udevadm settle
  expect_equal "$(visible_pvs)" "$DISK"
  # A busy udev gets to the kernel's event only when the volume has its name.
  udevadm control --stop-exec-queue
  systemctl start "$UNIT"
  await 30 exists '/dev/nvpath/.ublkb*'
  udevadm control --start-exec-queue
  await 30 lies_on /dev/data/files "$DEVICE"
  expect_equal "$(visible_pvs)" "$(realpath "$DEVICE")"

  await_in_sync
  ctl mirror retire "$VOLUME"
  await 10 test ! -L "/dev/nvpath-members/${DISK##*/}"
  refute grep disk_id "$MEMBERS"
  release_as_at_shutdown
  expect_equal "$(visible_pvs)" "$DISK"
}

# The disk is blank when it becomes a member, and udev hears nothing of what is then written to it.
case_a_blank_disk_is_hidden_too_and_a_stale_one_stays_so() {
  loop_add 32
  service_install
  distant_target_start
  service_mirror_start "$DISK" 1 "mirror-mode = sync"
  pvcreate -q "$DEVICE"
  expect_equal "$(visible_pvs)" "$(realpath "$DEVICE")"
  config_write 1 "mirror = $DISK" "mirror-mode = behind"
  ctl reload
  await_status '.mirror.complete == "remote"'
  udevadm settle
  systemctl stop "$UNIT"
  expect_exit 1 nvpath-members release "$DISK"
  expect_match "$OUTPUT" "is stale"
  expect_equal "$(nvpath-members list)" "$DISK"
}

TIME_LIMIT["partitions_md_and_luks_appear_on_the_volume_only"]=240
case_partitions_md_and_luks_appear_on_the_volume_only() {
  local link=/dev/disk/by-partlabel/inner
  loop_add 32
  service_install
  distant_target_start
  defer mdadm --stop --scan
  defer dmsetup remove_all
  sfdisk -q "$DISK" <<<$'label: gpt\nname=inner'
  await 10 links_to "$link" "${DISK}p1"
  udevadm settle
  mdadm --create --quiet --run /dev/md0 --level=1 --force --raid-devices=1 "${DISK}p1"
  echo key >key
  cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 --uuid "$FS_UUID" /dev/md0 key
  udevadm settle
  mdadm --stop --quiet /dev/md0

  adopt
  await 30 lies_on "$BY_UUID" "$DEVICE"
  test -b "/dev/disk/by-id/nvpath-$VOLUME-part1"
  links_to "$link" "$(realpath "$DEVICE")p1"
  cryptsetup open --key-file key "UUID=$FS_UUID" secret
  release_as_at_shutdown
  expect_match "$OUTPUT" 'Closed secret.*Stopped /dev/md'
  systemctl stop "$UNIT"
  coldplug "${DISK}p1"
  refute test -L "$link"
  refute grep ^md /proc/mdstat
}

# Leaves journald stopped, with no room for another message.
stall_journald() {
  local pid
  pid=$(unit_property MainPID systemd-journald.service)
  defer kill -CONT "$pid"
  kill -STOP "$pid"
  perl -MSocket -e 'do { socket(S, AF_UNIX, SOCK_DGRAM, 0); $sent = 0;
    $sent++ while send(S, "x\n", MSG_DONTWAIT, sockaddr_un("/run/systemd/journal/socket")) } while $sent'
  REPLY=$pid
}

log_is_blocked() { service_pid && grep -qs unix_wait_for_peer "/proc/$REPLY"/task/*/wchan; }

case_alerts_reach_a_stalled_journal_late_and_delay_no_io() {
  local journald entry
  service_install
  target_start tcp tcp
  service_volume_start 1 "2 priority=2"
  load_start main "$DEVICE" "${LIGHT_LOAD[@]}"
  stall_journald
  journald=$REPLY
  port_unlink 1
  await 10 log_is_blocked
  await_writes_on 2
  port_link 1
  ana_set 2 non-optimized
  await_status 'every_path(live) and link(2).ana == "non-optimized"'
  load_stop
  expect_match "$(ctl --json status | gojq -r '[.events[].event] | join(" ")')" 'path-down.*path-up'
  log_is_blocked

  kill -CONT "$journald"
  await_journal ana-change
  entry=$(journal_entries NVPATH_EVENT=path-down |
    gojq -r '[.MESSAGE_ID, .PRIORITY, .NVPATH_VOLUME, .NVPATH_PATH] | join(" ")')
  expect_equal "$entry" "d44ab9f54a684fdcb83a218a43bb1dcb 4 $VOLUME tcp:$(target_addr 1):4420"
  expect_match "$(journalctl -q -x NVPATH_EVENT=path-down)" "What to do: Read the cause"
  expect_equal "$(unit_property NRestarts)" 0

  echo nonsense >>"$CONFIG"
  refute systemctl reload "$UNIT"
  config_write 1
  systemctl reload "$UNIT"
  expect_status '(.paths | length) == 1 and .ready'
}

# revives N SECONDS COMMAND...: path N has not been tried for so long, and COMMAND brings it back.
revives() {
  await_status "link($1) | .state == \"waiting\" and .state_seconds >= $2"
  "${@:3}"
  await_status "link($1) | live"
}

# No timer can explain any of this: the keep-alive is too slow, and this daemon's back-off is an hour.
# Without a label, the device does not wait for the first hold.
case_events_end_paths_and_bring_them_back() {
  target_start tcp tcp rdma
  config_write 1 "2 host-traddr=$(host_addr 2)" 3 "keep-alive-tmo = 10min" "label = no"
  DAEMON=nvpathd-untimed daemon_start
  await_status 'every_path(live) and .ready'

  ip address del "$(host_addr 2)/30" dev host2
  await_log 'was removed from host2'
  revives 2 3 link_restore 2 # the real back-off never waits for 3 s
  link_cable 1 down
  await_log 'host1 is down or has no carrier'
  revives 1 1 link_cable 1 up
  # Only udev announces an RDMA device.
  rdma link delete rxe_host3
  revives 3 1 link_rdma_add 3
}

# flusher_threads PID: prints how many of its workers carry the kernel's PF_MEMALLOC_NOIO flag.
flusher_threads() {
  local file stat count=0
  for file in "/proc/$1"/task/*/stat; do
    read -ra stat <"$file" || continue
    [[ ${stat[1]} != "(nvpath-io"* ]] || count=$((count + (stat[8] >> 19 & 1)))
  done
  echo "$count"
}

case_full_state_filesystem_stops_no_io() {
  local pid
  mkdir -p /var/lib/nvpath
  mount -t tmpfs -o size=16m tmpfs /var/lib/nvpath
  defer umount /var/lib/nvpath
  service_install
  target_start tcp
  disk_add local 32
  service_mirror_start /dev/local 1
  systemctl stop "$UNIT"
  refute dd if=/dev/zero of="$STATE_DIR/filler" bs=1M status=none

  systemctl start "$UNIT"
  await_ready
  load_start main "$DEVICE" "${LIGHT_LOAD[@]}"
  port_unlink 1
  await_status '.mirror.complete == "local"'
  systemctl restart "$UNIT"
  port_link 1
  load_stop
  await_in_sync
  expect_copies_equal

  service_pid
  pid=$REPLY
  expect_equal "$(<"/proc/$pid/oom_score_adj") $(flusher_threads "$pid")" "-1000 2"
  # Every mapping that holds the daemon's own pages is locked.
  expect_equal "$(awk '/^[0-9a-f]+-/ { name = $6 } /^Anonymous:/ { own = $2 }
    /^VmFlags:/ && own && !/ lo / { print name }' "/proc/$pid/smaps")" ""
}

host_nqn() {
  systemctl restart "$UNIT"
  ctl --json status | gojq -r .hostnqn
}

case_each_clone_gets_its_own_host_identity() {
  local original clone
  service_install
  mkdir -p /etc/nvme
  rm -f /etc/nvme/host{nqn,id}
  original=$(host_nqn)
  expect_equal "$(host_nqn)" "$original"

  systemd-id128 new >"$WORK/machine-id"
  mount --bind "$WORK/machine-id" /etc/machine-id
  clone=$(host_nqn)
  umount /etc/machine-id
  expect_match "$clone" '^nqn.2014-08.org.nvmexpress:uuid:'
  [[ $clone != "$original" ]] || fail "the clone has the image's identity"

  echo nqn.2025-09.example.lab:mine >/etc/nvme/hostnqn
  expect_equal "$(host_nqn)" nqn.2025-09.example.lab:mine
}
