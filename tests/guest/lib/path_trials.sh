# shellcheck shell=bash
# Trials of the paths that take a count: a small one in cases/, the full one in long/.

start_mixed_loads() {
  load_start small "$DEVICE" --size=4m --bssplit=4k/100
  load_start large "$DEVICE" --offset=8m --size=16m --bssplit=128k/100
}

# relink N TIMES: the path has come back that often when this returns.
relink() {
  port_unlink "$1"
  port_link "$1"
  await_status "link($1) | live and .reconnects >= $2"
  expect_loads_running
}

# relink_ports COUNT TRANSPORT TRANSPORT: the two ports take turns, so the load is driven to and fro.
relink_ports() {
  local cycle held memory
  target_start "$2" "$3"
  volume_start 1 2
  read -ra held < <(trap - ERR && held_resources)
  start_mixed_loads
  await_status '.commands > 200'
  for ((cycle = 0; cycle < $1; cycle++)); do
    relink $((cycle % 2 + 1)) $((cycle / 2 + 1))
    ((cycle != 1)) || { daemon_memory && memory=$REPLY; }
  done
  load_stop
  await 20 resources_at_most "${held[@]}"
  daemon_memory
  echo "descriptors and queue pairs: ${held[*]}; memory: $memory KiB, then $REPLY KiB"
  ((REPLY < memory + 2048)) || fail "memory grew from $memory KiB to $REPLY KiB"
}

nap_50_ms_to_2_s() {
  local ms=$((50 + RANDOM % 1951)) seconds
  printf -v seconds %d.%03d $((ms / 1000)) $((ms % 1000))
  nap "$seconds"
}

# flap_links COUNT: one link loses its carrier, which the host sees, and another goes silent.
flap_links() {
  local flap lines
  target_start rdma tcp tcp
  volume_start 1 2 "3 priority=2"
  load_start main "$DEVICE" --size=4m
  await_writes_on 1
  for ((flap = 0; flap < $1; flap++)); do
    link_fault 1 loss 100%
    link_cable 2 down
    nap_50_ms_to_2_s
    link_heal 1
    link_cable 2 up
    nap_50_ms_to_2_s
    expect_loads_running
  done
  mapfile -t lines <"$DAEMON_LOG"
  echo "$1 flaps of two links: ${#lines[@]} lines logged"
  ((${#lines[@]} <= 20 + 6 * $1)) || fail "$1 flaps of two links logged ${#lines[@]} lines"

  await_status 'every_path(live)'
  # Four, so that the hold-down outlasts a slow status query.
  for flap in 1 2 3 4; do relink 1 "$(status_query 'link(1).reconnects + 1')"; done
  expect_status 'link(1) | .use == "held-down" and (.reason | test("flapped"))'
  await_status 'link(1).use == "in-use"' 60
  await_writes_on 1
}

expect_within_a_second() {
  local began=${EPOCHREALTIME/./}
  "$@" >/dev/null
  ((${EPOCHREALTIME/./} - began < 1000000)) || fail "took over a second: $*"
}

# Starting nvpathctl can itself take a second under emulation, so a client waits ready.
start_status_client() {
  # shellcheck disable=SC2016 # perl expands these
  coproc CLIENT {
    perl -MIO::Socket::UNIX -e '$| = 1; while (<STDIN>) {
      $s = IO::Socket::UNIX->new($ARGV[0]); print $s qq({"command": "status"}\n);
      print <$s> =~ /"volumes"/ ? "ok\n" : "no\n" }' "$RUNTIME_DIR/control.sock"
  }
  fetch_status
}

fetch_status() {
  local answer
  echo >&"${CLIENT[1]}"
  read -r -t 20 -u "${CLIENT[0]}" answer
  [[ $answer == ok ]]
}

fetch_metrics() {
  local socket page
  exec {socket}<>/dev/tcp/127.0.0.1/14420
  printf 'GET /metrics HTTP/1.0\r\n\r\n' >&"$socket"
  read -r -N 2000 -t 5 -u "$socket" page || :
  exec {socket}<&-
  [[ $page == *nvpath_* ]]
}

# black_hole_connects SECONDS: fio fails if any I/O on the one good path takes a second.
black_hole_connects() {
  local end
  target_start rdma tcp rdma
  link_fault 1 loss 100%
  link_fault 2 loss 100%
  config_write 1 2 3
  daemon_start
  await_status '.serving == "remote" and .fenced_bytes == 0'
  start_status_client
  load_start main "$DEVICE" --size=1m --bssplit=4k/100 --rate_iops=200 --max_latency=1s
  await_writes_on 3
  for ((end = SECONDS + $1; SECONDS < end; )); do
    expect_within_a_second fetch_status
    expect_within_a_second fetch_metrics
    expect_loads_running
    nap 0.5
  done
  load_stop
  expect_status 'all(link(1), link(2); .use == "down" and .last_failure == "network")'
  link_heal 1 2
  await_status 'every_path(live)'
}
