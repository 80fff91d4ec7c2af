# shellcheck shell=bash
# NVMe/TCP with TLS on the Linux target, with tlshd and nvme-cli from fetch-tlshd.

# The target's keyring outlives a case, so each is another host.
TLS_HOST=nqn.2025-09.example.lab:host-$BASHPID
# shellcheck disable=SC2034 # for the cases
DISCOVERY_NQN=nqn.2014-08.org.nvmexpress.discovery
TLS_KEY="tls-key-file = ${WORK-}/host.psk"

# debian13 PROGRAM [ARGUMENT]...
debian13() {
  local root=$BUILD_DIR/tests/guest/tlshd
  local libraries=$root/usr/lib/x86_64-linux-gnu
  [[ -d $libraries ]] || fail "tlshd is missing; run: tests/guest/fetch-tlshd $BUILD_DIR"
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$root/usr/sbin/$1" "${@:2}"
}

# tls_key_make NAME [HMAC]: in $WORK/NAME.psk. HMAC is 1 for SHA-256, 2 for SHA-384 or 0 for none.
tls_key_make() {
  local hmac=${2:-1}
  (umask 077 && nvme gen-tls-key --hmac=$((hmac ? hmac : 1)) >"$WORK/$1.psk")
  ((hmac)) || sed -i 's/-1:01:/-1:00:/' "$WORK/$1.psk"
}

# tls_key_add NAME [NQN [IDENTITY-VERSION]]: the target takes that key from $TLS_HOST.
tls_key_add() {
  debian13 nvme check-tls-key --keydata="$(<"$WORK/$1.psk")" --hostnqn="$TLS_HOST" \
    --subsysnqn="${2:-$NQN}" --identity="${3:-1}" --insert
}

# tlshd joins the kernel's group of listeners last, and only then can the target call it. Its
# netlink port has its process ID in the low bits.
tlshd_listens() {
  # shellcheck disable=SC2034 # for the cases
  TLSHD_PID=$(awk '$2 == 16 && $3 > 0 && $4 !~ /^0+$/ { print $3 % 2 ^ 22 }' /proc/net/netlink)
  [[ -n $TLSHD_PID ]]
}

tlshd_start() {
  modprobe -a tls gcm aesni-intel
  printf '[debug]\nloglevel=0\n' >"$WORK/tlshd.conf"
  debian13 tlshd --stderr --config "$WORK/tlshd.conf" >>"$WORK/tlshd.log" 2>&1 &
  await 20 tlshd_listens
}

# tls_port_add N [required|"not required"]
tls_port_add() { port_add "$1" tcp addr_tsas=tls1.3 addr_treq="${2:-required}"; }

# tls_target_start N...: as target_start, with ports that require TLS, and host.psk as the key.
tls_target_start() {
  local n
  [[ -b /dev/remote ]] || disk_add remote 32
  subsystem_add /dev/remote
  tlshd_start
  [[ -e $WORK/host.psk ]] || tls_key_make host
  tls_key_add host
  for n; do tls_port_add "$n"; done
}

# tls_config_write [LINE]...: config_write, as $TLS_HOST.
tls_config_write() {
  config_write "$@"
  printf '[agent]\nhostnqn = %s\n' "$TLS_HOST" >>"$CONFIG"
}

# tls_volume_start [LINE]...: volume_start, with host.psk.
tls_volume_start() {
  tls_config_write "$TLS_KEY" "$@"
  daemon_start
  await_ready
}

# tls_reload [LINE]...
tls_reload() {
  tls_config_write "$@"
  ctl reload
}

# await_reason N REGEX: the path over link N is down, and says that.
await_reason() { await_status "link($1) | (live | not) and (.reason | test(\"$2\"))"; }

# shows_on_the_wire TEXT: writes it to the volume and reads it back. Succeeds if a switch could read it.
shows_on_the_wire() {
  local capture
  : >"$WORK/tcpdump.log"
  tcpdump -i any -Z root --immediate-mode -U -w "$WORK/packets" tcp 2>"$WORK/tcpdump.log" &
  capture=$!
  await 20 grep -q listening "$WORK/tcpdump.log"
  block_put "$DEVICE" 2000 "$1" || fail "the write failed"
  expect_equal "$(block_get "$DEVICE" 2000)" "$1"
  await 10 has_captured 8192
  kill "$capture"
  wait "$capture"
  grep -qF "$1" "$WORK/packets"
}

has_captured() { (($(tcpdump -r "$WORK/packets" -w - greater 4096 2>/dev/null | wc -c) > $1)); }
