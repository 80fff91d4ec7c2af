# shellcheck shell=bash
# NVMe/TCP with TLS.

# shellcheck source=../lib/tls.sh
. "${BASH_SOURCE[0]%/*}/../lib/tls.sh"

LONG="each_form_of_key a_key_is_added_and_changed_under_load ghost_write_is_fenced
  digests_and_authentication_work_inside discovery_names_and_leaves_out_ports a_stalled_tlshd_is_named"

discover_line() { echo "discover = transport=tcp traddr=$(target_addr "$1") trsvcid=4420"; }

# refer FROM TO TRANSPORT [ATTRIBUTE=VALUE]...
refer() {
  local referral=$NVMET/ports/$1/referrals/$2
  mkdir "$referral"
  set_attributes "$referral" addr_trtype="$3" addr_adrfam=ipv4 addr_traddr="$(target_addr "$2")" \
    addr_trsvcid=4420 "${@:4}" enable=1
}

# Port 1 is discovered, and refers to an RDMA port that must stay unused.
case_discovers_retries_and_fails_over() {
  tls_target_start 1 2
  tls_key_add host "$DISCOVERY_NQN"
  port_add 3 rdma
  refer 1 3 rdma
  tls_volume_start "$(discover_line 1)" "2 priority=2"
  await_status '(.paths | length) == 2 and every_path(.tls and live)'
  survive_black_hole
}

survive_black_hole() {
  load_start raw "$DEVICE" --size=512k --bssplit=4k/70:20k/20:68k/10 # emulated AES is slow
  await_writes_on 1
  link_fault 1 loss 100%
  await_writes_on 2
  await_status 'link(1) | (live | not) and .early_retries > 0'
  link_heal 1
  await_status 'link(1) | live and in_use'
  await_writes_on 1
}

# Port 2 would take plain text too, and port 3 nothing else.
case_refusals_are_named_and_nothing_falls_back() {
  local name key
  tls_target_start 1
  tls_port_add 2 "not required"
  port_add 3 tcp
  tls_key_make wrong
  tls_config_write 1
  daemon_start
  await_reason 1 "requires TLS.*tls-key-file"

  tls_reload 1 2 3 "tls-key-file = $WORK/wrong.psk"
  await_status 'every_path(.last_failure == "authentication" and (.reason | test("rejects the TLS key")))'
  expect_status '.commands == 0'
  ctl status >>"$WORK/printed"

  tls_reload 1 2 3 "$TLS_KEY"
  await_status '.serving != "none" and .fenced_bytes == 0 and (link(1) | live) and (link(2) | live)'
  await_reason 3 "check that the port has TLS"
  await 10 test -b "$DEVICE"
  refute shows_on_the_wire confidential
  for name in host wrong; do
    key=$(<"$WORK/$name.psk")
    expect_exit 1 grep -rF -e "${key:16:16}" "$WORK/printed" "$DAEMON_LOG" "$STATE_DIR" "$RUNTIME_DIR"
  done
}

expect_doctor_connects() {
  tls_config_write 1 "$TLS_KEY"
  OUTPUT=$(trap - ERR && ctl --json doctor --config "$CONFIG" --state-dir "$STATE_DIR") || :
  expect_match "$(gojq -r '.checks[] | select(.check == "connect") | tostring' <<<"$OUTPUT")" \
    '"pass".*over TLS|over TLS.*"pass"'
}

# This nvme-cli derives keys as libnvme did before 1.16. The last key is test_psk's, as later ones do.
TIME_LIMIT["each_form_of_key"]=150
case_each_form_of_key() {
  local hmac version
  NQN=nqn.psk-test-subsys
  tls_target_start 1
  for hmac in 0 1; do
    for version in 0 1; do
      TLS_HOST+=x
      tls_key_make host "$hmac"
      tls_key_add host "$NQN" "$version"
      expect_doctor_connects
    done
  done
  TLS_HOST=nqn.psk-test-host
  echo NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ: >"$WORK/host.psk"
  echo "NVMe1R01 $TLS_HOST $NQN iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU=" \
    NVMeTLSkey-1:01:j8PAut/UwMZvo8ozqt0DFPhVNsybxHM4tg8+blY3hsoK08KL: >"$WORK/exported"
  debian13 nvme tls-key --import --keyfile="$WORK/exported"
  expect_doctor_connects
}

TIME_LIMIT["a_key_is_added_and_changed_under_load"]=150
case_a_key_is_added_and_changed_under_load() {
  local lines=(1 2 "write-cache = back")
  tls_target_start
  tls_port_add 1 "not required"
  tls_port_add 2 "not required"
  tls_config_write "${lines[@]}"
  daemon_start
  await_ready
  shows_on_the_wire public
  load_start raw "$DEVICE" --size=2m --fsync=16

  tls_reload "${lines[@]}" "$TLS_KEY"
  expect_status 'every_path(.tls)'
  await_ready
  load_stop
  refute shows_on_the_wire confidential
  load_start raw "$DEVICE" --size=2m --fsync=16

  # The target does not know the next key yet, which must cost one path and no I/O.
  tls_key_make host
  ctl reload
  await_reason 1 "rejects the TLS key"
  expect_status 'link(2) | live and .old_tls_key'
  expect_match "$(ctl status)" "previous TLS key"
  await_writes_on 2
  tls_key_add host
  await_status 'every_path(live and .tls and (.old_tls_key | not))'
}

case_ghost_write_is_fenced() {
  # shellcheck source=fence.sh
  . "${BASH_SOURCE[0]%/*}/fence.sh"
  tls_target_start 1 2
  tls_volume_start 1 2 "label = no"
  daemon_stop
  tls_volume_start 1 "2 priority=2" "keep-alive-tmo = 5s" "retry-floor = 500ms" "label = no"
  await_status 'link(1) | in_use'
  ghost_write "$DEVICE" 1
  expect_equal "$FOUND" new
}

case_digests_and_authentication_work_inside() {
  tls_target_start 1
  (umask 077 && nvme gen-dhchap-key --nqn="$TLS_HOST" >"$WORK/host.key")
  host_authenticate "$TLS_HOST" "$WORK/host.key"
  tls_volume_start "1 hdr-digest data-digest" "dhchap-secret-file = $WORK/host.key"
  fio_round 1 "$DEVICE" --size=4m
  fio_verify 1 "$DEVICE" --size=4m
}

case_a_stalled_tlshd_is_named() {
  tls_target_start 1
  kill -STOP "$TLSHD_PID"
  tls_config_write 1 "$TLS_KEY"
  daemon_start
  await_reason 1 "did not finish TLS"
  kill -CONT "$TLSHD_PID"
  await_ready
}

case_discovery_names_and_leaves_out_ports() {
  local ask=(discover -t tcp -s 4420 hostnqn="$TLS_HOST")
  tls_target_start 1
  tls_port_add 2 "not required"
  port_add 3 rdma
  refer 2 1 tcp addr_treq=required
  refer 2 3 rdma
  expect_exit 0 ctl "${ask[@]}" -a "$(target_addr 2)"
  expect_match "${OUTPUT//$'\n'/ }" "optional.*requires +TLS, +as +its +discovery +record"
  expect_exit 1 ctl "${ask[@]}" -a "$(target_addr 2)" tls-key-file="$WORK/host.psk"
  expect_match "${OUTPUT//$'\n'/ }" "rejects +the +TLS +key.*$DISCOVERY_NQN"
  tls_key_add host "$DISCOVERY_NQN"
  expect_exit 0 ctl --json "${ask[@]}" -a "$(target_addr 2)" tls-key-file="$WORK/host.psk"
  expect_equal "$(gojq -c '[.entries[].tls]' <<<"$OUTPUT")" '["optional","required"]'

  # A key takes away the RDMA path that the volume had discovered.
  tls_config_write "$(discover_line 2)"
  daemon_start
  await_status '.serving != "none" and (link(3) | live) and (link(2) | live)'
  tls_reload "$(discover_line 2)" "$TLS_KEY"
  expect_status 'every_path(.transport == "tcp" and .tls)'
  await_status '(.paths | length) == 2 and every_path(live and .tls)'

  # A wrong key fails discovery too, and what it had found stays.
  tls_key_make host
  ctl reload
  await_status '.discovery[0].problem // "" | test("rejects the TLS key")'
  expect_status '(.paths | length) == 2 and .usable_paths == 1'
}
