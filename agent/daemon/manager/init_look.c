/* What the remote holds: a signature at its ends, or else data in one of its samples. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/manager/init.h"

#define PEEK_TIMEOUT (10 * SEC) /* beyond the hold of any fence */

/* Ends the step if there is a cause. */
static bool failed(struct init *init, const struct cause *cause)
{
    static const struct cause stopping = {-ESHUTDOWN, "the volume is stopping"};

    if (!cause && init->manager->stopping)
        cause = &stopping;
    if (!cause)
        return false;
    cause_set(&init->cause, cause->error, "cannot see what the remote holds: %s", cause->text);
    init_step_done(init, &init->cause);
    return true;
}

static void peek(struct init *init, uint64_t offset, size_t length, char *data,
                 mirror_done_fn *done)
{
    struct remote_status remote;
    struct cause cause;
    int r = -ENOMEM;

    remote_status(init->manager->remote, &remote);
    if (data)
        r = volume_peek_remote(init->manager->volume, offset, length, data,
                               PEEK_TIMEOUT + (remote.fenced_bytes ? remote.hold : 0), done, init);
    if (r < 0) {
        cause_set(&cause, r, "%s", strerror(-r));
        failed(init, &cause);
    }
}

static size_t sample_length(const struct init *init)
{
    return min_u64(CONTENTS_SAMPLE_SIZE, init->plan.size - init->sample_offset);
}

static void sampled(void *context, const struct cause *cause);

static void sample_next(struct init *init)
{
    const struct init_plan *plan = &init->plan;

    init->sample_offset = contents_next_sample(init->sample_offset, plan->size);
    if (*plan->holds[SIDE_REMOTE].text || init->sample_offset >= plan->size ||
        init->sample_offset + init->end_size >= plan->remote_size)
        init_step_done(init, NULL);
    else
        peek(init, init->sample_offset, sample_length(init), init->ends, sampled);
}

static void sampled(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct contents *holds = &init->plan.holds[SIDE_REMOTE];

    if (failed(init, cause))
        return;
    if (!contents_is_blank(init->ends, sample_length(init)))
        snprintf(holds->text, sizeof(holds->text), CONTENTS_UNSIGNED);
    sample_next(init);
}

static void examine_work(struct job *job)
{
    struct init *init = container_of(job, struct init, job);
    int r = contents_examine_ends(init->ends, init->ends + init->end_size, init->end_size,
                                  init->plan.remote_size, &init->plan.holds[SIDE_REMOTE]);

    init->result = r < 0 ? cause_set(&init->cause, r, "%s", strerror(-r)) : 0;
}

static void examined(struct task *task)
{
    struct init *init = container_of(task, struct init, job.done);

    if (failed(init, init->result < 0 ? &init->cause : NULL))
        return;
    init->sample_offset = CONTENTS_END_SIZE - CONTENTS_SAMPLE_SIZE;
    sample_next(init);
}

static void got_tail(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (!failed(init, cause))
        loop_offload(init->manager->control, &init->job, examine_work, examined);
}

static void got_head(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (!failed(init, cause))
        peek(init, init->plan.remote_size - init->end_size, init->end_size,
             init->ends + init->end_size, got_tail);
}

void init_look_at_remote(struct init *init)
{
    if (!init->plan.disk) {
        init_step_done(init, NULL);
        return;
    }
    init->end_size = min_u64(CONTENTS_END_SIZE, init->plan.remote_size);
    init->ends = malloc(2 * init->end_size);
    peek(init, 0, init->end_size, init->ends, got_head);
}
