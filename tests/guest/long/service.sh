# shellcheck shell=bash
# shellcheck disable=SC2034 # tests/guest/run reads these variables
# The service on a host that runs out of memory, and with a worker that is stuck.

# shellcheck source=/dev/null
. "${BASH_SOURCE[0]%/*}/../lib/service.sh"
GUEST_OPTIONS='-s -m 640M'

# Takes all memory, which the kernel can only find by writing dirty pages to the volume.
exhaust_memory() {
  expect_exit 137 choom -n 1000 -- perl -e 'push @held, "x" x (4 << 20) while 1'
}

TIME_LIMIT["writeback_progresses_while_memory_runs_out"]=300
case_writeback_progresses_while_memory_runs_out() {
  local round
  service_install
  disk_add remote 64
  disk_add local 64
  # These RAM disks must not have to allocate later: a real target has memory of its own.
  refute dd if=/dev/zero of=/dev/remote bs=1M oflag=direct status=none
  refute dd if=/dev/zero of=/dev/local bs=1M oflag=direct status=none
  target_start rdma
  service_mirror_start /dev/local 1 "queue-depth = 16"
  ext4_mount "$DEVICE"
  for round in 1 2 3; do
    random_file "$WORK/data" 12
    cp "$WORK/data" "$MOUNT/$round"
    exhaust_memory
    expect_content "$MOUNT/$round" "$WORK/data"
  done
  expect_equal "$(unit_property NRestarts)" 0
  ext4_check "$DEVICE"
  await_in_sync
  expect_copies_equal
}

# freeze_thread TID: stops that thread alone, until its process is killed.
freeze_thread() {
  perl -e 'require "syscall.ph"; ($seize, $interrupt, $all) = (0x4206, 0x4207, 0x40000000);
    syscall(&SYS_ptrace, $_, $ARGV[0] + 0, 0, 0) == 0 or die "ptrace: $!" for $seize, $interrupt;
    1 while waitpid($ARGV[0], $all) > 0' "$1"
}

case_watchdog_notices_one_stuck_worker() {
  local pid thread
  service_install
  target_start tcp
  service_volume_start 1
  load_start main "$DEVICE" "${LIGHT_LOAD[@]}"
  await_writes_on 1
  service_pid
  pid=$REPLY
  thread=$(grep -lx nvpath-io0 "/proc/$pid"/task/*/comm | cut -d/ -f5)
  freeze_thread "$thread" &
  await 10 grep -q '^State:.t' "/proc/$pid/task/$thread/status"
  expect_status .ready # the control thread still answers
  await 40 service_replaced "$pid"
  expect_match "$(journalctl -q -u "$UNIT" -o cat)" "watchdog timeout"
  await_writes_on 1
}
