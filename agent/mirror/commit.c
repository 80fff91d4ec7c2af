/* The one place where a mirror's metadata is written, and where a change of it takes effect. */
#include <errno.h>
#include <string.h>
#include <time.h>

#include "agent/mirror/mirror_state.h"

#define RETRY_AFTER SEC

uint64_t volume_generation(const struct volume *volume)
{
    return volume->generation;
}

void volume_pass_generation(struct volume *volume, uint64_t generation)
{
    volume->least_sequence = max_u64(volume->least_sequence, generation + 1);
    if (volume->mirror && volume->state == VOLUME_RUNNING)
        mirror_poke(volume->mirror);
}

static bool is_overdue(const struct mirror *mirror)
{
    return mirror->must_commit || mirror->volume->generation < mirror->volume->least_sequence;
}

bool commit_is_current(const struct mirror *mirror)
{
    return !is_overdue(mirror) && metadata_same_state(&mirror->wanted, &mirror->saved) &&
           (!mirror->committing || metadata_same_state(&mirror->staged, &mirror->saved));
}

bool commit_is_done(const struct mirror *mirror)
{
    return !mirror->committing && !is_overdue(mirror) &&
           metadata_same(&mirror->wanted, &mirror->saved);
}

static void write_record(struct job *job)
{
    struct mirror *mirror = container_of(job, struct mirror, commit_job);
    struct metadata stamped = mirror->staged;

    stamped.written_at = (uint64_t)time(NULL);
    mirror->job_error = metadata_write(mirror->store, &stamped);
}

static uint64_t staged_generation(const struct mirror *mirror)
{
    bool only_marks = !is_overdue(mirror) && metadata_same_state(&mirror->staged, &mirror->saved);

    return only_marks ? mirror->volume->generation : mirror->staged.sequence;
}

static void take_effect(struct mirror *mirror)
{
    const struct metadata *staged = &mirror->staged;
    unsigned demoted = mirror->saved.complete & ~staged->complete;
    enum side side = first_side(demoted);

    mirror->volume->generation = staged_generation(mirror);
    mirror->saved = *staged;
    mirror->must_commit = false;
    mirror->overpromised = false;
    mirror->commit_error = 0;
    recovery_note_record(mirror);
    if (!demoted)
        return;
    if (mirror->trouble.error) {
        mirror->demotions[side]++;
        volume_tell(mirror->volume, VOLUME_DEMOTED,
                    "%s; the %s copy serves alone until it has caught up", mirror->trouble.text,
                    mirror_side_name(mirror, other_side(side)));
    }
}

/* Either record may now count, so only what both say holds until the next. */
static void leave_unfinished(struct mirror *mirror)
{
    struct metadata *saved = &mirror->saved;

    mirror->overpromised |= (mirror->staged.complete & ~saved->complete) || mirror->staged.retired;
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        saved->intent[i] &= mirror->staged.intent[i];
    mirror->must_commit = true;
}

/* A demotion is tried again; anything else is called off. */
static void call_off(struct mirror *mirror)
{
    struct metadata *wanted = &mirror->wanted;
    const struct metadata *saved = &mirror->saved;

    leave_unfinished(mirror);
    wanted->complete =
        wanted->complete & saved->complete ? wanted->complete & saved->complete : saved->complete;
    wanted->rolled_back = saved->rolled_back;
    wanted->initialising = saved->initialising;
    wanted->accepted = saved->accepted;
    wanted->retired = false;
}

static void take_back(struct mirror *mirror, int error)
{
    call_off(mirror);
    mirror->commit_at = loop_now(mirror->loop) + RETRY_AFTER;
    if (mirror->commit_error != error)
        volume_tell(mirror->volume, VOLUME_METADATA_FAILED,
                    "cannot write the mirror's metadata: %s; writes that depend on it fail until "
                    "its disk works again",
                    strerror(-error));
    mirror->commit_error = error;
    intent_arm(mirror);
    mirror->link.commit_failures++;
    volume_wake_channels(mirror->volume);
}

static void record_written(struct task *task)
{
    struct mirror *mirror = container_of(task, struct mirror, commit_job.done);

    if (mirror->store->replaced)
        volume_tell(mirror->volume, VOLUME_METADATA_REPLACED,
                    "the mirror's metadata was deleted or replaced while in use, and has been "
                    "written again; never restore an older backup of it");
    mirror->store->replaced = false;
    if (mirror->accepting)
        admin_ops_end_accept(mirror, mirror->job_error == 0);
    mirror->committing =
        !mirror->job_error && labels_follow_commit(mirror, staged_generation(mirror));
    if (mirror->job_error)
        take_back(mirror, mirror->job_error);
    else if (!mirror->committing)
        take_effect(mirror);
    mirror_poke(mirror);
}

static void start_writing(struct mirror *mirror)
{
    mirror->metadata_writes++;
    loop_offload(mirror->loop, &mirror->commit_job, write_record, record_written);
}

static void await_labels(struct mirror *mirror)
{
    bool before = mirror->labels.wait == LABEL_WAIT_BEFORE;
    int outcome = labels_outcome(mirror);

    if (outcome == -EINPROGRESS)
        return;
    mirror->labels.wait = LABEL_WAIT_NONE;
    mirror->committing = before && outcome == 0;
    if (mirror->committing)
        start_writing(mirror);
    else if (outcome == 0)
        take_effect(mirror);
    else if (before)
        call_off(mirror);
    else
        leave_unfinished(mirror);
    if (outcome == -ETIMEDOUT) {
        mirror->commit_error = outcome;
        mirror->commit_at = NEVER;
    }
    mirror_poke(mirror);
}

void commit_step(struct mirror *mirror)
{
    const struct volume *volume = mirror->volume;

    if (mirror->labels.wait != LABEL_WAIT_NONE) {
        await_labels(mirror);
        return;
    }
    if (mirror->committing || mirror->map_busy || mirror->closing == CLOSING_DONE ||
        labels_yield_to_accept(mirror))
        return;
    if (commit_is_done(mirror))
        return;
    if (mirror->commit_error && !mirror_reached(mirror, mirror->commit_at))
        return;
    mirror->wanted.sequence =
        max_u64(max_u64(mirror->wanted.sequence, volume->generation) + 1, volume->least_sequence);
    mirror->staged = mirror->wanted;
    mirror->link.tracking->attempted = mirror->staged.sequence;
    /* Beforehand, or a crash would leave it claiming a mirror that has ended. */
    if (mirror->staged.retired)
        mirror->link.tracking->committed = 0;
    mirror->committing = true;
    if (!labels_precede_commit(mirror))
        start_writing(mirror);
}
