# shellcheck shell=bash
# What reaches SPDK's disk over RDMA.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow data kernel_initiator_reads_and_writes_the_same_data blocks_of_4096_bytes
