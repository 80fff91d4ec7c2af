# shellcheck shell=bash
# DH-HMAC-CHAP over both transports.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow auth one_way_mutual_and_wrong_secrets
TIME_LIMIT["one_way_mutual_and_wrong_secrets"]=240

# By default SPDK picks ffdhe8192, for which an emulated CPU needs longer timeouts.
case_strongest_group() {
  SPDK_DH_GROUPS=''
  make_secret host
  target_start tcp
  host_authenticate "$HOST_NQN" "$WORK/host.key"
  config_write 1 "dhchap-secret-file = $WORK/host.key" "keep-alive-tmo = 20s" "connect-timeout = 20s"
  printf '[agent]\nhostnqn = %s\n' "$HOST_NQN" >>"$CONFIG"
  daemon_start
  await_status 'every_path(live)' 60
}
