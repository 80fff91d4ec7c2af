# shellcheck shell=bash
# The soak's target and volumes.
#
# Volume NAME is a namespace on /dev/remote-NAME, and its mirror is /dev/mapper/local-NAME. The raw
# volumes have a label. The XFS one has none, so a fence makes its writes wait.

VOLUMES=(raw xfs plain)
MIRRORED=(raw xfs)
RAW=(raw plain)
XFS_MIB=48
TRANSPORTS=('' rdma tcp rdma tcp) # by link
PATIENCE=120                      # seconds: many times the longest wait that the timers allow

# The same subsystem each time, as after a target's reboot.
target_create() {
  local name n nsid=0
  mkdir "$NVMET/subsystems/$NQN"
  set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=1 attr_serial=soak
  for name in "${VOLUMES[@]}"; do
    nsid=$((nsid + 1))
    namespace_add "$nsid" "/dev/remote-$name" "$NQN" \
      device_uuid="5d1c7e02-66b3-4a90-b7f4-00000000000$nsid"
  done
  for n in "${LINKS[@]}"; do port_add "$n" "${TRANSPORTS[n]}"; done
}

# configure lively|calm [LINK]...: with paths over these links (default: all) in a random order of
# preference. When calm, a stall of the emulator demotes no copy and causes no early retry.
configure() {
  local mood=$1 VOLUME n lines nsid=0
  shift
  (($#)) || set -- "${LINKS[@]}"
  : >"$CONFIG"
  for VOLUME in "${VOLUMES[@]}"; do
    lines=("nsid = $((++nsid))" "keep-alive-tmo = 2s" "quiesce-time = 1s" "queue-depth = 16")
    for n; do
      # In full, since the port may not be there to say its transport.
      lines+=("path = transport=${TRANSPORTS[n]} traddr=$(target_addr "$n") trsvcid=4420")
      lines[-1]+=" priority=$((RANDOM % 2))"
      ((n != 4)) || lines[-1]+=" hdr-digest data-digest"
    done
    [[ $mood == lively ]] || lines+=("retry-floor = off")
    if [[ $VOLUME != plain ]]; then
      lines+=("mirror = /dev/mapper/local-$VOLUME" "rollback = off" "mirror-timeout = 500ms")
      [[ $mood == lively ]] || lines[-1]="mirror-timeout = 1min"
    fi
    config_volume "${lines[@]}"
  done
}

reconfigure() {
  configure "$@"
  ctl reload >/dev/null
}

# await_each CONDITION VOLUME...
await_each() {
  local VOLUME
  for VOLUME in "${@:2}"; do await_status "$1" "$PATIENCE"; done
}

# Leaves the configuration calm.
settle() {
  reconfigure calm
  await_each '(.paths | length == 4 and all(.[]; live)) and .ready and .fenced_bytes == 0 and
    (.mirror == null or (.mirror | .in_sync and .dirty_bytes == 0 and (.local_failing | not)))' \
    "${VOLUMES[@]}"
}

volumes_start() {
  local name
  local -A mib_of=([raw]=$RAW_MIB [xfs]=$XFS_MIB)
  modprobe xfs
  random_file "$WORK/cold" 2
  for name in "${RAW[@]}"; do disk_add "remote-$name" $((RAW_MIB + 1)); done
  disk_add remote-xfs "$XFS_MIB"
  for name in "${MIRRORED[@]}"; do faulty_add "local-$name" "${mib_of[$name]}"; done
  for name in "${RAW[@]}"; do
    dd if="$WORK/cold" of="/dev/remote-$name" bs=1M seek="$COLD_AT_MIB" oflag=direct status=none
  done
  mkfs.xfs -q --unsupported /dev/remote-xfs >"$WORK/mkfs.txt" 2>&1 # it is below 300 MB
  target_create
  configure calm
  daemon_start
  await_each 'every_path(live)' "${VOLUMES[@]}"
  for name in "${MIRRORED[@]}"; do ctl mirror init "$name" --from remote >/dev/null; done
  settle
  await_each ".label.state == \"owned\" and .size == $((RAW_MIB << 20))" "${RAW[@]}"
  VOLUME=xfs expect_status '.label == null'
  mount --mkdir -t xfs -o discard /dev/nvpath/xfs "$MOUNT"
  cp "$WORK/cold" "$MOUNT/cold"
}
