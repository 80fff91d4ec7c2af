# shellcheck shell=bash
# The devices that tests/bench/compare measures. Each has a subsystem and RAM disks of its own. The
# RDMA ones share links 1 and 2, the TCP ones links 3 and 4. nvpath keeps its defaults, and so
# does Linux but for the iopolicy, which is what follows a "+" in the name.

declare -gA FIRST_LINK=([rdma]=1 [tcp]=3) DEVICE_OF=()
DISK_MIB=32

# A RAM disk allocates a page on its first write, and has nothing to copy for a read before that.
full_disk_add() {
  disk_add "$1" "$DISK_MIB"
  dd if=/dev/zero of="/dev/$1" bs=1M count="$DISK_MIB" oflag=direct status=none
}

# kernel_device_add NAME TRANSPORT: sets REPLY to the multipath device.
kernel_device_add() {
  local n subsystem
  for n in "${FIRST_LINK[$2]}" $((FIRST_LINK[$2] + 1)); do NQN=$NQN.$1 kernel_connect "$n" "$2"; done
  for subsystem in /sys/class/nvme-subsystem/*; do
    [[ $(<"$subsystem/subsysnqn") == "$NQN.$1" ]] || continue
    [[ $1 != *+* ]] || echo "${1#*+}" >"$subsystem/iopolicy"
    await 10 exists "$subsystem/nvme*n1"
    printf -v REPLY %s "$subsystem"/nvme*n1
    REPLY=/dev/${REPLY##*/}
    return
  done
  fail "Linux has no device for $1"
}

# raid_add NAME TRANSPORT [MDADM-OPTION]: the option applies to the local disk.
raid_add() {
  kernel_device_add "$1" "$2"
  full_disk_add "$1-local"
  DEVICE_OF[$1]=/dev/md${#DEVICE_OF[@]}
  MDADM_NO_UDEV=1 mdadm --quiet --create "${DEVICE_OF[$1]}" --run --level=1 --raid-devices=2 \
    --metadata=1.2 --bitmap=internal --assume-clean "$REPLY" "${@:3}" "/dev/$1-local"
}

# nvpath_volume_add NAME TRANSPORT [LINE]...
nvpath_volume_add() {
  VOLUME=$1 config_volume "nqn = $NQN.$1" "${FIRST_LINK[$2]}" $((FIRST_LINK[$2] + 1)) \
    "keep-alive-tmo = 2s" "quiesce-time = 2s" "${@:3}"
  DEVICE_OF[$1]=/dev/nvpath/$1
}

# device_add NAME: NAME is null, or TRANSPORT-KIND[+IOPOLICY].
device_add() {
  local keys=()
  # Reads are not shared while their baseline is learned.
  [[ $1 != *-faster-* ]] || keys=("mirror-reads = faster" baseline-{read,write}" = 1s")
  case ${1%+*} in
    null)
      "$BUILD_DIR/tests/bench/null-device" null &
      DEVICE_OF[null]=/dev/nvpath/null
      ;;
    *-linux) kernel_device_add "$1" "${1%%-*}" && DEVICE_OF[$1]=$REPLY ;;
    *-md) raid_add "$1" "${1%%-*}" ;;
    *-md-remote-reads) raid_add "$1" "${1%%-*}" --write-mostly ;;
    *-nvpath) nvpath_volume_add "$1" "${1%%-*}" ;;
    *-mirror)
      full_disk_add "$1-local"
      nvpath_volume_add "$1" "${1%%-*}" "mirror = /dev/$1-local" "${keys[@]}"
      ;;
  esac
}

# devices_start NAME...: fills DEVICE_OF.
devices_start() {
  local name
  modprobe raid1
  for name; do
    [[ $name == null ]] || { full_disk_add "$name" && subsystem_add "/dev/$name" "$NQN.$name"; }
  done
  port_add 1 rdma && port_add 2 rdma && port_add 3 tcp && port_add 4 tcp
  for name; do device_add "$name"; done
  daemon_start
  for name; do
    [[ $name == *-mirror ]] || continue
    VOLUME=$name await_status 'every_path(live)'
    ctl mirror init "$name" --from remote >/dev/null
  done
  for name; do
    [[ $name != *-mirror ]] || VOLUME=$name await_in_sync
    [[ $name != *-mirror && $name != *-nvpath ]] || VOLUME=$name await_ready
    await 10 test -b "${DEVICE_OF[$name]}"
    dd if=/dev/zero of="${DEVICE_OF[$name]}" bs=1M count=$((DISK_MIB - 2)) oflag=direct status=none
  done
}

# matrix 'NAME...' [FIO-MATRIX-OPTION]...
matrix() {
  local name arguments=()
  for name in $1; do arguments+=("$name=${DEVICE_OF[$name]}" --destroy-data "${DEVICE_OF[$name]}"); done
  "$SOURCE_DIR/contrib/fio-matrix" "${@:2}" "${arguments[@]}"
}

# A host that lost a path, or a mirror that lost a copy, would not have been measured fairly.
expect_undisturbed() {
  local name
  ! dmesg | grep -E 'nvme.*(error recovery|timeout)|raid1.*failure' || fail "Linux lost a path or a disk"
  for name in "${!DEVICE_OF[@]}"; do
    [[ $name == *-nvpath || $name == *-mirror ]] || continue
    VOLUME=$name expect_status '.serving == "remote" and every_path(live and .reconnects == 0)'
  done
  ! grep -i demoted "$DAEMON_LOG" || fail "a mirror lost a copy"
}
