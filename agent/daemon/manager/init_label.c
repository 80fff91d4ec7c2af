/* The label that a new volume gets with its mirror, and the room that a label leaves. */
#include <errno.h>

#include "agent/daemon/manager/init.h"

#define IDLE_POLL (20 * MSEC)
#define IDLE_TIMEOUT (15 * SEC)
#define CHANGED "the namespace has changed meanwhile; see `nvpathctl status`, and try again"

static void fail(struct init *init, int error, const char *why)
{
    cause_set(&init->cause, error, "%s", why);
    init_step_done(init, &init->cause);
}

static void try_step_again(struct timer *timer)
{
    init_repeat_step(container_of(timer, struct init, label_timer));
}

bool init_wait(struct init *init)
{
    struct loop *loop = init->manager->control;

    if (!init->label_deadline)
        init->label_deadline = loop_now(loop) + IDLE_TIMEOUT;
    if (loop_now(loop) >= init->label_deadline)
        return false;
    timer_init(&init->label_timer, try_step_again);
    loop_timer_set(loop, &init->label_timer, loop_now(loop) + IDLE_POLL);
    return true;
}

bool init_label_is_idle(struct init *init, struct label *label, struct label_status *ret_status)
{
    label_status(label, ret_status);
    if (!ret_status->busy)
        init->label_deadline = 0;
    else if (!init_wait(init))
        fail(init, -ETIMEDOUT,
             "the namespace's label could not be looked for; `nvpathctl status` says why");
    return !ret_status->busy;
}

void init_measure_remote(struct init *init)
{
    struct mirror_manager *manager = init->manager;
    const struct remote_disk *seen = manager->on_disk ? NULL : remote_disk(manager->remote);
    struct init_plan *plan = &init->plan;
    struct label_status label;
    struct offer offer;

    manager_label(manager, &label);
    if (init->wants_label && !init_label_is_idle(init, init->manager->label, &label))
        return;
    plan->remote_size = manager->remote_disk.size;
    plan->remote_block_size = manager->remote_disk.block_size;
    if (label.record.kind) {
        plan->remote_size = label.record.data_size;
        plan->label_offset = label.offset;
    } else if (label.state == LABEL_ABSENT && seen) {
        /* Only then is all of it known to be data. */
        plan->remote_size = max_u64(plan->remote_size, seen->size);
    }
    plan->look_size = plan->remote_size;
    init->wants_label &= label.state == LABEL_ABSENT;
    manager_offer(manager, &offer);
    plan->size = offer.size;
    plan->block_size = offer.block_size;
    init_step_done(init, NULL);
}

static void acquire(struct init *init, bool dry_run, label_done_fn *done)
{
    bool from_local = init->plan.source == SIDE_LOCAL;
    const struct label_goal goal = {
        .claim = true,
        .making = from_local ? LABEL_MAKE_BEYOND : LABEL_MAKE_IF_BLANK,
        .data_size = from_local ? init->plan.size : 0,
        .erase = from_local,
        .dry_run = dry_run,
    };
    struct label_status label;

    if (!init_label_is_idle(init, init->manager->label, &label))
        return;
    if (label.state == LABEL_ABSENT)
        label_acquire(init->manager->label, &goal, done, init);
    else
        fail(init, -EAGAIN, CHANGED);
}

static void end_step(struct init *init, const struct cause *cause, bool as_expected)
{
    if (cause)
        cause_set(&init->cause, cause->error, "the namespace could not be given its label: %.400s",
                  cause->text);
    else if (!as_expected)
        cause_set(&init->cause, -EAGAIN, CHANGED);
    init_step_done(init, cause || !as_expected ? &init->cause : NULL);
}

static void placed(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct label_status label;

    label_status(init->manager->label, &label);
    if (label.planned.length) {
        init->label_place = label.planned.offset;
        init->plan.size = label.planned.offset;
    }
    end_step(init, cause, label.state == LABEL_ABSENT);
}

void init_place_label_in_blank(struct init *init)
{
    if (init->wants_label)
        acquire(init, true, placed);
    else
        init_step_done(init, NULL);
}

void init_place_label_beyond(struct init *init)
{
    struct extent place = label_place_in(init->plan.remote_size);

    if (init->wants_label && place.length && place.offset >= init->plan.size)
        init->label_place = place.offset;
    init_step_done(init, NULL);
}

static void made(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct label_status label;

    label_status(init->manager->label, &label);
    end_step(init, cause, label.state == LABEL_OWNED && label.record.data_size == init->plan.size);
}

void init_make_label(struct init *init)
{
    if (init->label_place)
        acquire(init, false, made);
    else
        init_step_done(init, NULL);
}
