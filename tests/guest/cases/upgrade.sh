# shellcheck shell=bash
# From the released daemon to this one, under load.

# Leaves one volume rolled back, with a drained path, and the other in sync.
run_released() {
  local volume
  daemon_start
  for volume in "$VOLUME" other; do
    VOLUME=$volume await_status 'every_path(live)'
    ctl mirror init "$volume" --from remote
  done
  for volume in "$VOLUME" other; do
    VOLUME=$volume await_in_sync
    VOLUME=$volume await_ready
  done
  ext4_mount "$DEVICE"
  load_start ext4 "$MOUNT/data" --size=1m --bssplit=4k/100
  load_start raw /dev/nvpath/other --size=1m
  ctl path drain "$VOLUME" "$(target_addr 1)"
  ctl rollback "$VOLUME"
  dd if=precious of="$MOUNT/precious" conv=fsync status=none
  HOST_NQN=$(ctl --json status | gojq -er .hostnqn)
  await_writes_on 3
  daemon_stop
  ROLLED_BACK_AT=$(gojq -n '[inputs.decisions[].time] | max' "$STATE_DIR"/volumes/*/decisions.json)
}

TIME_LIMIT["keeps_mounts_data_and_state"]=150
case_keeps_mounts_data_and_state() {
  local released=$BUILD_DIR/tests/guest/released device
  [[ ! -e $released/missing ]] || fail "$(<"$released/missing")"
  [[ -x $released/nvpathd ]] || fail "first run: make -C $BUILD_DIR released"

  # Without nvme-cli's files, the daemon makes a host ID and keeps it.
  mkdir -p /etc/nvme
  mount -t tmpfs tmpfs /etc/nvme
  defer umount /etc/nvme
  for device in remote local remote2 local2; do disk_add "$device" 12; done
  target_start rdma tcp tcp
  namespace_add 2 /dev/remote2
  config_write 1 2 "mirror = /dev/local" "mirror-timeout = 20s"
  VOLUME=other config_volume 3 "nsid = 2" "mirror = /dev/local2" "mirror-timeout = 20s"
  random_file precious 1
  PATH=$released:$PATH run_released
  device=$(realpath "$DEVICE")
  cp "$STATE_DIR/host.json" .

  # The target now admits only the host that it knew.
  mkdir "$NVMET/hosts/$HOST_NQN"
  set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=0
  ln -s "$NVMET/hosts/$HOST_NQN" "$NVMET/subsystems/$NQN/allowed_hosts/"
  echo "max-io-size = 16KiB" >>"$CONFIG" # less than the kernel sends to the other's device
  daemon_start
  await_status '.ready and (link(2) | live)'
  cmp "/proc/$DAEMON_PID/exe" "$BUILD_DIR/nvpathd"
  cmp host.json "$STATE_DIR/host.json"
  expect_equal "$(realpath "$DEVICE")" "$device"
  expect_status '.size == 12582912 and .label == null and link(1).drained and (link(2).drained | not)'
  expect_status '.rolled_back and .serving == "local" and .mirror.complete == "local"'
  await_status ".rollback.last | .by_hand and .time == $ROLLED_BACK_AT"
  VOLUME=other await_ready
  VOLUME=other expect_status '.serving == "remote" and (.mirror | .complete == "both" and
    .remote_demotions == 0 and .local_demotions == 0)'
  await_writes_on 3

  ctl rollforward "$VOLUME"
  await_status '.serving == "remote" and .mirror.in_sync'
  load_stop
  expect_match "$(grep " $MOUNT " /proc/mounts)" ' ext4 rw,'
  dd if="$MOUNT/precious" bs=1M iflag=direct status=none | cmp - precious
  ext4_check "$DEVICE"
  await_in_sync
  expect_copies_equal
  expect_copies_equal /dev/remote2 /dev/local2
  refute exists "$STATE_DIR/volumes/*/*.unreadable"
}
