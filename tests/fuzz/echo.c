/*
 * What comes back to `doctor`'s ICMP echoes. No socket is opened: the input has a set-up and an
 * MTU, and then for each packet a length and its bytes.
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <string.h>

#include "agent/ctl/doctor/echo.h"
#include "tests/fuzz/harness.h"

#define TOKEN "our echo"
#define TOKEN_SIZE (sizeof(TOKEN) - 1)
#define SMALLEST_ECHO 84U

enum set_up {
    IPV6 = 1,
    ONLY_RAW_SOCKETS = 2,
    SET_UPS = 4
};

static struct input *packets;
static unsigned set_up;
static unsigned largest_sent;
static bool token_returned;
static uint64_t clock_now;

int __wrap_socket(int family, int type, int protocol)
{
    (void)family, (void)protocol;
    errno = EACCES;
    if (set_up & ONLY_RAW_SOCKETS && (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) != SOCK_RAW)
        return -1;
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    (void)fd, (void)level, (void)name, (void)value, (void)size;
    return 0;
}

int __wrap_bind(int fd, const struct sockaddr *address, socklen_t size)
{
    (void)fd, (void)address, (void)size;
    return 0;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size)
{
    (void)fd, (void)address, (void)size;
    return 0;
}

ssize_t __wrap_send(int fd, const void *packet, size_t size, int flags)
{
    (void)fd, (void)flags;
    REQUIRE(memmem(packet, size, TOKEN, TOKEN_SIZE));
    largest_sent = (unsigned)max_u64(largest_sent, size + (set_up & IPV6 ? 40 : 20));
    return (ssize_t)size;
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
    (void)fds, (void)count;
    REQUIRE(milliseconds > 0);
    clock_now += (uint64_t)(packets->left ? 1 : milliseconds) * MSEC;
    return packets->left > 0;
}

ssize_t __wrap_recv(int fd, void *packet, size_t size, int flags)
{
    size_t length = min_u64(take_u8(packets), size);

    (void)fd, (void)flags;
    take_bytes(packets, packet, length);
    token_returned |= memmem(packet, length, TOKEN, TOKEN_SIZE) != NULL;
    errno = EHOSTUNREACH;
    return length ? (ssize_t)length : -1;
}

uint64_t __wrap_monotonic_now(void)
{
    return clock_now;
}

uint64_t __wrap_random_seed(void)
{
    uint64_t token;

    memcpy(&token, TOKEN, sizeof(token));
    return token;
}

void fuzz(struct input *input)
{
    const char *loopback, *scope;
    struct echo_facts facts;
    union address local;

    set_up = take_u8(input);
    packets = input;
    largest_sent = 0;
    token_returned = false;
    clock_now = 0;
    loopback = set_up & IPV6 ? "::1" : "127.0.0.1";
    REQUIRE(address_parse(loopback, &local, &scope));
    echo_measure(&local, loopback, take_u32(input), &facts);

    REQUIRE(facts.error == 0 && clock_now < SEC + 10 * MSEC);
    REQUIRE(facts.largest == 0 || token_returned);
    REQUIRE(largest_sent >= SMALLEST_ECHO && largest_sent <= UINT16_MAX);
    REQUIRE(facts.largest <= largest_sent && facts.lost <= largest_sent);
    REQUIRE(facts.lost ? facts.lost > facts.largest : facts.largest == largest_sent);
}

static void seed_reply(unsigned kind, uint16_t size)
{
    bool has_ip_header = kind == ONLY_RAW_SOCKETS;

    SEED_BYTES(has_ip_header ? 36 : 16);
    if (has_ip_header)
        seed_bytes((uint8_t[20]){0x45}, 20);
    SEED_BYTES(kind & IPV6 ? ICMP6_ECHO_REPLY : ICMP_ECHOREPLY, 0, 0, 0, 0, 0);
    seed_bytes(&size, sizeof(size));
    seed_text(TOKEN);
}

void write_seeds(void)
{
    for (unsigned kind = 0; kind < SET_UPS; kind++) {
        SEED_BYTES((uint8_t)kind);
        seed_number(4200, 4);
        seed_reply(kind, 1500);
        seed_reply(kind, 4200);
        seed_end();
    }
}
