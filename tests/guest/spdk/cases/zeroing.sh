# shellcheck shell=bash
# Zeroing and discarding, whatever the namespaces of the subsystem support.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"
# shellcheck source=../../lib/mirror.sh
. "${BASH_SOURCE[0]%/*}/../../lib/mirror.sh"

# zero_with_a_mirror TRANSPORT
zero_with_a_mirror() {
  disk_add remote 16
  random_file expected 16
  copy_to /dev/remote expected
  target_start "$1"
  volume_start 1
  fallocate --punch-hole --offset 4K --length 1028K "$DEVICE"
  blkdiscard --force --zeroout --offset 2M --length 3M "$DEVICE"
  fallocate --punch-hole --offset 4K --length 1028K expected
  fallocate --punch-hole --offset 2M --length 3M expected
  expect_content /dev/remote expected
  daemon_stop

  mirror_start 1 "mirror-timeout = 20s"
  fallocate --punch-hole --offset 6M --length 1M "$DEVICE"
  fallocate --punch-hole --offset 6M --length 1M expected
  expect_content /dev/remote expected
  [[ $DISCARD == false ]] || blkdiscard --force --offset 8M --length 4M "$DEVICE"
  expect_status '.serving == "remote" and .mirror.complete == "both"'
  refute log_has 'demot|only the local'
  expect_copies_equal
}

case_disk_that_can_discard() { DISCARD=true zero_with_a_mirror rdma; }
case_disk_that_cannot_discard() { DISCARD=false zero_with_a_mirror tcp; }

# SPDK then stops offering discard and Write Zeroes for the whole subsystem.
case_neighbour_without_discard_costs_no_path() {
  local n
  disk_add neighbour 1
  DISCARD=true target_start rdma tcp
  volume_start 1 2
  (($(queue_limit discard_max_bytes) > 0))
  namespace_add 2 /dev/neighbour
  for n in 1 2; do port_unlink "$n" && port_link "$n"; done
  await_status 'every_path(live and .reconnects > 0)'

  block_put "$DEVICE" 1 data
  fallocate --punch-hole --offset 4K --length 4K "$DEVICE"
  expect_equal "$(block_get /dev/remote 1)" ""
  blkdiscard --force --offset 1M --length 1M "$DEVICE"
  expect_status 'every_path(live)'
}
