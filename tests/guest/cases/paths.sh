# shellcheck shell=bash
# What goes wrong with paths in the field, and every way to address one.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="relinked_ports_leak_nothing tcp_stands_in_while_rdma_device_or_address_is_gone
  flapping_link_is_held_down dscp_marks_every_queue_by_name_and_ipv6 late_export_and_long_absence
  both_ports_cycle_through_ana_states black_holed_connects_stall_nothing fewer_queues_than_workers"

# shellcheck source=../lib/path_trials.sh
. "${BASH_SOURCE[0]%/*}/../lib/path_trials.sh"

case_relinked_ports_leak_nothing() { relink_ports 4 rdma tcp; }

TIME_LIMIT["flapping_link_is_held_down"]=150
case_flapping_link_is_held_down() { flap_links 2; }

case_black_holed_connects_stall_nothing() { black_hole_connects 3; }

case_both_ports_cycle_through_ana_states() {
  local states=(optimized non-optimized inaccessible persistent-loss change) i before
  target_start rdma tcp
  volume_start 1 2
  load_start main "$DEVICE" --size=2m
  await_writes_on 1
  for i in 1 2 3 4 0 2; do
    ana_set 1 "${states[i]}"
    ana_set 2 "${states[(i + 4) % 5]}"
    await_status "[.paths[].ana] == [\"${states[i]}\", \"${states[(i + 4) % 5]}\"]"
  done

  port_unlink 1
  port_unlink 2
  ana_set 1 change
  ana_set 2 inaccessible
  port_link 1
  port_link 2
  await_status '[.paths[] | .use, .ana] == ["no-access", "change", "no-access", "inaccessible"]'
  daemon_cpu_time
  before=$REPLY
  nap 2
  daemon_cpu_time
  ((REPLY - before < 80)) || fail "with I/O waiting for 2 s, it used $((REPLY - before))0 ms of CPU"

  ana_set 1 non-optimized
  ana_set 2 optimized
  await_status '[.paths[].use] == ["standby-ana", "in-use"]'
  await_writes_on 2
}

# This guest runs no udevd, so timers alone bring the paths back.
case_late_export_and_long_absence() {
  local began=$SECONDS refusals device
  disk_add remote 32
  disk_add other 1
  subsystem_add /dev/other "$NQN.other"
  port_add 1 rdma
  port_add 2 tcp
  config_write 1 2 "no-path-timeout = 2s"
  daemon_start
  await_status 'every_path(.last_failure == "refused" and (.reason | test("not exported yet")))'
  nap 2
  refusals=$(dmesg | grep -c 'invalid subsystem')
  ((refusals <= 4 + SECONDS - began)) || fail "$refusals connects in $((SECONDS - began)) s"
  subsystem_add /dev/remote
  port_link 1 "$NQN"
  port_link 2 "$NQN"
  await_ready
  device=$(realpath "$DEVICE")
  block_put "$DEVICE" 1 before

  port_unlink 1
  port_unlink 2
  refute block_get "$DEVICE" 1
  port_link 1
  port_link 2
  await_ready
  expect_equal "$(realpath "$DEVICE") $(block_get "$DEVICE" 1)" "$device before"
}

await_fallback_and_return() {
  await_status '(link(1) | live | not) and link(2).use == "fallback"'
  await_writes_on 2
  "$@"
  await_status '[.paths[].use] == ["in-use", "standby-tcp"]'
  await_writes_on 1
}

case_tcp_stands_in_while_rdma_device_or_address_is_gone() {
  target_start rdma tcp
  volume_start "1 host-traddr=$(host_addr 1)" "2 host-traddr=$(host_addr 2)"
  load_start main "$DEVICE" --size=16m
  await_writes_on 1

  rdma link delete "${RDMA_DRIVER}_host1" &
  await 10 has_exited $!
  wait $!
  await_log "No RDMA path can serve"
  await_fallback_and_return link_rdma_add 1

  ip address del "$(host_addr 1)/30" dev host1
  await_fallback_and_return link_restore 1

  ip address del "$(host_addr 2)/30" dev host2
  await_status "link(2).reason | test(\"does not have the address $(host_addr 2)\")"
  link_restore 2
  await_status 'link(2) | live'
}

# The switch drops a read's data until the target's queue pair runs out of retries, which takes the
# answer to a later write with it. The target says nothing, and keep-alives go on.
case_queue_that_the_target_lost_with_a_write_is_given_up() {
  target_start rdma tcp
  config_write 1 "2 priority=2" "label = no" "retry-floor = 1s" "io-timeout = 8s"
  printf '[agent]\nworkers = 1\n' >>"$CONFIG"
  daemon_start
  await_ready
  await_status 'link(1) | in_use'
  switch_filter to-host1 match u16 0x1000 0xf000 at 2 action drop
  printf '%s\n' "fio version 2 iolog" "$DEVICE "{add,open,"read 4096 4096","write 409600 4096"} \
    >"$WORK/iolog"
  fio --name=both --read_iolog="$WORK/iolog" --direct=1 --ioengine=libaio --iodepth=2 \
    --iodepth_batch_submit=2 >"$WORK/fio.log"
  await 5 target_lost_a_queue
  tc filter del dev to-host1 egress
  expect_status '.fenced_bytes == 4096 and link(1).reconnects == 0'

  await_status '.fenced_bytes == 0 and (link(1) | .reconnects == 1 and in_use)' 30
  block_put "$DEVICE" 100 new
  expect_equal "$(block_get /dev/remote 100)" new
}

target_lost_a_queue() { [[ $(rdma resource show qp link rxe_target1/1) == *"type RC state ERR"* ]]; }

case_slow_path_is_avoided_and_returned_to() {
  target_start rdma rdma
  volume_start 1 "2 priority=2"
  load_start main "$DEVICE" --size=2m --bssplit=4k/100 --rate_iops=200
  await_writes_on 1
  link_fault 1 delay 60ms
  await_status '[.paths[].use] == ["slow", "in-use"] and (link(1).reason | test("probes only"))'
  await_writes_on 2
  await_log "lagging"
  link_heal 1
  await_status '[.paths[].use] == ["in-use", "standby-priority"]'
  await_writes_on 1
}

write_crosses_link() {
  local before
  link_sent "$1"
  before=$REPLY
  dd if=/dev/zero of="$DEVICE" bs=64k count=1 oflag=direct status=none || fail "a write failed"
  link_sent "$1"
  ((REPLY - before >= 65536))
}

# Path N is named pN. Each in turn is preferred, and must carry a write over its own link.
expect_each_path_carries_data() {
  local n
  for n; do
    ctl path priority "$VOLUME" "p$n" 0
    await 10 write_crosses_link "$n"
    ctl path priority "$VOLUME" "p$n" 1
  done
}

captured() { tcpdump -Z root -nqt -r "$WORK/packets" "$1" 2>/dev/null; }

case_dscp_marks_every_queue_by_name_and_ipv6() {
  local capture n flows
  # Left out, since the kernel makes them: TCP resets, and the connection manager's datagrams.
  local ours='(ip and ((tcp dst port 4420 and tcp[13] & 4 = 0) or (udp dst port 4791 and udp[12:4] & 0xffffff != 1)))
    or (ip6 and ((tcp dst port 4420 and ip6[53] & 4 = 0) or (udp dst port 4791 and ip6[52:4] & 0xffffff != 1)))'
  disk_add remote 32
  target_start rdma tcp
  port_add 3 rdma ipv6
  port_add 4 tcp ipv6
  printf '%s %s\n' "$(target_addr 1)" one.example "$(target_addr 2)" two.example >"$WORK/hosts"
  mount --bind "$WORK/hosts" /etc/hosts
  defer umount /etc/hosts
  tcpdump -Z root -i any -Q out -s 128 -U --immediate-mode -w "$WORK/packets" \
    "($ours) and dst host ($(target_addr 1) or $(target_addr 2) or $(target_addr 3 ipv6) or $(target_addr 4 ipv6))" \
    2>"$WORK/tcpdump.log" &
  capture=$!
  await 20 grep -q listening "$WORK/tcpdump.log"

  volume_start "path = name=p1 dscp=48 transport=rdma traddr=one.example host-iface=host1" \
    "path = name=p2 dscp=48 transport=tcp traddr=two.example host-iface=host2" \
    "path = name=p3 dscp=48 transport=rdma traddr=$(target_addr 3 ipv6) host-traddr=$(host_addr 3 ipv6)" \
    "path = name=p4 tos=0xc0 transport=tcp traddr=$(target_addr 4 ipv6) host-traddr=$(host_addr 4 ipv6)"
  for n in 1 2 3 4; do port_unlink "$n" && port_link "$n"; done
  await_status 'every_path(live and .reconnects > 0)'
  expect_each_path_carries_data 1 2 3 4
  kill "$capture"
  wait "$capture"

  expect_equal "$(captured '(ip and ip[1] >> 2 != 48) or (ip6 and ip6[0:2] & 0xfc0 != 48 << 6)')" ""
  # Every queue has a source port of its own: one admin and two I/O queues, connected twice.
  flows=$(captured '' | awk '{ sub(/.*IP6? /, "") } !seen[$1]++ { count[$3]++ }
    END { for (target in count) if (count[target] >= 6) print target }' | wc -l)
  expect_equal "$flows" 4
}

case_link_local_addresses_and_their_spellings() {
  local transport
  for transport in rdma tcp; do
    config_write "path = transport=$transport traddr=fe80::1:2"
    expect_exit 1 nvpathd --config "$CONFIG" --check-config
    expect_match "$OUTPUT" "fe80::1:2 is link-local and has no scope"
  done
  config_write "path = transport=tcp traddr=fe80::2:2%host2" \
    "path = transport=tcp traddr=FE80:0:0:0:0:0:0002:2 host-iface=host2"
  expect_exit 1 nvpathd --config "$CONFIG" --check-config
  expect_match "$OUTPUT" "same way as line 2"

  disk_add remote 32
  subsystem_add /dev/remote
  port_add 1 rdma link-local
  port_add 2 tcp link-local
  volume_start "path = name=p1 transport=rdma traddr=fe80::1:2%host1" \
    "path = name=p2 transport=tcp traddr=fe80::2:2%host2"
  expect_each_path_carries_data 1 2
}

# Each path then takes two controllers, of which neither can flush the other's writes.
case_fewer_queues_than_workers() {
  disk_add remote 16
  subsystem_add /dev/remote
  set_attributes "$NVMET/subsystems/$NQN" attr_qid_max=1
  port_add 1 rdma
  port_add 2 tcp
  printf '[agent]\nworkers = 2\n' >"$CONFIG"
  config_volume 1 2 "write-cache = back"
  daemon_start
  await_ready
  fio_round 1 "$DEVICE" --size=2m --cpus_allowed=0 --end_fsync=1 >"$WORK/fio.log"
  ctl path drain "$VOLUME" "$(target_addr 1)"
  fio_verify 1 "$DEVICE" --size=2m --cpus_allowed=1 >"$WORK/fio.log"
  fio_round 2 "$DEVICE" --size=2m --cpus_allowed=0 --end_fsync=1 >"$WORK/fio.log"
  ctl path restore "$VOLUME" "$(target_addr 1)"
  await_status 'link(1) | in_use'
  fio_verify 2 "$DEVICE" --size=2m --cpus_allowed=1 >"$WORK/fio.log"
  expect_status 'every_path(live and .reconnects == 0)'
  expect_equal "$(rdma resource show qp | grep -c 'type RC')" 8 # 4 queues, at both ends
}
