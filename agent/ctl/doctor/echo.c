#include "agent/ctl/doctor/echo.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "agent/runtime/thread.h"
#include "policy/units.h"

#define ROUNDS 4
#define ROUND_TIME (250 * MSEC)
#define PACKET_MAX 65535U
#define IPV4_HEADER 20U
#define IPV6_HEADER 40U

/* The same in ICMP and ICMPv6. A ping socket rewrites `id`, so `token` tells ours apart. */
struct echo {
    uint8_t type;
    uint8_t code;
    uint16_t checksum;
    uint16_t id;
    uint16_t size; /* the sequence number */
    uint64_t token;
};

struct pinger {
    int fd;
    bool v6;
    bool has_ip_header; /* on what it receives */
    uint64_t token;
    unsigned largest;
    uint8_t packet[PACKET_MAX];
};

/* 1200, 2200 and 4200 hold RoCE's packets of 1, 2 and 4 KiB. */
static const unsigned usual_sizes[] = {84, 1200, 1500, 2200, 4200, 9000};

static int connect_to(const struct pinger *pinger, const union address *local, const char *traddr)
{
    struct addrinfo hints = {.ai_family = local->any.sa_family, .ai_socktype = SOCK_DGRAM};
    union address source = *local;
    struct addrinfo *target;
    int error = 0;

    address_set_port(&source, 0);
    if (getaddrinfo(traddr, NULL, &hints, &target) != 0)
        return -EHOSTUNREACH;
    if (bind(pinger->fd, &source.any, address_size(&source)) < 0 ||
        connect(pinger->fd, target->ai_addr, target->ai_addrlen) < 0)
        error = -errno;
    freeaddrinfo(target);
    return error;
}

static int open_socket(struct pinger *pinger, int family)
{
    int protocol = pinger->v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
    int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;
    int never_fragment = IP_PMTUDISC_PROBE; /* IPV6_PMTUDISC_PROBE is the same */

    pinger->fd = socket(family, SOCK_DGRAM | flags, protocol);
    if (pinger->fd < 0) {
        pinger->fd = socket(family, SOCK_RAW | flags, protocol);
        pinger->has_ip_header = !pinger->v6;
    }
    if (pinger->fd < 0 || setsockopt(pinger->fd, pinger->v6 ? IPPROTO_IPV6 : IPPROTO_IP,
                                     pinger->v6 ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER,
                                     &never_fragment, sizeof(never_fragment)) < 0)
        return -errno;
    return 0;
}

/* The rest of the packet is zeroes, which add nothing. */
static uint16_t checksum(const struct echo *echo)
{
    uint16_t words[sizeof(*echo) / 2];
    uint32_t sum = 0;

    memcpy(words, echo, sizeof(words));
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        sum += words[i];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)~sum;
}

static void send_echo(struct pinger *pinger, unsigned size)
{
    size_t length = size - (pinger->v6 ? IPV6_HEADER : IPV4_HEADER);
    struct echo echo = {
        .type = pinger->v6 ? ICMP6_ECHO_REQUEST : ICMP_ECHO,
        .id = (uint16_t)pinger->token,
        .size = (uint16_t)size,
        .token = pinger->token,
    };

    if (size <= pinger->largest)
        return;
    echo.checksum = pinger->v6 ? 0 : checksum(&echo);
    memset(pinger->packet, 0, length);
    memcpy(pinger->packet, &echo, sizeof(echo));
    /* A failure may only be the report of an earlier echo's fate. */
    if (send(pinger->fd, pinger->packet, length, 0) < 0)
        (void)send(pinger->fd, pinger->packet, length, 0);
}

static void receive_echo(struct pinger *pinger, unsigned mtu)
{
    ssize_t length = recv(pinger->fd, pinger->packet, sizeof(pinger->packet), 0);
    size_t start = pinger->has_ip_header ? 4U * (pinger->packet[0] & 0xfU) : 0;
    struct echo echo;

    if (length < (ssize_t)(start + sizeof(echo)))
        return;
    memcpy(&echo, pinger->packet + start, sizeof(echo));
    if (echo.type == (pinger->v6 ? ICMP6_ECHO_REPLY : ICMP_ECHOREPLY) &&
        echo.token == pinger->token && echo.size > pinger->largest && echo.size <= mtu)
        pinger->largest = echo.size;
}

static void run_round(struct pinger *pinger, unsigned mtu)
{
    struct pollfd answer = {.fd = pinger->fd, .events = POLLIN};
    uint64_t deadline;
    uint64_t now;

    for (size_t i = 0; i < ARRAY_SIZE(usual_sizes) && usual_sizes[i] < mtu; i++)
        send_echo(pinger, usual_sizes[i]);
    send_echo(pinger, mtu);
    deadline = monotonic_now() + ROUND_TIME;
    while (pinger->largest < mtu && (now = monotonic_now()) < deadline) {
        if (poll(&answer, 1, (int)((deadline - now) / MSEC) + 1) > 0)
            receive_echo(pinger, mtu);
    }
}

static unsigned size_after(unsigned size, unsigned mtu)
{
    for (size_t i = 0; i < ARRAY_SIZE(usual_sizes) && usual_sizes[i] < mtu; i++) {
        if (usual_sizes[i] > size)
            return usual_sizes[i];
    }
    return size < mtu ? mtu : 0;
}

void echo_measure(const union address *local, const char *traddr, unsigned mtu,
                  struct echo_facts *ret_facts)
{
    struct pinger pinger = {.v6 = local->any.sa_family == AF_INET6, .token = random_seed()};
    int error = open_socket(&pinger, local->any.sa_family);

    mtu = (unsigned)max_u64(min_u64(mtu, PACKET_MAX), usual_sizes[0]);
    if (error == 0)
        error = connect_to(&pinger, local, traddr);
    for (unsigned round = 0; error == 0 && round < ROUNDS && pinger.largest < mtu; round++)
        run_round(&pinger, mtu);
    if (pinger.fd >= 0)
        close(pinger.fd);
    *ret_facts = (struct echo_facts){error, pinger.largest, size_after(pinger.largest, mtu)};
}
