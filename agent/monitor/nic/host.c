/* Asks this host's kernel about routes and ethtool statistics. */
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/monitor/nic/nic.h"
#include "fabric/base/pages.h"

/*
 * The kernel writes as many statistics as the driver has at that moment, whatever room was
 * offered, and the number jumps when a NIC opens its channels.
 */
#define STATISTICS_ROOM 131072
#define NAMES_ROOM ((size_t)STATISTICS_ROOM * ETH_GSTRING_LEN)
#define VALUES_ROOM (STATISTICS_ROOM * sizeof(uint64_t))

int nic_ethtool(const char *netdev, void *request)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq interface = {.ifr_data = request};
    int error;

    if (fd < 0)
        return -errno;
    snprintf(interface.ifr_name, sizeof(interface.ifr_name), "%s", netdev);
    error = ioctl(fd, SIOCETHTOOL, &interface) < 0 ? -errno : 0;
    close(fd);
    return error;
}

static int read_statistics(const char *netdev, uint32_t count, char *room, nic_statistic_fn *each,
                           void *context)
{
    struct ethtool_gstrings *names = (void *)room;
    struct ethtool_stats *values = (void *)(room + NAMES_ROOM);
    int error;

    *names = (struct ethtool_gstrings){ETHTOOL_GSTRINGS, ETH_SS_STATS, count};
    *values = (struct ethtool_stats){ETHTOOL_GSTATS, count};
    error = nic_ethtool(netdev, names);
    if (error == 0)
        error = nic_ethtool(netdev, values);
    if (error == 0 && names->len != values->n_stats)
        error = -EAGAIN;
    for (size_t i = 0; error == 0 && i < names->len; i++) {
        char name[ETH_GSTRING_LEN + 1] = "";

        memcpy(name, names->data + i * ETH_GSTRING_LEN, ETH_GSTRING_LEN);
        each(context, name, values->data[i]);
    }
    return error;
}

static int host_statistics(const char *netdev, nic_statistic_fn *each, void *context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    /* Mapped once, since little of it is touched. In the heap it would wander and leave holes. */
    static char *room;
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    int error = nic_ethtool(netdev, &driver);

    if (error < 0 || driver.n_stats == 0)
        return error;
    if (driver.n_stats > STATISTICS_ROOM / 2)
        return -E2BIG;
    pthread_mutex_lock(&lock);
    if (!room)
        room = pages_allocate(NAMES_ROOM + VALUES_ROOM);
    error = room ? read_statistics(netdev, driver.n_stats, room, each, context) : -ENOMEM;
    pthread_mutex_unlock(&lock);
    return error;
}

/* Connecting a datagram socket chooses a route and sends nothing. */
static int source_for(const struct addrinfo *target, const char *interface,
                      union address *ret_local)
{
    int fd = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof(*ret_local);
    int error = 0;

    if (fd < 0)
        return -errno;
    if ((*interface &&
         setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, (socklen_t)strlen(interface))) ||
        connect(fd, target->ai_addr, target->ai_addrlen) || getsockname(fd, &ret_local->any, &size))
        error = -errno;
    close(fd);
    return error;
}

static int choose_source(const struct endpoint *endpoint, union address *ret_local,
                         struct cause *cause)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_DGRAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *targets;
    int error = getaddrinfo(endpoint->traddr, endpoint->trsvcid, &hints, &targets);

    if (error)
        return cause_set(cause, -EHOSTUNREACH, "Cannot look %s up: %s. Check traddr.",
                         endpoint->traddr, gai_strerror(error));
    for (const struct addrinfo *target = targets; target; target = target->ai_next) {
        error = source_for(target, endpoint->host_iface, ret_local);
        if (error == 0)
            break;
    }
    freeaddrinfo(targets);
    if (error < 0)
        return cause_set(cause, error, "No route leads to %s: %s. Check `ip route get %s`.",
                         endpoint->traddr, strerror(-error), endpoint->traddr);
    return 0;
}

static bool has_address(const struct ifaddrs *entry, const union address *wanted)
{
    union address address;

    return address_from(entry->ifa_addr, &address) && address_equal(&address, wanted) &&
           (!address_needs_scope(wanted) || !wanted->v6.sin6_scope_id ||
            wanted->v6.sin6_scope_id == address.v6.sin6_scope_id);
}

static bool find_owner(const union address *local, char ret_netdev[IF_NAMESIZE])
{
    struct ifaddrs *entries;
    bool found = false;

    if (getifaddrs(&entries) < 0)
        return false;
    for (const struct ifaddrs *entry = entries; entry && !found; entry = entry->ifa_next) {
        found = has_address(entry, local);
        /* An IPv4 address may carry a label, such as "eth0:1". */
        if (found)
            snprintf(ret_netdev, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                     entry->ifa_name);
    }
    freeifaddrs(entries);
    return found;
}

static int host_route(const struct endpoint *endpoint, union address *ret_local,
                      char ret_netdev[IF_NAMESIZE], struct cause *cause)
{
    char text[ADDRESS_TEXT_SIZE];
    const char *scope = NULL;

    if (!address_parse(endpoint->host_traddr, ret_local, &scope) ||
        address_is_wildcard(ret_local)) {
        if (choose_source(endpoint, ret_local, cause) < 0)
            return cause->error;
    } else if (scope && address_needs_scope(ret_local)) {
        ret_local->v6.sin6_scope_id = if_nametoindex(scope);
    }
    address_set_port(ret_local, 0);
    if (*endpoint->host_iface && if_nametoindex(endpoint->host_iface))
        snprintf(ret_netdev, IF_NAMESIZE, "%s", endpoint->host_iface);
    else if (!find_owner(ret_local, ret_netdev))
        return cause_set(cause, -EADDRNOTAVAIL,
                         "No interface has the address %s. Check host-traddr against `ip address`.",
                         address_format(ret_local, text));
    return 0;
}

const struct nic_source nic_this_host = {"/sys", host_statistics, host_route};
