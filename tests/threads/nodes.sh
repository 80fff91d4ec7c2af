# shellcheck shell=bash
# For test-nodes: storage nodes, hosts and the application, all in the current directory.
# shellcheck disable=SC2154 # the test sets $build and $run

PATIENCE=90 # seconds; only a hang takes this long
host=a daemon='' nodes=()
declare -A port

fail() {
  echo "$*"
  exit 1
}

# node_start NAME MIB [BLOCK_SIZE]: its namespace is NAME.img.
node_start() {
  truncate -s "$2M" "$1.img"
  mkfifo "$1.ports"
  "$build/tests/threads/node" "nqn.2025-09.example:$1" "$1.img" "${3:-4096}" >"$1.ports" &
  nodes+=($!)
  read -r "port[$1]" _ <"$1.ports"
}

# keys NODE
keys() {
  cat <<END
nqn = nqn.2025-09.example:$1
path = transport=tcp traddr=127.0.0.1 trsvcid=${port[$1]} name=to-$1
keep-alive-tmo = 300ms
quiesce-time = 10ms
END
}

# configure_volume [LINE]...
configure_volume() {
  printf '%s\n' '[agent]' 'workers = 2' 'metrics-listen = off' \
    "hostnqn = nqn.2025-09.example:host-$host" "hostid = ${host}c1f5a0e-8f0b-4f6e-9d53-2b7a1c9e4d10" \
    '[volume data]' 'queue-depth = 4' "$@" >"$host/nvpath.conf"
}

# configure NODE [COPY [LINE]...]: the volume is on NODE, and its mirror on COPY.
configure() {
  configure_volume "$(keys "$1")" ${2:+"mirror = copy:$2" 'rollback = off' 'mirror-timeout = 60s' \
    "${@:3}" "[copy $2]" "$(keys "$2")"}
}

ctl() { timeout "$PATIENCE" "$build/nvpathctl" --runtime-dir "$run/$host" "$@"; }

# Each host has its own device, in the file `device`; the application's files are shared.
use_host() {
  [[ ! -e device ]] || mv device "$host/"
  host=$1
  mkdir -p "$host"
  [[ ! -e $host/device ]] || mv "$host/device" .
}

await() {
  local deadline=$((SECONDS + PATIENCE))
  until "$@"; do
    kill -0 "$daemon" 2>/dev/null || "$@" || fail "nvpathd has died before: $*"
    ((SECONDS < deadline)) || fail "gave up on: $*"
    sleep 0.05
  done
}

# status_is FILTER: for jq, of the volume.
status_is() {
  ctl --json status >status.json 2>&1 || true
  [[ $(jq ".volumes[0] | $1" status.json 2>&1) == true ]]
}

expect_status() { status_is "$1" || fail "the status is not: $1"; }
await_status() { await status_is "$1"; }

# This costs less than polling with jq.
reaches() { ctl wait data "$1" --timeout 1s >/dev/null 2>&1; }

await_ready() {
  await reaches ready
  await_status '.label.state == "owned"'
}

await_in_sync() {
  await reaches in-sync
  await reaches ready
}

# refused PATTERN ARGUMENT...
refused() {
  ! ctl "${@:2}" >answer 2>&1 || fail "not refused: ${*:2}: $(<answer)"
  [[ $(tr -s ' \n' ' ' <answer) =~ $1 ]] || fail "${*:2}: expected \"$1\" in: $(<answer)"
}

daemon_start() {
  "$build/tests/threads/nvpathd-fused" --config "$PWD/$host/nvpath.conf" \
    --state-dir "$PWD/$host/state" --runtime-dir "$run/$host" >>log 2>&1 &
  daemon=$!
}

# daemon_await_end SIGNAL: after SIGTERM, a leak makes the exit status 1.
daemon_await_end() {
  local status=0 expected=0
  [[ $1 == TERM ]] || expected=137
  timeout "$PATIENCE" tail -s 0.02 --pid "$daemon" -f /dev/null || fail "nvpathd does not end"
  wait "$daemon" || status=$?
  daemon=''
  ((status == expected)) || fail "after SIG$1, nvpathd's exit status is $status"
}

# daemon_end SIGNAL
daemon_end() {
  kill "-$1" "$daemon"
  daemon_await_end "$1"
}

# The application reads everything back, and then leaves the device unused.
unmount() {
  touch check.0 check.1
  await test -e idle.0 -a -e idle.1
}

mount_again() { rm idle.0 idle.1; }

# expect_data_on NAME...: the device has every write, and so has each NAME.img.
expect_data_on() {
  local name size
  unmount
  size=$(ctl --json status | jq '.volumes[0].size') || true
  for name; do cmp -n "$size" expected.img "$name.img"; done
  mount_again
}

is_written() { ! cmp -s -n 7M expected.img /dev/zero; }

# A volume of 7 MiB on node one, with data. Node two is blank.
volume_start() {
  node_start one 8
  node_start two 8
  configure one
  daemon_start
  await_ready
  await is_written
}

add_copy() {
  configure one two
  ctl reload
}

pair_start() {
  volume_start
  add_copy
  ctl mirror init data --from remote
  await_in_sync
}

# grow_nodes MIB
grow_nodes() {
  truncate -s "$1M" one.img two.img
  await_status ".can_grow_to == ($1 - 1) * 1048576"
}

# interrupt SIGNAL STEP COMMAND...: the daemon gets the signal at that step, and starts again. If
# the command has fewer steps, the file `outlasted` appears, and the signal comes afterwards.
interrupt() {
  truncate -s "$2" "fuse.$1"
  "${@:3}" >answer 2>&1 && touch succeeded
  if [[ -s fuse.$1 ]]; then
    [[ -e succeeded ]] || fail "${*:3}: $(<answer)"
    touch outlasted
    mv "fuse.$1" unburnt
    # The last step may have come just now.
    kill "-$1" "$daemon" 2>/dev/null || true
  fi
  daemon_await_end "$1"
  daemon_start
}
