# shellcheck shell=bash
# The soak's faults. "fault_KIND COMMAND..." breaks something, runs COMMAND, and mends it.
#
# A fault leaves the link SPARED alone, or else sets REMOTE_AWAY for COMMAND. One that takes the
# mirrors' disks sets LOCAL_AWAY. Nothing waits for recovery, so the next fault can interrupt it.

# Two faults at once come from different layers, and the earlier layer's starts first.
LAYERS=(
  'disk_errors disk_hang rollback'
  'loss black_hole delay cable rdma_device outage'
  'ana port_removal target_restart'
  'reload restart kill'
)
REMOTE_AWAY=no LOCAL_AWAY=no

# A daemon that ends with I/O on a hung disk keeps that disk, and the next one finds it in use.
may_combine() { [[ $1 != disk_hang || ($2 != restart && $2 != kill) ]]; }

# timed WORD NAME COMMAND...: puts the time that COMMAND takes on the timeline, for pauses.jq.
timed() {
  local from=$((${EPOCHREALTIME/./} / 1000))
  "${@:3}"
  echo "$1 $from $((${EPOCHREALTIME/./} / 1000)) $2" >>"$TIMELINE"
}

# pick WORD...: sets REPLY to one of them.
pick() {
  shift $((RANDOM % $#))
  REPLY=$1
}

# Sets the caller's "links" to one or more that are not spared.
pick_links() {
  local n
  links=()
  until ((${#links[@]})); do
    for n in "${LINKS[@]}"; do ((n == SPARED || RANDOM % 3 == 0)) || links+=("$n"); done
  done
}

# impair_links NETEM-ARGS COMMAND...
impair_links() {
  local links n
  pick_links
  note "links ${links[*]}: $1"
  for n in "${links[@]}"; do link_fault "$n" "$1"; done
  "${@:2}"
  link_heal "${links[@]}"
}

fault_loss() { impair_links "loss $((1 + RANDOM % 20))%" "$@"; }
fault_black_hole() { impair_links "loss 100%" "$@"; }
fault_delay() { impair_links "delay $((10 + RANDOM % 300))ms" "$@"; }

fault_cable() {
  local links n
  pick_links
  note "links ${links[*]}: no carrier"
  for n in "${links[@]}"; do link_cable "$n" down; done
  "$@"
  for n in "${links[@]}"; do link_cable "$n" up; done
}

fault_rdma_device() {
  local n
  pick 1 3
  n=$((REPLY == SPARED ? 4 - REPLY : REPLY))
  note "link $n: no RDMA device"
  rdma link delete "rxe_host$n"
  "$@"
  link_rdma_add "$n"
}

fault_outage() { timed away links cut_links "$@"; }

cut_links() {
  local n REMOTE_AWAY=yes
  for n in "${LINKS[@]}"; do link_fault "$n" loss 100%; done
  "$@"
  link_heal "${LINKS[@]}"
}

fault_ana() {
  local links n
  pick_links
  for n in "${links[@]}"; do
    pick non-optimized inaccessible persistent-loss change
    note "port $n: $REPLY"
    ana_set "$n" "$REPLY"
  done
  "$@"
  for n in "${links[@]}"; do ana_set "$n" optimized; done
}

fault_port_removal() {
  local links n
  pick_links
  note "ports ${links[*]}: removed"
  for n in "${links[@]}"; do port_remove "$n"; done
  "$@"
  for n in "${links[@]}"; do port_add "$n" "${TRANSPORTS[n]}"; done
}

fault_target_restart() { timed away target restart_target "$@"; }

restart_target() {
  local REMOTE_AWAY=yes
  target_reset
  "$@"
  target_create
}

# Errors from the only complete copy would rightly reach the application. So the remote must be
# complete when they start, and no other fault may come before the disk has been demoted.
fault_disk_errors() {
  local name LOCAL_AWAY=yes
  settle
  for name in "${MIRRORED[@]}"; do faulty_set "local-$name" broken; done
  await_each '.mirror.complete == "remote"' "${MIRRORED[@]}"
  reconfigure lively
  "$@"
  for name in "${MIRRORED[@]}"; do faulty_set "local-$name" healthy; done
}

fault_disk_hang() {
  local name LOCAL_AWAY=yes
  for name in "${MIRRORED[@]}"; do faulty_freeze "local-$name"; done
  "$@"
  for name in "${MIRRORED[@]}"; do faulty_thaw "local-$name"; done
}

fault_rollback() {
  local name
  await_each '.rollback.possible and .mirror.complete != "remote"' "${MIRRORED[@]}"
  for name in "${MIRRORED[@]}"; do ctl rollback "$name" >/dev/null; done
  "$@"
  await_each '.rolled_back and .serving == "local"' "${MIRRORED[@]}"
  for name in "${MIRRORED[@]}"; do ctl rollforward "$name" >/dev/null; done
}

fault_reload() {
  local links
  pick_links
  links=("$SPARED" "${links[@]:1}")
  note "paths over links ${links[*]} only"
  reconfigure lively "${links[@]}"
  "$@"
  reconfigure lively
}

# replace_daemon COMMAND: with one that ends it.
replace_daemon() {
  "$1" 2>"$WORK/kill.log" # bash announces a death
  daemon_start
  await_each true raw
}

fault_restart() {
  timed away daemon replace_daemon daemon_stop
  "$@"
}

fault_kill() {
  timed away daemon replace_daemon daemon_kill
  "$@"
}
