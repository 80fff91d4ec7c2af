# shellcheck shell=bash
# NVMe/TCP against the Linux target: its ways to move data, damaged data and a lost connection.

# The target takes 16 KiB in a capsule, or 4 KiB on port 4. Larger writes must wait for its R2T.
case_every_size_with_every_digest() {
  local n before
  target_start tcp tcp tcp
  port_add 4 tcp param_inline_data_size=4096
  volume_start 1 "2 priority=2 hdr-digest" "3 priority=3 data-digest" \
    "4 priority=4 hdr-digest data-digest" "retry-floor = off"
  for n in 1 2 3 4; do
    link_sent "$n"
    before=$REPLY
    fio_round "$n" "$DEVICE" --size=4m >"$WORK/fio.log"
    link_sent "$n"
    ((REPLY - before > 1024 * 1024)) || fail "link $n did not carry the load"
    ((n == 4)) || ctl path drain "$VOLUME" "$(target_addr "$n")"
  done
  fio_verify 4 /dev/remote --size=4m >"$WORK/fio.log"
  expect_status 'every_path(.digest_errors == 0 and .failovers == 0)'
}

# flip_bytes PORT: changes one Z in each packet full of them, and mends the TCP checksum.
flip_bytes() {
  switch_filter "$1" match u32 0x5a5a5a5a 0xffffffff at 1000 \
    action pedit munge offset 1000 u8 set 0x5b pipe action csum tcp
}

# A worker may avoid link 1 for a while after one late answer.
read_meets_damage() {
  expect_equal "$(block_get "$DEVICE" 1)" "$1"
  status_is 'link(1).digest_errors > 0'
}

case_flipped_byte_is_caught_by_the_digest() {
  local text
  printf -v text '%4096s' ''
  text=${text// /Z}
  target_start tcp tcp
  volume_start "1 hdr-digest data-digest" "2 priority=2 hdr-digest data-digest"
  block_put "$DEVICE" 1 "$text"

  # Every read over link 1 is damaged, so the retry must take the other.
  flip_bytes to-host1
  await 20 read_meets_damage "$text"
  expect_status 'link(1).reconnects == 0'

  # The target answers a damaged write by hanging up.
  ctl path drain "$VOLUME" "$(target_addr 1)"
  flip_bytes to-target2
  block_put "$DEVICE" 2 "$text" &
  await_status 'link(2).failovers > 0' 15
  tc filter del dev to-target2 egress
  wait $!
  expect_match "$(dmesg)" "data digest error"
  expect_equal "$(block_get /dev/remote 2)" "$text"
}

# Prints the local port of the connection over link N that has sent the most.
busiest_connection() {
  ss -HOtni state established dst "$(target_addr "$1"):4420" |
    sed -E 's/^[^:]*:([0-9]+) .*bytes_sent:([0-9]+).*/\2 \1/' | sort -n | sed -n '$s/.* //p'
}

case_dead_io_queue_is_caught_while_keep_alives_work() {
  local retries commands
  target_start tcp tcp
  link_fault 2 delay 10ms # or a busy guest makes the first path look slow, and I/O has left it
  config_write 1 "2 priority=2"
  printf '[agent]\nworkers = 1\n' >>"$CONFIG"
  daemon_start
  await_ready
  load_start main "$DEVICE" --size=4m --bssplit=4k/100
  await_writes_on 1
  retries=$(status_query 'link(1).early_retries')
  commands=$(status_query 'link(2).commands')

  switch_filter to-target1 match ip sport "$(busiest_connection 1)" 0xffff action drop
  await_status "link(2).commands > $commands"
  await_log "acknowledged nothing"
  refute log_has "did not answer a keep-alive"
  await_status "link(1) | .early_retries > $retries and .reconnects == 1 and in_use"
  await_writes_on 1
}
