# shellcheck shell=bash
# What "nvpathctl doctor" and nvpathd say about a broken host, target or network.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="mtu_mismatch_is_found"

# doctor STATUS [WRAPPER]...: leaves "SUBJECT CHECK RESULT: VALUE -> REMEDY" lines in FINDINGS.
doctor() {
  local status=0
  "${@:2}" nvpathctl --runtime-dir "$RUNTIME_DIR" --json doctor --config "$CONFIG" \
    --state-dir "$STATE_DIR" >"$WORK/doctor.json" 2>"$WORK/doctor.log" || status=$?
  FINDINGS=$(gojq -r '.checks[] | "\(.subject) \(.check) \(.result): \(.value) -> \(.remedy)"' \
    "$WORK/doctor.json")
  ((status == $1)) || fail "the doctor ended with status $status:"$'\n'"$FINDINGS"
}

# expect_finding REGEX...: each matches within one line.
expect_finding() {
  local pattern
  for pattern; do expect_match "$FINDINGS" "${pattern//'.*'/[[:print:]]*}"; done
}

# expect_refusal REGEX [WRAPPER]...: the daemon says this, exits and leaves no device.
expect_refusal() {
  expect_exit 1 "${@:2}" nvpathd --config "$CONFIG" --state-dir "$STATE_DIR" \
    --runtime-dir "$RUNTIME_DIR"
  expect_match "$OUTPUT" "$1"
  no_device_left
}

case_healthy_paths_pass_and_nothing_is_written() {
  local line
  target_start rdma tcp
  config_write 1 "discover = transport=tcp traddr=$(target_addr 2) trsvcid=4420"
  doctor 0
  expect_finding "daemon warn" "ublk-recovery pass" "io-uring pass" "discovery pass" \
    "rdma:.* port pass: ACTIVE" "gid pass: .*RoCE v2" "mtu pass: interface 4200, RDMA 4096" \
    "rdma:.* path-mtu pass: packets of 4200" "rdma:.* large-read (pass|warn): 128 KiB" \
    "tcp:.* small-read (pass|warn): 16 of 4 KiB" "ana pass: optimized" "separate-nics pass" \
    "host1 driver pass: veth" "host1 pfc unknown: the driver does not" "host2 offloads warn.*gro on" \
    "kernel-initiator pass" "irqbalance pass"
  disk_count remote writes
  expect_equal "$REPLY" 0
  [[ ! -e $STATE_DIR ]] || fail "the doctor made a state directory"

  daemon_start
  await_ready
  ana_set 2 inaccessible
  kernel_connect 1
  expect_exit 1 ctl doctor
  echo "$OUTPUT"
  expect_match "$OUTPUT" "pass +daemon.*pass +host-nqn.*warn +ana: inaccessible"
  expect_match "$OUTPUT" "fail +kernel-initiator: .*$KERNEL_DEVICE.* 1 fail"
  while IFS= read -r line; do ((${#line} <= 80)) || fail "too long: $line"; done <<<"$OUTPUT"
  expect_status 'every_path(live and .reconnects == 0)'
}

case_each_lack_of_the_host_is_named() {
  local limited=(prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock)
  # /dev/null answers the question for ublk's features with none, as a driver without recovery.
  # shellcheck disable=SC2016 # for the inner shell
  local old=(unshare --mount sh -c 'mount --bind /dev/null /dev/ublk-control &&
    mount --bind release /proc/sys/kernel/osrelease && exec "$@"' -)
  target_start rdma
  config_write 1

  expect_refusal "memlock limit is 64 KiB.*LimitMEMLOCK" "${limited[@]}"
  doctor 1 "${limited[@]}"
  expect_finding "memlock fail: 64 KiB.*LimitMEMLOCK"

  echo 5.15.0 >release
  expect_refusal "too old.*6\.15" "${old[@]}"
  doctor 1 "${old[@]}"
  expect_finding "kernel fail: 5.15.0 is too old.*6\.15" "ublk-recovery fail"

  defer set_attributes /proc/sys/kernel io_uring_disabled=0
  set_attributes /proc/sys/kernel io_uring_disabled=2
  expect_refusal "io_uring.*kernel.io_uring_disabled"
  rmmod ublk_drv
  defer modprobe ublk_drv
  doctor 1
  expect_finding "io-uring fail.*kernel.io_uring_disabled" "ublk fail.*modprobe ublk_drv" \
    "connect pass"
}

case_each_refusal_has_its_own_explanation() {
  local host=nqn.2025-09.example.lab:stranger
  target_start rdma tcp
  set_attributes "$NVMET/subsystems/$NQN" attr_allow_any_host=0
  rdma link delete "${RDMA_DRIVER}_host4"
  config_write 1
  VOLUME=wrong config_volume 2 "nqn = $NQN.typo"
  VOLUME=closed config_volume 3 "nqn = $NQN.closed" \
    "path = transport=tcp traddr=$(target_addr 3)"
  VOLUME=plain config_volume 4 "nqn = $NQN.plain"
  printf '[agent]\nhostnqn = %s\n' "$host" >>"$CONFIG"
  doctor 1
  expect_finding "connect fail: .*not allow host NQN $host.*allowed hosts" \
    "connect fail: .*not offer subsystem $NQN.typo.*discover" \
    "rdma:$(target_addr 3).* connect fail: .*listen" "tcp:$(target_addr 3).* connect fail: .*listen" \
    "interface fail: .*host4, which has no RDMA device"
  daemon_start
  await_log "not allow host NQN $host"
  await_log "not offer subsystem $NQN.typo"
  await_log "has no RDMA device"
  no_device_left
}

# RoCE's 4 KiB packets already stop Identify. Over TCP, 4 KiB fits and only more does not.
case_mtu_mismatch_is_found() {
  target_start rdma tcp
  defer ip link set target2 gso_max_segs 65535
  ip -batch - <<BATCH
link set to-host1 mtu 1500
link set host2 mtu 9000
link set target2 mtu 9000 gso_max_segs 1
link set to-target2 mtu 9000
link set to-host2 mtu 4500
BATCH
  config_write 1 2 "connect-timeout = 2s"
  doctor 1
  expect_finding "rdma:.* path-mtu fail: packets of 1500 bytes get through and of 2200 do not" \
    "rdma:.* connect fail" "tcp:.* small-read (pass|warn)" "tcp:.* large-read fail.*path-mtu" \
    "tcp:.* path-mtu fail: packets of 4200 bytes get through and of 9000 do not"
  config_write 1 "connect-timeout = 2s"
  daemon_start
  await_log "MTU" 10
}
