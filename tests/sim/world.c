#include "tests/sim/world.h"

#include <inttypes.h>

#include "tests/sim/history.h"
#include "tests/sim/host.h"
#include "tests/sim/pair_check.h"
#include "tests/sim/pair_host.h"
#include "tests/sim/tail.h"

/* Enough for the longest back-off, hold-down and fence, one after another. */
#define RECOVERY_LIMIT (10 * MINUTE)
#define STOP_LIMIT (30 * SEC)

static bool exists;

void world_check_remote(void)
{
    bool journalled =
        setup.label && tail_label(false)->journal.count + tail_label(true)->journal.count > 0;

    history_check_copy(&target.medium, "remote", !setup.write_back,
                       journalled ? tail_overlay : NULL);
}

void world_check_copies(void)
{
    unsigned complete = store_complete_sides();

    if (setup.two_nodes) {
        pair_check_copies();
        return;
    }
    if (agent.awaits_adoption && !store.has_record)
        return;
    /* A late write that a scenario has landed is no fault while the record doubts the remote. */
    if ((complete & ~SIDE_BIT(setup_disk_side())) &&
        !(target.rotten && store.record.doubt.rechecks[0].length))
        world_check_remote();
    if (complete & SIDE_BIT(setup_disk_side()))
        history_check_copy(&local_disk.medium, "local", true, NULL);
}

/* As if the power went after each write. */
static void check_tail(void)
{
    world_check_copies();
    hosts_check_label();
}

void world_create(const struct setup *wanted)
{
    uint32_t blank = wanted->hosts ? STAMP_ZERO : STAMP_OLD_REMOTE;
    struct transport *transport;

    exists = true;
    setup = *wanted;
    scheduler_reset(setup.seed);
    target_init(blank);
    local_disk_init(setup.mirror == MIRROR_ESTABLISHED ? STAMP_OLD_REMOTE : STAMP_OLD_LOCAL);
    history_init(setup.mirror == MIRROR_FROM_LOCAL ? STAMP_OLD_LOCAL : blank);
    store_init();
    workload_init();
    transport = network_init();
    daemon_init(transport);
    hosts_init(transport);
    workload.flush_may_fail = setup.write_back;
    if (setup.mirror == MIRROR_ESTABLISHED) {
        struct metadata metadata = {
            .binding = daemon_binding(), .sequence = 1, .complete = BOTH_SIDES, .clean = true};

        if (metadata_write(&store.store, &metadata))
            sim_fail("the metadata could not be prepared");
        daemon_assume_restart();
    }
    store.written = world_check_copies;
    target.tail_written = check_tail;
    if (setup.two_nodes) {
        pair_host_init(transport);
        pair_check_init();
    }
}

void world_destroy(void)
{
    if (!exists)
        return;
    exists = false;
    if (setup.two_nodes)
        pair_host_done();
    daemon_done();
    hosts_done();
    network_done();
    target_done();
    local_disk_done();
    store_done();
    history_done();
}

void world_run(uint64_t duration)
{
    uint64_t end = sim_now() + duration;

    while (sim_step(end))
        continue;
}

bool world_run_until(bool (*condition)(void), uint64_t limit)
{
    uint64_t end = sim_now() + limit;

    while (!condition())
        if (!sim_step(end))
            return false;
    return true;
}

static void trace_state(void)
{
    struct mirror_status mirror;

    workload_trace_stuck();
    for (unsigned port = 0; port < setup.ports; port++)
        if (agent.paths[port])
            trace("path %u: %s", port, world_path(port).reason);
    if (agent.owner.label)
        trace("label: state %d%s, %" PRIu64 " bytes in the journal: %s", agent.owner.status.state,
              agent.owner.status.busy ? ", busy" : "", agent.owner.status.journal_bytes,
              agent.owner.status.trouble.text);
    if (agent.volume && mirror_status(agent.volume, &mirror))
        trace("mirror: %s complete, %" PRIu64 " bytes dirty: %s", sides_name(mirror.complete),
              mirror.dirty_bytes, mirror.reason);
}

void world_await(bool (*condition)(void), uint64_t limit, const char *what)
{
    uint64_t start = sim_now();

    while (!condition()) {
        if (sim_now() - start > limit) {
            trace_state();
            sim_fail("waited in vain for %s", what);
        }
        world_run(MSEC + (sim_now() - start) / 16);
    }
}

bool world_is_serving(void)
{
    return agent.state == DAEMON_SERVING;
}

bool world_is_down(void)
{
    return agent.state == DAEMON_DOWN;
}

struct path_status world_path(unsigned port)
{
    struct path_status status;

    path_status(agent.paths[port], &status);
    return status;
}

struct remote_status world_remote(void)
{
    struct remote_status status;

    remote_status(agent.remote, &status);
    return status;
}

struct mirror_status world_mirror(void)
{
    struct mirror_status status;

    if (!mirror_status(agent.volume, &status))
        sim_fail("the volume has no mirror");
    return status;
}

bool world_paths_are_back(void)
{
    for (unsigned port = 0; port < setup.ports; port++) {
        enum path_use use = agent.paths[port] ? world_path(port).use : PATH_DOWN;

        if (use != PATH_IN_USE && use != PATH_STANDBY_ANA && use != PATH_STANDBY_PRIORITY &&
            use != PATH_STANDBY_TCP && use != PATH_FALLBACK)
            return false;
    }
    return true;
}

bool world_is_rolled_back(void)
{
    return world_mirror().rolled_back;
}

bool world_is_in_sync(void)
{
    struct mirror_status status;

    return world_is_serving() && !agent.mirror_busy &&
           (!mirror_status(agent.volume, &status) || status.in_sync);
}

bool world_label_is_settled(void)
{
    const struct label_status *status = &agent.owner.status;

    return !setup.label ||
           (label_state_serves(status->state) && !status->busy && status->journal_bytes == 0);
}

void world_start(void)
{
    daemon_start();
    world_await(world_is_serving, MINUTE, "the first start");
    world_await(world_label_is_settled, MINUTE, "the label");
    if (setup.mirror == MIRROR_FROM_REMOTE)
        operator_init_mirror();
    world_await(world_paths_are_back, MINUTE, "the paths to come up");
    world_await(world_is_in_sync, RECOVERY_LIMIT, "the first copy");
}

void world_crash_target(void)
{
    target_crash();
    if (setup.write_back && setup.target.volatile_cache)
        history_cache_lost();
}

void world_spoil_block(enum side side, uint64_t block)
{
    uint32_t stamp = workload_new_stamp();

    trace("block %" PRIu64 " of the %s copy gets stamp %" PRIu32, block, side_name(side), stamp);
    history_spoil(block, stamp);
    medium_write(side == SIDE_REMOTE ? &target.medium : &local_disk.medium, block, stamp, true);
    target.rotten = agent.tampered = true;
    /* A local copy that is known to differ does not stand in. */
    workload.troubled_until = NEVER - HOUR;
    workload.errors_expected = true;
}

static bool rolled_forward_and_in_sync(void)
{
    struct mirror_status status;

    if (mirror_status(agent.volume, &status) && (status.rolled_back || status.rollback_pending)) {
        operator_rollforward();
        return false;
    }
    operator_answer();
    if (store.has_record && store.record.retired)
        operator_retire(); /* again, if a hung disk could not be let go */
    return world_is_in_sync();
}

static bool serves_once_answered(void)
{
    if (agent.state == DAEMON_STARTING)
        operator_answer();
    return world_is_serving();
}

static bool is_repaired(void)
{
    struct mirror_status status;

    if (!mirror_status(agent.volume, &status))
        return true;
    if (status.verify.running)
        return false;
    if (agent.needs_verify && operator_verify(true))
        agent.needs_verify = false;
    else if (!agent.needs_verify)
        return rolled_forward_and_in_sync();
    return false;
}

static bool nothing_is_fenced(void)
{
    return world_remote().fenced_bytes == 0 && world_label_is_settled();
}

/* A write of the resync that was lost with its path leaves its fence only once it is answered. */
static bool is_in_sync_in_place(void)
{
    return rolled_forward_and_in_sync() && (!setup.label || nothing_is_fenced());
}

static void check_equal(void)
{
    struct mirror_status status;
    uint64_t block;

    if (!mirror_status(agent.volume, &status))
        return;
    tallies[TALLY_EQUAL_CHECK]++;
    block = medium_compare(&target.medium, &local_disk.medium);
    if (block != UINT64_MAX)
        sim_fail("wrong data: in sync, but block %" PRIu64 " has stamp %" PRIu32
                 " on the remote and %" PRIu32 " on the local disk",
                 block, medium_read(&target.medium, block), medium_read(&local_disk.medium, block));
}

static void serve_requests(uint64_t count, const char *what)
{
    workload_run(count);
    world_await(workload_is_idle, RECOVERY_LIMIT, what);
}

static void flush(void)
{
    workload_issue(IO_FLUSH, 0, 0, 0);
    serve_requests(0, "a flush");
}

/* Until then the daemon may not know of controllers that a stall has cost it. */
static void outlast_stalls(void)
{
    uint64_t known = thread_stalls_end() + 2 * setup.remote.keep_alive;

    if (thread_stalls_end() && known > sim_now())
        world_run(known - sim_now());
}

static void check_released(bool labelled)
{
    if (target.holder || (labelled && tail_label(true)->record.kind != LABEL_KIND_RELEASED))
        sim_fail("the volume is not released after a healthy stop");
    tallies[TALLY_RELEASE] += labelled;
}

void world_finish(void)
{
    bool labelled;

    trace("the faults have stopped");
    workload_run(0);
    world_await(serves_once_answered, RECOVERY_LIMIT, "the daemon to serve");
    for (unsigned port = 0; port < setup.ports; port++) {
        operator_add_path(port);
        operator_drain(port, false);
    }
    serve_requests(0, "I/O to resume");
    outlast_stalls();
    world_await(world_paths_are_back, RECOVERY_LIMIT, "the paths to return");
    world_await(nothing_is_fenced, RECOVERY_LIMIT, "the fences to end");
    flush(); /* it may report an earlier loss */
    agent.on_fence_expired = NULL;
    world_await(is_in_sync_in_place, RECOVERY_LIMIT, "the mirror to catch up");
    if (agent.needs_verify)
        world_await(is_repaired, RECOVERY_LIMIT, "a repair by hand");
    check_equal();

    workload.errors_expected = false;
    workload.flush_may_fail = false;
    local_disk.flush_failed = false;
    workload.think_time = 50 * USEC;
    serve_requests(30, "healthy I/O");
    flush();
    world_await(is_in_sync_in_place, RECOVERY_LIMIT, "the mirror to stay in sync");
    check_equal();
    world_check_copies();

    agent.restart_delay = NEVER;
    agent.farewell = LABEL_RELEASE;
    labelled = agent.owner.status.state == LABEL_OWNED;
    daemon_stop();
    world_await(world_is_down, STOP_LIMIT, "the daemon to stop");
    world_check_copies();
    check_released(labelled);
    if (store_has_mirror() && !store.record.clean)
        sim_fail("the metadata is not marked clean after a healthy stop");
}
