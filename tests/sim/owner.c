#include "tests/sim/owner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/sim/report.h"
#include "tests/sim/scheduler.h"
#include "tests/sim/target.h"

static const char *const state_names[LABEL_STATES] = {
    "unknown", "claiming", "absent", "owned",   "read-only", "unclaimed",
    "foreign", "damaged",  "newer",  "missing", "lost"};

void owner_init(struct owner *owner, unsigned host)
{
    uint8_t id = (uint8_t)(host + 1);

    *owner = (struct owner){
        .host = host,
        .identity = {.token = {id}, .machine = {id}, .boot = {id}, .hostid = {id}},
    };
    snprintf(owner->identity.name, sizeof(owner->identity.name), "host%u", host);
}

struct host_identity owner_nvme_identity(const struct owner *owner)
{
    struct host_identity identity = {.nqn = "nqn.2025-01.example.sim:host"};

    memcpy(identity.id, owner->identity.hostid, sizeof(identity.id));
    return identity;
}

void owner_forget_session(struct owner *owner)
{
    owner->session = (struct label_session){0};
}

void owner_reboot(struct owner *owner)
{
    uint64_t boot = random_between(1, NEVER - 1);

    memcpy(owner->identity.boot + 1, &boot, sizeof(boot));
    owner->booted = host_now(owner->host);
    owner_forget_session(owner);
}

static void follow(struct owner *owner)
{
    struct label_status *status = &owner->status;
    enum label_state before = status->state;

    label_status(owner->label, status);
    if (status->state != before) {
        trace("host %u: label %s, epoch %" PRIu64 ", %" PRIu64 " bytes in the journal; %s",
              owner->host, state_names[status->state], status->record.epoch, status->journal_bytes,
              status->trouble.error ? status->trouble.text : "no trouble");
        tallies[TALLY_TURNED_AWAY] += status->state == LABEL_FOREIGN;
        tallies[TALLY_DEPOSED] += status->state == LABEL_LOST;
    }
    if (status->record.kind && !owner->removing)
        owner->known_offset = status->offset;
    if (status->state == LABEL_ABSENT && !status->busy)
        owner->known_offset = 0;
}

static void on_changed(void *context)
{
    struct owner *owner = context;

    follow(owner);
    if (owner->changed)
        owner->changed(owner);
}

static void on_settled(void *context)
{
    struct owner *owner = context;

    follow(owner);
    tallies[TALLY_JOURNAL_INHERITED] += owner->status.journal_bytes > 0;
    if (!setup.hosts && owner->status.record.kind &&
        (setup.room ? owner->status.record.data_size > setup.room
                    : owner->status.record.data_size != setup.size))
        sim_fail("the label has the wrong size");
    if (owner->settled)
        owner->settled(owner);
}

static void on_note(void *context, const char *text)
{
    trace("host %u: label: %s", ((struct owner *)context)->host, text);
}

void owner_create(struct owner *owner, const struct loops *loops, struct buffer_arena *arena,
                  struct remote *remote)
{
    static const struct label_events events = {on_changed, on_settled, on_note};
    const struct label_params params = {loops, arena, remote, &events, owner};

    owner->removing = false;
    if (label_create(&params, &owner->label))
        sim_fail("the label could not be created");
    label_configure(owner->label, setup.remote.keep_alive);
}

void owner_open(struct owner *owner, const struct remote_disk *disk)
{
    const struct label_binding binding = {
        .disk = *disk,
        .host = owner->identity,
        .session = &owner->session,
        .booted = owner->booted,
        .known_offset = owner->known_offset,
        .search_from = setup.hosts ? 0 : setup.size,
        .reserve = true,
    };

    label_open(owner->label, &binding);
}

void owner_acquire(struct owner *owner, struct label_goal goal, label_done_fn *done)
{
    trace("host %u: %s%s", owner->host,
          goal.force   ? "takeover"
          : goal.claim ? "claim"
                       : "look",
          goal.in_use ? ", in use" : "");
    label_acquire(owner->label, &goal, done, owner);
    follow(owner);
}

void owner_stop(struct owner *owner, enum label_farewell farewell, label_done_fn *done)
{
    static const char *const names[] = {"keep", "drain", "release"};

    trace("host %u: label stops: %s", owner->host, names[farewell]);
    label_stop(owner->label, farewell,
               label_takeover_time(label_lease_for(setup.remote.keep_alive), target_hold()), done,
               owner);
}

void owner_end(struct owner *owner, bool orderly)
{
    struct label_status status;

    if (!owner->label)
        return;
    label_status(owner->label, &status);
    tallies[TALLY_JOURNAL_WRITE] += status.journal_writes;
    tallies[TALLY_JOURNAL_WAIT] += status.journal_waits;
    if (orderly)
        label_free(owner->label);
    owner->label = NULL;
    owner->status = (struct label_status){0};
}
