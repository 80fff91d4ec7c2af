# shellcheck shell=bash
# Sourced inside a guest (see guest-run): the Linux NVMe target behind separate, breakable links.
#
#   hostN (rxe_hostN) --- to-hostN [ bridge switchN ] to-targetN --- targetN (rxe_targetN)
#
# Soft-RoCE on Linux 6.12 works only in the first network namespace, so both ends live there, and
# policy routing makes packets cross the link instead of taking the loopback short cut. Faults go on
# the switch: Soft-RoCE sees a drop on its own interface as a send error, which no real cable reports.
#
#   fabric_init && disk_add remote 64 && subsystem_add /dev/remote && link_add 1 && port_add 1 rdma

NQN=nqn.2025-09.example.lab:roce.tgt
# A subsystem whose name has ":elsewhere." is left out wherever a port exports all of them.
NQN2=nqn.2025-09.example.lab:elsewhere.node2
NVMET=/sys/kernel/config/nvmet
NULLB=/sys/kernel/config/nullb
LINK_MTU=4200
: "${RDMA_DRIVER:=rxe}" # or siw; the devices' names begin with it

# host_addr|target_addr N [ipv4|ipv6|link-local]: a link-local one needs %hostN or %targetN added.
host_addr() { link_addr 1 "$@"; }
target_addr() { link_addr 2 "$@"; }
link_addr() {
  case ${3:-ipv4} in
    ipv4) echo "192.0.2.$((4 * $2 + $1))" ;;
    ipv6) echo "2001:db8:$2::$1" ;;
    link-local) echo "fe80::$2:$1" ;;
  esac
}

# set_attributes DIR [NAME=VALUE]...
set_attributes() {
  local dir=$1 setting
  for setting in "${@:2}"; do echo -n "${setting#*=}" >"$dir/${setting%%=*}" || return; done
}

fabric_init() {
  local family
  modprobe -q crc32_generic || : # for Soft-RoCE on 6.12; newer kernels have no such module
  modprobe -a configfs veth bridge sch_netem sch_plug "${RDMA_DRIVER/rxe/rdma_rxe}" rdma_ucm nvmet-rdma \
    nvmet-tcp ublk_drv
  modprobe null_blk nr_devices=0
  # The first such qdisc patches the code that sends packets, which under load can crash an emulated guest.
  modprobe sch_ingress && tc qdisc add dev lo clsact
  mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
  set_attributes /proc/sys/net/ipv4/conf all/accept_local=1 {all,default}/rp_filter=0 \
    all/arp_ignore=1
  set_attributes /proc/sys/net/ipv6/conf {all,default}/accept_dad=0 default/router_solicitations=0
  for family in -4 -6; do
    ip "$family" -batch - <<BATCH
rule add pref 1000 lookup local
rule del pref 0
rule add pref 10 iif lo lookup 10
BATCH
  done
}

# Links

link_add() {
  local n=$1 end
  {
    echo "link add switch$n up type bridge mcast_snooping 0"
    for end in host target; do
      echo "link add $end$n mtu $LINK_MTU type veth peer name to-$end$n mtu $LINK_MTU"
      echo "link set to-$end$n master switch$n"
    done
    link_settings "$n"
  } | ip -batch -
  # The RDMA connection manager checks an IPv6 peer with a lookup that names only the interface.
  printf 'rule add pref 11 oif %s lookup 10\n' "host$n" "target$n" | ip -6 -batch -
  # Like a real NIC, the port gets a queue. A bare veth reports a packet dropped for lack of carrier,
  # and Soft-RoCE then fails the connection manager's queue pair for good.
  tc qdisc add dev "host$n" root pfifo
  link_rdma_add "$n"
}

# link_settings N: the "ip -batch" lines that put an existing link into its healthy state.
link_settings() {
  local n=$1 end self peer
  for end in host:1 target:2; do
    self=${end#*:} end=${end%:*}
    peer=$((3 - self))
    echo "link set to-$end$n mtu $LINK_MTU up"
    echo "link set $end$n mtu $LINK_MTU up"
    echo "addr replace 192.0.2.$((4 * n + self))/30 dev $end$n"
    echo "addr replace 2001:db8:$n::$self/64 dev $end$n nodad"
    echo "addr replace fe80::$n:$self/64 dev $end$n nodad"
    echo "route replace 192.0.2.$((4 * n + peer)) dev $end$n src 192.0.2.$((4 * n + self)) table 10"
    echo "route replace 2001:db8:$n::$peer dev $end$n src 2001:db8:$n::$self table 10"
  done
  [[ ! -d $NVMET/ports/1$n ]] || node2_link_settings "$n" replace
}

# link_keep_order N: like a cable, by receiving on one CPU. Otherwise packets overtake each other,
# and Soft-RoCE now and then runs out of retries on a healthy link.
link_keep_order() {
  local queue
  for queue in /sys/class/net/to-{host,target}"$1"/queues/rx-*; do echo 1 >"$queue/rps_cpus"; done
}

# link_restore N: brings back carrier, MTU, addresses and routes, whatever took them away.
link_restore() {
  link_settings "$1" | ip -batch -
  wedged_rdma_replace
}

# Soft-RoCE fails the connection manager's queue pair for good over one packet that it cannot send,
# such as a disconnect just after the address or the carrier went. A NIC would only lose the packet.
wedged_rdma_replace() {
  local line
  while read -r line; do
    [[ $line =~ link\ (rxe_([a-z]+[0-9]+))/.*type\ GSI\ state\ ERR ]] || continue
    echo "replacing ${BASH_REMATCH[1]}, which can no longer connect"
    rdma link delete "${BASH_REMATCH[1]}"
    rdma link add "${BASH_REMATCH[1]}" type rxe netdev "${BASH_REMATCH[2]}"
  done <<<"$(rdma resource show qp)"
}

# link_rdma_add N: gives each end its RDMA device, unless it has one.
link_rdma_add() {
  local end
  for end in host target; do
    [[ -e /sys/class/infiniband/${RDMA_DRIVER}_$end$1 ]] ||
      rdma link add "${RDMA_DRIVER}_$end$1" type "$RDMA_DRIVER" netdev "$end$1"
  done
}

# link_fault N NETEM-ARGS...: in both directions. "loss 100%" is a silent black hole.
link_fault() {
  printf "qdisc replace dev %s root netem limit 100000 %s\n" \
    "to-host$1" "${*:2}" "to-target$1" "${*:2}" | tc -batch -
}

# link_heal N...: ends link_fault. A link that has no fault is left alone.
link_heal() {
  local n
  for n; do printf 'qdisc del dev %s root\n' "to-host$n" "to-target$n"; done |
    tc -force -batch - 2>/dev/null || :
}

# link_cable N down|up: the host's port loses or regains carrier.
link_cable() {
  ip link set "to-host$1" "$2"
  [[ $2 == down ]] || wedged_rdma_replace
}

# link_hold N: the switch keeps whatever the host sends, until link_release N delivers it all.
link_hold() { tc qdisc replace dev "to-target$1" root plug limit 16777216; }
link_release() { tc qdisc change dev "to-target$1" root plug release_indefinite; }

# link_sent N: sets REPLY to the bytes that the host has sent into the switch.
link_sent() { read -r <"/sys/class/net/to-host$1/statistics/rx_bytes"; }

# Disks

# disk_add NAME MIB [ATTRIBUTE=VALUE]...: an empty RAM disk at /dev/NAME. The attributes are
# null_blk's, such as blocksize=4096, discard=0, or cache_size=MIB for a volatile write cache.
disk_add() {
  mkdir "$NULLB/$1"
  set_attributes "$NULLB/$1" size="$2" blocksize=512 memory_backed=1 discard=1 irqmode=0 \
    "${@:3}" power=1
}

# growable_add NAME MIB [ATTRIBUTE=VALUE]...: as disk_add, for a disk that can grow to 4 GiB. /dev/NAME
# is a link, and the RAM disk behind it is called NAME-ram.
growable_add() {
  [[ -d /sys/module/dm_mod ]] || modprobe dm-mod
  disk_add "$1-ram" 4096 "${@:3}"
  DM_DISABLE_UDEV=1 dmsetup create "$1" --uuid "lab-$1" --table "0 $(($2 * 2048)) linear /dev/$1-ram 0"
  ln -s "mapper/$1" "/dev/$1"
}

# disk_grow NAME MIB: to that size, while it is in use.
disk_grow() {
  DM_DISABLE_UDEV=1 dmsetup load "$1" --table "0 $(($2 * 2048)) linear /dev/$1-ram 0"
  DM_DISABLE_UDEV=1 dmsetup resume --nolockfs "$1"
}

# disk_count NAME reads|writes|discards|flushes: sets REPLY to how many the disk has completed.
disk_count() {
  local -A column=([reads]=0 [writes]=4 [discards]=11 [flushes]=15)
  local counts
  read -ra counts <"/sys/block/$1/stat"
  REPLY=${counts[${column[$2]}]}
}

disks_remove() {
  local disks=("$NULLB"/*/) disk
  for disk in "${disks[@]#"$NULLB/"}"; do
    [[ $disk == *-ram/ && -L /dev/${disk%-ram/} ]] || continue
    DM_DISABLE_UDEV=1 dmsetup remove --retry "${disk%-ram/}"
    rm "/dev/${disk%-ram/}"
  done
  [[ ! -d ${disks[0]} ]] || rmdir "${disks[@]}"
}

# The target

# subsystem_add DEVICE [NQN]: a subsystem open to any host, with namespace 1 on DEVICE.
subsystem_add() {
  local nqn=${2:-$NQN}
  mkdir "$NVMET/subsystems/$nqn"
  set_attributes "$NVMET/subsystems/$nqn" attr_allow_any_host=1
  namespace_add 1 "$1" "$nqn"
}

# namespace_add NSID DEVICE [NQN [ATTRIBUTE=VALUE]...]: it gets a random UUID unless one is given.
namespace_add() {
  local dir=$NVMET/subsystems/${3:-$NQN}/namespaces/$1
  mkdir "$dir"
  set_attributes "$dir" device_path="$2" "${@:4}" enable=1
}

# namespace_grow MIB [NQN [NSID]]: to that size, and the target tells its hosts. The namespace must
# lie on a file, or on a disk from growable_add.
namespace_grow() {
  local dir=$NVMET/subsystems/${2:-$NQN}/namespaces/${3:-1} backing
  read -r backing <"$dir/device_path"
  if [[ -f $backing ]]; then truncate -s "$1M" "$backing"; else disk_grow "${backing##*/}" "$1"; fi
  echo 1 >"$dir/revalidate_size"
}

# namespace_remove NSID [NQN]
namespace_remove() { rmdir "$NVMET/subsystems/${2:-$NQN}/namespaces/$1"; }

# port_add N rdma|tcp [ipv4|ipv6|link-local] [ATTRIBUTE=VALUE]...: port N on link N, service 4420,
# exporting every subsystem that exists by now.
port_add() {
  local n=$1 transport=$2 family=ipv4 address
  shift 2
  if (($#)) && [[ $1 != *=* ]]; then family=$1 && shift; fi
  address=$(target_addr "$n" "$family")
  [[ $family != link-local ]] || address+=%target$n family=ipv6
  [[ $transport != rdma ]] || link_keep_order "$n"
  mkdir "$NVMET/ports/$n"
  set_attributes "$NVMET/ports/$n" addr_trtype="$transport" addr_adrfam="$family" \
    addr_traddr="$address" addr_trsvcid=4420 "$@"
  port_link "$n"
}

# port_link N [NQN]: exports one subsystem, or all. A port listens while it exports any.
# shellcheck disable=SC2206 # the default is a pattern
port_link() {
  local subsystems=("$NVMET"/subsystems/${2:-*}) i
  for i in "${!subsystems[@]}"; do
    [[ -d ${subsystems[i]} && (${2:-} || ${subsystems[i]} != *:elsewhere.*) ]] || unset 'subsystems[i]'
  done
  ((${#subsystems[@]} == 0)) || ln -s "${subsystems[@]}" "$NVMET/ports/$1/subsystems/"
}

# port_unlink N [NQN]: the reverse, which ends those subsystems' connections through the port.
# shellcheck disable=SC2206 # the default is a pattern
port_unlink() {
  local links=("$NVMET/ports/$1"/subsystems/${2:-*})
  [[ ! -L ${links[0]} ]] || rm "${links[@]}"
}

# port_transport N: sets REPLY, or fails if there is no such port.
port_transport() { [[ -d $NVMET/ports/$1 ]] && read -r <"$NVMET/ports/$1/addr_trtype"; }

port_remove() { port_unlink "$1" && rmdir "$NVMET/ports/$1"; }

# ana_set N optimized|non-optimized|inaccessible|persistent-loss|change [GROUP]
ana_set() { echo "$2" >"$NVMET/ports/$1/ana_groups/${3:-1}/ana_state"; }

# host_authenticate HOST-NQN KEY-FILE [CONTROLLER-KEY-FILE]: from now on only that host may connect,
# with that secret. The second file makes it mutual, with another hash and a Diffie-Hellman group.
host_authenticate() {
  local host=$NVMET/hosts/$1
  if [[ ! -d $host ]]; then
    mkdir "$host"
    set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=0
    ln -s "$host" "$NVMET/subsystems/$NQN/allowed_hosts/"
  fi
  set_attributes "$host" dhchap_key="$(<"$2")"
  (($# == 2)) || set_attributes "$host" dhchap_ctrl_key="$(<"$3")" dhchap_hash='hmac(sha512)' \
    dhchap_dhgroup=ffdhe2048
}

# kernel_device_of NQN: sets REPLY to the device that Linux's initiator has for it, or fails.
kernel_device_of() {
  local disk nqn
  for disk in /sys/block/nvme*; do
    [[ -b /dev/${disk##*/} ]] || continue
    read -r nqn <"$disk/device/subsysnqn" || continue
    [[ $nqn == "$1" ]] || continue
    REPLY=/dev/${disk##*/}
    return 0
  done
  return 1
}

# target_reset: removes every port, subsystem and host.
target_reset() {
  local path links=() dirs=() node2_ports=("$NVMET"/ports/1[1-9])
  [[ -d ${node2_ports[0]} ]] || node2_ports=()
  node_unsilence 1 && node_unsilence 2 || return
  for path in "$NVMET"/{ports/*/subsystems,subsystems/*/allowed_hosts}/*; do
    [[ ! -L $path ]] || links+=("$path")
  done
  for path in "$NVMET"/{ports/*/{referrals,ana_groups},subsystems/*/namespaces,ports,subsystems,hosts}/*; do
    [[ ! -d $path || $path == */ana_groups/1 ]] || dirs+=("$path")
  done
  ((${#links[@]} == 0)) || rm "${links[@]}" || return
  ((${#dirs[@]} == 0)) || rmdir "${dirs[@]}" || return
  ((${#node2_ports[@]} == 0)) ||
    for path in "${node2_ports[@]}"; do node2_link_settings "${path: -1}" del; done | ip -batch -
}

# Storage nodes. Node 1 is the target above. Node 2 has subsystem $NQN2, and on link N the port 1N
# with an IPv4 address of its own: over RDMA, nothing else would tell the nodes' packets apart.

# node_addr 1|2 N
node_addr() { if (($1 == 1)); then target_addr "$2"; else echo "198.51.100.$((4 * $2 + 2))"; fi; }

# node2_link_settings N replace|del
node2_link_settings() {
  echo "route $2 198.51.100.$((4 * $1 + 2)) dev host$1 src 192.0.2.$((4 * $1 + 1)) table 10"
  echo "addr $2 198.51.100.$((4 * $1 + 2))/32 dev target$1"
}

# node2_start DEVICE TRANSPORT...: namespace 1 on DEVICE, behind links 1, 2, ...
node2_start() {
  local transport n=0
  subsystem_add "$1" "$NQN2"
  for transport in "${@:2}"; do
    n=$((n + 1))
    node2_link_settings "$n" replace | ip -batch -
    [[ $transport != rdma ]] || link_keep_order "$n"
    mkdir "$NVMET/ports/1$n"
    set_attributes "$NVMET/ports/1$n" addr_trtype="$transport" addr_adrfam=ipv4 \
      addr_traddr="$(node_addr 2 "$n")" addr_trsvcid=4420
    port_link "1$n" "$NQN2"
  done
}

# node2_keys: prints the lines of a [copy] or [volume] section that lead to node 2 by all its ports.
node2_keys() {
  local port
  printf 'nqn = %s\nnsid = 1\n' "$NQN2"
  for port in "$NVMET"/ports/1[1-9]; do
    echo "path = transport=$(<"$port/addr_trtype") traddr=$(<"$port/addr_traddr") trsvcid=4420"
  done
}

# node_silence 1|2: the "tc -batch" lines that make every switch drop the node's IPv4 packets.
node_silence() {
  local switch n address
  for switch in /sys/class/net/switch*; do
    n=${switch##*switch}
    address=192.0.2.$((4 * n + 2))
    (($1 == 1)) || address=198.51.100.$((4 * n + 2))
    printf 'qdisc replace dev %s clsact\n' "to-host$n" "to-target$n"
    echo "filter add dev to-host$n ingress pref $1 protocol ip flower dst_ip $address action drop"
    echo "filter add dev to-target$n ingress pref $1 protocol ip flower src_ip $address action drop"
  done
  : >"/run/node$1-is-dead"
}

node_unsilence() {
  local switch
  [[ -e /run/node$1-is-dead ]] || return 0
  rm "/run/node$1-is-dead"
  for switch in /sys/class/net/switch*; do
    printf "filter del dev %s ingress pref $1\n" "to-host${switch##*switch}" "to-target${switch##*switch}"
  done | tc -batch -
}

# node_die 1|2: silently, as in a power cut. The links and the other node stay as they are.
node_die() { node_silence "$1" | tc -batch -; }

# node_return 1|2: as after a boot, it knows none of its connections. Its disks have kept everything.
node_return() {
  local link links=("$NVMET"/ports/[1-9]/subsystems/*)
  (($1 == 1)) || links=("$NVMET"/ports/1[1-9]/subsystems/*)
  rm "${links[@]}"
  for link in "${links[@]}"; do ln -s "$NVMET/subsystems/${link##*/}" "$link"; done
  node_unsilence "$1"
}
