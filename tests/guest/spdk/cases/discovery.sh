# shellcheck shell=bash
# Discovery against SPDK, where each port lists all of them, as an array's does.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

passes_doctor() {
  expect_exit 0 ctl --json doctor --config "$CONFIG" --state-dir "$STATE_DIR"
  expect_equal "$(gojq '[.checks[] | select(.check == "pairing")] | length' <<<"$OUTPUT")" 2
}

TIME_LIMIT["two_isolated_subnets_are_no_fault"]=180
case_two_isolated_subnets_are_no_fault() {
  local n lines=("baseline-learn = 2s")
  target_start tcp tcp
  for n in 1 2; do
    ip rule add pref 5 from "$(target_addr $((3 - n)))" to "$(host_addr "$n")" blackhole
    defer ip rule del pref 5
    lines+=("discover = tcp traddr=$(target_addr "$n") trsvcid=4420 host_traddr=$(host_addr "$n")")
  done
  config_write "${lines[@]}"
  passes_doctor

  daemon_start
  ctl wait "$VOLUME" ready
  await_status 'every_path(.tried) and
    ([.paths[].use] | sort) == ["in-use", "in-use", "other-network", "other-network"]'
  expect_status '.serving_reason == "healthy"'
  refute log_has "path-unreachable"
  passes_doctor
  load_start main "$DEVICE" --size=2m
  await_log "Learned the baseline" 60
  load_stop
}
