# shellcheck shell=bash
# The preferred path fails in four ways and returns, under loads on a raw volume and on ext4.

# shellcheck source=../target.sh
. "${BASH_SOURCE[0]%/*}/../target.sh"

borrow failover

survive_each_fault() {
  survive "ana_set 1 inaccessible" "ana_set 1 optimized" "link_fault 1 loss 100%" "link_heal 1" \
    "link_cable 1 down" "link_cable 1 up" "port_unlink 1" "port_link 1"
}

TIME_LIMIT["over_rdma"]=240
case_over_rdma() { TRANSPORT=rdma survive_each_fault; }

TIME_LIMIT["over_tcp"]=240
case_over_tcp() { TRANSPORT=tcp survive_each_fault; }
