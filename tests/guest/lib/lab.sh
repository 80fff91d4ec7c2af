# shellcheck shell=bash
# Everything that a guest case or the demo needs. Starting a process costs 0.1 s under emulation, so
# the helpers keep to bash's builtins where they can, and return values in REPLY.

LAB=/run/lab
WORK=$LAB/work # in memory, and emptied between cases; its *.log files are shown on failure
LINKS=(1 2 3 4)
TRANSPORT=rdma # for a case that names none
SOURCE_DIR=$(realpath "${BASH_SOURCE[0]%/*}/../../..")

# shellcheck source=../fabric.sh
. "$SOURCE_DIR/tests/guest/fabric.sh"
# shellcheck source=check.sh
. "$SOURCE_DIR/tests/guest/lib/check.sh"
# shellcheck source=daemon.sh
. "$SOURCE_DIR/tests/guest/lib/daemon.sh"
# shellcheck source=hosts.sh
. "$SOURCE_DIR/tests/guest/lib/hosts.sh"
# shellcheck source=io.sh
. "$SOURCE_DIR/tests/guest/lib/io.sh"

# lab_init BUILD-DIR: once per boot.
lab_init() {
  local program n
  BUILD_DIR=$1
  mkdir -p "$LAB/bin" "$WORK"
  for program in "$BUILD_DIR"/{nvpathd,nvpathctl,tests/guest/nvpathd-*}; do
    [[ ! -x $program ]] || cp "$program" "$LAB/bin/"
  done
  PATH=$LAB/bin:$PATH
  mkfifo "$LAB/never"
  fabric_init || return
  for n in "${LINKS[@]}"; do link_add "$n" || return; done
}

# target_start [TRANSPORT]...: namespace 1 on /dev/remote, behind ports 1, 2, ... (default: two of
# $TRANSPORT). Call disk_add first for anything but a plain 32 MiB disk. A blank one of 8 to
# 65 MiB gives its last MiB to the label.
target_start() {
  local transport n=0
  (($#)) || set -- "$TRANSPORT" "$TRANSPORT"
  [[ -b /dev/remote ]] || disk_add remote 32
  subsystem_add /dev/remote
  for transport; do port_add $((++n)) "$transport"; done
}

# kernel_connect N [TRANSPORT [OPTIONS]]: connects Linux's own initiator over link N, and sets
# KERNEL_DEVICE to its device for namespace 1.
kernel_connect() {
  local transport=${2:-$TRANSPORT}
  [[ -d /sys/module/nvme_$transport ]] || modprobe "nvme-$transport"
  echo "transport=$transport,traddr=$(target_addr "$1"),trsvcid=4420,nqn=$NQN${3:+,$3}" \
    >/dev/nvme-fabrics
  await 10 exists '/dev/nvme*n1'
  # shellcheck disable=SC2034 # for the caller
  printf -v KERNEL_DEVICE %s /dev/nvme*n1
}

kernel_disconnect() {
  local controller
  for controller in /sys/class/nvme/*; do echo 1 >"$controller/delete_controller"; done
}

# defer COMMAND...: undoes what the reset between cases does not know about. It runs, last first,
# after the case's processes and the target are gone and before its disks are.
defer() { echo "${*@Q}" >>"$WORK/deferred"; }

# switch_filter PORT U32-MATCH-AND-ACTIONS...: acts on the IP packets that leave a port of a switch.
switch_filter() {
  tc qdisc replace dev "$1" clsact
  defer tc qdisc del dev "$1" clsact
  tc filter add dev "$1" egress protocol ip u32 "${@:2}"
}

# For a mount that only a failed case leaves. Asking whether it is there could fail: its device is gone.
unmount_leftover() { umount --lazy "$1" 2>/dev/null || :; }

run_deferred() {
  local commands i
  [[ -e $WORK/deferred ]] || return 0
  mapfile -t commands <"$WORK/deferred"
  for ((i = ${#commands[@]} - 1; i >= 0; i--)); do eval "${commands[i]}"; done
}

# Every case ends with this: its loads must verify, and its daemons must be alive and stop cleanly.
wind_down() {
  load_stop
  ! is_mounted || umount "$MOUNT"
  daemons_stop
}
