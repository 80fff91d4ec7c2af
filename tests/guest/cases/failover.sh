# shellcheck shell=bash
# The preferred path fails and returns, under verifying loads on a raw volume and on ext4.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="cable_pull port_removal four_ports_fail_in_turn"

# survive FAULT REPAIR [FAULT REPAIR]...
survive() {
  disk_add files 32
  target_start
  namespace_add 2 /dev/files
  config_write 1 "2 priority=2" "keep-alive-tmo = 2s"
  VOLUME=files config_volume 1 "2 priority=2" "keep-alive-tmo = 2s" "nsid = 2"
  daemon_start
  await_ready
  VOLUME=files await_ready
  ext4_mount /dev/nvpath/files
  load_start raw "$DEVICE" --size=16m
  load_start ext4 "$MOUNT/data" --size=4m --fsync=32
  await_writes_on 1

  while (($#)); do
    eval "$1"
    await_writes_on 2
    await_both 'link(1) | (live and .ana == "optimized") | not'

    eval "$2"
    await_both 'link(1) | live and in_use'
    await_writes_on 1
    shift 2
  done

  load_stop
  ext4_check /dev/nvpath/files
}

await_both() {
  await_status "$1" 40
  VOLUME=files await_status "$1" 40
}

case_ana_flip() { survive "ana_set 1 inaccessible" "ana_set 1 optimized"; }
case_black_hole() { survive "link_fault 1 loss 100%" "link_heal 1"; }
case_cable_pull() { survive "link_cable 1 down" "link_cable 1 up"; }
case_port_removal() { survive "port_remove 1" "port_add 1 rdma"; }

case_four_ports_fail_in_turn() {
  local n
  target_start rdma rdma rdma rdma
  volume_start 1 "2 priority=2" "3 priority=3" "4 priority=4"
  load_start raw "$DEVICE" --size=4m
  for n in 1 2 3; do
    await_writes_on "$n"
    port_unlink "$n"
  done
  await_writes_on 4
  for n in 1 2 3; do port_link "$n"; done
  await_status 'every_path(live)'
}

case_every_ana_state() {
  local state
  target_start
  volume_start 1 2
  for state in non-optimized inaccessible persistent-loss change; do
    ana_set 1 "$state"
    await_status "(link(1) | .ana == \"$state\" and (in_use | not)) and (link(2) | in_use)"
    block_put "$DEVICE" 1 "$state"
    expect_equal "$(block_get "$DEVICE" 1)" "$state"
  done
  ana_set 1 non-optimized
  ana_set 2 inaccessible
  await_status 'link(1) | in_use'
  expect_equal "$(block_get "$DEVICE" 1)" change
}

case_io_fails_at_no_path_timeout_and_resumes() {
  local began
  target_start
  volume_start 1 2 "no-path-timeout = 3s"
  block_put "$DEVICE" 1 before
  began=$SECONDS
  port_unlink 1
  port_unlink 2
  refute block_get "$DEVICE" 1
  ((SECONDS - began >= 2)) || fail "the read did not wait for a path"
  port_link 2
  await_status 'link(2) | live'
  expect_equal "$(block_get "$DEVICE" 1)" before
}
