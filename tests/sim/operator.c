#include "tests/sim/operator.h"

#include <inttypes.h>

#include "tests/sim/local_disk.h"
#include "tests/sim/report.h"
#include "tests/sim/store.h"
#include "tests/sim/target.h"

static struct mirror_status before_verify;
static uint64_t verify_began;

static bool begin(const char *command)
{
    if (agent.state != DAEMON_SERVING)
        return false;
    trace("operator: %s", command);
    thread_enter(agent.loops->control);
    return true;
}

static bool begin_on_mirror(const char *command, struct mirror_status *status)
{
    return agent.state == DAEMON_SERVING && !agent.mirror_busy &&
           mirror_status(agent.volume, status) && begin(command);
}

static bool end(int error, const struct cause *cause)
{
    if (error && !cause->text[0])
        sim_fail("a command was refused without a reason");
    if (error)
        trace("operator: refused: %s", cause->text);
    thread_leave();
    return !error;
}

bool operator_drain(unsigned port, bool drained)
{
    if (!agent.paths[port] || !begin(drained ? "drain" : "restore"))
        return false;
    tallies[TALLY_DRAIN] += drained;
    agent.config[port].drained = drained;
    path_set_drained(agent.paths[port], drained);
    return end(0, NULL);
}

bool operator_set_priority(unsigned port, unsigned priority)
{
    if (!agent.paths[port] || !begin("priority"))
        return false;
    tallies[TALLY_PRIORITY]++;
    agent.config[port].priority = priority;
    path_set_priority(agent.paths[port], priority);
    return end(0, NULL);
}

bool operator_remove_path(unsigned port)
{
    struct path *path = agent.paths[port];

    if (!path || !begin("remove a path"))
        return false;
    tallies[TALLY_PATH_REMOVED]++;
    agent.config[port].removed = true;
    agent.paths[port] = NULL;
    path_remove(path);
    return end(0, NULL);
}

bool operator_add_path(unsigned port)
{
    if (agent.paths[port] || !begin("add a path"))
        return false;
    tallies[TALLY_PATH_ADDED]++;
    agent.config[port].removed = false;
    daemon_add_path(port);
    return end(0, NULL);
}

bool operator_init_mirror(void)
{
    if (agent.local_missing || !local_disk_is_idle() || !begin("mirror init"))
        return false;
    daemon_init_mirror(SIDE_REMOTE);
    return end(0, NULL);
}

static void finished(void *context, const struct cause *cause)
{
    thread_expect(agent.loops->control, "a mirror command's callback");
    trace("operator: %s: %s", (const char *)context, cause ? cause->text : "done");
}

static void verified(void *context, const struct cause *cause)
{
    struct mirror_status after;

    finished(context, cause);
    if (cause || !mirror_status(agent.volume, &after))
        return;
    tallies[TALLY_VERIFY]++;
    if (before_verify.complete == BOTH_SIDES && after.complete == BOTH_SIDES &&
        before_verify.demotions[SIDE_LOCAL] == after.demotions[SIDE_LOCAL] &&
        before_verify.demotions[SIDE_REMOTE] == after.demotions[SIDE_REMOTE] &&
        max_u64(target.last_error, max_u64(local_disk.last_error, store.last_error)) <
            verify_began &&
        second_target.last_error < verify_began && !target.rotten && after.verify.differing_bytes)
        sim_fail("verify finds that complete copies differ at block %" PRIu64,
                 after.verify.first_difference / setup.block_size);
}

bool operator_verify(bool repair)
{
    struct mirror_status status;
    struct cause cause = {0};
    enum side source;
    int error;

    if (!begin_on_mirror("verify", &status))
        return false;
    source = status.complete & SIDE_BIT(SIDE_LOCAL) ? SIDE_LOCAL : SIDE_REMOTE;
    if (agent.needs_verify && one_in(2))
        source = first_side(status.complete);
    error = mirror_verify(agent.volume, repair, source, verified, "verify", &cause);
    if (!error) {
        before_verify = status;
        verify_began = sim_now();
    }
    return end(error, &cause);
}

bool operator_rollback(void)
{
    struct mirror_status status;
    struct cause cause = {0};

    return begin_on_mirror("rollback", &status) &&
           end(mirror_rollback(agent.volume, finished, "rollback", &cause), &cause);
}

bool operator_rollforward(void)
{
    struct mirror_status status;
    struct cause cause = {0};

    return begin_on_mirror("rollforward", &status) &&
           end(mirror_rollforward(agent.volume, finished, "rollforward", &cause), &cause);
}

bool operator_accept(enum side side)
{
    struct cause cause = {0};

    trace("operator: accept %s", side_name(side));
    thread_enter(agent.loops->control);
    return end(mirror_accept(agent.volume, side, finished, "accept", &cause), &cause);
}

bool operator_answer(void)
{
    struct mirror_status status;

    if (!agent.volume || !mirror_status(agent.volume, &status) ||
        !(status.differs || status.changed))
        return false;
    if (!agent.lost_track && !target.rotten)
        sim_fail("the operator is asked about nvpath's own writes: %s", status.reason);
    tallies[TALLY_QUESTION]++;
    return operator_accept(first_side(status.complete));
}

bool operator_grow(uint64_t size)
{
    struct mirror_status status;
    bool begun;

    if (!begin_on_mirror("grow", &status))
        return false;
    begun = daemon_grow(size);
    thread_leave();
    return begun;
}

static void retired(void *context, const struct cause *cause)
{
    finished(context, cause);
    agent.mirror_busy = false;
    if (cause)
        return;
    tallies[TALLY_RETIRE]++;
    if (store_has_mirror() || !local_disk_is_idle())
        sim_fail("a retired mirror is still on record, or still uses its disk");
}

bool operator_retire(void)
{
    struct mirror_status status;
    struct cause cause = {0};
    int error;

    if (!begin_on_mirror("retire", &status))
        return false;
    error = mirror_retire(agent.volume, retired, "retire", &cause);
    agent.mirror_busy = !error;
    return end(error, &cause);
}

static bool begin_on_label(const char *command, enum label_state state)
{
    return agent.owner.status.state == state && !agent.owner.status.busy && begin(command);
}

static void label_added(void *context, const struct cause *cause)
{
    (void)context;
    finished("label add", cause);
    tallies[TALLY_LABEL_ADDED] += !cause;
}

bool operator_add_label(void)
{
    if (!begin_on_label("label add", LABEL_ABSENT))
        return false;
    owner_acquire(&agent.owner,
                  (struct label_goal){.claim = true,
                                      .in_use = true,
                                      .making = LABEL_MAKE_BEYOND,
                                      .data_size = setup.size,
                                      .erase = true},
                  label_added);
    return end(0, NULL);
}

static void label_removed(void *context, const struct cause *cause)
{
    (void)context;
    finished("label remove", cause);
    agent.owner.removing = cause != NULL;
    tallies[TALLY_LABEL_REMOVED] += !cause;
}

bool operator_remove_label(void)
{
    if (!begin_on_label("label remove", LABEL_OWNED))
        return false;
    agent.owner.removing = agent.owner.status.busy = true;
    agent.owner.known_offset = 0;
    label_remove(agent.owner.label, label_removed, NULL);
    return end(0, NULL);
}

bool operator_set_mode(bool behind)
{
    if (!begin(behind ? "mirror-mode = behind" : "mirror-mode = sync"))
        return false;
    tallies[TALLY_MODE_CHANGE] += setup.volume.behind != behind;
    setup.volume.behind = behind;
    volume_configure(agent.volume, &setup.volume);
    return end(0, NULL);
}

void operator_return_local(void)
{
    agent.local_missing = false;
    if (agent.state != DAEMON_STARTING && agent.state != DAEMON_SERVING)
        return;
    thread_enter(agent.loops->control);
    daemon_find_local();
    thread_leave();
}
