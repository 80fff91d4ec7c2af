# shellcheck shell=bash
# SPDK ignores FUA, so only a Flush takes a write out of its disk's volatile cache.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"
# shellcheck source=../../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../../lib/mirror.sh"

# A loop device keeps writes in the page cache until it is flushed. /dev/medium shows the rest,
# which is what a power cut would leave.
cached_target_start() {
  modprobe loop
  faulty_add medium 16
  losetup /dev/loop5 /dev/mapper/medium
  defer losetup --detach /dev/loop5
  subsystem_add /dev/loop5
  port_add 1 "$1"

  block_put /dev/loop5 3000 cached
  expect_equal "$(block_get /dev/medium 3000)" ""
}

# expect_durability TRANSPORT [LINE]...
expect_durability() {
  local n forced=(--offset=1m --size=64k --bssplit=4k/100 --sync=dsync)
  cached_target_start "$1"
  volume_start 1 "${@:2}"

  sync "$DEVICE" # a daemon's first flush is always sent
  # Asynchronous O_DSYNC writes rely on FUA alone, while Linux follows those of dd with a flush.
  fio_round 1 "$DEVICE" "${forced[@]}" >fio.log
  fio_verify 1 /dev/medium "${forced[@]}" >fio.log
  block_put "$DEVICE" 1 dsync oflag=dsync
  expect_equal "$(block_get /dev/medium 1)" dsync
  block_put "$DEVICE" 2 fsync conv=fsync
  expect_equal "$(block_get /dev/medium 2)" fsync
  blkdiscard --force --zeroout --offset 4K --length 4K "$DEVICE"
  sync "$DEVICE"
  expect_equal "$(block_get /dev/medium 1)" ""

  ext4_mount "$DEVICE"
  for n in {1..20}; do
    echo "file $n" >"$MOUNT/$n"
    sync "$MOUNT/$n"
  done
  disk_add survivor 16
  dd if=/dev/medium of=/dev/survivor bs=1M iflag=direct oflag=direct status=none
  umount "$MOUNT"
  mount -t ext4 /dev/survivor "$MOUNT"
  for n in {1..20}; do expect_equal "$(<"$MOUNT/$n")" "file $n"; done
  ext4_check /dev/survivor
}

case_fsynced_files_are_on_the_medium_by_default() { expect_durability tcp; }
case_fsynced_files_are_on_the_medium_with_write_back() { expect_durability rdma "write-cache = back"; }
