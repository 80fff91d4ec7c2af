# shellcheck shell=bash
# What the log, status, top, metrics and the report say while something is wrong.

# shellcheck disable=SC2034 # for tests/guest/run
LONG="a_stopped_daemon_and_a_lost_path_are_named a_slow_hung_and_broken_mirror_disk_is_named"

# shellcheck source=../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../lib/mirror.sh"

expect_no_comfort() {
  refute grep -wE 'healthy|safe' <(ctl status && ctl top | sed '/^Recent events/,$d')
  refute grep '"healthy"' <(ctl --json status)
}

expect_metric() { curl -sf -m 10 http://127.0.0.1:14420/metrics | grep -E "^$1\{[^}]*\} $2\$"; }

case_a_slow_hung_and_broken_mirror_disk_is_named() {
  local writer
  disk_add remote 8
  faulty_add local 8
  target_start
  mirror_begin remote 1 "mirror = /dev/mapper/local" "mirror-timeout = 10s"
  await_ready
  await_in_sync
  await_status '.serving_reason == "healthy"'

  faulty_set local 200
  await_status '.rollback.local_slow_ns > 0'
  expect_answer 'local is slow: its I/O takes' status
  expect_no_comfort
  expect_metric nvpath_mirror_local_slow 1
  faulty_set local healthy

  ctl rollback "$VOLUME"
  block_put "$DEVICE" 1 marked
  faulty_freeze local
  block_put "$DEVICE" 1 late &
  writer=$!
  await_log 'write of 4096 bytes at offset 4096 has waited for over a second: the local disk has not'
  expect_answer 'Stalled .* for up to .*: the local disk has not answered' status
  expect_metric nvpath_volume_stalled_requests '[1-9][0-9]*'
  faulty_thaw local
  wait "$writer"
  await_log 'o request waits any more'

  faulty_set local broken
  refute block_put "$DEVICE" 1 lost
  await_log 'write of 4096 bytes at offset 4096.* failed: the local disk failed'
  expect_answer 'Errors .* failed: the local disk failed' status
  faulty_set local healthy

  daemon_stop
  daemon_start
  await_ready
  expect_answer 'Rollback at 20[-0-9]+ [:0-9]+.*\. The operator rolled back' status
  ctl --json report "$VOLUME" | gojq -e '.io_errors > 0 and .stalls > 0'
}

case_a_stopped_daemon_and_a_lost_path_are_named() {
  local block writer writers=()
  target_start
  volume_start 1 "retry-floor = off" "keep-alive-tmo = 4s"
  exec 7<"$DEVICE" # the first open scans for partitions, which the delay would drag out
  link_fault 1 delay 100ms
  for block in 0 100 200 300; do
    dd if=/dev/zero of="$DEVICE" bs=4096 seek=$block count=100 oflag=direct status=none &
    writers+=($!)
  done
  await_status '.io.iops > 4'
  kill -STOP "$DAEMON_PID"
  nap 1.2
  kill -CONT "$DAEMON_PID"
  await_log 'waited for over a second: (nvpathd itself did not run|the target has not answered)'
  link_heal 1
  for writer in "${writers[@]}"; do wait "$writer"; done
  exec 7<&-

  ana_set 1 inaccessible
  await_status '.usable_paths == 0'
  block_put "$DEVICE" 1000 late &
  writer=$!
  await_log 'write of 4096 bytes at offset 4096000.* has waited for over a second: no path is usable'
  expect_status '.io.stalled_requests > 0 and .io.last_stall.cause == "no path is usable"'
  ana_set 1 optimized
  wait "$writer"
  await_status '.io.stalled_requests == 0 and .io.stalls > 0'
}
