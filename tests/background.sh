# shellcheck shell=bash
# Steps that run beside others, for tests/run and .ci/run. Source it at the tree's top.

declare -A background

# start_in_background idle|other NAME COMMAND...: with that scheduling policy. An idle step gets only
# the time that the rest leaves, so it must not depend on a clock. Its output is in build/NAME.log.
start_in_background() {
  (
    trap - INT QUIT # which a background job would ignore
    [[ $1 != idle ]] || chrt --idle --pid 0 "$BASHPID" || exit
    "${@:3}"
  ) >"build/$2.log" 2>&1 &
  background[$2]=$!
}

# result_of_background NAME: waits for it, and gives its output and status.
result_of_background() {
  local status=0
  wait "${background[$1]}" || status=$?
  cat "build/$1.log"
  return "$status"
}
