# shellcheck shell=bash
# Disks that fail on demand, and other help for cases about the mirror.

export DM_DISABLE_UDEV=1

# faulty_add NAME MIB: a RAM disk /dev/NAME, seen through /dev/mapper/NAME.
faulty_add() {
  [[ -d /sys/module/dm_delay ]] || modprobe dm-delay
  disk_add "$1" "$2"
  dmsetup create "$1" --uuid "lab-$1" --table "0 $(($2 * 2048)) linear /dev/$1 0"
  defer dmsetup remove --force "$1"
}

# faulty_set NAME healthy|broken|MILLISECONDS
faulty_set() {
  local target="delay /dev/$1 0 $2"
  [[ $2 != healthy ]] || target="linear /dev/$1 0"
  [[ $2 != broken ]] || target=error
  dmsetup load "$1" --table "0 $(<"/sys/block/$1/size") $target"
  dmsetup resume --nolockfs "$1"
}

faulty_freeze() { dmsetup suspend --nolockfs --noflush "$1"; }
faulty_thaw() { dmsetup resume "$1"; }

# mirror_begin SOURCE [LINE]...: starts the daemon on this configuration, and the first copy.
mirror_begin() {
  config_write "${@:2}"
  daemon_start
  await_status 'every_path(live)'
  ctl mirror init "$VOLUME" --from "$1"
}

config_reload() {
  config_write "$@"
  ctl reload
}

# expect_ctl STATUS REGEX ARGUMENT...: what nvpathctl says, however it wraps its lines.
expect_ctl() {
  local words
  expect_exit "$1" ctl "${@:3}"
  read -ra words <<<"${OUTPUT//$'\n'/ }"
  expect_match "${words[*]}" "$2"
}

expect_answer() { expect_ctl 0 "$@"; }
expect_refusal() { expect_ctl 1 "$@"; }

# checksum DEVICE...
checksum() {
  local device
  for device; do dd if="$device" bs=1M iflag=direct status=none; done | cksum
}
