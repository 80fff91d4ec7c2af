# shellcheck shell=bash
# The installed files under real systemd, udevd and journald. For cases with GUEST_OPTIONS=-s:
#
#   . "${BASH_SOURCE[0]%/*}/../lib/service.sh"                      at the top of the file
#   service_install; target_start; service_volume_start 1 2         in a case
#
# Afterwards config_write, ctl, await_status and the rest act on the service.

UNIT=nvpathd.service
JOURNAL_SINCE=''
# shellcheck disable=SC2034 # for load_start: short rounds, which leave systemd some of the CPU
LIGHT_LOAD=(--size=2m --bssplit=4k/70:64k/30 --rate=2m)

# Runs the command-line tools from where they are installed, rather than from the build.
use_installed_files() {
  # shellcheck disable=SC2034 # for daemon.sh
  CONFIG=/etc/nvpath/nvpath.conf STATE_DIR=/var/lib/nvpath RUNTIME_DIR=/run/nvpath
  PATH=${PATH//$LAB\/bin:/}
  defer service_remove_traces
  defer source "$SOURCE_DIR/tests/guest/lib/service.sh"
  JOURNAL_SINCE=@$EPOCHREALTIME
  trap '(($? == 0)) || journalctl -q --since "$JOURNAL_SINCE" -o short-monotonic | tail -n 60' EXIT
}

# service_install: installs BUILD_DIR/stage, which "make stage" and "make check" make.
service_install() {
  local stage=$BUILD_DIR/stage
  if [[ ! -e $LAB/installed ]]; then
    [[ -d $stage && ! $BUILD_DIR/nvpathd -nt $stage ]] || fail "first run: make -C $BUILD_DIR stage"
    cp -r "$stage"/* /
    journalctl --update-catalog &
    udevadm control --reload
    systemctl daemon-reload
    wait $!
    : >"$LAB/installed"
  fi
  use_installed_files
}

# In place of the usual ending: the loads must verify, and the service must stop cleanly.
wind_down() {
  load_stop
  ! is_mounted || umount "$MOUNT"
  daemons_stop
  [[ -n $JOURNAL_SINCE ]] || return 0
  systemctl stop "$UNIT"
  expect_equal "$(unit_property Result)" success
}

service_remove_traces() {
  local link
  for link in /dev/nvpath/*; do
    [[ ! -L $link ]] || nvpathctl detach "${link##*/}" --force || :
  done
  systemctl stop nvpathd.service nvpath-members.service || :
  rm -rf /var/lib/nvpath/* /run/nvpath /etc/nvpath/members.json
  [[ ! -e /etc/nvpath/nvpath.conf ]] || : >/etc/nvpath/nvpath.conf
}

# service_volume_start [LINE]...: like volume_start.
service_volume_start() {
  config_write "$@"
  systemctl start "$UNIT"
  await_ready
}

# service_mirror_start DISK [LINE]...: like mirror_start, with the mirror on DISK.
service_mirror_start() {
  config_write "mirror = $1" "${@:2}"
  systemctl start "$UNIT"
  await_status 'every_path(live)'
  ctl mirror init "$VOLUME" --from remote
  await_in_sync
  await_ready
}

# unit_property NAME [UNIT]
unit_property() { systemctl show --value -p "$1" "${2:-$UNIT}"; }

# journal_entries [MATCH]...: this case's entries from the service, one JSON object a line.
journal_entries() { journalctl -q --since "$JOURNAL_SINCE" -o json "_SYSTEMD_UNIT=$UNIT" "$@"; }

# journal_has EVENT [MATCH]...
journal_has() { [[ -n $(journal_entries "NVPATH_EVENT=$1" "${@:2}") ]]; }

# await_journal EVENT [MATCH]...
await_journal() { POLL_INTERVAL=0.3 await 20 journal_has "$@"; }

# service_pid: sets REPLY to the daemon's process ID, and fails if there is none.
service_pid() {
  local pid name
  while read -r pid; do
    read -r name <"/proc/$pid/comm" && [[ $name == nvpathd ]] && REPLY=$pid && return
  done <"/sys/fs/cgroup/system.slice/$UNIT/cgroup.procs"
  return 1
} 2>/dev/null

service_replaced() { service_pid && [[ $REPLY != "$1" ]]; }

# service_signal SIGNAL: sends it, and waits until systemd has started another daemon.
service_signal() {
  local old
  await 20 service_pid
  old=$REPLY
  kill "-$1" "$old"
  await 40 service_replaced "$old"
}

# fstab_mount SOURCE: has systemd mount it at $MOUNT, as it would at boot.
fstab_mount() {
  echo "$1 $MOUNT ext4 _netdev,errors=remount-ro 0 0" >/etc/fstab
  defer rm -f /etc/fstab
  systemctl daemon-reload
  systemctl start "$MOUNT"
}

mount_id() { findmnt -no ID "$MOUNT"; }

# links_to LINK DEVICE
links_to() { [[ -L $1 && $1 -ef $2 ]]; }

none_blocked() { ! grep -qs '^State:.D' /proc/[0-9]*/task/*/status; }
