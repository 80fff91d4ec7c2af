# shellcheck shell=bash
# The resource agent, driven as a cluster would drive it.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="passes_ocf_tester a_filesystem_moves_between_hosts"

AGENT=/usr/lib/ocf/resource.d/nvpath/volume

agent_install() {
  install -D -m 755 "$SOURCE_DIR/contrib/ocf/volume" "$AGENT"
  defer rm "$AGENT"
}

# agent STATUS ACTION [PARAMETER=VALUE]
agent() {
  expect_exit "$1" env OCF_RESKEY_volume="$VOLUME" OCF_RESKEY_runtime_dir="$RUNTIME_DIR" \
    OCF_RESKEY_CRM_meta_timeout=4000 ${3:+"OCF_RESKEY_$3"} "$AGENT" "$2"
}

standby_start() {
  config_write 1 2 "start = manual"
  daemon_start
  await_status '.state == "detached"'
}

# files_add NAME: their sums are kept outside the volume.
files_add() {
  random_file "$MOUNT/$1" 2
  sha256sum "$MOUNT/$1" >>"$WORK/sums"
}

files_mount() {
  mount -t ext4 -o errors=remount-ro "$DEVICE" "$MOUNT"
  sha256sum --check --quiet "$WORK/sums"
}

TIME_LIMIT["passes_ocf_tester"]=400
case_passes_ocf_tester() {
  local tools=$BUILD_DIR/tests/ocf
  [[ -x $tools/ocf-tester ]] || fail "on the host, run: tests/tools/fetch-ocf-tester $BUILD_DIR"
  install -D -m 644 -t /usr/share/resource-agents "$tools/ra-api-1.dtd"
  agent_install
  target_start tcp tcp
  standby_start
  "$tools/ocf-tester" -n test -o volume="$VOLUME" -o runtime_dir="$RUNTIME_DIR" "$AGENT"
  no_device_left
  VOLUME=absent agent 7 monitor
  VOLUME=absent agent 5 start
  VOLUME=absent agent 0 stop
}

TIME_LIMIT["a_filesystem_moves_between_hosts"]=400
case_a_filesystem_moves_between_hosts() {
  agent_install
  target_start tcp tcp
  standby_start
  on_host b standby_start
  agent 0 start
  ext4_mount "$DEVICE"
  files_add first

  on_host b agent 7 monitor
  on_host b agent 1 start
  on_host b agent 0 stop
  agent 1 stop # it is mounted
  agent 0 monitor

  umount "$MOUNT"
  agent 0 stop
  agent 7 monitor
  on_host b agent 0 start
  on_host b files_mount
  files_add second

  # Host b's daemon dies, so its stop fails and the cluster fences it.
  umount "$MOUNT"
  on_host b daemon_kill
  on_host b agent 1 monitor
  on_host b agent 1 stop
  agent 1 start
  agent 0 stop
  agent 0 start takeover=true
  files_mount
  files_add third

  # It comes back after all, and must end up stopped without disturbing the owner.
  on_host b daemon_start
  on_host b await_status '.label.state | . == "foreign" or . == "lost"'
  on_host b agent 0 stop
  on_host b agent 7 monitor
  agent 0 monitor
  umount "$MOUNT"
  files_mount
  ext4_check "$DEVICE"
  agent 0 stop
}
