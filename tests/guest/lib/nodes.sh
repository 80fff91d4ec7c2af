# shellcheck shell=bash
# A volume with a copy on a second storage node.

# shellcheck source=mirror.sh
. "${BASH_SOURCE[0]%/*}/mirror.sh"

# nodes_start [TRANSPORT]...: node 1 on /dev/remote and node 2 on /dev/second, behind the same links.
# shellcheck disable=SC2120
nodes_start() {
  (($#)) || set -- tcp tcp
  [[ -b /dev/remote ]] || disk_add remote 16
  [[ -b /dev/second ]] || disk_add second 16
  target_start "$@"
  node2_start /dev/second "$@"
}

# config_copy [HEADING]: appends node 2's section.
# shellcheck disable=SC2120
config_copy() {
  {
    echo "${1:-[copy node2]}"
    node2_keys
    printf 'keep-alive-tmo = 1s\nquiesce-time = 500ms\n'
  } >>"$CONFIG"
}

# pair_config [LINE]...
pair_config() {
  config_write 1 2 "mirror = copy:node2" "$@"
  config_copy
}

await_pair() {
  await_status '.mirror.in_sync and .ready and every_path(live) and
    (.copies[0].paths | all(live))' 60
}

# pair_start [LINE]...: both copies are complete.
# shellcheck disable=SC2120
pair_start() {
  pair_config "$@"
  daemon_start
  ctl wait "$VOLUME" connected
  ctl mirror init "$VOLUME" --from remote
  await_pair
}

# host_start [LINE]...: a host that has nothing but the configuration.
# shellcheck disable=SC2120
host_start() {
  pair_config "$@"
  daemon_start
  await_status '.name != null'
}

# The host never comes back, and its device is gone with it.
host_lose() {
  daemon_kill
  ctl detach "$VOLUME" --force
}

expect_nodes_equal() {
  local bytes
  bytes=$(status_query .size)
  cmp <(disk_head /dev/remote "$bytes") <(disk_head /dev/second "$bytes")
}
