/* This host's end of a path, and the network between. */
#include <errno.h>
#include <string.h>

#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

#define CHECK_CABLE "check the cable, the transceiver and the switch's port, and `ip link`"
/* UDP, the largest InfiniBand transport headers and the CRC. */
#define ROCE_HEADERS 44U
#define GIDS_MAX 4096

static void check_interface(const struct path_facts *path, const struct findings *findings)
{
    const struct nic_location *location = &path->location;
    bool tcp = path->config.endpoint.transport == TRANSPORT_TCP;
    char local[ADDRESS_TEXT_SIZE];

    address_format(&location->local, local);
    if (location->device[0])
        find(findings, "interface", RESULT_PASS, NULL, "%s on %s, RDMA device %s port %u", local,
             location->netdev, location->device, location->port);
    else
        find(findings, "interface", tcp ? RESULT_PASS : RESULT_FAIL,
             "see `rdma link` for the interfaces that have one, and name one's address with "
             "host-traddr=; or load the adapter's RDMA driver; or use transport=tcp",
             "%s on %s%s", local, location->netdev, tcp ? "" : ", which has no RDMA device");
}

static void check_netdev_state(const char *sysfs, const char *netdev,
                               const struct findings *findings)
{
    long speed = read_number("%s/class/net/%s/speed", sysfs, netdev);
    char state[32];

    if (read_line(state, sizeof(state), "%s/class/net/%s/operstate", sysfs, netdev) < 0 ||
        strcmp(state, "unknown") == 0)
        find(findings, "port", RESULT_UNKNOWN, "rely on the connect check",
             "%s does not report its state", netdev);
    else
        find(findings, "port", strcmp(state, "up") == 0 ? RESULT_PASS : RESULT_FAIL, CHECK_CABLE,
             "%s, %s", state, speed > 0 ? phrase("%ld Mb/s", speed).text : "rate not reported");
}

/* From "4: ACTIVE". */
static struct phrase read_state(const char *folder, const char *name)
{
    char line[32];

    read_line(line, sizeof(line), "%s/%s", folder, name);
    return phrase("%s", strchr(line, ' ') ? strchr(line, ' ') + 1 : line);
}

static void check_port_state(const char *port, const struct findings *findings)
{
    struct phrase state = read_state(port, "state");
    char rate[64];

    read_line(rate, sizeof(rate), "%s/rate", port);
    if (!state.text[0])
        find(findings, "port", RESULT_UNKNOWN, "see `rdma link`", "its state cannot be read");
    else
        find(findings, "port", strcmp(state.text, "ACTIVE") == 0 ? RESULT_PASS : RESULT_FAIL,
             strcmp(state.text, "INIT") == 0 ? "start a subnet manager" : CHECK_CABLE,
             "%s (%s), %s", state.text, read_state(port, "phys_state").text,
             rate[0] ? rate : "rate not reported");
}

/* Returns whether it is RoCE. */
static bool check_link_layer(const char *device, const char *port, const struct findings *findings)
{
    bool iwarp = strcmp(read_state(device, "node_type").text, "RNIC") == 0;
    char layer[32];

    read_line(layer, sizeof(layer), "%s/link_layer", port);
    if (!iwarp && strcmp(layer, "Ethernet") == 0) {
        find(findings, "link-layer", RESULT_PASS, NULL, "Ethernet (RoCE)");
        return true;
    }
    if (iwarp || strcmp(layer, "InfiniBand") == 0)
        find(findings, "link-layer", RESULT_PASS, NULL, "%s, so the RoCE checks do not apply",
             iwarp ? "iWARP" : "InfiniBand");
    else
        find(findings, "link-layer", RESULT_UNKNOWN, "see `ibv_devinfo`", "not reported");
    return false;
}

struct gids {
    long used;
    long v1; /* the index of the path's address as RoCE v1, or ABSENT */
    long v2;
};

static struct gids read_gids(const char *port, const struct nic_location *location)
{
    struct gids gids = {.v1 = ABSENT, .v2 = ABSENT};

    for (long i = 0; i < GIDS_MAX; i++) {
        char gid[64];
        char type[32];
        char netdev[32];
        union address address;
        const char *scope;

        if (read_line(gid, sizeof(gid), "%s/gids/%ld", port, i) == -ENOENT)
            break;
        /* An unused entry has no type. */
        if (read_line(type, sizeof(type), "%s/gid_attrs/types/%ld", port, i) < 0)
            continue;
        gids.used++;
        read_line(netdev, sizeof(netdev), "%s/gid_attrs/ndevs/%ld", port, i);
        if (!address_parse(gid, &address, &scope) || !address_equal(&address, &location->local) ||
            strcmp(netdev, location->netdev) != 0)
            continue;
        if (strcmp(type, "RoCE v2") == 0)
            gids.v2 = i;
        else
            gids.v1 = i;
    }
    return gids;
}

static void check_gid(const char *sysfs, const char *port, const struct nic_location *location,
                      const struct findings *findings)
{
    struct gids gids = read_gids(port, location);
    char local[ADDRESS_TEXT_SIZE];
    char mode[32];

    read_line(mode, sizeof(mode), "%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_mode", sysfs,
              location->device, location->port);
    address_format(&location->local, local);
    if (gids.v2 != ABSENT && strstr(mode, "v1"))
        find(findings, "gid", RESULT_WARN,
             "write \"RoCE v2\" to the port's default_roce_mode in /sys/kernel/config/rdma_cm",
             "index %ld is RoCE v2, but connections default to v1, which has no DSCP or ECN",
             gids.v2);
    else if (gids.v2 != ABSENT)
        find(findings, "gid", RESULT_PASS, NULL, "index %ld is RoCE v2 for %s", gids.v2, local);
    else if (gids.v1 != ABSENT)
        find(findings, "gid", RESULT_FAIL, "enable RoCE v2 in the adapter's driver or firmware",
             "%s has only a RoCE v1 GID", local);
    else if (gids.used > 0)
        find(findings, "gid", RESULT_FAIL,
             "bring the interface up and add the address again; if the table is full, remove "
             "unused addresses",
             "none of the port's %ld GIDs is for %s", gids.used, local);
    else
        find(findings, "gid", RESULT_UNKNOWN, "bring the port up, and see `ibv_devinfo -v`",
             "the GID table is empty or cannot be read");
}

/* Returns the largest IP packet that the path's own traffic makes. */
static unsigned check_mtu(const struct doctor_source *source, const struct path_facts *path,
                          long mtu, const struct findings *findings)
{
    const struct nic_location *location = &path->location;
    unsigned ip_header = location->local.any.sa_family == AF_INET6 ? 40 : 20;
    unsigned active = 0;
    unsigned most = 0;
    int error = location->device[0]
                    ? source->rdma_mtu(location->device, location->port, &active, &most)
                    : 0;

    if (mtu == ABSENT)
        find(findings, "mtu", RESULT_UNKNOWN, "see `ip link`", "it cannot be read");
    else if (!location->device[0])
        find(findings, "mtu", RESULT_PASS, NULL, "interface %ld", mtu);
    else if (error < 0)
        find(findings, "mtu", RESULT_UNKNOWN,
             "load ib_uverbs, install ibverbs-providers, and see `ibv_devinfo`",
             "interface %ld; the RDMA port cannot be asked: %s", mtu, strerror(-error));
    else
        find(findings, "mtu", path->is_roce && active < most ? RESULT_WARN : RESULT_PASS,
             "a 4 KiB block takes several packets. Raise the MTU to 4200 or more, on the switches "
             "and the target first",
             "interface %ld, RDMA %u of a possible %u", mtu, active, most);
    return path->is_roce && error == 0 ? active + ROCE_HEADERS + ip_header : (unsigned)mtu;
}

static void check_path_mtu(const struct doctor_source *source, struct path_facts *path, long mtu,
                           unsigned packet_size, const struct findings *findings)
{
    const struct probe_facts *probe = &path->probe;
    struct echo_facts echo = {.error = -ENODATA};
    bool hurts = probe->failure.kind == FAILURE_NETWORK || probe->small.trouble.error < 0 ||
                 probe->large.trouble.error < 0;

    if (mtu != ABSENT)
        source->echo(&path->location.local, path->config.endpoint.traddr, (unsigned)mtu, &echo);
    path->drops_large_packets =
        echo.error == 0 && echo.largest > 0 && echo.lost > 0 && echo.largest < packet_size;
    if (echo.error < 0)
        find(findings, "path-mtu", RESULT_UNKNOWN,
             echo.error == -EPERM || echo.error == -EACCES ? AS_ROOT : "try `ping -M do -s SIZE`",
             "no echo could be sent: %s", strerror(-echo.error));
    else if (echo.largest == 0)
        find(findings, "path-mtu", RESULT_UNKNOWN,
             "let ICMP echo through, or compare the MTU of every hop yourself",
             "the target answers no echo");
    else if (path->drops_large_packets)
        /* Otherwise the two ends may have agreed on less, or ICMP alone may be filtered. */
        find(findings, "path-mtu", hurts ? RESULT_FAIL : RESULT_WARN,
             phrase("give %s, every switch port and the target the same MTU; until then large "
                    "I/O may stall",
                    path->location.netdev)
                 .text,
             "packets of %u bytes get through and of %u do not, with an MTU of %ld", echo.largest,
             echo.lost, mtu);
    else
        find(findings, "path-mtu", RESULT_PASS, NULL, "packets of %u bytes get through",
             echo.largest);
}

void check_link(const struct doctor_source *source, struct path_facts *path,
                const struct findings *findings)
{
    const struct nic_location *location = &path->location;
    const char *sysfs = source->nic->sysfs;
    struct cause cause = {0};

    if (nic_locate(source->nic, &path->config.endpoint, &path->location, &cause) < 0) {
        find_cause(findings, "interface", RESULT_FAIL, &cause,
                   "check the path's addresses against `ip address` and `ip route`");
        return;
    }
    path->located = true;
    check_interface(path, findings);
    if (location->device[0]) {
        struct phrase device = phrase("%s/class/infiniband/%s", sysfs, location->device);
        struct phrase port = phrase("%s/ports/%u", device.text, location->port);

        check_port_state(port.text, findings);
        path->is_roce = check_link_layer(device.text, port.text, findings);
        if (path->is_roce)
            check_gid(sysfs, port.text, location, findings);
    } else {
        check_netdev_state(sysfs, location->netdev, findings);
    }

    long mtu = read_number("%s/class/net/%s/mtu", sysfs, location->netdev);
    unsigned packet_size = check_mtu(source, path, mtu, findings);

    check_path_mtu(source, path, mtu, packet_size, findings);
}
