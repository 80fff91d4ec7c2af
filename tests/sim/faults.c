#include "tests/sim/faults.h"

#include <inttypes.h>
#include <string.h>

#include "tests/sim/random_run.h"
#include "tests/sim/world.h"

enum scope {
    ON_PORT,
    ON_PORTS, /* one, or all at once */
    ON_WHOLE,
    ON_HOST, /* it excuses slow requests */
};

struct fault {
    const char *name;
    enum scope scope;
    void (*begin)(unsigned port);
    void (*end)(unsigned port); /* NULL if it takes no time */
};

struct episode {
    struct event event;
    const struct fault *fault;
    unsigned port;
};

static void silence(unsigned port)
{
    network_silence(port, one_in(2) ? SILENT_BOTH_WAYS : 1 + random_below(2));
}

static void end_silence(unsigned port)
{
    network_silence(port, 0);
}

static void close_port(unsigned port)
{
    network_close_port(port, true);
}

static void open_port(unsigned port)
{
    network_close_port(port, false);
}

static void break_queue(unsigned port)
{
    network_break_queue(port, (uint16_t)random_below(setup.workers + 1));
}

static void kill_queue(unsigned port)
{
    network_kill_queue(port, (uint16_t)(1 + random_below(setup.workers)));
}

static void slow_port(unsigned port)
{
    ports[port].delay = random_scale(MSEC, 400 * MSEC);
}

static void end_slow_port(unsigned port)
{
    ports[port].delay = 0;
}

static void corrupt(unsigned port)
{
    ports[port].corruptions = 1 + random_below(2);
}

static void end_corrupt(unsigned port)
{
    ports[port].corruptions = 0;
}

static void change_ana(unsigned port)
{
    static const enum ana_state states[] = {ANA_NON_OPTIMIZED, ANA_INACCESSIBLE,
                                            ANA_PERSISTENT_LOSS, ANA_CHANGE};

    target_set_ana(port, states[random_below(ARRAY_SIZE(states))]);
}

static void restore_ana(unsigned port)
{
    target_set_ana(port, ANA_OPTIMIZED);
}

static void drain(unsigned port)
{
    operator_drain(port, true);
}

static void restore(unsigned port)
{
    if (!operator_drain(port, false) && !agent.paths[port])
        agent.config[port].drained = false;
}

static void set_priority(unsigned port)
{
    operator_set_priority(port, 1 + random_below(3));
}

static void remove_path(unsigned port)
{
    operator_remove_path(port);
}

static void add_path(unsigned port)
{
    agent.config[port].removed = false;
    if (!operator_add_path(port) && agent.state == DAEMON_STARTING && !agent.paths[port]) {
        thread_enter(agent.loops->control);
        daemon_add_path(port);
        thread_leave();
    }
}

/* The faults from here on have no port. */
#define WHOLE_FAULT(name) static void name(unsigned port __attribute__((unused)))

WHOLE_FAULT(freeze)
{
    target_freeze(true);
}

WHOLE_FAULT(thaw)
{
    target_freeze(false);
}

WHOLE_FAULT(slow_target)
{
    target.delay = random_scale(MSEC, 500 * MSEC);
}

WHOLE_FAULT(end_slow_target)
{
    target.delay = 0;
}

WHOLE_FAULT(straggle)
{
    target.stragglers = 1 + random_below(3);
    target.straggle = random_scale(5 * MSEC, 3 * target_hold());
}

WHOLE_FAULT(end_straggle)
{
    target.stragglers = 0;
}

/* The ghost write: stuck in the backend while its connection goes. */
static void straggle_and_break(unsigned port)
{
    target.stragglers = 1 + random_below(3);
    target.straggle = 2 * target_hold();
    world_run(random_scale(100 * USEC, 5 * MSEC));
    target.stragglers = 0;
    break_queue(port);
}

static void land_late(uint64_t offset)
{
    if (agent.state != DAEMON_SERVING || offset >= setup.size)
        return;
    tallies[TALLY_LATE_WRITE]++;
    world_spoil_block(SIDE_REMOTE, offset / setup.block_size);
}

/* A backend that stalls for longer than quiesce-time allows. */
static void outlast_the_hold(unsigned port)
{
    agent.on_fence_expired = land_late;
    straggle_and_break(port);
}

WHOLE_FAULT(rot)
{
    if (agent.state != DAEMON_SERVING)
        return;
    tallies[TALLY_ROT]++;
    agent.needs_verify = true;
    world_spoil_block(random_below(SIDES), random_between(0, setup.size / setup.block_size - 1));
    if (one_in(2))
        operator_verify(one_in(2));
}

WHOLE_FAULT(answer_busy)
{
    target.busy_answers = 1 + random_below(2);
}

WHOLE_FAULT(end_busy)
{
    target.busy_answers = 0;
}

WHOLE_FAULT(spoil_media)
{
    target.media_errors = 1 + random_below(4);
}

WHOLE_FAULT(mend_media)
{
    target.media_errors = 0;
}

WHOLE_FAULT(crash_target)
{
    world_crash_target();
}

WHOLE_FAULT(boot_target)
{
    target.down = false;
}

WHOLE_FAULT(unexport)
{
    target.unexported = true;
    network_break_queue(random_below(setup.ports), 0);
}

WHOLE_FAULT(export_again)
{
    target.unexported = false;
}

WHOLE_FAULT(fail_local)
{
    local_disk.error_odds = one_in(2) ? 1 : 8;
    local_disk.forgetful = one_in(3);
}

WHOLE_FAULT(mend_local)
{
    local_disk.error_odds = 0;
}

WHOLE_FAULT(hang_local)
{
    local_disk_hang(true);
}

WHOLE_FAULT(unhang_local)
{
    local_disk_hang(false);
}

WHOLE_FAULT(slow_local)
{
    local_disk.delay = random_scale(MSEC, 400 * MSEC);
}

WHOLE_FAULT(end_slow_local)
{
    local_disk.delay = 0;
}

WHOLE_FAULT(fail_store)
{
    store.error_odds = 1 + random_below(3);
}

WHOLE_FAULT(mend_store)
{
    store.error_odds = 0;
}

WHOLE_FAULT(slow_store)
{
    threads_slow_jobs(random_scale(MSEC, 400 * MSEC));
}

WHOLE_FAULT(end_slow_store)
{
    threads_slow_jobs(0);
}

WHOLE_FAULT(stall_thread)
{
    unsigned thread = random_below(setup.workers + 1);
    uint64_t duration = random_scale(MSEC, one_in(8) ? 8 * SEC : 500 * MSEC);

    if (world_is_down())
        return;
    trace("thread %u stalls for %" PRIu64 " ms", thread, duration / MSEC);
    tallies[TALLY_THREAD_STALL]++;
    thread_stall(thread ? agent.loops->workers[thread - 1] : agent.loops->control, duration);
    workload.troubled_until = max_u64(workload.troubled_until, sim_now() + duration);
}

/* After a long one, someone else may have used either copy. */
static uint64_t random_downtime(void)
{
    return one_in(4) ? random_between(5 * SEC, 8 * SEC) : random_scale(MSEC, 2 * SEC);
}

WHOLE_FAULT(die)
{
    agent.restart_delay = random_downtime();
    daemon_die(random_below(DEATHS));
}

WHOLE_FAULT(die_in_store_write)
{
    daemon_die_at_store_write(1 + random_below(4), random_below(DEATHS));
}

WHOLE_FAULT(restart)
{
    agent.restart_delay = random_downtime();
    agent.farewell = random_below(LABEL_RELEASE + 1);
    daemon_stop();
}

WHOLE_FAULT(lose_local)
{
    agent.local_missing = true;
    if (one_in(2))
        die(0);
    else
        restart(0);
}

WHOLE_FAULT(return_local)
{
    operator_return_local();
}

WHOLE_FAULT(init_mirror)
{
    operator_init_mirror();
}

WHOLE_FAULT(verify)
{
    operator_verify(one_in(3));
}

WHOLE_FAULT(rollback)
{
    operator_rollback();
}

WHOLE_FAULT(rollforward)
{
    operator_rollforward();
}

WHOLE_FAULT(retire)
{
    operator_retire();
}

WHOLE_FAULT(grow)
{
    if (operator_grow(random_larger_size()) && one_in(4))
        die_in_store_write(0);
}

WHOLE_FAULT(change_mode)
{
    operator_set_mode(!setup.volume.behind);
}

static void spring(struct event *event)
{
    (void)event;
    if (one_in(8))
        target.trap.countdown = 1 + random_below(12);
    if (one_in(6)) {
        world_crash_target();
        target.down = false;
    } else if (one_in(3)) {
        network_break_queue(target.trap.port, 1);
    } else {
        die(0);
    }
}

static void set_trap(void)
{
    target.trap.changes_only = one_in(2);
    target.trap.countdown = 1 + random_below(target.trap.changes_only ? 12 : 40);
    target.trap.straggle = one_in(2) ? 0 : random_scale(MSEC, 2 * target_hold());
    target.trap.event.fire = spring;
}

static void trap_the_journal(unsigned port)
{
    straggle_and_break(port);
    set_trap();
}

WHOLE_FAULT(trap_the_claim)
{
    if (one_in(2))
        die(0);
    else
        restart(0);
    set_trap();
}

WHOLE_FAULT(add_or_remove_label)
{
    if (setup.label && (operator_add_label() || operator_remove_label()) && one_in(2))
        set_trap();
}

WHOLE_FAULT(forget_reservation)
{
    target_forget_reservation();
}

static const struct fault faults[] = {
    {"silence", ON_PORTS, silence, end_silence},
    {"closed port", ON_PORTS, close_port, open_port},
    {"broken queue", ON_PORT, break_queue, NULL},
    {"dead queue", ON_PORT, kill_queue, network_revive_queues},
    {"slow port", ON_PORTS, slow_port, end_slow_port},
    {"digest errors", ON_PORT, corrupt, end_corrupt},
    {"ANA change", ON_PORTS, change_ana, restore_ana},
    {"drain", ON_PORT, drain, restore},
    {"priority", ON_PORT, set_priority, NULL},
    {"path removal", ON_PORT, remove_path, add_path},
    {"ghost write", ON_PORT, straggle_and_break, NULL},
    {"write after the hold", ON_PORT, outlast_the_hold, NULL},
    {"corruption", ON_WHOLE, rot, NULL},
    {"frozen backend", ON_WHOLE, freeze, thaw},
    {"slow backend", ON_WHOLE, slow_target, end_slow_target},
    {"stragglers", ON_WHOLE, straggle, end_straggle},
    {"busy target", ON_WHOLE, answer_busy, end_busy},
    {"media errors", ON_WHOLE, spoil_media, mend_media},
    {"target restart", ON_WHOLE, crash_target, boot_target},
    {"subsystem not exported", ON_WHOLE, unexport, export_again},
    {"local errors", ON_HOST, fail_local, mend_local},
    {"local hang", ON_HOST, hang_local, unhang_local},
    {"slow local disk", ON_HOST, slow_local, end_slow_local},
    {"missing local disk", ON_HOST, lose_local, return_local},
    {"store errors", ON_HOST, fail_store, mend_store},
    {"slow store", ON_HOST, slow_store, end_slow_store},
    {"thread stall", ON_WHOLE, stall_thread, NULL},
    {"death", ON_WHOLE, die, NULL},
    {"death in a metadata write", ON_WHOLE, die_in_store_write, NULL},
    {"restart", ON_WHOLE, restart, NULL},
    {"mirror init", ON_WHOLE, init_mirror, NULL},
    {"verify", ON_WHOLE, verify, NULL},
    {"rollback", ON_WHOLE, rollback, rollforward},
    {"retire", ON_WHOLE, retire, NULL},
    {"grow", ON_WHOLE, grow, NULL},
    {"mode change", ON_WHOLE, change_mode, NULL},
    {"trap in the journal", ON_PORT, trap_the_journal, NULL},
    {"trap in the claim", ON_WHOLE, trap_the_claim, NULL},
    {"label add or remove", ON_WHOLE, add_or_remove_label, NULL},
    {"forgotten reservation", ON_WHOLE, forget_reservation, NULL},
};

static struct episode episodes[ARRAY_SIZE(faults)][PORTS_MAX];
static unsigned chosen[12];
static unsigned chosen_count;

static void end_episode(struct event *event)
{
    struct episode *episode = container_of(event, struct episode, event);

    trace("fault ends: %s, port %u", episode->fault->name, episode->port);
    event_cancel(event);
    episode->fault->end(episode->port);
    if (episode->fault->scope == ON_HOST)
        workload.troubled_until = max_u64(workload.troubled_until, sim_now() + SEC);
    workload_run(random_between(4, 20));
}

void faults_begin(void)
{
    memset(episodes, 0, sizeof(episodes));
    chosen_count = 2 + random_below(ARRAY_SIZE(chosen) - 1);
    for (unsigned i = 0; i < chosen_count; i++)
        chosen[i] = random_below(ARRAY_SIZE(faults));
}

static void begin_episode(unsigned kind, unsigned port, uint64_t duration)
{
    const struct fault *fault = &faults[kind];
    struct episode *episode = &episodes[kind][port];

    if (episode->event.position)
        return;
    trace("fault: %s, port %u", fault->name, port);
    if (fault->scope == ON_HOST)
        workload.troubled_until = max_u64(workload.troubled_until, sim_now() + duration + SEC);
    fault->begin(port);
    if (!fault->end)
        return;
    *episode = (struct episode){.event.fire = end_episode, .fault = fault, .port = port};
    event_after(&episode->event, duration);
}

void faults_inject(void)
{
    unsigned kind = chosen[random_below(chosen_count)];
    enum scope scope = faults[kind].scope;
    uint64_t duration = random_scale(2 * MSEC, one_in(3) ? 15 * SEC : SEC);

    if (scope == ON_PORTS && one_in(4)) {
        for (unsigned port = 0; port < setup.ports; port++)
            begin_episode(kind, port, duration);
    } else {
        begin_episode(kind, scope <= ON_PORTS ? random_below(setup.ports) : 0, duration);
    }
}

void faults_end(void)
{
    store.writes_to_live = 0;
    target.trap.countdown = 0;
    event_cancel(&target.trap.event);
    for (size_t kind = 0; kind < ARRAY_SIZE(faults); kind++)
        for (unsigned port = 0; port < PORTS_MAX; port++)
            if (episodes[kind][port].event.position)
                end_episode(&episodes[kind][port].event);
}
