/*
 * mirror init. The steps are ordered so that a crash after any of them is understood: an old
 * mirror is retired, on record; the metadata is blanked; the record says "starting"; the engine
 * writes the metadata, and only then copies; the record says "mirrored".
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/mirror/internal.h"
#include "agent/mirror/plan.h"
#include "agent/telemetry/log.h"

#define PEEK_TIMEOUT (10 * SEC) /* beyond the hold of any fence */
#define SUMMARY_MAX (2 * PATH_MAX + 1024)

struct init;

/* Each ends by calling step_done() once, possibly at once. */
typedef void step_fn(struct init *init);

struct init {
    struct keeper *keeper;
    struct call *call;
    step_fn *const *next;
    bool dry_run;
    bool force;
    bool recovering;
    bool recorded; /* the file may say that this init has begun */
    struct init_plan plan;
    struct mirror_record lost;
    struct mirror_record record;
    char *ends; /* of the remote */
    size_t end_size;

    struct job job;
    int (*blocking)(struct init *init);
    int result;
    struct cause cause;
};

static const char *destination_name(const struct init *init)
{
    return init->plan.source == SIDE_LOCAL ? "the remote" : init->plan.site.disk;
}

static bool needs_force(const struct init *init)
{
    return *init->plan.destination_holds || *init->plan.store_holds;
}

static void summarise(const struct init *init, const char *verb, char *text)
{
    const struct init_plan *plan = &init->plan;
    char size[SIZE_TEXT_MAX];
    int length = snprintf(text, SUMMARY_MAX, "%s %s of %s (%s) with %s", verb,
                          size_text(plan->size, size), destination_name(init),
                          *plan->destination_holds ? plan->destination_holds : "no signature",
                          plan->source == SIDE_LOCAL ? plan->site.disk : "the remote");

    if (*plan->store_holds)
        snprintf(text + length, SUMMARY_MAX - (size_t)length, ", and %.400s (%s) with metadata",
                 site_metadata_path(&plan->site, plan->site.metadata), plan->store_holds);
}

static json_object *describe(const struct init *init)
{
    const struct init_plan *plan = &init->plan;
    json_object *fields = json_object_new_object();

    field_add_flag(fields, "dry_run", init->dry_run);
    field_add_text(fields, "from", side_name(plan->source));
    field_add_text(fields, "disk", plan->site.disk);
    field_add_number(fields, "size", plan->size);
    field_add_number(fields, "block_size", plan->block_size);
    field_add_text(fields, "overwrites", plan->destination_holds);
    field_add_flag(fields, "needs_force", needs_force(init));
    return fields;
}

static void answer(struct init *init)
{
    struct keeper *keeper = init->keeper;
    char summary[SUMMARY_MAX];

    if (init->result < 0) {
        call_fail(init->call, "%s", init->cause.text);
    } else if (init->dry_run) {
        summarise(init, "This would overwrite", summary);
        call_succeed(init->call, describe(init), "%s.%s%s Nothing was changed", summary,
                     init->plan.current_store ? " The present mirror would be retired first." : "",
                     needs_force(init) ? " That needs --force." : "");
    } else {
        summarise(init, "Overwriting", summary);
        log_event(LOG_EVENT_NOTE, keeper->name, NULL, "%s", summary);
        call_succeed(init->call, describe(init),
                     "%s. The volume can be used meanwhile; `nvpathctl wait %s in-sync` waits for "
                     "the end%s",
                     summary, keeper->name,
                     disk_info(keeper->disk)->weak_identity
                         ? ". The disk has no serial number, so another one in its place would "
                           "not be told from it"
                         : "");
    }
}

static void released(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;

    (void)cause;
    answer(init);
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
    char summary[SUMMARY_MAX];

    if (plan->source == SIDE_LOCAL && !*plan->destination_holds && init->keeper->record.exported)
        snprintf(plan->destination_holds, sizeof(plan->destination_holds),
                 "data that this volume has served");
    if (init->dry_run) {
        finish(init);
    } else if (needs_force(init) && !init->force) {
        summarise(init, "this would overwrite", summary);
        cause_set(&init->cause, -EEXIST, "%.580s. Nothing was changed; add --force to go ahead",
                  summary);
        step_done(init, &init->cause);
    } else {
        step_done(init, NULL);
    }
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

static void old_released(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct keeper *keeper = init->keeper;

    (void)cause;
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
        old_released(init, NULL);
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

static struct init *create(struct keeper *keeper, struct call *call, enum side source)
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

static void run(struct init *init, step_fn *const *steps)
{
    keeper_begin(init->keeper, ACTIVITY_COMMAND);
    init->next = steps;
    step_done(init, NULL);
}

static bool remote_is_complete(const struct keeper *keeper)
{
    struct mirror_status status;

    return !mirror_status(keeper->volume, &status) ||
           (status.complete & ~status.changed & SIDE_BIT(SIDE_REMOTE));
}

static bool may_init(struct keeper *keeper, struct call *call, enum side source)
{
    const char *name = keeper->name;

    if (keeper->state == KEEPER_REFUSED)
        call_fail(call, "%s", keeper->refusal.text);
    else if (!*keeper->site.disk)
        call_fail(call, "add `mirror = DISK` to [volume %s] and run `nvpathctl reload` first",
                  name);
    else if (keeper->remote_disk.read_only)
        call_fail(call, "the namespace is write-protected, so it cannot be mirrored");
    else if (keeper->state == KEEPER_MIRRORED && source == SIDE_LOCAL)
        call_fail(call,
                  "%s has a mirror already, on %s. Replace that with --from remote, or end it with "
                  "`mirror retire`",
                  name, keeper->record.disk);
    else if (!remote_is_complete(keeper))
        call_fail(call,
                  "replacing the mirror needs a complete remote. Roll forward if %s is rolled "
                  "back, and run `nvpathctl wait %s in-sync`; if the local disk is gone for good, "
                  "see `mirror accept %s remote`",
                  name, name, name);
    else if (source == SIDE_LOCAL && keeper_device_use(keeper) != DEVICE_ABSENT)
        call_fail(call,
                  "%s is exported with the remote's data, so only --from remote is possible. To "
                  "overwrite that data with the local disk's, run `nvpathctl detach %s` first",
                  name, name);
    else
        return true;
    return false;
}

void keeper_call_init(struct keeper *keeper, struct call *call)
{
    struct init *init;
    enum side source;

    if (!keeper_admit(keeper, call, keeper_call_init) || !call_side(call, "from", &source) ||
        !may_init(keeper, call, source))
        return;
    init = create(keeper, call, source);
    if (!init)
        return;
    init->dry_run = call_flag(call, "dry_run");
    init->force = call_flag(call, "force");
    run(init, source == SIDE_LOCAL ? from_local : from_remote);
}

void keeper_recover_from_local(struct keeper *keeper, struct call *call)
{
    bool known = record_has_mirror(&keeper->record);
    struct init *init;

    if (!known && !*keeper->site.disk) {
        call_fail(call, "nothing says where the local disk is; name it with `mirror =` and reload");
        return;
    }
    init = create(keeper, call, SIDE_LOCAL);
    if (!init)
        return;
    init->recovering = true;
    init->lost = keeper->record;
    init->plan.lost = known ? &init->lost : NULL;
    snprintf(init->plan.destination_holds, sizeof(init->plan.destination_holds), "the other copy");
    run(init, recovery);
}
