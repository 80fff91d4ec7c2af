# shellcheck shell=bash
# Starts SPDK, as a target or as a host, and talks to it.

SPDK_SOCKET=${WORK-}/spdk.sock
SPDK_PID=''

# rpc METHOD [JSON-MEMBERS]
rpc() { "$BUILD_DIR/tests/guest/spdk/rpc" "$SPDK_SOCKET" "$1" ${2:+"{$2}"}; }

spdk_listens() {
  ! has_exited "$SPDK_PID" || fail "SPDK did not start"
  [[ -S $SPDK_SOCKET ]] && rpc spdk_get_version 2>/dev/null
}

# spdk_start [OPTION]...: on CPU 1.
# shellcheck disable=SC2120
spdk_start() {
  local build=$BUILD_DIR/tests/guest/spdk/checkout/build
  if [[ ! -d $LAB/huge ]]; then
    mkdir "$LAB/huge"
    mount -t hugetlbfs none "$LAB/huge"
    echo 400 >/proc/sys/vm/nr_hugepages
  fi
  LD_LIBRARY_PATH=$build/lib "$build/bin/spdk_tgt" --cpumask '[1]' "$@" --no-pci \
    --huge-dir "$LAB/huge" --huge-unlink --num-trace-entries 0 --rpc-socket "$SPDK_SOCKET" \
    --wait-for-rpc >>"$WORK/spdk.log" 2>&1 &
  SPDK_PID=$!
  await 60 spdk_listens
  rpc bdev_set_options '"bdev_io_pool_size": 4095, "bdev_auto_examine": false'
  rpc iobuf_set_options '"small_pool_count": 2048, "large_pool_count": 256'
  [[ -z ${SPDK_DH_GROUPS-} ]] || rpc nvmf_set_config "\"dhchap_dhgroups\": [$SPDK_DH_GROUPS]"
  rpc framework_start_init
}
