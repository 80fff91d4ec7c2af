/*
 * The shipped engine and TCP transport, against one port that misbehaves or is merely unusual and
 * two that are good. The odd port is the preferred one, under a load whose every read is checked.
 * Each trial has a process of its own.
 */
#include <nvme/types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/nvme/discovery.h"
#include "tests/threads/host.h"
#include "tests/threads/journal.h"
#include "tests/threads/target.h"

#define ODD_PORT 0
#define TRIALS_AT_ONCE 3
#define HEAP_GROWTH_MAX (8 * MIB)
/* Less than one connection's buffers. */
#define HEAP_SLACK (16 * KIB)

#define FIELD(page, type, field, value)                                                            \
    .patch = {page, offsetof(struct type, field), sizeof(((struct type *)0)->field), value}
#define CONTROLLER(field, value) FIELD(NVME_IDENTIFY_CNS_CTRL, nvme_id_ctrl, field, value)
#define NAMESPACE(field, value) FIELD(NVME_IDENTIFY_CNS_NS, nvme_id_ns, field, value)
#define DESCRIPTOR(type, length, value)                                                            \
    .patch = {NVME_IDENTIFY_CNS_NS_DESC_LIST, 0, 8,                                                \
              (type) | (length) << 8 | (uint64_t)(value) << 32}

/* GCC installs no header for it. */
size_t __sanitizer_get_current_allocated_bytes(void);

struct trial {
    const char *name;
    void (*run)(const struct trial *trial);
    struct traits traits;
    const char *reason;
};

static size_t heap_at_start;

static size_t heap_used(void)
{
    size_t journals = journal_memory(); /* first, so that growth in between errs on the high side */

    return __sanitizer_get_current_allocated_bytes() - journals;
}

static bool heap_is_bounded(void)
{
    size_t used = heap_used();

    if (used > heap_at_start + HEAP_GROWTH_MAX)
        rig_fail("the heap grew from %zu to %zu bytes", heap_at_start, used);
    return true;
}

#define AWAIT_BOUNDED(condition) AWAIT(heap_is_bounded() && (condition))

static struct path_status status_of(unsigned port)
{
    struct path_status status;

    path_status(host.paths[port], &status);
    return status;
}

static void await_io(void)
{
    struct volume_stats before = host.stats;

    AWAIT_BOUNDED(host.stats.bytes_written > before.bytes_written + MIB &&
                  host.stats.bytes_read > before.bytes_read + MIB);
}

static void add_odd_path(void)
{
    host_add_path(ODD_PORT);
    for (unsigned port = 0; port < RIG_PORTS; port++)
        path_set_priority(host.paths[port], port != ODD_PORT);
}

static bool is_down_over(const char *reason)
{
    struct path_status status = status_of(ODD_PORT);

    return status.state == PATH_WAITING && status.use == PATH_DOWN && strstr(status.reason, reason);
}

/* Twice, to see that the second time keeps no more memory than the first. */
static void dropped(const struct trial *trial)
{
    unsigned accepted;
    size_t heap;

    add_odd_path();
    AWAIT_BOUNDED(is_down_over(trial->reason));
    printf("%s: %s\n", trial->name, status_of(ODD_PORT).reason);
    REQUIRE(strstr(status_of(ODD_PORT).reason, "; ")); /* a remedy follows the cause */
    heap = heap_used();
    accepted = target_accepted(ODD_PORT);
    path_reconnect_now(host.paths[ODD_PORT]);
    AWAIT_BOUNDED(target_accepted(ODD_PORT) > accepted && is_down_over(trial->reason) &&
                  heap_used() < heap + HEAP_SLACK);
}

static void timed_out(const struct trial *trial)
{
    host_configure_paths(SEC, SEC);
    dropped(trial);
}

static void refused(const struct trial *trial)
{
    dropped(trial);
    REQUIRE(status_of(ODD_PORT).commands == 0 && status_of(ODD_PORT).probes == 0);
}

static void used(const struct trial *trial)
{
    add_odd_path();
    AWAIT_BOUNDED(status_of(ODD_PORT).commands > 1000);
    REQUIRE(status_of(ODD_PORT).last_failure == FAILURE_NONE);
    REQUIRE(remote_disk(host.remote)->size == RIG_NAMESPACE_SIZE);
    printf("%s: in use\n", trial->name);
}

static struct {
    struct cause cause;
    bool stopped;
} search;

static void on_listed(void *context, const struct discovery_entry *entries, size_t count,
                      bool complete)
{
    (void)context;
    (void)entries;
    REQUIRE(!complete && count <= RIG_PORTS);
}

static void on_search_failed(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                             const struct cause *cause)
{
    (void)context;
    (void)endpoint;
    REQUIRE(kind == FAILURE_PROTOCOL);
    search.cause = *cause;
}

static void on_search_stopped(void *context)
{
    (void)context;
    search.stopped = true;
}

static void cut_off(const struct trial *trial)
{
    static const struct discovery_events events = {on_listed, on_search_failed, on_search_stopped};
    struct discovery_params params = {
        .fabric.loops = host.loops,
        .fabric.transports[TRANSPORT_TCP] = host.tcp,
        .endpoint = host_endpoint(ODD_PORT),
        .fabric.host = {.nqn = RIG_HOST_NQN, .id = {1}},
        .connect_timeout = MINUTE,
        .persistent = true,
        .events = &events,
    };
    struct discovery *discovery;

    REQUIRE(discovery_start(&params, &discovery) == 0);
    AWAIT_BOUNDED(strstr(search.cause.text, trial->reason));
    printf("%s: %s\n", trial->name, search.cause.text);
    await_io();
    discovery_stop(discovery);
    AWAIT(search.stopped);
}

/* The slow ones come first. */
static const struct trial trials[] = {
    {"one byte a second", timed_out, {.misdeed = MISDEED_TRICKLE}, "a few bytes at a time"},
    {"greeting at one byte a second",
     timed_out,
     {.misdeed = MISDEED_TRICKLE_GREETING},
     "within 1 s"},

    {"stale identifier", dropped, {.misdeed = MISDEED_STALE_IDENTIFIER}, "not outstanding"},
    {"identifier beyond the queue",
     dropped,
     {.misdeed = MISDEED_IDENTIFIER_BEYOND_QUEUE},
     "not outstanding"},
    {"repeated identifier", dropped, {.misdeed = MISDEED_ANSWER_TWICE}, "not outstanding"},
    {"another queue's answer",
     dropped,
     {.misdeed = MISDEED_ANSWER_FOR_ANOTHER_QUEUE},
     "answered for queue"},
    {"data for no command", dropped, {.misdeed = MISDEED_DATA_FOR_NO_COMMAND}, "not outstanding"},
    {"data too long", dropped, {.misdeed = MISDEED_DATA_TOO_LONG}, "out of bounds"},
    {"data offset that wraps", dropped, {.misdeed = MISDEED_DATA_OFFSET_WRAPS}, "out of bounds"},
    {"data twice", dropped, {.misdeed = MISDEED_DATA_TWICE}, "out of order"},
    {"data for a write", dropped, {.misdeed = MISDEED_DATA_FOR_A_WRITE}, "wrong direction"},
    {"R2T for too much", dropped, {.misdeed = MISDEED_FETCH_TOO_MUCH}, "out of bounds"},
    {"R2T for a read", dropped, {.misdeed = MISDEED_FETCH_FOR_A_READ}, "wrong direction"},
    {"short read", dropped, {.misdeed = MISDEED_SHORT_READ}, "short transfer"},
    {"short read flagged as success",
     dropped,
     {.misdeed = MISDEED_SHORT_READ_FLAGGED_SUCCESS},
     "short transfer"},
    {"read without data", dropped, {.misdeed = MISDEED_READ_WITHOUT_DATA}, "short transfer"},
    {"write never fetched", dropped, {.misdeed = MISDEED_WRITE_NEVER_FETCHED}, "short transfer"},
    {"PDU of 4 GiB", dropped, {.misdeed = MISDEED_ENDLESS_PDU}, "out of bounds"},
    {"noise", dropped, {.misdeed = MISDEED_NOISE}, "malformed PDU"},

    {"short Identify", refused, {.misdeed = MISDEED_SHORT_IDENTIFY}, "short transfer"},
    {"no room for data", refused, {.misdeed = MISDEED_NO_ROOM_FOR_DATA}, "limits are invalid"},
    {"no room for commands", refused, {CONTROLLER(maxcmd, 1)}, "no room for commands"},
    {"capsules of 0 bytes", refused, {CONTROLLER(ioccsz, 0)}, "capsules too small"},
    {"transfers of 8 KiB", refused, {CONTROLLER(mdts, 1)}, "smaller transfers"},
    {"keep-alive of 49 days", refused, {.keep_alive_ms = UINT32_MAX}, "raised the keep-alive"},
    {"no keep-alive timer", refused, {CONTROLLER(kas, 0)}, "no keep-alive timer"},
    {"2^64 blocks", refused, {NAMESPACE(nsze, UINT64_MAX)}, "8 EiB or more"},
    {"one block", refused, {NAMESPACE(nsze, 1)}, "has shrunk"},
    {"blocks of 2^255 bytes", refused, {NAMESPACE(lbaf[0].ds, 255)}, "block size of 2^255"},
    {"metadata", refused, {NAMESPACE(lbaf[0].ms, 8)}, "8 bytes of metadata"},
    {"protection information", refused, {NAMESPACE(dps, 1)}, "protection information"},
    {"zones", refused, {DESCRIPTOR(NVME_NIDT_CSI, 1, NVME_CSI_ZNS)}, "is zoned"},
    {"namespace not shared", refused, {NAMESPACE(nmic, 0)}, "not shareable"},
    {"subsystem of one controller", refused, {CONTROLLER(cmic, 0)}, "not shareable"},
    {"repeated controller ID",
     refused,
     {.misdeed = MISDEED_REPEATED_CONTROLLER_ID},
     "is already that of path"},

    {"transfers of 2^255 pages", used, {CONTROLLER(mdts, 255)}, NULL},
    {"capsules of 64 GiB", used, {CONTROLLER(ioccsz, UINT32_MAX)}, NULL},
    {"2^32 ANA groups", used, {CONTROLLER(nanagrpid, UINT32_MAX)}, NULL},
    {"a disk of 4 PiB", used, {NAMESPACE(nsze, UINT64_C(1) << 40)}, NULL},
    {"65535 queues", used, {.queues = UINT16_MAX}, NULL},
    {"one command at a time", used, {CONTROLLER(maxcmd, 2)}, NULL},
    {"one queue", used, {.queues = 1}, NULL},
    {"no in-capsule data", used, {.no_in_capsule_data = true}, NULL},
    {"like SPDK",
     used,
     {CONTROLLER(ioccsz, (64 + 4096) / 16), .keep_alive_ms = 10000, .no_ana = true,
      .success_in_data = true},
     NULL},

    {"endless referrals", cut_off, {0}, "no room to follow this referral"},
    {"endless discovery log", cut_off, {.misdeed = MISDEED_ENDLESS_LOG}, "more than 1024 entries"},
};

static void run_trial(const struct trial *trial)
{
    static struct traits traits;

    traits = trial->traits;
    if (!traits.keep_alive_ms)
        traits.keep_alive_ms = RIG_SHORT_KEEP_ALIVE_MS;
    target_start();
    target_set_traits(ODD_PORT, &traits);
    host_start(&(struct host_plan){.workers = 2, .odd_ports = 1U << ODD_PORT});
    for (unsigned port = ODD_PORT + 1; port < RIG_PORTS; port++)
        AWAIT(status_of(port).state == PATH_LIVE);
    remote_bind(host.remote, remote_disk(host.remote));
    heap_at_start = heap_used();

    trial->run(trial);

    await_io();
    for (unsigned port = ODD_PORT + 1; port < RIG_PORTS; port++)
        REQUIRE(status_of(port).last_failure == FAILURE_NONE);
    AWAIT(host_halt_load() == 0);
    host_stop();
    target_stop();
    REQUIRE(journal_check_with_target() > RIG_BLOCKS);
}

static bool reap(const pid_t children[])
{
    int status;
    pid_t child = wait(&status);

    for (size_t i = 0; status != 0 && i < ARRAY_SIZE(trials); i++)
        if (children[i] == child)
            printf("FAILED: %s\n", trials[i].name);
    return child > 0 && status == 0;
}

/* An argument selects the trials whose names contain it. */
int main(int argc, char **argv)
{
    pid_t children[ARRAY_SIZE(trials)] = {0};
    unsigned started = 0, ended = 0, passed = 0;

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
        if (argc > 1 && !strstr(trials[i].name, argv[1]))
            continue;
        for (; started - ended >= TRIALS_AT_ONCE; ended++)
            passed += reap(children);
        children[i] = fork();
        REQUIRE(children[i] >= 0);
        if (children[i] == 0) {
            run_trial(&trials[i]);
            return 0;
        }
        started++;
    }
    for (; ended < started; ended++)
        passed += reap(children);
    printf("%u of %u trials passed\n", passed, started);
    return started == 0 || passed < started;
}
