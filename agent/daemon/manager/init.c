/*
 * mirror init. The steps are ordered so that a crash after any of them is understood: a new
 * volume gets its label, and still waits; an old mirror is retired, on record; the metadata is
 * blanked; the record says "starting"; the engine writes the metadata, and only then copies; the
 * record says "mirrored".
 */
#include "agent/daemon/manager/init.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* One of the two functions is set. */
struct step {
    unsigned kinds; /* that take it */
    int (*blocking)(struct init_plan *plan, struct cause *cause);
    void (*start)(struct init *init); /* leads to init_step_done(), possibly at once */
    bool looks;                       /* so it is skipped unless the plan has a look */
};

static void released(void *context)
{
    struct init *init = context;
    struct mirror_manager *manager = init->manager;

    manager->pairing.wants_copy = manager->pairing.claims_copy = manager->pairing.examined = false;
    if (init->moving && manager_has_pair(manager) && !manager->stopping)
        move_await(manager, init->call);
    else
        init_answer(init);
    manager_announce(manager);
    free(init->plan.ends);
    free(init);
    manager_end(manager);
}

static void finish(struct init *init)
{
    init->disk_in_use = init->plan.disk && disk_info(init->plan.disk)->in_use;
    manager_release(init->manager, init->plan.disk, init->plan.store, released, init);
}

static void undone(void *context, const struct cause *cause)
{
    struct init *init = context;

    /* The next start may find this init on record and copy over the remote: keep that unused. */
    if (cause && init->plan.source == SIDE_LOCAL)
        manager_refuse(init->manager, cause);
    else if (cause)
        init->manager->record_unsaved = true;
    finish(init);
}

static void fail(struct init *init, const struct cause *cause)
{
    struct mirror_manager *manager = init->manager;

    init->cause = *cause;
    init->result = -ECANCELED;
    if (init->recorded && !init->recovering) {
        saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION, undone,
                        init);
        return;
    }
    /* The file may now distrust the remote, so the mirror manager must too. */
    if (init->recorded && manager->state != MANAGER_REFUSED)
        manager_refuse(manager, cause);
    finish(init);
}

static void blocking_work(struct job *job)
{
    struct init *init = container_of(job, struct init, job);

    init->result = init->step->blocking(&init->plan, &init->cause);
}

static void blocking_done(struct task *task)
{
    struct init *init = container_of(task, struct init, job.done);

    init_step_done(init, init->result < 0 ? &init->cause : NULL);
}

static void take_step(struct init *init, const struct step *step)
{
    static const struct cause stopping = {-ESHUTDOWN, "the volume is stopping"};

    while (step->kinds && (!(step->kinds & init->kind) || (step->looks && !init->plan.has_look)))
        step++;
    init->step = step;
    init->cause.error = 0;
    if (!step->kinds)
        finish(init);
    else if (init->manager->stopping)
        fail(init, &stopping);
    else if (init->manager->state == MANAGER_REFUSED && !init->recovering)
        fail(init, &init->manager->refusal); /* the label has been read meanwhile */
    else if (step->blocking)
        loop_offload(init->manager->control, &init->job, blocking_work, blocking_done);
    else
        step->start(init);
}

void init_step_done(void *context, const struct cause *cause)
{
    struct init *init = context;

    init->label_deadline = 0;
    if (cause)
        fail(init, cause);
    else
        take_step(init, init->step + 1);
}

void init_repeat_step(struct init *init)
{
    take_step(init, init->step);
}

static void confirm(struct init *init)
{
    struct contents *remote = &init->plan.holds[SIDE_REMOTE];

    if (init->plan.source == SIDE_LOCAL && !*remote->text && init->manager->record.exported)
        snprintf(remote->text, sizeof(remote->text), "data that this volume has served");
    init->declined = !init->dry_run && !call_flag(init->call, "force") && init_needs_force(init);
    if (init->dry_run || init->declined)
        finish(init);
    else
        init_step_done(init, NULL);
}

/* Not sooner: when the offer returns, so does a detached device, which a refusal must not cause. */
static void withhold(struct init *init)
{
    static const struct cause exported = {
        -EBUSY, "the volume was exported meanwhile; detach it, and try again"};
    /* A volume that is refused serves nothing, even if it has a paused device. */
    bool absent = init->manager->state == MANAGER_REFUSED ||
                  manager_device_use(init->manager) == DEVICE_ABSENT;

    if (absent)
        manager_begin(init->manager, ACTIVITY_ADOPTING);
    init_step_done(init, absent ? NULL : &exported);
}

static void old_released(void *context)
{
    struct init *init = context;
    struct mirror_manager *manager = init->manager;

    manager->record_unsaved = true; /* for a later try, should this one fail */
    saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION,
                    init_step_done, init);
}

static void old_retired(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct mirror_manager *manager = init->manager;

    if (cause) {
        init_step_done(init, cause);
        return;
    }
    manager_mark_retired(manager);
    if (init->plan.reuses_store)
        init->plan.store = manager->store;
    manager_release(manager, manager->disk, init->plan.reuses_store ? NULL : manager->store,
                    old_released, init);
    manager->disk = NULL;
    manager->store = NULL;
}

static void retire_old(struct init *init)
{
    struct mirror_manager *manager = init->manager;

    if (manager->state == MANAGER_MIRRORED) {
        if (mirror_retire(manager->volume, old_retired, init, &init->cause) < 0)
            init_step_done(init, &init->cause);
    } else if (manager->record_unsaved) {
        /* Until the record says that the last mirror has ended, only its metadata does. */
        old_released(init);
    } else {
        init_step_done(init, NULL);
    }
}

static void record_start(struct init *init)
{
    const struct init_plan *plan = &init->plan;
    struct mirror_record *record = &init->record;

    record->state = init->recovering ? RECORD_RECOVERING : RECORD_STARTING;
    record->exported = init->manager->record.exported;
    record->generation = init->manager->record.generation;
    record->size = plan->size;
    record->block_size = plan->block_size;
    record->source = plan->source;
    memcpy(record->disk, plan->site.disk, sizeof(record->disk));
    memcpy(record->disk_id, plan->identity, sizeof(record->disk_id));
    record->moving = init->moving;
    memcpy(record->metadata, plan->site.metadata, sizeof(record->metadata));
    init->recorded = true;
    saver_save_json(init->manager->saver, record_to_json(record), RECORD_VERSION, init_step_done,
                    init);
}

static void mirrored_saved(void *context, const struct cause *cause)
{
    struct init *init = context;

    /* The mirror runs either way: "starting" with valid metadata means the same. */
    init->manager->record_unsaved = cause != NULL;
    init_step_done(init, NULL);
}

static void engine_started(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct mirror_manager *manager = init->manager;
    struct mirror_status status;

    /* An init that a stop overtook may still reach the metadata, so it stays on record too. */
    if (mirror_status(manager->volume, &status)) {
        manager->disk = init->plan.disk;
        manager->store = init->plan.store;
        init->plan.disk = NULL;
        init->plan.store = NULL;
        init->recorded = false;
    } else {
        manager->pairing.has_copy = false;
        mirror_set_pair(manager->volume, NULL);
    }
    if (cause) {
        init_step_done(init, cause);
        return;
    }
    manager->record = init->record;
    manager->record.state = RECORD_MIRRORED;
    manager_require_size(manager);
    manager_set_state(manager, MANAGER_MIRRORED);
    ownership_judge(manager);
    manager->served = init->plan.source == SIDE_REMOTE;
    saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION,
                    mirrored_saved, init);
}

static void start_engine(struct init *init)
{
    struct mirror_manager *manager = init->manager;
    const struct init_plan *plan = &init->plan;
    struct mirror_binding binding = {
        .remote_id = plan->site.remote_id,
        .size = plan->size,
        .block_size = plan->block_size,
    };

    memcpy(binding.local_id, init->record.disk_id, sizeof(binding.local_id));
    ownership_overrule(manager);
    if (!plan->disk) {
        struct label_note note = label_note(manager->pair.labels[SIDE_LOCAL]);

        volume_pass_generation(manager->volume, note.mirror.generation);
        manager->pairing.has_copy = true;
        manager->owner.judged = false; /* from here on the engine writes the notes */
    }
    mirror_set_pair(manager->volume, plan->disk ? NULL : &manager->pair);
    if (mirror_init(manager->volume,
                    plan->disk ? disk_copy(plan->disk) : manager->views[SIDE_LOCAL].copy,
                    plan->store, &binding, plan->source, engine_started, init, &init->cause) < 0)
        engine_started(init, &init->cause);
}

static void abandoned(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (!cause) {
        init->manager->record = init->record;
        manager_require_size(init->manager);
        manager_mark_retired(init->manager);
        ownership_judge(init->manager);
    }
    init_step_done(init, cause);
}

/* The record may be the only witness here, so nothing is served before it is durable. */
static void record_abandoned(struct init *init)
{
    const struct init_plan *plan = &init->plan;
    struct mirror_record *record = &init->record;

    *record = init->lost;
    record->state = RECORD_RETIRED;
    record->exported = true;
    record->generation = ownership_overrule(init->manager);
    record->verify = (struct verify_record){0};
    /* A volume with the namespace's own size keeps following it. */
    if (record->size || plan->size != plan->remote_size ||
        plan->block_size != plan->remote_block_size) {
        record->size = plan->size;
        record->block_size = plan->block_size;
    }
    if (!*record->disk)
        memcpy(record->disk, plan->site.disk, sizeof(record->disk));
    saver_save_json(init->manager->saver, record_to_json(record), RECORD_VERSION, abandoned, init);
}

#define PAIR (TO_COPY | FROM_COPY)
#define FRESH (FROM_REMOTE | FROM_LOCAL | PAIR)

static const struct step steps[] = {
    {PAIR, .start = init_await_copy},
    {FRESH | KEEP_LOCAL | KEEP_REMOTE, .start = init_measure_remote},
    {FROM_REMOTE | TO_COPY, .start = init_place_label_in_blank},
    {FROM_COPY, .start = init_measure_copy},
    {PAIR, .start = init_check_pair},
    {PAIR, .blocking = plan_inspect_store},
    {FROM_REMOTE | FROM_LOCAL | KEEP_LOCAL, .blocking = plan_inspect},
    {FROM_LOCAL, .start = init_place_label_beyond},
    {KEEP_REMOTE, .blocking = plan_inspect_abandoned},
    {FROM_LOCAL | KEEP_REMOTE | PAIR, .start = init_peek_head, .looks = true},
    {FROM_LOCAL | KEEP_REMOTE | PAIR, .start = init_peek_tail, .looks = true},
    {FROM_LOCAL | KEEP_REMOTE | PAIR, .blocking = init_examine_ends, .looks = true},
    {FROM_LOCAL | KEEP_REMOTE | PAIR, .start = init_sample_remote, .looks = true},
    {KEEP_REMOTE, .blocking = plan_compare_copies, .looks = true},
    {FRESH | KEEP_LOCAL | KEEP_REMOTE, .start = confirm},
    {FROM_LOCAL | FROM_COPY | KEEP_LOCAL, .start = withhold},
    /* The record comes first here: damaged metadata may be all that says the remote is in doubt. */
    {KEEP_LOCAL, .start = record_start},
    {FRESH | KEEP_LOCAL, .blocking = plan_create_store},
    {FROM_REMOTE | FROM_LOCAL | TO_COPY, .start = init_make_label},
    {PAIR, .start = init_claim_copy},
    {PAIR, .start = init_label_pair},
    {FRESH, .start = retire_old},
    {FRESH | KEEP_LOCAL, .blocking = plan_blank_store},
    {FRESH, .start = record_start},
    {FRESH | KEEP_LOCAL, .start = start_engine},
    {KEEP_REMOTE, .blocking = plan_retire_left},
    {KEEP_REMOTE, .start = record_abandoned},
    {0},
};

void init_start(struct mirror_manager *manager, struct call *call, enum side source,
                bool recovering)
{
    const char *copy = mirror_copy_name(manager->site.disk);
    struct init *init = calloc(1, sizeof(*init));

    if (!init) {
        call_fail(call, "out of memory");
        return;
    }
    init->manager = manager;
    init->call = call;
    init->recovering = recovering;
    init->dry_run = !recovering && call_flag(call, "dry_run");
    init->moving = call_string(call, "to") != NULL;
    init->plan.dry_run = init->dry_run;
    init->lost = manager->record;
    init->plan.lost = recovering ? &init->lost : NULL;
    memcpy(init->plan.name, manager->name, sizeof(init->plan.name));
    init->plan.site = manager->site;
    init->plan.source = source;
    init->plan.current_disk = manager->disk;
    init->plan.current_store = manager->store;
    init->wants_label = !recovering && !manager->no_label && !manager->on_disk &&
                        manager_waits_for_init(manager) &&
                        manager_device_use(manager) == DEVICE_ABSENT;
    if (recovering)
        init->kind = source == SIDE_LOCAL ? KEEP_LOCAL : KEEP_REMOTE;
    else if (copy)
        init->kind = source == SIDE_LOCAL ? FROM_COPY : TO_COPY;
    else
        init->kind = source == SIDE_LOCAL ? FROM_LOCAL : FROM_REMOTE;
    if (init->kind & PAIR) {
        (void)snprintf(manager->pair.name, sizeof(manager->pair.name), "%.*s", VOLUME_NAME_MAX,
                       copy);
        manager->pairing.wants_copy = true;
        manager_announce(manager);
    }
    manager_begin(manager, ACTIVITY_COMMAND);
    take_step(init, steps);
}
