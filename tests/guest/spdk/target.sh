# shellcheck shell=bash
# Puts SPDK in the place of the Linux target, by replacing those functions of ../fabric.sh. It has
# one subsystem, starts with subsystem_add, and ends with the case's other processes.

# shellcheck source=process.sh
. "${BASH_SOURCE[0]%/*}/process.sh"

# SPDK would raise the keep-alive timeout to 10 s, and each first start would wait for three.
SPDK_KEEP_ALIVE=', "kas": 1, "min_kato": 1000'
SPDK_DH_GROUPS='"ffdhe2048"'
declare -A SPDK_PORTS=() SPDK_TRANSPORTS=()

# borrow FILE [NAME]...: these cases of ../cases/FILE.sh, and its helpers.
borrow() {
  # shellcheck disable=SC2034 # what is long beside the Linux target is not left out here
  local function LONG
  # shellcheck source=/dev/null
  . "${BASH_SOURCE[0]%/*}/../cases/$1.sh"
  for function in $(compgen -A function case_); do
    [[ " ${*:2} " == *" ${function#case_} "* ]] || unset -f "$function"
  done
  for function in "${@:2}"; do
    declare -F "case_$function" >/dev/null || { echo "there is no case $1/$function" >&2 && exit 2; }
  done
}

subsystem_rpc() { rpc "$1" "\"nqn\": \"$NQN\", $2"; }

subsystem_add() {
  spdk_start --interrupt-mode # a reactor that polled would take one of the guest's two CPUs
  subsystem_rpc nvmf_create_subsystem '"allow_any_host": true, "ana_reporting": true'
  namespace_add 1 "$1"
}

# namespace_add NSID DEVICE: with DISCARD=true, SPDK passes discards and zeroing on to the device.
namespace_add() {
  rpc bdev_aio_create "\"name\": \"disk$1\", \"filename\": \"$2\", \"fallocate\": ${DISCARD:-false}"
  namespace_export "$1"
}

# namespace_export NSID [ANA-GROUP]: the bdev diskNSID.
namespace_export() {
  subsystem_rpc nvmf_subsystem_add_ns "\"namespace\": {\"nsid\": $1, \"bdev_name\": \"disk$1\",
    \"uuid\": \"$(</proc/sys/kernel/random/uuid)\", \"anagrpid\": ${2:-1}}"
}

# port_add N rdma|tcp: further arguments are the Linux target's, and are ignored.
port_add() {
  local options=$SPDK_KEEP_ALIVE
  if [[ $2 == rdma ]]; then
    link_keep_order "$1"
    options+=', "max_srq_depth": 256'
  fi
  [[ -v SPDK_TRANSPORTS[$2] ]] ||
    rpc nvmf_create_transport "\"trtype\": \"$2\", \"num_shared_buffers\": 128, \"buf_cache_size\": 32$options"
  SPDK_TRANSPORTS[$2]=yes SPDK_PORTS[$1]=$2
  port_link "$1"
}

# listener_rpc METHOD N [JSON-MEMBERS]
listener_rpc() {
  subsystem_rpc "nvmf_subsystem_$1" "\"listen_address\": {\"trtype\": \"${SPDK_PORTS[$2]}\",
    \"adrfam\": \"ipv4\", \"traddr\": \"$(target_addr "$2")\", \"trsvcid\": \"4420\"}${3:+, $3}"
}

port_link() { listener_rpc add_listener "$1"; }
port_unlink() { listener_rpc remove_listener "$1"; }
port_transport() { REPLY=${SPDK_PORTS[$1]-} && [[ -n $REPLY ]]; }

# SPDK cannot be put into persistent-loss or change.
ana_set() { listener_rpc listener_set_ana_state "$1" "\"ana_state\": \"${2/-/_}\""; }

# SPDK picks the strongest hash and Diffie-Hellman group that both ends allow.
host_authenticate() {
  local keys="\"host\": \"$1\", \"dhchap_key\": \"$2\"" file=${*: -1}
  rpc keyring_file_add_key "\"name\": \"$file\", \"path\": \"$file\""
  if (($# == 2)); then
    subsystem_rpc nvmf_subsystem_allow_any_host '"allow_any_host": false'
    subsystem_rpc nvmf_subsystem_add_host "$keys"
  else
    subsystem_rpc nvmf_subsystem_set_keys "$keys, \"dhchap_ctrlr_key\": \"$3\""
  fi
}
