/* The one place where a mirror's metadata is written, and where a change of it takes effect. */
#include <string.h>

#include "agent/volume/mirror_state.h"

#define RETRY_AFTER SEC

static bool same_state(const struct metadata *a, const struct metadata *b)
{
    return a->complete == b->complete && a->rolled_back == b->rolled_back && a->clean == b->clean &&
           a->initialising == b->initialising && a->retired == b->retired &&
           a->fingerprinted == b->fingerprinted;
}

bool commit_is_current(const struct mirror *mirror)
{
    return !mirror->must_commit && same_state(&mirror->wanted, &mirror->saved) &&
           (!mirror->committing || same_state(&mirror->staged, &mirror->saved));
}

static void write_record(struct job *job)
{
    struct mirror *mirror = container_of(job, struct mirror, commit_job);

    mirror->job_error = metadata_write(mirror->store, &mirror->staged);
}

static void take_effect(struct mirror *mirror)
{
    const struct metadata *staged = &mirror->staged;
    unsigned demoted = mirror->saved.complete & ~staged->complete;
    enum side side = first_side(demoted);

    mirror->saved = *staged;
    mirror->must_commit = false;
    mirror->overpromised = false;
    mirror->commit_error = 0;
    if (!demoted)
        return;
    if (mirror->trouble.error) {
        mirror->demotions[side]++;
        mirror_tell(mirror, VOLUME_DEMOTED, "%s; the %s copy serves alone until it has caught up",
                    mirror->trouble.text, side_name(other_side(side)));
    }
}

/* Either record may now be on disk. A demotion is tried again; anything else is called off. */
static void take_back(struct mirror *mirror, int error)
{
    struct metadata *wanted = &mirror->wanted;
    struct metadata *saved = &mirror->saved;

    mirror->overpromised |= (mirror->staged.complete & ~saved->complete) || mirror->staged.retired;
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        saved->intent[i] &= mirror->staged.intent[i];
    wanted->complete =
        wanted->complete & saved->complete ? wanted->complete & saved->complete : saved->complete;
    wanted->rolled_back = saved->rolled_back;
    wanted->initialising = saved->initialising;
    wanted->retired = false;
    mirror->must_commit = true;
    mirror->commit_at = loop_now(mirror->loop) + RETRY_AFTER;
    if (mirror->commit_error != error)
        mirror_tell(mirror, VOLUME_METADATA_FAILED,
                    "cannot write the mirror's metadata: %s; writes that depend on it fail until "
                    "its disk works again",
                    strerror(-error));
    mirror->commit_error = error;
    intent_arm(mirror);
    mirror->link.commit_failures++;
    volume_wake_lanes(mirror->volume);
}

static void record_written(struct task *task)
{
    struct mirror *mirror = container_of(task, struct mirror, commit_job.done);

    mirror->committing = false;
    if (mirror->job_error)
        take_back(mirror, mirror->job_error);
    else
        take_effect(mirror);
    mirror_poke(mirror);
}

void commit_step(struct mirror *mirror)
{
    if (mirror->committing || mirror->map_busy || mirror->closing == CLOSING_DONE)
        return;
    if (commit_is_current(mirror) &&
        memcmp(mirror->wanted.intent, mirror->saved.intent, sizeof(mirror->saved.intent)) == 0)
        return;
    if (mirror->commit_error && !mirror_reached(mirror, mirror->commit_at))
        return;
    mirror->wanted.sequence++;
    mirror->staged = mirror->wanted;
    mirror->committing = true;
    mirror->metadata_writes++;
    loop_offload(mirror->loop, &mirror->commit_job, write_record, record_written);
}
