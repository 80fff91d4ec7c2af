/* A random run in which hosts take a volume from each other. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/host.h"
#include "tests/sim/random_run.h"
#include "tests/sim/tail.h"
#include "tests/sim/world.h"

#define SPAN_BLOCKS 32
#define RECOVERY_LIMIT (10 * MINUTE)

/* Something that ends by itself. */
struct outage {
    struct event event;
    unsigned port;
};

static struct {
    struct outage ports[PORTS_MAX];
    struct event target;
    uint64_t next_pause[HOSTS_MAX];
    /*
     * An owner that cannot read its label does not learn that it should disconnect. So a run has
     * either such faults or writes that stay in the backend for as long as they may, never both.
     */
    bool blinds;
    bool grows;
    unsigned growths; /* that are left */
} run;

static uint64_t takeover_time(void)
{
    return label_takeover_time(label_lease_for(setup.remote.keep_alive), target_hold());
}

static uint64_t random_duration(void)
{
    return one_in(2) ? random_scale(MSEC, 2 * SEC) : random_between(SEC, 2 * takeover_time());
}

static uint64_t longest_straggle(void)
{
    return run.blinds ? target_hold() / 4 : 3 * takeover_time();
}

static struct host *any_host(void)
{
    return &hosts[random_below(setup.hosts)];
}

static struct host *other_than(const struct host *host)
{
    return &hosts[(host->number + 1 + random_below(setup.hosts - 1)) % setup.hosts];
}

static struct host *mostly_the_owner(void)
{
    return latest_owner && !one_in(4) ? latest_owner : any_host();
}

static unsigned any_port(const struct host *host)
{
    return host_port(host, random_below(setup.ports));
}

/* Faults */

static void mend_port(struct event *event)
{
    unsigned port = container_of(event, struct outage, event)->port;

    event_cancel(event);
    network_silence(port, 0);
    network_revive_queues(port);
    target_set_ana(port, ANA_OPTIMIZED);
    workload_run(random_between(2, 8));
}

static bool begin_outage(unsigned port, uint64_t duration)
{
    if (run.ports[port].event.position)
        return false;
    run.ports[port] = (struct outage){.event.fire = mend_port, .port = port};
    event_after(&run.ports[port].event, duration);
    return true;
}

static void cut_off(struct host *host)
{
    uint64_t duration = random_duration();
    unsigned silence = 1 + random_below(3);
    bool all = !one_in(4);

    for (unsigned path = 0; path < setup.ports; path++)
        if ((all || one_in(2)) && begin_outage(host_port(host, path), duration))
            network_silence(host_port(host, path), silence);
}

static void break_queue(struct host *host)
{
    network_break_queue(any_port(host), (uint16_t)random_below(setup.workers + 1));
}

static void die(struct host *host)
{
    host->restart_delay = one_in(3) ? NEVER : random_duration();
    host_die(host, random_below(DEATHS));
}

/* A host that is paused again and again keeps its connections, but may never read its label. */
static bool may_pause(const struct host *host, uint64_t duration)
{
    if (host->state == DAEMON_DOWN || sim_now() < run.next_pause[host->number])
        return false;
    run.next_pause[host->number] = sim_now() + duration + SEC;
    return true;
}

static void suspend(struct host *host)
{
    uint64_t duration = random_duration();

    if (may_pause(host, duration))
        host_pause(host, duration, one_in(2));
}

static void stall_thread(struct host *host)
{
    unsigned thread = random_below(setup.workers + 1);
    uint64_t duration = random_duration();

    /* The workers may keep the connections alive meanwhile. */
    if (!thread && !run.blinds)
        duration = min_u64(duration, label_lease_for(setup.remote.keep_alive));
    /* Without a label, nothing stops a host that cannot ask for a report. */
    if ((thread && setup.label == FIRST_LABEL_ABSENT) || !may_pause(host, duration))
        return;
    trace("host %u: thread %u stalls for %" PRIu64 " ms", host->number, thread, duration / MSEC);
    thread_stall(thread ? host->loops->workers[thread - 1] : host->loops->control, duration);
}

static void mend_target(struct event *event)
{
    event_cancel(event);
    target.down = false;
    target.media_errors = 0;
    target_freeze(false);
}

static void trouble_target(struct host *host)
{
    (void)host;
    if (run.target.position)
        return;
    event_after(&run.target, random_scale(MSEC, target_hold() / 4));
    if (run.blinds && one_in(2))
        target_freeze(true);
    else if (run.blinds && one_in(2))
        target.media_errors = 1 + random_below(4);
    else if (setup.label == FIRST_LABEL_ABSENT)
        return; /* the reservation is all that it has */
    else if (one_in(2))
        target_forget_reservation();
    else
        world_crash_target();
}

static void blind(struct host *host)
{
    unsigned port = any_port(host);

    if (!run.blinds)
        cut_off(host);
    else if (one_in(2) && begin_outage(port, random_duration()))
        target_set_ana(port, ANA_INACCESSIBLE);
    else if (begin_outage(port, random_scale(MSEC, target_hold() / 4)))
        network_kill_queue(port, (uint16_t)(1 + random_below(setup.workers)));
}

static void inflict(struct host *host)
{
    static void (*const faults[])(struct host * host) = {
        die, die, suspend, suspend, stall_thread, cut_off, break_queue, blind, trouble_target};

    faults[random_below(ARRAY_SIZE(faults))](host);
}

static void set_trap(unsigned within)
{
    target.trap.changes_only = one_in(2);
    target.trap.countdown = 1 + random_below(target.trap.changes_only ? 10 : within);
    target.trap.straggle = one_in(2) ? 0 : random_scale(MSEC, longest_straggle());
}

static void spring(struct event *event)
{
    (void)event;
    host_note(&hosts[target.trap.host]);
    inflict(&hosts[target.trap.host]);
    if (one_in(3))
        host_claim(other_than(&hosts[target.trap.host]), one_in(3));
    if (one_in(4))
        set_trap(16);
}

/* Leaves writes in the backend. Others to the same blocks then go into the journal. */
static void straggle(void)
{
    target.stragglers = 1 + random_below(2);
    target.straggle = one_in(2) ? longest_straggle() : random_scale(10 * MSEC, longest_straggle());
    workload_run(random_between(4, 12));
    if (one_in(3))
        set_trap(24);
    world_run(random_scale(200 * USEC, 20 * MSEC));
    target.stragglers = 0;
}

/* The operator */

static void claim(struct host *host, bool force)
{
    host_claim(host, force);
    if (setup.hosts > 2 && one_in(3)) {
        world_run(one_in(2) ? random_scale(USEC, 2 * MSEC) : random_duration());
        host_claim(other_than(host), force);
    }
    if (one_in(2))
        set_trap(one_in(2) ? 24 : 80);
}

static void stop(struct host *host, enum label_farewell farewell)
{
    host->restart_delay = farewell == LABEL_KEEP ? random_duration() : NEVER;
    host_stop(host, farewell);
    if (one_in(3))
        set_trap(16);
}

static bool none_is_claiming(void)
{
    each_host (host)
        if (host_is_claiming(host))
            return false;
    return true;
}

/* With a few requests now and then, for an owner that does not know yet. */
static void pass_time(uint64_t duration, bool (*until)(void))
{
    /* Steady I/O keeps an association alive, even with no keep-alive sent. */
    uint64_t gap = one_in(4) ? setup.remote.keep_alive : duration / 2 + MSEC;

    for (uint64_t end = sim_now() + duration; sim_now() < end;) {
        workload_run(random_between(1, 3));
        if (one_in(4))
            host_note(mostly_the_owner());
        if (world_run_until(until, min_u64(end - sim_now(), random_between(MSEC, gap))))
            return;
    }
}

static bool none_is_moving(void)
{
    each_host (host)
        if (host->moving && host->state != DAEMON_DOWN)
            return false;
    return true;
}

/* Or finishes what an earlier owner began. Returns at any moment of the move. */
static void grow(struct host *host)
{
    if (run.growths && (target.size == label_needs_namespace(setup.size) || one_in(2))) {
        run.growths--;
        node_grow(&target, target.size + random_between(1, 12) * MIB / 2);
        world_run(random_scale(100 * USEC, SEC));
    }
    if (one_in(2))
        pass_time(takeover_time(), none_is_moving);
    if (one_in(3)) {
        host_claim(other_than(host), true);
        world_run(random_scale(10 * USEC, 100 * MSEC));
    }
    host_grow(host);
    if (one_in(4))
        straggle();
    if (!one_in(3)) {
        set_trap(48);
        target.trap.countdown += random_below(20);
    }
    for (unsigned notes = random_below(8); notes > 0; notes--) {
        world_run(random_scale(10 * USEC, MSEC));
        host_note(host);
    }
    pass_time(one_in(2) ? random_duration() : 3 * takeover_time(), none_is_moving);
}

static void take_step(void)
{
    struct host *host = mostly_the_owner();

    if (run.grows && hosts_owning() && !one_in(4))
        grow(host);
    if (!one_in(3))
        straggle();
    switch (random_below(6)) {
    case 0:
        stop(host, LABEL_RELEASE);
        world_run(random_scale(100 * USEC, 2 * SEC));
        claim(other_than(host), false);
        break;
    case 1:
        if (one_in(2))
            stop(host, random_below(LABEL_RELEASE));
        else
            inflict(host);
        world_run(random_scale(100 * USEC, SEC));
        claim(any_host(), false);
        break;
    case 2:
        claim(other_than(host), true);
        world_run(random_scale(100 * USEC, takeover_time()));
        straggle();
        inflict(mostly_the_owner());
        break;
    default:
        if (!one_in(6))
            inflict(host);
        claim(other_than(host), true);
    }
    pass_time(one_in(4) ? random_duration() : 3 * takeover_time(), none_is_claiming);
    workload_run(random_between(4, 12));
    world_run(random_scale(200 * USEC, 10 * MSEC));
    world_check_remote();
}

/* The end */

static void end_faults(void)
{
    trace("the faults have stopped");
    target.trap.countdown = 0;
    event_cancel(&target.trap.event);
    mend_target(&run.target);
    for (unsigned port = 0; port < PORTS_MAX; port++)
        if (run.ports[port].event.position)
            mend_port(&run.ports[port].event);
    workload_run(0);
    each_host (host) {
        host->restart_delay = NEVER;
        event_cancel(&host->restart);
    }
    if (thread_stalls_end() > sim_now())
        world_run(thread_stalls_end() - sim_now());
}

static bool is_at_rest(void)
{
    each_host (host)
        if (host->state == DAEMON_STOPPING || host->restart.position)
            return false;
    return none_is_claiming() && hosts_owning() <= 1;
}

static bool is_taken(void)
{
    return is_at_rest() && latest_owner && host_owns(latest_owner) &&
           latest_owner->state == DAEMON_SERVING;
}

static bool all_are_down(void)
{
    each_host (host)
        if (host->state != DAEMON_DOWN)
            return false;
    return true;
}

static bool none_is_stopping(void)
{
    each_host (host)
        if (host->state == DAEMON_STOPPING)
            return false;
    return true;
}

/* A claim that was left by a host that has died since deposes the owner at its next reading. */
static bool owner_is_sure(void)
{
    const struct label_contents *label = tail_label(false);

    return is_taken() && label->head.claim.epoch <= label->record.epoch &&
           label->head.confirmation.epoch <= label->record.epoch &&
           (!target.holder || host_has_reservation(latest_owner));
}

/* A copy of the owner's whole machine boots beside it. */
static void boot_twin(struct host *twin)
{
    const struct host *owner = latest_owner;

    world_run(target_hold()); /* a dead taker's claim may yet land */
    if (!owner_is_sure() || (twin->state != DAEMON_DOWN && !remote_is_quiet(twin->remote)))
        return;
    twin->restart_delay = NEVER;
    host_die(twin, DEATH_POWER_LOSS);
    twin->has_device = false;
    twin->owner.identity = owner->owner.identity;
    owner_reboot(&twin->owner);
    host_claim(twin, false);
    workload_run(10);
    world_await(is_at_rest, RECOVERY_LIMIT, "a clone to give up");
    if (latest_owner != owner || !host_owns(owner))
        sim_fail("a clone has taken the volume from a healthy owner");
    tallies[TALLY_TWIN] += twin->owner.status.twin;
}

static void read_everything(void)
{
    for (uint64_t at = 0; at < workload.span; at += setup_max_transfer())
        while (!workload_issue_on(latest_owner->number, IO_READ, 0, at,
                                  (uint32_t)min_u64(setup_max_transfer(), workload.span - at)))
            world_run(10 * MSEC);
    world_await(workload_is_idle, RECOVERY_LIMIT, "reads");
}

static void drop_devices_of_the_dead(void)
{
    each_host (host) {
        if (host->state == DAEMON_DOWN) {
            host->has_device = false;
            workload_abandon(host->number);
        }
    }
}

/* Again and again, since the owner may not have heard of the namespace's size yet. */
static bool is_grown_or_contested(void)
{
    host_grow(latest_owner);
    return tail_label(true)->record.data_size == label_place_in(target.size).offset ||
           !owner_is_sure();
}

static void finish_growing(void)
{
    world_await(is_grown_or_contested, RECOVERY_LIMIT, "the data to get all the room");
    world_await(none_is_moving, RECOVERY_LIMIT, "the last move of the label");
}

static void finish(void)
{
    end_faults();
    world_await(none_is_stopping, RECOVERY_LIMIT, "the stops to end");
    drop_devices_of_the_dead();
    world_await(is_at_rest, RECOVERY_LIMIT, "the claims to end");
    if (!owner_is_sure()) {
        struct host *taker = any_host();

        world_run(target_hold()); /* for the last of the late writes */
        world_await(is_at_rest, RECOVERY_LIMIT, "the claims to end");
        if (!owner_is_sure() && host_owns(taker))
            taker = other_than(taker);
        host_claim(taker, true);
        if (one_in(2))
            host_claim(other_than(taker), true);
        world_await(is_taken, RECOVERY_LIMIT, "one host to get the volume");
    }
    each_host (host)
        host->restart_delay = NEVER;
    read_everything();
    world_check_remote();
}

static struct setup ownership_setup(uint64_t seed)
{
    struct setup made = setup_shared();

    scheduler_reset(~seed);
    made.seed = seed;
    made.hosts = 2 + random_below(2);
    made.block_size = one_in(16) ? 512 : 4096;
    made.buffer_size = 32 * KIB;
    made.workers = one_in(3) ? 2 : 1;
    made.depth = 2 + random_below(2);
    made.ports = 1 + random_below(2);
    setup_vary_buffers(&made);
    made.notices_silence = one_in(2);
    random_target(&made.target);
    if (made.target.reservations && one_in(8))
        made.label = FIRST_LABEL_ABSENT;
    made.remote.keep_alive = one_in(4) ? 2 * SEC : SEC;
    made.remote.quiesce_time = random_between(1, 4) * SEC / 2;
    made.remote.retry_floor = one_in(10) ? NEVER : 2 * MSEC;
    made.remote.no_path_timeout = made.volume.no_path_timeout = NEVER;
    return made;
}

/* A copy of the state directory brings the token along, and one of /etc the host ID. */
static void vary_identities(void)
{
    struct label_host *copy = &hosts[1].owner.identity;

    if (one_in(4))
        memcpy(copy->token, hosts[0].owner.identity.token, sizeof(copy->token));
    if (one_in(8) && setup.label == FIRST_LABEL_MADE)
        memcpy(copy->hostid, hosts[0].owner.identity.hostid, sizeof(copy->hostid));
}

uint64_t ownership_run(uint64_t seed)
{
    struct setup made = ownership_setup(seed);
    uint64_t digest;

    world_create(&made);
    memset(&run, 0, sizeof(run));
    run.blinds = setup.label == FIRST_LABEL_MADE && one_in(3);
    if (!run.blinds) /* a smaller queue keeps no entry from such writes */
        setup.target.queue_entries = (uint16_t)max_u64(setup.target.queue_entries, 7);
    run.grows = setup.label == FIRST_LABEL_MADE && one_in(3);
    run.growths = TAIL_GROWTHS;
    run.target.fire = mend_target;
    target.trap.event.fire = spring;
    target_vary_dialect();
    vary_identities();
    trace("seed %" PRIu64 ": %u hosts, %u workers, %u ports each, blocks of %" PRIu32
          ", first label %d, %sreservations, hold %" PRIu64 " ms, takeover %" PRIu64 " ms%s",
          seed, setup.hosts, setup.workers, setup.ports, setup.block_size, setup.label,
          setup.target.reservations ? "" : "no ", target_hold() / MSEC, takeover_time() / MSEC,
          run.blinds ? ", blinding" : "");
    workload.span = SPAN_BLOCKS * (uint64_t)setup.block_size;
    workload.largest = (uint32_t)min_u64(setup_max_transfer(), 4 * (uint64_t)setup.block_size);
    each_host (host)
        host->quiet = one_in(2);
    claim(any_host(), false);
    pass_time(3 * takeover_time(), none_is_claiming);
    for (unsigned steps = 1 + random_below(4); steps > 0; steps--)
        take_step();
    finish();
    if (run.grows)
        finish_growing();
    if (setup.label == FIRST_LABEL_MADE && one_in(16))
        boot_twin(other_than(latest_owner));
    if (one_in(4)) {
        each_host (host)
            host_stop(host, LABEL_RELEASE);
        world_await(all_are_down, RECOVERY_LIMIT, "the hosts to stop");
        world_check_remote();
    }
    digest = sim_digest();
    world_destroy();
    return digest;
}
