/* This host's end of a path, and the network between. */
#include <errno.h>
#include <string.h>

#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

#define CHECK_CABLE "check the cable, the transceiver and the switch's port, and `ip link`"
/* UDP, the largest InfiniBand transport headers and the CRC. */
#define ROCE_HEADERS 44U
#define GIDS_MAX 4096

static void check_interface(const struct examination *exam, const struct path_facts *path)
{
    const struct nic_location *location = &path->location;
    bool tcp = path->config.endpoint.transport == TRANSPORT_TCP;
    char local[ADDRESS_TEXT_SIZE];

    address_format(&location->local, local);
    if (location->device[0])
        find(exam, "interface", RESULT_PASS, NULL, "%s on %s, RDMA device %s port %u", local,
             location->netdev, location->device, location->port);
    else
        find(exam, "interface", tcp ? RESULT_PASS : RESULT_FAIL,
             "see `rdma link` for the interfaces that have one, and name one's address with "
             "host-traddr=; or load the adapter's RDMA driver; or use transport=tcp",
             "%s on %s%s", local, location->netdev, tcp ? "" : ", which has no RDMA device");
}

static void check_netdev_state(const struct examination *exam, const char *netdev)
{
    long speed = read_number("%s/class/net/%s/speed", exam->sysfs, netdev);
    char state[32];

    if (read_line(state, sizeof(state), "%s/class/net/%s/operstate", exam->sysfs, netdev) < 0 ||
        strcmp(state, "unknown") == 0)
        find(exam, "port", RESULT_UNKNOWN, "rely on the connect check",
             "%s does not report its state", netdev);
    else
        find(exam, "port", strcmp(state, "up") == 0 ? RESULT_PASS : RESULT_FAIL, CHECK_CABLE,
             "%s, %s", state, speed > 0 ? phrase("%ld Mb/s", speed).text : "rate not reported");
}

/* From "4: ACTIVE". */
static struct phrase read_state(const char *folder, const char *name)
{
    char line[32];

    read_line(line, sizeof(line), "%s/%s", folder, name);
    return phrase("%s", strchr(line, ' ') ? strchr(line, ' ') + 1 : line);
}

static void check_port_state(const struct examination *exam, const char *port)
{
    struct phrase state = read_state(port, "state");
    char rate[64];

    read_line(rate, sizeof(rate), "%s/rate", port);
    if (!state.text[0])
        find(exam, "port", RESULT_UNKNOWN, "see `rdma link`", "its state cannot be read");
    else
        find(exam, "port", strcmp(state.text, "ACTIVE") == 0 ? RESULT_PASS : RESULT_FAIL,
             strcmp(state.text, "INIT") == 0 ? "start a subnet manager" : CHECK_CABLE,
             "%s (%s), %s", state.text, read_state(port, "phys_state").text,
             rate[0] ? rate : "rate not reported");
}

/* Returns whether it is RoCE. */
static bool check_link_layer(const struct examination *exam, const char *device, const char *port)
{
    bool iwarp = strcmp(read_state(device, "node_type").text, "RNIC") == 0;
    char layer[32];

    read_line(layer, sizeof(layer), "%s/link_layer", port);
    if (!iwarp && strcmp(layer, "Ethernet") == 0) {
        find(exam, "link-layer", RESULT_PASS, NULL, "Ethernet (RoCE)");
        return true;
    }
    if (iwarp || strcmp(layer, "InfiniBand") == 0)
        find(exam, "link-layer", RESULT_PASS, NULL, "%s, so the RoCE checks do not apply",
             iwarp ? "iWARP" : "InfiniBand");
    else
        find(exam, "link-layer", RESULT_UNKNOWN, "see `ibv_devinfo`", "not reported");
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

static void check_gid(const struct examination *exam, const char *port,
                      const struct nic_location *location)
{
    struct gids gids = read_gids(port, location);
    char local[ADDRESS_TEXT_SIZE];
    char mode[32];

    read_line(mode, sizeof(mode), "%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_mode",
              exam->sysfs, location->device, location->port);
    address_format(&location->local, local);
    if (gids.v2 != ABSENT && strstr(mode, "v1"))
        find(exam, "gid", RESULT_WARN,
             "write \"RoCE v2\" to the port's default_roce_mode in /sys/kernel/config/rdma_cm",
             "index %ld is RoCE v2, but connections default to v1, which has no DSCP or ECN",
             gids.v2);
    else if (gids.v2 != ABSENT)
        find(exam, "gid", RESULT_PASS, NULL, "index %ld is RoCE v2 for %s", gids.v2, local);
    else if (gids.v1 != ABSENT)
        find(exam, "gid", RESULT_FAIL, "enable RoCE v2 in the adapter's driver or firmware",
             "%s has only a RoCE v1 GID", local);
    else if (gids.used > 0)
        find(exam, "gid", RESULT_FAIL,
             "bring the interface up and add the address again; if the table is full, remove "
             "unused addresses",
             "none of the port's %ld GIDs is for %s", gids.used, local);
    else
        find(exam, "gid", RESULT_UNKNOWN, "bring the port up, and see `ibv_devinfo -v`",
             "the GID table is empty or cannot be read");
}

/* Returns the largest IP packet that the path's own traffic makes. */
static unsigned check_mtu(const struct examination *exam, const struct path_facts *path, long mtu)
{
    const struct nic_location *location = &path->location;
    unsigned ip_header = location->local.any.sa_family == AF_INET6 ? 40 : 20;
    unsigned active = 0;
    unsigned most = 0;
    int error = location->device[0]
                    ? exam->source->rdma_mtu(location->device, location->port, &active, &most)
                    : 0;

    if (mtu == ABSENT)
        find(exam, "mtu", RESULT_UNKNOWN, "see `ip link`", "it cannot be read");
    else if (!location->device[0])
        find(exam, "mtu", RESULT_PASS, NULL, "interface %ld", mtu);
    else if (error < 0)
        find(exam, "mtu", RESULT_UNKNOWN,
             "load ib_uverbs, install ibverbs-providers, and see `ibv_devinfo`",
             "interface %ld; the RDMA port cannot be asked: %s", mtu, strerror(-error));
    else
        find(exam, "mtu", path->is_roce && active < most ? RESULT_WARN : RESULT_PASS,
             "a 4 KiB block takes several packets. Raise the MTU to 4200 or more, on the switches "
             "and the target first",
             "interface %ld, RDMA %u of a possible %u", mtu, active, most);
    return path->is_roce && error == 0 ? active + ROCE_HEADERS + ip_header : (unsigned)mtu;
}

static void check_path_mtu(const struct examination *exam, struct path_facts *path, long mtu,
                           unsigned packet_size)
{
    const struct probe_facts *probe = &path->probe;
    struct echo_facts echo = {.error = -ENODATA};
    bool hurts = probe->failure.kind == FAILURE_NETWORK || probe->small.trouble.error < 0 ||
                 probe->large.trouble.error < 0;

    if (mtu != ABSENT)
        exam->source->echo(&path->location.local, path->config.endpoint.traddr, (unsigned)mtu,
                           &echo);
    path->drops_large_packets =
        echo.error == 0 && echo.largest > 0 && echo.lost > 0 && echo.largest < packet_size;
    if (echo.error < 0)
        find(exam, "path-mtu", RESULT_UNKNOWN,
             echo.error == -EPERM || echo.error == -EACCES ? AS_ROOT : "try `ping -M do -s SIZE`",
             "no echo could be sent: %s", strerror(-echo.error));
    else if (echo.largest == 0)
        find(exam, "path-mtu", RESULT_UNKNOWN,
             "let ICMP echo through, or compare the MTU of every hop yourself",
             "the target answers no echo");
    else if (path->drops_large_packets)
        /* Otherwise the two ends may have agreed on less, or ICMP alone may be filtered. */
        find(exam, "path-mtu", hurts ? RESULT_FAIL : RESULT_WARN,
             phrase("give %s, every switch port and the target the same MTU; until then large "
                    "I/O may stall",
                    path->location.netdev)
                 .text,
             "packets of %u bytes get through and of %u do not, with an MTU of %ld", echo.largest,
             echo.lost, mtu);
    else
        find(exam, "path-mtu", RESULT_PASS, NULL, "packets of %u bytes get through", echo.largest);
}

void check_link(const struct examination *exam, struct path_facts *path)
{
    const struct nic_location *location = &path->location;
    struct cause cause = {0};

    if (nic_locate(exam->source->nic, &path->config.endpoint, &path->location, &cause) < 0) {
        find_cause(exam, "interface", RESULT_FAIL, &cause,
                   "check the path's addresses against `ip address` and `ip route`");
        return;
    }
    check_interface(exam, path);
    if (location->device[0]) {
        struct phrase device = phrase("%s/class/infiniband/%s", exam->sysfs, location->device);
        struct phrase port = phrase("%s/ports/%u", device.text, location->port);

        check_port_state(exam, port.text);
        path->is_roce = check_link_layer(exam, device.text, port.text);
        if (path->is_roce)
            check_gid(exam, port.text, location);
    } else {
        check_netdev_state(exam, location->netdev);
    }

    long mtu = read_number("%s/class/net/%s/mtu", exam->sysfs, location->netdev);
    unsigned packet_size = check_mtu(exam, path, mtu);

    check_path_mtu(exam, path, mtu, packet_size);
}
