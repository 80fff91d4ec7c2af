/*
 * The I/O path on real threads, for ThreadSanitizer. First come storms: random faults and commands
 * under load, each ended by a stop. Then writes must pass fences through the journal, which
 * outlives a stop, and resume after the lease has run out. Last, in calm, every mirror command must
 * succeed, and the copies must agree with each other and with what the application was told.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <nvme/types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/threads/host.h"
#include "tests/threads/journal.h"
#include "tests/threads/target.h"

#define STORM_MOST (2 * SEC)

enum order {
    ORDER_INIT,
    ORDER_VERIFY,
    ORDER_ROLLBACK,
    ORDER_ROLLFORWARD,
    ORDER_RETIRE,
    ORDERS
};

static struct tally {
    unsigned pending;
    unsigned succeeded;
} tallies[ORDERS];

static uint64_t dice;

static void on_order_done(void *context, const struct cause *cause)
{
    struct tally *tally = context;

    REQUIRE(tally->pending > 0);
    tally->pending--;
    tally->succeeded += !cause;
}

/* It may well be refused. */
static void give(enum order order)
{
    struct tally *tally = &tallies[order];
    struct cause cause;
    int error = -1;

    if (order == ORDER_INIT && !host.has_mirror)
        error = host_init_mirror(on_order_done, tally, &cause);
    else if (order == ORDER_VERIFY)
        error = mirror_verify(host.volume, false, SIDE_REMOTE, on_order_done, tally, &cause);
    else if (order == ORDER_ROLLBACK)
        error = mirror_rollback(host.volume, on_order_done, tally, &cause);
    else if (order == ORDER_ROLLFORWARD)
        error = mirror_rollforward(host.volume, on_order_done, tally, &cause);
    else if (order == ORDER_RETIRE)
        error = mirror_retire(host.volume, on_order_done, tally, &cause);
    tally->pending += error == 0;
}

static void insist(enum order order)
{
    unsigned before = tallies[order].succeeded;
    uint64_t since = monotonic_now();

    while (tallies[order].succeeded == before) {
        if (!tallies[order].pending)
            give(order);
        host_turn_awaiting("a mirror command to succeed", since);
    }
}

static void disturb_path(unsigned port)
{
    static const uint8_t states[] = {NVME_ANA_STATE_OPTIMIZED,    NVME_ANA_STATE_OPTIMIZED,
                                     NVME_ANA_STATE_OPTIMIZED,    NVME_ANA_STATE_NONOPTIMIZED,
                                     NVME_ANA_STATE_INACCESSIBLE, NVME_ANA_STATE_CHANGE};
    struct path *path = host.paths[port];
    unsigned luck = roll(&dice, 24);

    if (!path) {
        host_add_path(port);
    } else if (luck == 0) {
        path_remove(path);
        host.paths[port] = NULL;
    } else if (luck == 1) {
        path_fail(path, "the carrier was lost");
    } else if (luck < 8) {
        path_set_drained(path, luck == 2);
    } else if (luck < 11) {
        path_set_priority(path, luck == 8);
    } else if (luck < 17) {
        path_reconnect_now(path);
    } else {
        target_set_ana(port, states[roll(&dice, ARRAY_SIZE(states))]);
    }
}

static void disturb(void)
{
    unsigned luck = roll(&dice, 400);

    if (luck < 60)
        disturb_path(roll(&dice, RIG_PORTS));
    else if (luck < 90)
        give(ORDER_INIT);
    else if (luck < 105)
        give(ORDER_VERIFY);
    else if (luck < 115)
        give(ORDER_ROLLFORWARD);
    else if (luck < 117)
        give(ORDER_ROLLBACK);
    else if (luck < 120)
        give(ORDER_RETIRE);
    else if (luck < 128)
        host_configure_mirror(luck < 123 ? 20 * MSEC : SEC, luck == 127);
    else if (luck < 136)
        mirror_yield(host.volume, luck == 128);
}

static bool stop(const char *phase)
{
    bool farewell_made;

    printf("%s: %" PRIu64 " KiB read, %" PRIu64 " KiB written, %" PRIu64 " early retries, %" PRIu64
           " failovers, %" PRIu64 " writes through the journal\n",
           phase, host.stats.bytes_read / KIB, host.stats.bytes_written / KIB,
           host.remote_status.early_retries, host.remote_status.failovers,
           host.label.journal_writes);
    farewell_made = host_stop();
    for (enum order order = 0; order < ORDERS; order++)
        REQUIRE(tallies[order].pending == 0);
    return farewell_made;
}

static void set_all_ana(uint8_t state)
{
    for (unsigned port = 0; port < RIG_PORTS; port++)
        target_set_ana(port, state);
}

static void run_storm(unsigned number, uint64_t length)
{
    static const struct traits variants[] = {
        {0}, {.queues = 1}, {.no_in_capsule_data = true}, {.queues = 2, .success_in_data = true}};

    for (unsigned port = 0; port < RIG_PORTS; port++)
        target_set_traits(port, &variants[(number + port) % ARRAY_SIZE(variants)]);
    host_start(
        &(struct host_plan){.workers = RIG_WORKERS_MAX - number % 2,
                            .write_back = number % 3 == 1,
                            .hasty = true,
                            .mirrored = true,
                            .labelled = true,
                            .farewell = (enum label_farewell)roll(&dice, LABEL_RELEASE + 1)});
    target_set_rough(true);
    for (uint64_t end = monotonic_now() + length; monotonic_now() < end; host_turn())
        disturb();
    /* Now and then the stop finds no path and must drop requests, which takes it seconds. */
    set_all_ana(number % 16 == 15 ? NVME_ANA_STATE_INACCESSIBLE : NVME_ANA_STATE_OPTIMIZED);
    for (unsigned port = 0; port < RIG_PORTS; port++)
        if (host.paths[port])
            path_set_drained(host.paths[port], false);
    stop("storm");
    set_all_ana(NVME_ANA_STATE_OPTIMIZED);
    target_set_rough(false);
}

static void await_writes(void)
{
    uint64_t enough = host.stats.bytes_written + 256 * KIB;

    AWAIT(host.stats.bytes_written >= enough);
}

static void fill_journal(void)
{
    uint64_t enough = host.label.journal_writes + 100;
    uint64_t since = monotonic_now();

    /* Of so many, every worker has some: all write to the same few blocks. */
    while (host.label.journal_writes < enough || host.label.journal_bytes == 0) {
        if (host.remote_status.usable_paths == RIG_PORTS)
            target_drop_write();
        host_turn_awaiting("writes to go through the journal", since);
    }
}

static void outlast_lease(void)
{
    set_all_ana(NVME_ANA_STATE_INACCESSIBLE);
    AWAIT(host.remote_status.usable_paths == 0);
    for (uint64_t end = monotonic_now() + host.label.record.lease; monotonic_now() < end;)
        host_turn();
    set_all_ana(NVME_ANA_STATE_OPTIMIZED);
    await_writes();
}

static void run_fenced(void)
{
    const struct host_plan plan = {.workers = RIG_WORKERS_MAX,
                                   .hasty = true,
                                   .mirrored = true,
                                   .labelled = true,
                                   .farewell = LABEL_KEEP};

    host_start(&plan);
    if (host.mirror.rolled_back)
        insist(ORDER_ROLLFORWARD);
    fill_journal();
    outlast_lease();
    fill_journal();
    REQUIRE(stop("fenced"));
}

static void run_calm(void)
{
    static const enum order script[] = {ORDER_VERIFY, ORDER_RETIRE, ORDER_INIT, ORDER_ROLLBACK,
                                        ORDER_ROLLFORWARD};

    host_start(&(struct host_plan){
        .workers = RIG_WORKERS_MAX, .mirrored = true, .labelled = true, .farewell = LABEL_RELEASE});
    if (!host.has_mirror)
        insist(ORDER_INIT);
    if (host.mirror.rolled_back)
        insist(ORDER_ROLLFORWARD);
    for (size_t i = 0; i < ARRAY_SIZE(script); i++) {
        insist(script[i]);
        await_writes();
    }
    AWAIT(host.mirror.in_sync);
    await_writes();
    AWAIT(host_halt_load() == 0);
    AWAIT(host.mirror.in_sync && host.mirror.complete == BOTH_SIDES);
    REQUIRE(stop("calm"));
}

static void compare_copies(int mirror_fd)
{
    static uint64_t remote[RIG_BLOCKS][RIG_BLOCK / sizeof(uint64_t)];
    uint64_t local[RIG_BLOCK / sizeof(uint64_t)];

    target_copy_disk(remote);
    for (unsigned block = 0; block < RIG_BLOCKS; block++) {
        REQUIRE(pread(mirror_fd, local, RIG_BLOCK, (off_t)block * RIG_BLOCK) == RIG_BLOCK);
        if (memcmp(local, remote[block], RIG_BLOCK) != 0)
            rig_fail("the copies differ in block %u: local %#" PRIx64 ", remote %#" PRIx64, block,
                     local[0], remote[block][0]);
    }
}

int main(int argc, char **argv)
{
    char *end = NULL;
    uint64_t seconds = argc == 2 ? strtoull(argv[1], &end, 10) : 0;
    int mirror_fd;

    if (seconds == 0 || seconds > HOUR / SEC || *end)
        rig_fail("usage, in an empty directory: race SECONDS (1 to 3600)");
    setvbuf(stdout, NULL, _IOLBF, 0);
    dice = random_seed();
    mirror_fd = open(MIRROR_FILE, O_RDWR | O_CREAT | O_EXCL, 0600);
    REQUIRE(mirror_fd >= 0 && posix_fallocate(mirror_fd, 0, RIG_SIZE) == 0);
    target_start();
    for (uint64_t now = monotonic_now(), until = now + seconds * SEC, number = 0; now < until;
         now = monotonic_now())
        run_storm((unsigned)number++, min_u64(STORM_MOST >> roll(&dice, 5), until - now));
    run_fenced();
    run_calm();
    target_stop();
    compare_copies(mirror_fd);
    close(mirror_fd);
    printf("%zu block reads agree with the history, after %u inits, %u verifies, %u rollbacks, "
           "%u rollforwards and %u retirements\n",
           journal_check_with_target(), tallies[ORDER_INIT].succeeded,
           tallies[ORDER_VERIFY].succeeded, tallies[ORDER_ROLLBACK].succeeded,
           tallies[ORDER_ROLLFORWARD].succeeded, tallies[ORDER_RETIRE].succeeded);
    return 0;
}
