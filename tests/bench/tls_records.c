/* The time that TLS adds to one I/O on this machine itself, where AES is not emulated. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "fabric/tcp/tls.h"
#include "policy/units.h"
#include "tests/unit/tls_server.h"

#define COMMAND_SIZE 72
#define RESPONSE_SIZE 24
#define IO_MAX (128 * KIB)
#define BYTES_PER_FIGURE (256 * MIB)

static uint8_t data[IO_MAX + COMMAND_SIZE];
static uint8_t wire[2 * IO_MAX];
static struct tls *tls;
static SSL *server;
static struct cause cause;
static uint64_t spent;

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "tls-records: TLS failed: %s\n", cause.text);
    exit(1);
}

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SEC + (uint64_t)time.tv_nsec;
}

static void carry_to_server(void)
{
    struct iovec output = tls_output(tls);

    tls_server_feed(server, output.iov_base, output.iov_len);
    tls_output_sent(tls, output.iov_len);
}

static void carry_to_host(void)
{
    tls_feed(tls, wire, tls_server_drain(server, wire, sizeof(wire)));
}

static void host_sends(size_t size)
{
    size_t got;

    for (size_t done = 0; done < size;) {
        uint64_t start = now();
        ssize_t taken = tls_write(tls, &(struct iovec){data + done, size - done}, 1, &cause);

        spent += now() - start;
        require(taken > 0);
        done += (size_t)taken;
        carry_to_server();
    }
    for (size_t done = 0; done < size; done += got)
        require(SSL_read_ex(server, wire, sizeof(wire), &got));
}

static void host_receives(size_t size)
{
    uint64_t start;
    ssize_t got;

    require(SSL_write(server, data, (int)size) > 0);
    carry_to_host();
    start = now();
    while ((got = tls_read(tls, data, sizeof(data), &cause)) > 0)
        size -= (size_t)got;
    spent += now() - start;
    require(got == -EAGAIN && size == 0);
}

static void print_figure(size_t to_target, size_t from_target)
{
    uint64_t count = BYTES_PER_FIGURE / (to_target + from_target);

    spent = 0;
    for (uint64_t i = 0; i < count; i++) {
        host_sends(COMMAND_SIZE + to_target);
        host_receives(RESPONSE_SIZE + from_target);
    }
    printf(" %.1f us |", (double)spent / (double)count / USEC);
}

int main(void)
{
    puts("| Natively, nvpathd's TLS for one I/O | 4k read | 4k write | 128k read | 128k write |");
    puts("|---|---|---|---|---|");
    for (size_t length = 32; length <= PSK_MAX; length += 16) {
        const struct psk psk = {.identity = "bench", .length = length};

        require(tls_create(&psk, &tls, &cause) == 0 && tls_handshake(tls, &cause) == -EAGAIN);
        server = tls_server_new(&psk);
        carry_to_server();
        require(tls_server_handshake(server) == -EAGAIN);
        carry_to_host();
        require(tls_handshake(tls, &cause) == 0);
        carry_to_server();
        require(tls_server_handshake(server) == 0);
        printf("| A key of %zu bytes |", length);
        for (size_t size = 4 * KIB; size <= IO_MAX; size *= 32) {
            print_figure(0, size);
            print_figure(size, 0);
        }
        putchar('\n');
        SSL_free(server);
        tls_free(tls);
    }
    return 0;
}
