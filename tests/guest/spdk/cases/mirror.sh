# shellcheck shell=bash
# A mirror of an SPDK namespace, over RDMA, both transports and TCP.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

DISCARD=true
borrow mirror added_verified_replaced_and_retired_while_live \
  either_copy_may_go_away_under_hot_writes outside_changes_wait_for_the_operator
