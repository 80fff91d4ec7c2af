# shellcheck shell=bash
# The hosts that nvpath is compared with: kernel, kernel_tuned and spdk_host. Each takes links 3 and
# 4, and keeps to link 3 while that works. One is attached at a time.

# shellcheck source=../guest/spdk/process.sh
. "${BASH_SOURCE[0]%/*}/../guest/spdk/process.sh"

is_peer() { [[ $1 == kernel* || $1 == spdk_host ]]; }

# By default SPDK waits in a black hole for as long as TCP does. Its own timeouts would fail the I/O,
# so TCP's is shortened, to 2^9 ms.
spdk_host_attach() {
  local n options='"bdev_retry_count": -1'
  [[ $TRANSPORT != tcp ]] || options+=', "transport_ack_timeout": 9'
  # shellcheck disable=SC2119 # it polls
  spdk_start
  rpc bdev_nvme_set_options "$options"
  for n in 3 4; do
    rpc bdev_nvme_attach_controller "\"name\": \"N\", \"trtype\": \"$TRANSPORT\", \"adrfam\": \"ipv4\",
      \"traddr\": \"$(target_addr "$n")\", \"trsvcid\": \"4420\", \"hostaddr\": \"$(host_addr "$n")\",
      \"subnqn\": \"$NQN\", \"multipath\": \"multipath\", \"ctrlr_loss_timeout_sec\": -1,
      \"reconnect_delay_sec\": 2, \"fabrics_connect_timeout_us\": 5000000" >/dev/null
  done
  rpc ublk_create_target
  rpc ublk_start_disk '"bdev_name": "Nn1", "ublk_id": 9, "num_queues": 1, "queue_depth": 64' >/dev/null
  PEER_DEVICE=/dev/ublkb9
  await 10 test -b "$PEER_DEVICE"
}

# peer_attach HOST: sets PEER_DEVICE.
peer_attach() {
  local timeout
  if [[ $1 == spdk_host ]]; then
    spdk_host_attach
    return
  fi
  kernel_connect 3 "$TRANSPORT"
  kernel_connect 4 "$TRANSPORT"
  PEER_DEVICE=$KERNEL_DEVICE
  [[ $1 == kernel_tuned ]] || return 0
  await 10 has_two_paths
  for timeout in /sys/block/nvme*c*n1/queue/io_timeout; do echo 500 >"$timeout"; done # ms
}

has_two_paths() {
  local paths=(/sys/block/nvme*c*n1)
  ((${#paths[@]} == 2))
}

peer_detach() {
  if [[ $1 == spdk_host ]]; then
    rpc ublk_stop_disk '"ublk_id": 9'
    kill -KILL "$SPDK_PID"
    wait "$SPDK_PID" 2>/dev/null || :
    rm "$SPDK_SOCKET"
  else
    kernel_disconnect
  fi
}

# peer_lost_path HOST N
peer_lost_path() {
  local controller
  if [[ $1 == spdk_host ]]; then
    grep -q "$(target_addr "$2").*resetting controller" "$WORK/spdk.log"
    return
  fi
  for controller in /sys/class/nvme/*; do
    [[ $(<"$controller/address") != "traddr=$(target_addr "$2"),"* ]] || [[ $(<"$controller/state") == live ]] ||
      return 0
  done
  return 1
}
