/* This host's end of a path, and the network between. */
#include <errno.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/ctl/doctor/path.h"

#define CHECK_CABLE "check the cable, the transceiver and the switch's port, and `ip link`"
/* UDP, the largest InfiniBand transport headers and the CRC. */
#define ROCE_HEADERS 44U

static bool judge_interface(const struct path_facts *facts, const struct findings *findings)
{
    const struct nic_location *location = &facts->location;
    char local[ADDRESS_TEXT_SIZE];

    if (facts->no_route.error < 0) {
        find_cause(findings, "interface", RESULT_FAIL, &facts->no_route,
                   "check the path's addresses against `ip address` and `ip route`");
        return false;
    }
    address_format(&location->local, local);
    if (location->device[0])
        find(findings, "interface", RESULT_PASS, NULL, "%s on %s, RDMA device %s port %u", local,
             location->netdev, location->device, location->port);
    else
        find(findings, "interface",
             facts->config.endpoint.transport == TRANSPORT_TCP ? RESULT_PASS : RESULT_FAIL,
             "see `rdma link` for the interfaces that have one, and name one's address with "
             "host-traddr=; or load the adapter's RDMA driver; or use transport=tcp",
             "%s on %s%s", local, location->netdev,
             facts->config.endpoint.transport == TRANSPORT_TCP ? "" : ", which has no RDMA device");
    return true;
}

static void judge_netdev_state(const struct path_facts *facts, const struct findings *findings)
{
    const char *state = facts->operstate;
    struct phrase rate =
        facts->speed > 0 ? phrase("%ld Mb/s", facts->speed) : phrase("rate not reported");

    if (!state[0] || strcmp(state, "unknown") == 0)
        find(findings, "port", RESULT_UNKNOWN, "rely on the connect check",
             "%s does not report its state", facts->location.netdev);
    else
        find(findings, "port", strcmp(state, "up") == 0 ? RESULT_PASS : RESULT_FAIL, CHECK_CABLE,
             "%s, %s", state, rate.text);
}

static void judge_port_state(const struct port_facts *port, const struct findings *findings)
{
    if (!port->state[0])
        find(findings, "port", RESULT_UNKNOWN, "see `rdma link`", "its state cannot be read");
    else
        find(findings, "port", strcmp(port->state, "ACTIVE") == 0 ? RESULT_PASS : RESULT_FAIL,
             strcmp(port->state, "INIT") == 0 ? "start a subnet manager" : CHECK_CABLE,
             "%s (%s), %s", port->state, port->physical_state,
             port->rate[0] ? port->rate : "rate not reported");
}

static void judge_link_layer(const struct path_facts *facts, const struct findings *findings)
{
    const struct port_facts *port = &facts->port;

    if (path_is_roce(facts))
        find(findings, "link-layer", RESULT_PASS, NULL, "Ethernet (RoCE)");
    else if (port->iwarp || strcmp(port->link_layer, "InfiniBand") == 0)
        find(findings, "link-layer", RESULT_PASS, NULL, "%s, so the RoCE checks do not apply",
             port->iwarp ? "iWARP" : "InfiniBand");
    else
        find(findings, "link-layer", RESULT_UNKNOWN, "see `ibv_devinfo`", "not reported");
}

static void judge_gid(const struct path_facts *facts, const struct findings *findings)
{
    const struct port_facts *port = &facts->port;
    char local[ADDRESS_TEXT_SIZE];

    address_format(&facts->location.local, local);
    if (port->gid_v2 != ABSENT && strstr(port->cm_mode, "v1"))
        find(findings, "gid", RESULT_WARN,
             "write \"RoCE v2\" to the port's default_roce_mode in /sys/kernel/config/rdma_cm",
             "index %ld is RoCE v2, but connections default to v1, which has no DSCP or ECN",
             port->gid_v2);
    else if (port->gid_v2 != ABSENT)
        find(findings, "gid", RESULT_PASS, NULL, "index %ld is RoCE v2 for %s", port->gid_v2,
             local);
    else if (port->gid_v1 != ABSENT)
        find(findings, "gid", RESULT_FAIL, "enable RoCE v2 in the adapter's driver or firmware",
             "%s has only a RoCE v1 GID", local);
    else if (port->gids > 0)
        find(findings, "gid", RESULT_FAIL,
             "bring the interface up and add the address again; if the table is full, remove "
             "unused addresses",
             "none of the port's %ld GIDs is for %s", port->gids, local);
    else
        find(findings, "gid", RESULT_UNKNOWN, "bring the port up, and see `ibv_devinfo -v`",
             "the GID table is empty or cannot be read");
}

static void judge_mtu(const struct path_facts *facts, const struct findings *findings)
{
    const struct port_facts *port = &facts->port;

    if (facts->mtu == ABSENT)
        find(findings, "mtu", RESULT_UNKNOWN, "see `ip link`", "it cannot be read");
    else if (!facts->location.device[0])
        find(findings, "mtu", RESULT_PASS, NULL, "interface %ld", facts->mtu);
    else if (port->mtu_error < 0)
        find(findings, "mtu", RESULT_UNKNOWN,
             "load ib_uverbs, install ibverbs-providers, and see `ibv_devinfo`",
             "interface %ld; the RDMA port cannot be asked: %s", facts->mtu,
             strerror(-port->mtu_error));
    else
        find(findings, "mtu",
             path_is_roce(facts) && port->mtu < port->mtu_most ? RESULT_WARN : RESULT_PASS,
             "a 4 KiB block takes several packets. Raise the MTU to 4200 or more, on the switches "
             "and the target first",
             "interface %ld, RDMA %u of a possible %u", facts->mtu, port->mtu, port->mtu_most);
}

/* The largest IP packet that the path's own traffic makes. */
static unsigned packet_size(const struct path_facts *facts)
{
    unsigned ip_header = facts->location.local.any.sa_family == AF_INET6 ? 40 : 20;

    if (path_is_roce(facts) && facts->port.mtu_error == 0)
        return facts->port.mtu + ROCE_HEADERS + ip_header;
    return (unsigned)facts->mtu;
}

bool path_drops_large_packets(const struct path_facts *facts)
{
    const struct echo_facts *echo = &facts->echo;

    return echo->error == 0 && echo->largest > 0 && echo->lost > 0 &&
           echo->largest < packet_size(facts);
}

static void judge_path_mtu(const struct path_facts *facts, const struct findings *findings)
{
    const struct echo_facts *echo = &facts->echo;
    const struct probe_facts *probe = &facts->probe;
    bool hurts =
        facts->probed && (probe->failure.kind == FAILURE_NETWORK ||
                          probe->small.trouble.error < 0 || probe->large.trouble.error < 0);

    if (echo->error < 0)
        find(findings, "path-mtu", RESULT_UNKNOWN,
             echo->error == -EPERM || echo->error == -EACCES ? "run the doctor as root"
                                                             : "try `ping -M do -s SIZE`",
             "no echo could be sent: %s", strerror(-echo->error));
    else if (echo->largest == 0)
        find(findings, "path-mtu", RESULT_UNKNOWN,
             "let ICMP echo through, or compare the MTU of every hop yourself",
             "the target answers no echo");
    else if (path_drops_large_packets(facts))
        /* Otherwise the two ends may have agreed on less, or ICMP alone may be filtered. */
        find(findings, "path-mtu", hurts ? RESULT_FAIL : RESULT_WARN,
             phrase("give %s, every switch port and the target the same MTU; until then large "
                    "I/O may stall",
                    facts->location.netdev)
                 .text,
             "packets of %u bytes get through and of %u do not, with an MTU of %ld", echo->largest,
             echo->lost, facts->mtu);
    else
        find(findings, "path-mtu", RESULT_PASS, NULL, "packets of %u bytes get through",
             echo->largest);
}

void path_judge_link(const struct path_facts *facts, const struct findings *findings)
{
    if (!judge_interface(facts, findings))
        return;
    if (facts->location.device[0]) {
        judge_port_state(&facts->port, findings);
        judge_link_layer(facts, findings);
    } else {
        judge_netdev_state(facts, findings);
    }
    if (path_is_roce(facts))
        judge_gid(facts, findings);
    judge_mtu(facts, findings);
    judge_path_mtu(facts, findings);
}

/* Empty if they share nothing. */
static struct phrase shared_part(const struct path_facts *a, const struct path_facts *b)
{
    struct phrase shared = {""};

    for (unsigned i = 0; i < a->location.link_count; i++) {
        for (unsigned k = 0; k < b->location.link_count; k++) {
            if (strcmp(a->location.links[i], b->location.links[k]) == 0)
                return phrase("port %s", a->location.links[i]);
            if (a->cards[i][0] && strcmp(a->cards[i], b->cards[k]) == 0)
                shared = phrase("the card at %s", a->cards[i]);
        }
    }
    return shared;
}

void paths_judge_together(const struct path_facts *paths, size_t count,
                          const struct findings *findings)
{
    size_t located = 0;

    for (size_t i = 0; i < count; i++) {
        located += paths[i].no_route.error == 0;
        for (size_t k = 0; k < i; k++) {
            struct phrase shared = shared_part(&paths[k], &paths[i]);

            if (!shared.text[0])
                continue;
            find(findings, "separate-nics", RESULT_WARN,
                 "one fault takes both. Give each path its own NIC, and name that NIC's address "
                 "with host-traddr=",
                 "%s and %s share %s", paths[k].config.name, paths[i].config.name, shared.text);
            return;
        }
    }
    if (count < 2)
        find(findings, "separate-nics", RESULT_WARN, "add a path over another NIC and switch",
             "there is %s path", count ? "only one" : "no");
    else if (located < count)
        find(findings, "separate-nics", RESULT_UNKNOWN, "see the interface checks",
             "%zu of %zu paths have no interface", count - located, count);
    else
        find(findings, "separate-nics", RESULT_PASS, NULL, "each of %zu paths has its own", count);
}
