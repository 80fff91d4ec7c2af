# shellcheck shell=bash
# NVMe/TCP. SPDK takes 4 KiB in a capsule.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow tcp every_size_with_every_digest dead_io_queue_is_caught_while_keep_alives_work
