/* The kernel's rtnetlink messages: news of links and addresses, and a device's DCB settings. */
#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>

#include "agent/ctl/doctor/dcb.h"
#include "agent/daemon/netlink.h"
#include "tests/fuzz/harness.h"

static void *datagram;
static size_t datagram_size;
static size_t news;

static void on_lost(void *context, unsigned interface, const union address *address)
{
    (void)context, (void)interface;
    REQUIRE(!address || address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6);
    news++;
}

static void on_network_gained(void *context)
{
    (void)context;
    news++;
}

static ssize_t answer(const void *request, size_t request_size, void *reply, size_t reply_size)
{
    size_t size = min_u64(datagram_size, reply_size);

    (void)request, (void)request_size;
    memcpy(reply, datagram, size);
    return (ssize_t)size;
}

void fuzz(struct input *input)
{
    static const struct netlink_events events = {on_lost, on_network_gained, NULL};
    struct dcb_facts facts;

    input->left -= input->left % NLMSG_ALIGNTO;
    datagram = take_rest(input, &datagram_size);
    news = 0;
    netlink_read_datagram(datagram, datagram_size, &events, NULL);
    REQUIRE(news <= datagram_size / sizeof(struct nlmsghdr));

    dcb_gather(&(struct doctor_source){.netlink = answer}, "eth0", &facts);
    REQUIRE(facts.error <= 0 && (facts.has_pfc || facts.pfc == 0));
    REQUIRE(facts.dscp_entries <= datagram_size / sizeof(struct dcb_app));
    free(datagram);
}

static struct nlmsghdr *begin_message(uint16_t type, const void *header, size_t size)
{
    static _Alignas(struct nlmsghdr) char memory[512];
    struct nlmsghdr *message = mnl_nlmsg_put_header(memory);

    message->nlmsg_type = type;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

void write_seeds(void)
{
    const struct dcb_app entry = {
        .selector = IEEE_8021QAZ_APP_SEL_DSCP, .priority = 3, .protocol = 26};
    struct nlmsghdr *message =
        begin_message(RTM_NEWLINK, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    struct nlattr *settings, *table;

    seed_bytes(message, message->nlmsg_len);
    message = begin_message(RTM_DELADDR, &(struct ifaddrmsg){.ifa_family = AF_INET},
                            sizeof(struct ifaddrmsg));
    mnl_attr_put_u32(message, IFA_LOCAL, 1);
    seed_bytes(message, message->nlmsg_len);
    seed_end();

    message = begin_message(RTM_GETDCB, &(struct dcbmsg){0}, sizeof(struct dcbmsg));
    settings = mnl_attr_nest_start(message, DCB_ATTR_IEEE);
    mnl_attr_put(message, DCB_ATTR_IEEE_PFC, sizeof(struct ieee_pfc),
                 &(struct ieee_pfc){.pfc_en = 8});
    table = mnl_attr_nest_start(message, DCB_ATTR_IEEE_APP_TABLE);
    mnl_attr_put(message, DCB_ATTR_IEEE_APP, sizeof(entry), &entry);
    mnl_attr_nest_end(message, table);
    mnl_attr_nest_end(message, settings);
    seed_bytes(message, message->nlmsg_len);
    seed_end();
}
