/* What a namespace holds: a signature at its ends, or else data in one of its samples. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/manager/init.h"

#define PEEK_TIMEOUT (10 * SEC) /* beyond the hold of any fence */
#define CANNOT_SEE "cannot see what is to be overwritten: %s"

static void peeked(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (cause)
        cause_set(&init->cause, cause->error, CANNOT_SEE, cause->text);
    init_step_done(init, cause ? &init->cause : NULL);
}

static void peek(struct init *init, uint64_t offset, size_t length, char *data,
                 mirror_done_fn *done)
{
    const struct storage_view *second =
        init->plan.looks_at == SIDE_LOCAL ? &init->manager->views[SIDE_LOCAL] : NULL;
    struct remote_status remote = {0};
    struct cause cause;
    int r = -ENOMEM;

    if (!init->manager->on_disk)
        remote_status(second ? second->remote : init->manager->remote, &remote);
    if (data)
        r = volume_peek(init->manager->volume, second ? second->copy : NULL,
                        (struct extent){offset, length}, data,
                        PEEK_TIMEOUT + (remote.fenced_bytes ? remote.hold : 0), done, init);
    if (r < 0) {
        cause_set(&cause, r, "%s", strerror(-r));
        peeked(init, &cause);
    }
}

void init_peek_head(struct init *init)
{
    struct init_plan *plan = &init->plan;

    plan->end_size = min_u64(CONTENTS_END_SIZE, plan->look_size);
    plan->ends = malloc(2 * plan->end_size);
    init->sample_offset = CONTENTS_END_SIZE - CONTENTS_SAMPLE_SIZE;
    peek(init, 0, plan->end_size, plan->ends, peeked);
}

void init_peek_tail(struct init *init)
{
    const struct init_plan *plan = &init->plan;

    peek(init, plan->look_size - plan->end_size, plan->end_size, plan->ends + plan->end_size,
         peeked);
}

int init_examine_ends(struct init_plan *plan, struct cause *cause)
{
    int r = contents_examine_ends(plan->ends, plan->ends + plan->end_size, plan->end_size,
                                  plan->look_size, &plan->holds[plan->looks_at]);

    return r < 0 ? cause_set(cause, r, CANNOT_SEE, strerror(-r)) : 0;
}

static size_t sample_length(const struct init *init)
{
    return min_u64(CONTENTS_SAMPLE_SIZE, init->plan.size - init->sample_offset);
}

static void sampled(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct contents *holds = &init->plan.holds[init->plan.looks_at];

    if (cause || init->manager->stopping) {
        peeked(init, cause); /* a stop fails the next step */
        return;
    }
    if (!contents_is_blank(init->plan.ends, sample_length(init)))
        snprintf(holds->text, sizeof(holds->text), CONTENTS_UNSIGNED);
    init_sample_remote(init);
}

void init_sample_remote(struct init *init)
{
    const struct init_plan *plan = &init->plan;

    init->sample_offset = contents_next_sample(init->sample_offset, plan->size);
    if (*plan->holds[plan->looks_at].text || init->sample_offset >= plan->size ||
        init->sample_offset + plan->end_size >= plan->look_size)
        init_step_done(init, NULL);
    else
        peek(init, init->sample_offset, sample_length(init), plan->ends, sampled);
}
