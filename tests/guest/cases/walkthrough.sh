# shellcheck shell=bash
# docs/migration.md with the lab's folders for the system's, and a stand-in for systemd.
# "make check-boot" runs it on the real thing.

# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/migration.sh"
enabled=no

nvpathctl() {
  [[ $* != "mirror show" ]] || set -- "$@" --state-dir "$STATE_DIR"
  command nvpathctl --runtime-dir "$RUNTIME_DIR" "$@"
}

ctl() { nvpathctl "$@"; }
crash_daemon() { daemon_kill; }

# No udev runs here, so nothing is hidden.
nvpath-members() { :; }

start_service() {
  if ! grep -q ^quiesce-time "$CONFIG.d/match.conf"; then
    printf '%s\n' "keep-alive-tmo = 1s" "quiesce-time = 500ms" "mirror-timeout = 20s" \
      >>"$CONFIG.d/match.conf"
  fi
  daemon_start
  await_status 'any(.paths[]; live)'
}

systemctl() {
  case $* in
    daemon-reload) ;;
    "enable nvpathd") enabled=yes ;;
    "reload-or-restart nvpathd" | "enable --now nvpathd") start_service ;;
    "disable --now nvpathd") [[ -z $DAEMON_PID ]] || daemon_stop ;;
    reboot)
      umount "$MOUNT"
      daemon_stop
      expect_equal "$enabled" yes
      start_service
      ctl wait "$VOLUME" ready
      mount --all --test-opts _netdev
      ;;
    *) fail "no stand-in for: systemctl $*" ;;
  esac
}

TIME_LIMIT["migration"]=240
case_migration() {
  disk_add remote 17
  disk_add local 16
  target_start
  : >"$CONFIG"
  SUMS=$WORK/sums
  ext4_mount /dev/local
  echo "/dev/local $MOUNT ext4 defaults 0 2" >/etc/fstab
  defer rm /etc/fstab
  read_steps /etc/nvpath "$WORK" /srv/match "$MOUNT" /dev/disk/by-id/example /dev/local

  migration_until_reboot
  expect_status '.label.state == "owned" and .size == 16777216'
  step reboot
  migration_until_retirement
  migration_retire
  umount "$MOUNT"
  daemon_stop
  ext4_check /dev/remote
  mount -o ro /dev/remote "$MOUNT"
  expect_equal "$(cksum "$MOUNT"/file-*)" "$(<"$SUMS")"
}
