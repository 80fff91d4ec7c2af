# shellcheck shell=bash
# Further nvpath hosts in the same guest, on the same links. Host a is the usual one.
#
#   volume_start 1 2                          host a
#   on_host b volume_start 1 2                any helper, or a function of the case
#   block_put "$DEVICE_B" 0 text              arguments are expanded outside on_host
#
# Host b is named host-b, and calls the volume match-b. Host c is like it.

# shellcheck disable=SC2034 # for the cases, and for on_host by name
DEVICE_B=$DEVICE-b DEVICE_C=$DEVICE-c DAEMON_PID_B='' DAEMON_PID_C=''
PEERS=(b c)

# host_id|host_nqn b|c: what it tells the target.
host_id() { echo "00000000-0000-4000-8000-00000000000$1"; }
host_nqn() { echo "nqn.2025-09.example.lab:host-$1"; }

# on_host a|b|c COMMAND...: it cannot be nested.
# shellcheck disable=SC2034 # for daemon.sh
on_host() {
  [[ ! -v PEER_NAME ]] || fail "on_host $1 was called on $PEER_NAME"
  [[ $1 == [abc] ]] || fail "there is no host '$1'"
  if [[ $1 != a ]]; then
    local -x PEER_NAME=host-$1
    local -n DAEMON_PID=DAEMON_PID_${1^}
    local VOLUME=$VOLUME-$1 CONFIG=$WORK/nvpath-$1.conf STATE_DIR=$WORK/state-$1 \
      RUNTIME_DIR=$WORK/run-$1 DAEMON_LOG=$WORK/nvpathd-$1.log DAEMON=nvpathd-peer
    local DEVICE=/dev/nvpath/$VOLUME
    [[ -x $LAB/bin/$DAEMON && ! $BUILD_DIR/libnvpath.a -nt $BUILD_DIR/tests/guest/$DAEMON ]] ||
      fail "first run: make -C $BUILD_DIR tests/guest/$DAEMON"
  fi
  "${@:2}"
}

# The [agent] section that a peer's configuration starts with. Metrics are on 14431 for b, 14432 for c.
peer_section() {
  local host=${PEER_NAME#host-}
  printf '[agent]\nhostnqn = '
  host_nqn "$host"
  printf 'hostid = '
  host_id "$host"
  echo "metrics-listen = 127.0.0.1:$((14420 + 16#$host))"
}

# Every host's daemon that was started must be alive and stop cleanly.
daemons_stop() {
  local host pid
  for host in "${PEERS[@]}"; do
    pid=DAEMON_PID_${host^}
    [[ -z ${!pid} ]] || on_host "$host" daemon_stop
  done
  [[ -z $DAEMON_PID ]] || daemon_stop
}
