/*
 * mirror init. The steps are ordered so that a crash after any of them is understood: an old
 * mirror is retired, on record; the metadata is blanked; the record says "starting"; the engine
 * writes the metadata, and only then copies; the record says "mirrored".
 */
#include "agent/mirror/init.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PEEK_TIMEOUT (10 * SEC) /* beyond the hold of any fence */

static void released(void *context)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;

    init_answer(init);
    free(init->ends);
    free(init);
    keeper_end(keeper);
}

static void finish(struct init *init)
{
    keeper_release(init->keeper, init->plan.disk, init->plan.store, released, init);
}

static void undone(void *context, const struct cause *cause)
{
    struct init *init = context;

    /* The next start may find this init on record and copy over the remote: keep that unused. */
    if (cause && init->plan.source == SIDE_LOCAL)
        keeper_refuse(init->keeper, cause);
    else if (cause)
        init->keeper->record_unsaved = true;
    finish(init);
}

static void fail(struct init *init, const struct cause *cause)
{
    struct keeper *keeper = init->keeper;

    init->cause = *cause;
    init->result = -ECANCELED;
    if (init->recorded && !init->recovering)
        saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, undone,
                        init);
    else
        finish(init);
}

static void step_done(void *context, const struct cause *cause)
{
    static const struct cause stopping = {-ESHUTDOWN, "the volume is stopping"};
    struct init *init = context;

    if (cause)
        fail(init, cause);
    else if (!*init->next)
        finish(init);
    else if (init->keeper->stopping)
        fail(init, &stopping);
    else
        (*init->next++)(init);
}

static void blocking_work(struct job *job)
{
    struct init *init = container_of(job, struct init, job);

    init->result = init->blocking(init);
}

static void blocking_done(struct task *task)
{
    struct init *init = container_of(task, struct init, job.done);

    step_done(init, init->result < 0 ? &init->cause : NULL);
}

static void offload(struct init *init, int (*blocking)(struct init *init))
{
    init->blocking = blocking;
    loop_offload(init->keeper->control, &init->job, blocking_work, blocking_done);
}

static int inspect_blocking(struct init *init)
{
    return plan_inspect(&init->plan, &init->cause);
}

static void inspect(struct init *init)
{
    offload(init, inspect_blocking);
}

static void peeked(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (cause)
        cause_set(&init->cause, cause->error, "cannot see what the remote holds: %s", cause->text);
    step_done(init, cause ? &init->cause : NULL);
}

static void peek(struct init *init, uint64_t offset, char *data)
{
    struct remote_status remote;
    struct cause cause;
    int r = -ENOMEM;

    remote_status(init->keeper->remote, &remote);
    if (data)
        r = volume_peek_remote(init->keeper->volume, offset, init->end_size, data,
                               PEEK_TIMEOUT + (remote.fenced_bytes ? remote.hold : 0), peeked,
                               init);
    if (r < 0) {
        cause_set(&cause, r, "%s", strerror(-r));
        peeked(init, &cause);
    }
}

static void peek_head(struct init *init)
{
    init->end_size = min_u64(PEEK_SIZE, init->plan.remote_size);
    init->ends = malloc(2 * init->end_size);
    peek(init, 0, init->ends);
}

static void peek_tail(struct init *init)
{
    peek(init, init->plan.remote_size - init->end_size, init->ends + init->end_size);
}

static int inspect_remote_blocking(struct init *init)
{
    return plan_inspect_remote(&init->plan, init->ends, init->ends + init->end_size, init->end_size,
                               &init->cause);
}

static void inspect_remote(struct init *init)
{
    offload(init, inspect_remote_blocking);
}

static void confirm(struct init *init)
{
    struct init_plan *plan = &init->plan;

    if (plan->source == SIDE_LOCAL && !*plan->destination_holds && init->keeper->record.exported)
        snprintf(plan->destination_holds, sizeof(plan->destination_holds),
                 "data that this volume has served");
    if (init->dry_run)
        finish(init);
    else
        step_done(init, init_check_force(init, &init->cause) < 0 ? &init->cause : NULL);
}

/* Not sooner: when the offer returns, so does a detached device, which a refusal must not cause. */
static void withhold(struct init *init)
{
    static const struct cause exported = {
        -EBUSY, "the volume was exported meanwhile; detach it, and try again"};
    bool absent = keeper_device_use(init->keeper) == DEVICE_ABSENT;

    if (absent)
        keeper_begin(init->keeper, ACTIVITY_ADOPTING);
    step_done(init, absent ? NULL : &exported);
}

static int create_store_blocking(struct init *init)
{
    return plan_create_store(&init->plan, &init->cause);
}

static void create_store(struct init *init)
{
    offload(init, create_store_blocking);
}

static void old_released(void *context)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;

    keeper->record_unsaved = true; /* for a later try, should this one fail */
    saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, step_done,
                    init);
}

static void old_retired(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;

    if (cause) {
        step_done(init, cause);
        return;
    }
    keeper_mark_retired(keeper);
    if (init->plan.reuses_store)
        init->plan.store = keeper->store;
    keeper_release(keeper, keeper->disk, init->plan.reuses_store ? NULL : keeper->store,
                   old_released, init);
    keeper->disk = NULL;
    keeper->store = NULL;
}

static void retire_old(struct init *init)
{
    struct keeper *keeper = init->keeper;

    if (keeper->state == KEEPER_MIRRORED) {
        if (mirror_retire(keeper->volume, old_retired, init, &init->cause) < 0)
            step_done(init, &init->cause);
    } else if (keeper->record_unsaved) {
        /* Until the record says that the last mirror has ended, only its metadata does. */
        old_released(init);
    } else {
        step_done(init, NULL);
    }
}

static int blank_store_blocking(struct init *init)
{
    return plan_blank_store(&init->plan, &init->cause);
}

static void blank_store(struct init *init)
{
    offload(init, blank_store_blocking);
}

static void record_start(struct init *init)
{
    const struct init_plan *plan = &init->plan;
    struct mirror_record *record = &init->record;

    record->state = init->recovering ? RECORD_RECOVERING : RECORD_STARTING;
    record->exported = init->keeper->record.exported;
    record->size = plan->size;
    record->block_size = plan->block_size;
    record->source = plan->source;
    memcpy(record->disk, plan->site.disk, sizeof(record->disk));
    memcpy(record->disk_id, disk_info(plan->disk)->identity, sizeof(record->disk_id));
    memcpy(record->metadata, plan->site.metadata, sizeof(record->metadata));
    init->recorded = true;
    saver_save_json(init->keeper->saver, record_to_json(record), RECORD_VERSION, step_done, init);
}

static void mirrored_saved(void *context, const struct cause *cause)
{
    struct init *init = context;

    /* The mirror runs either way: "starting" with valid metadata means the same. */
    init->keeper->record_unsaved = cause != NULL;
    step_done(init, NULL);
}

static void engine_started(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;
    struct mirror_status status;

    /* An init that a stop overtook may still reach the metadata, so it stays on record too. */
    if (mirror_status(keeper->volume, &status)) {
        keeper->disk = init->plan.disk;
        keeper->store = init->plan.store;
        init->plan.disk = NULL;
        init->plan.store = NULL;
        init->recorded = false;
    }
    if (cause) {
        step_done(init, cause);
        return;
    }
    keeper->record = init->record;
    keeper->record.state = RECORD_MIRRORED;
    keeper_require_size(keeper);
    keeper_set_state(keeper, KEEPER_MIRRORED);
    keeper->served = init->plan.source == SIDE_REMOTE;
    saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, mirrored_saved,
                    init);
}

static void start_engine(struct init *init)
{
    const struct init_plan *plan = &init->plan;
    struct mirror_binding binding = {
        .remote_id = plan->site.remote_id,
        .size = plan->size,
        .block_size = plan->block_size,
    };

    memcpy(binding.local_id, init->record.disk_id, sizeof(binding.local_id));
    if (mirror_init(init->keeper->volume, disk_copy(plan->disk), plan->store, &binding,
                    plan->source, engine_started, init, &init->cause) < 0)
        step_done(init, &init->cause);
}

static step_fn *const from_remote[] = {
    inspect, confirm, create_store, retire_old, blank_store, record_start, start_engine, NULL,
};

static step_fn *const from_local[] = {
    inspect,      peek_head,  peek_tail,   inspect_remote, confirm,      withhold,
    create_store, retire_old, blank_store, record_start,   start_engine, NULL,
};

/* The record comes first here: damaged metadata may be all that says the remote is in doubt. */
static step_fn *const recovery[] = {
    inspect, record_start, create_store, blank_store, start_engine, NULL,
};

struct init *init_new(struct keeper *keeper, struct call *call, enum side source)
{
    const struct remote_disk *seen = remote_disk(keeper->remote);
    struct init *init = calloc(1, sizeof(*init));

    if (!init) {
        call_fail(call, "out of memory");
        return NULL;
    }
    init->keeper = keeper;
    init->call = call;
    init->plan.site = keeper->site;
    init->plan.source = source;
    init->plan.remote_size = max_u64(keeper->remote_disk.size, seen ? seen->size : 0);
    init->plan.remote_block_size = keeper->remote_disk.block_size;
    init->plan.current_disk = keeper->disk;
    init->plan.current_store = keeper->store;
    keeper_geometry(keeper, &init->plan.size, &init->plan.block_size);
    return init;
}

void init_run(struct init *init)
{
    keeper_begin(init->keeper, ACTIVITY_COMMAND);
    if (init->recovering)
        init->next = recovery;
    else
        init->next = init->plan.source == SIDE_LOCAL ? from_local : from_remote;
    step_done(init, NULL);
}
