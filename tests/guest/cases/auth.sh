# shellcheck shell=bash
# DH-HMAC-CHAP over both transports.

HOST_NQN=nqn.2025-09.example.lab:host

# make_secret NAME [OPTION]...: in $WORK/NAME.key
make_secret() { (umask 077 && nvme gen-dhchap-key --nqn="$HOST_NQN" "${@:2}" >"$WORK/$1.key"); }

# configure_secrets [HOST-SECRET [CONTROLLER-SECRET]]
configure_secrets() {
  config_write 1 2 ${1:+"dhchap-secret-file = $WORK/$1.key"} \
    ${2:+"dhchap-ctrl-secret-file = $WORK/$2.key"}
  printf '[agent]\nhostnqn = %s\n' "$HOST_NQN" >>"$CONFIG"
}

# expect_refusal REGEX [SECRET]...
expect_refusal() {
  configure_secrets "${@:2}"
  daemon_start
  await_status "every_path(.last_failure == \"authentication\" and (.reason | test(\"$1\")))"
  expect_status '.commands == 0'
  ctl --json status >>"$WORK/printed"
  daemon_stop
}

# expect_access SECRET...
expect_access() {
  configure_secrets "$@"
  daemon_start
  await_ready
  block_put "$DEVICE" 1 "$#-way"
  port_unlink 1
  expect_equal "$(block_get "$DEVICE" 1)" "$#-way"
  port_link 1
  await_ready
  ctl --json status >>"$WORK/printed"
  daemon_stop
}

case_one_way_mutual_and_wrong_secrets() {
  local name secret
  make_secret host
  make_secret controller --hmac=3
  make_secret wrong
  target_start rdma tcp
  host_authenticate "$HOST_NQN" "$WORK/host.key"

  expect_refusal "no secret is set"
  expect_refusal "dhchap-secret-file" wrong
  expect_access host

  host_authenticate "$HOST_NQN" "$WORK/host.key" "$WORK/controller.key"
  expect_refusal "failed to prove" host wrong
  expect_access host controller

  nvpathd --config "$CONFIG" --check-config >>"$WORK/printed"
  chmod 640 "$WORK/host.key"
  expect_exit 1 nvpathd --config "$CONFIG" --check-config
  expect_match "$OUTPUT" "open to other users.*chmod 600"
  echo "$OUTPUT" >>"$WORK/printed"
  for name in host controller wrong; do
    secret=$(<"$WORK/$name.key")
    expect_exit 1 grep -rF -e "${secret:10:16}" "$WORK/printed" "$DAEMON_LOG" "$STATE_DIR" "$RUNTIME_DIR"
  done
}
