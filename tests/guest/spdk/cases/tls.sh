# shellcheck shell=bash
# NVMe/TCP with TLS. Unlike tlshd, SPDK answers a wrong key with an alert.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow tls

# tls_key_add NAME [NQN]
tls_key_add() {
  local name=$1-$((++KEYS))
  tr -d '\n' <"$WORK/$1.psk" | (umask 077 && cat >"$WORK/$name")
  rpc keyring_file_add_key "\"name\": \"$name\", \"path\": \"$WORK/$name\""
  NQN=${2:-$NQN} subsystem_rpc nvmf_subsystem_add_host "\"host\": \"$TLS_HOST\", \"psk\": \"$name\""
}

# tls_target_start N...: port 4 is there too, without TLS. SPDK takes keys only once it has a port.
tls_target_start() {
  local n
  KEYS=0
  disk_add remote 32
  subsystem_add /dev/remote
  subsystem_rpc nvmf_subsystem_allow_any_host '"allow_any_host": false'
  port_add 4 tcp
  [[ -e $WORK/host.psk ]] || tls_key_make host
  tls_key_add host
  for n; do
    SPDK_PORTS[$n]=tcp
    listener_rpc add_listener "$n" '"secure_channel": true'
  done
}

TIME_LIMIT["discovers_retries_and_fails_over"]=180
case_discovers_retries_and_fails_over() {
  tls_target_start 1 2
  tls_key_add host "$DISCOVERY_NQN"
  tls_volume_start "$(discover_line 1)" "2 priority=2"
  await_status '(.paths | length) == 2 and every_path(.tls and live)'
  log_has "Left out 1 discovered port without TLS"
  refute shows_on_the_wire confidential
  survive_black_hole
}

TIME_LIMIT["refusals_are_named_and_each_hash_works"]=180
case_refusals_are_named_and_each_hash_works() {
  local hmac
  tls_target_start 1
  tls_key_make wrong
  tls_config_write 1
  daemon_start
  await_reason 1 "requires TLS.*tls-key-file"
  tls_reload 1 4 "tls-key-file = $WORK/wrong.psk"
  await_reason 1 "rejects the TLS key"
  await_reason 4 "port has (no )?TLS"
  ctl status
  expect_status '.commands == 0'
  daemon_stop

  for hmac in 0 2; do
    TLS_HOST+=x
    tls_key_make host "$hmac"
    tls_key_add host
    expect_doctor_connects
  done
  tls_volume_start 1
  fio_round 1 "$DEVICE" --size=4m
  fio_verify 1 "$DEVICE" --size=4m
}
