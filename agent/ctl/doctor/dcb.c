#include "agent/ctl/doctor/dcb.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <string.h>

/* DCB_ATTR_DCB_APP_TRUST_TABLE, which the headers of Linux 6.1 lack. */
#define ATTR_TRUST_TABLE (DCB_ATTR_DCB_BUFFER + 1)

static bool copy_payload(void *to, size_t size, const struct nlattr *attribute)
{
    if (mnl_attr_get_payload_len(attribute) < size)
        return false;
    memcpy(to, mnl_attr_get_payload(attribute), size);
    return true;
}

static int on_application(const struct nlattr *attribute, void *context)
{
    struct dcb_facts *facts = context;
    struct dcb_app entry;

    if (mnl_attr_get_type(attribute) == DCB_ATTR_IEEE_APP &&
        copy_payload(&entry, sizeof(entry), attribute) &&
        entry.selector == IEEE_8021QAZ_APP_SEL_DSCP && entry.protocol < DSCP_VALUES &&
        entry.priority < PRIORITIES) {
        facts->dscp_priorities[entry.protocol] |= (uint8_t)(1U << entry.priority);
        facts->dscp_entries++;
    }
    return MNL_CB_OK;
}

static int on_trusted(const struct nlattr *attribute, void *context)
{
    struct dcb_facts *facts = context;
    uint8_t selector;

    if (copy_payload(&selector, sizeof(selector), attribute) &&
        selector == IEEE_8021QAZ_APP_SEL_DSCP)
        facts->trust_table_has_dscp = true;
    return MNL_CB_OK;
}

static int on_setting(const struct nlattr *attribute, void *context)
{
    struct dcb_facts *facts = context;
    struct ieee_pfc pfc;

    switch (mnl_attr_get_type(attribute)) {
    case DCB_ATTR_IEEE_PFC:
        facts->has_pfc = copy_payload(&pfc, sizeof(pfc), attribute);
        facts->pfc = facts->has_pfc ? pfc.pfc_en : 0;
        return MNL_CB_OK;
    case DCB_ATTR_IEEE_APP_TABLE:
        return mnl_attr_parse_nested(attribute, on_application, facts);
    case ATTR_TRUST_TABLE:
        facts->has_trust_table = true;
        return mnl_attr_parse_nested(attribute, on_trusted, facts);
    default:
        return MNL_CB_OK;
    }
}

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct dcb_facts *facts = context;

    if (mnl_attr_get_type(attribute) != DCB_ATTR_IEEE)
        return MNL_CB_OK;
    facts->error = 0;
    return mnl_attr_parse_nested(attribute, on_setting, facts);
}

static int on_message(const struct nlmsghdr *message, void *context)
{
    if (message->nlmsg_type != RTM_GETDCB ||
        mnl_nlmsg_get_payload_len(message) < sizeof(struct dcbmsg))
        return MNL_CB_OK;
    return mnl_attr_parse(message, sizeof(struct dcbmsg), on_attribute, context);
}

void dcb_gather(const struct doctor_source *source, const char *netdev, struct dcb_facts *ret_facts)
{
    _Alignas(struct nlmsghdr) char request[128] = {0};
    _Alignas(struct nlmsghdr) char reply[16 * KIB];
    struct nlmsghdr *message = mnl_nlmsg_put_header(request);
    struct dcbmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));

    message->nlmsg_type = RTM_GETDCB;
    message->nlmsg_flags = NLM_F_REQUEST;
    header->cmd = DCB_CMD_IEEE_GET;
    mnl_attr_put_strz(message, DCB_ATTR_IFNAME, netdev);

    ssize_t size = source->netlink(message, message->nlmsg_len, reply, sizeof(reply));
    const struct nlmsghdr *answer = (const struct nlmsghdr *)reply;

    *ret_facts = (struct dcb_facts){.error = size < 0 ? (int)size : -EBADMSG};
    /* The answer is one message. libmnl 1.0.4 would let a length of 2 GiB or more pass. */
    if (size < (ssize_t)sizeof(*answer) || answer->nlmsg_len > (size_t)size)
        return;
    if (mnl_cb_run(reply, answer->nlmsg_len, 0, 0, on_message, ret_facts) == MNL_CB_ERROR)
        *ret_facts = (struct dcb_facts){.error = errno ? -errno : -EBADMSG};
}
