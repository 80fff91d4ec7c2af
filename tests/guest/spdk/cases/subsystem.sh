# shellcheck shell=bash
# A subsystem with many namespaces, and one that is paused while its configuration changes.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"
# shellcheck source=../../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../../lib/mirror.sh"

case_last_of_32_namespaces_follows_its_ana_group() {
  local n
  target_start rdma tcp
  for n in {2..32}; do
    rpc bdev_malloc_create "\"name\": \"disk$n\", \"num_blocks\": 2048, \"block_size\": 512"
    namespace_export "$n" "$n"
  done
  volume_start 1 2 "nsid = 32"
  block_put "$DEVICE" 1 last
  listener_rpc listener_set_ana_state 1 '"ana_state": "inaccessible", "anagrpid": 32'
  await_status '[.paths[].ana] == ["inaccessible", "optimized"]'
  expect_equal "$(block_get "$DEVICE" 1)" last
}

read_is_delayed() { [[ $(dmsetup status remote) == *" delay "[1-9]* ]]; }

# A pause lasts until the namespace's I/O has ended, and keep-alives wait with it. Both ends have
# their default timeouts here.
TIME_LIMIT["pause_ends_no_path_but_silence_does"]=150
case_pause_ends_no_path_but_silence_does() {
  local reader began
  SPDK_KEEP_ALIVE=''
  faulty_add remote 8
  subsystem_add /dev/mapper/remote
  port_add 1 rdma
  port_add 2 tcp
  printf '%s\n' "[volume $VOLUME]" "nqn = $NQN" "nsid = 1" \
    "path = transport=rdma traddr=$(target_addr 1)" \
    "path = transport=tcp traddr=$(target_addr 2)" >"$CONFIG"
  daemon_start
  await_status '.ready and .fenced_bytes == 0 and every_path(live)' 90
  block_put "$DEVICE" 1 before

  faulty_set remote 5000
  block_get "$DEVICE" 1 >found &
  reader=$!
  await 10 read_is_delayed
  began=$SECONDS
  subsystem_rpc nvmf_subsystem_set_ns_ana_group '"nsid": 1, "anagrpid": 1'
  ((SECONDS - began >= 3)) || fail "the subsystem was not paused for long enough"
  faulty_set remote healthy
  wait "$reader"
  expect_equal "$(<found)" before
  expect_status 'every_path(live and .reconnects == 0 and .last_failure == null)'

  # That patience is for a target whose network still answers.
  link_fault 1 loss 100%
  link_fault 2 loss 100%
  await_status 'every_path(live | not)'
  expect_match "$(<"$DAEMON_LOG")" 'RDMA retries exceeded'
  expect_match "$(<"$DAEMON_LOG")" 'acknowledged nothing'
  refute log_has "did not answer a keep-alive"
}
