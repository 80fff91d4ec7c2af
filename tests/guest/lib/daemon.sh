# shellcheck shell=bash
# Configuring, running and questioning nvpathd. The helpers act on $VOLUME; for another one, write
# "VOLUME=other await_status ...".

VOLUME=match
# shellcheck disable=SC2034 # for the cases
DEVICE=/dev/nvpath/$VOLUME
CONFIG=$WORK/nvpath.conf
STATE_DIR=$WORK/state
RUNTIME_DIR=$WORK/run
DAEMON_LOG=$WORK/nvpathd.log
DAEMON=nvpathd
DAEMON_PID=''

# config_volume [LINE]...: appends a section for $VOLUME. A LINE is "key = value", or
# "N [PATH-KEYS]" for a path to port N. Keys that are not given get values that suit a test: a
# volume's first start waits for 3 x keep-alive-tmo + quiesce-time.
config_volume() {
  local line key n keys transport=rdma
  local -A defaults=([nqn]=$NQN [nsid]=1 [keep-alive-tmo]=1s [quiesce-time]=500ms)
  [[ ! -v PEER_NAME || -s $CONFIG ]] || peer_section >"$CONFIG"
  {
    echo "[volume $VOLUME]"
    for line; do
      if [[ $line == [0-9]* ]]; then
        read -r n keys <<<"$line"
        ! port_transport "$n" || transport=$REPLY
        line="path = transport=$transport traddr=$(target_addr "$n") trsvcid=4420 $keys"
      fi
      unset "defaults[${line%% *}]"
      echo "$line"
    done
    for key in "${!defaults[@]}"; do echo "$key = ${defaults[$key]}"; done
  } >>"$CONFIG"
}

# config_write [LINE]...: the same, in place of the whole configuration.
config_write() {
  : >"$CONFIG"
  config_volume "$@"
}

ctl() { nvpathctl --runtime-dir "$RUNTIME_DIR" "$@"; }

# daemon_start [WRAPPER]...: returns at once. A WRAPPER, such as prlimit, must exec the daemon.
# shellcheck disable=SC2120
daemon_start() {
  "$@" "$DAEMON" --config "$CONFIG" --state-dir "$STATE_DIR" --runtime-dir "$RUNTIME_DIR" \
    >>"$DAEMON_LOG" 2>&1 &
  DAEMON_PID=$!
}

expect_daemon_alive() { ! has_exited "$DAEMON_PID" || fail "the daemon is not running"; }

# daemon_reap: waits for the daemon to exit, and sets REPLY to its status.
daemon_reap() {
  local status=0
  await 30 has_exited "$DAEMON_PID"
  wait "$DAEMON_PID" || status=$?
  DAEMON_PID='' REPLY=$status
}

daemon_stop() {
  expect_daemon_alive
  kill -TERM "$DAEMON_PID"
  daemon_reap
  ((REPLY == 0)) || fail "the daemon stopped with status $REPLY"
}

daemon_kill() {
  expect_daemon_alive
  kill -KILL "$DAEMON_PID"
  daemon_reap
}

# Sets REPLY to the hundredths of a second that the daemon has run.
daemon_cpu_time() {
  local fields
  read -ra fields <"/proc/$DAEMON_PID/stat"
  REPLY=$((fields[13] + fields[14]))
}

# Prints the daemon's descriptors, and the queue pairs at both ends of its connections.
held_resources() {
  local descriptors=("/proc/$DAEMON_PID"/fd/*)
  echo "${#descriptors[@]} $(rdma resource show qp | grep -c 'type RC')"
}

resources_at_most() {
  local now
  read -ra now < <(trap - ERR && held_resources)
  ((now[0] <= $1 && now[1] <= $2))
}

# Sets REPLY to the daemon's private memory, in KiB.
daemon_memory() {
  [[ $(<"/proc/$DAEMON_PID/status") =~ RssAnon:[[:space:]]+([0-9]+) ]]
  REPLY=${BASH_REMATCH[1]}
}

# await_ready: the device is there, the wait of a first start is over and every path is up.
await_ready() {
  await_status '.serving != "none" and .fenced_bytes == 0 and every_path(live)' 40
  await 10 test -b "/dev/nvpath/$VOLUME"
}

# volume_start [LINE]...: config_write, daemon_start and await_ready.
volume_start() {
  config_write "$@"
  daemon_start
  await_ready
}

# mirror_start [LINE]...: the same with a complete mirror on /dev/local, copied from the remote.
mirror_start() {
  [[ -b /dev/local ]] || disk_add local $(($(</sys/block/remote/size) / 2048))
  config_write "mirror = /dev/local" "$@"
  daemon_start
  await_status 'every_path(live)'
  ctl mirror init "$VOLUME" --from remote
  await_in_sync
  await_ready
}

# A small copy can be complete before the device exists.
await_in_sync() {
  await_status '.ready and .mirror.complete == "both" and .mirror.dirty_bytes == 0' 60
}

# status_query FILTER [JQ-OPTION]...: runs a jq filter on the volume's part of "status --json".
# link(N) is its path over link N, and a path can be tested with "live" and "in_use". every_path()
# is false while a volume is loading and has none. gojq starts many times faster than jq.
status_query() {
  ctl --json status 2>"$WORK/nvpathctl.log" | gojq -r "${@:2}" '
    def link(n): .paths[] | select(.traddr == "192.0.2.\(4 * n + 2)");
    def every_path(condition): (.paths | length > 0) and all(.paths[]; condition);
    def live: .state == "live";
    def in_use: .reason | startswith("in use");
    .volumes[]? | select(.name == "'"$VOLUME"'") | '"$1"
}

status_is() {
  [[ -z $DAEMON_PID ]] || expect_daemon_alive
  [[ $(trap - ERR && status_query "$1") == true ]]
}

expect_status() { status_is "$1" || fail "status does not show: $1"; }

# await_status CONDITION [SECONDS]
await_status() { POLL_INTERVAL=0.2 await "${2:-30}" status_is "$1"; }

log_has() { [[ -e $DAEMON_LOG ]] && matches "$(<"$DAEMON_LOG")" "$1"; }

# await_log REGEX [SECONDS]
await_log() { await "${2:-20}" log_has "$1"; }

no_device_left() { ! exists '/sys/class/ublk-char/*' && ! exists '/dev/nvpath/*'; }

# queue_limit NAME: prints a block queue attribute of the volume's device.
queue_limit() {
  local device
  device=$(realpath "/dev/nvpath/$VOLUME")
  echo "$(<"/sys/block/${device##*/}/queue/$1")"
}
