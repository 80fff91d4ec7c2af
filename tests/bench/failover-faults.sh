# shellcheck shell=bash
# For the rows of tests/bench/failover: finding the path in use, and breaking it. nvpath has links 1
# and 2 and Linux's initiator links 3 and 4.

declare -gA FIRST_LINK=([nvpath]=1 [kernel]=3)

sample() { echo "sample $TRANSPORT $*"; }

# The lab's timers are shorter than the defaults, so these two are set back.
# shellcheck disable=SC2034 # for the rows
DEFAULT_TIMERS=("keep-alive-tmo = 2s" "quiesce-time = 2s")

# Starting a process stalls an emulated guest for longer than a failover takes, so tc waits ready.
arm_faults() { exec {FAULTS}> >(tc -batch -); }

# strike N NETEM-ARGS...: as link_fault.
strike() {
  printf 'qdisc replace dev %s root netem limit 100000 %s\n' "to-host$1" "${*:2}" "to-target$1" "${*:2}" \
    >&"$FAULTS"
}

pair_sent() {
  local first
  link_sent "$1"
  first=$REPLY
  link_sent $(($1 + 1))
  REPLY=$((first + REPLY))
}

pair_sent_reaches() { pair_sent "$1" && ((REPLY >= $2)); }

await_load() {
  pair_sent "${FIRST_LINK[$1]}"
  await 20 pair_sent_reaches "${FIRST_LINK[$1]}" $((REPLY + 32 * 1024))
}

# find_link_in_use HOST SECONDS: sets IN_USE to the link that carries most of the load for that long,
# and IN_USE_PERCENT to its share.
find_link_in_use() {
  local n first=${FIRST_LINK[$1]} sent=()
  await_load "$1"
  for n in "$first" $((first + 1)); do link_sent "$n" && sent[n]=$REPLY; done
  nap "$2"
  for n in "${!sent[@]}"; do link_sent "$n" && sent[n]=$((REPLY - sent[n])); done
  IN_USE=$((sent[first] >= sent[first + 1] ? first : first + 1))
  # shellcheck disable=SC2034 # for the rows
  IN_USE_PERCENT=$((100 * sent[IN_USE] / (sent[first] + sent[first + 1] + 1)))
}
