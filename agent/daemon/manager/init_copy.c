/* The steps of `mirror init` for a second namespace. Both copies end up with a label of this
 * host's. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/daemon/manager/init.h"

#define LABEL_STEPS_MOST 4 /* remove, make or move, and some to spare */

static struct label *label_of(const struct init *init, enum side side)
{
    return init->manager->views[side].label;
}

static const char *name_of(const struct init *init, enum side side)
{
    return manager_side_name(init->manager, side);
}

static void end_step(struct init *init)
{
    init_step_done(init, init->cause.error ? &init->cause : NULL);
}

void init_await_copy(struct init *init)
{
    struct mirror_manager *manager = init->manager;

    for (enum side side = 0; side < SIDES; side++) {
        const struct storage_view *view = &manager->views[side];

        if (view->settled && !view->away &&
            (side == SIDE_REMOTE || !manager->pairing.claims_copy || view->claimed))
            continue;
        if (view->problem.error != -ENOENT && init_wait(init))
            return;
        cause_set(&init->cause, -ENOLINK, "the %s copy cannot be reached: %.400s",
                  name_of(init, side),
                  view->problem.error ? view->problem.text : "its label is still being read");
    }
    if (!init->cause.error)
        init->cause = manager->pairing.misfit;
    manager->pairing.examined = true;
    end_step(init);
}

static void source_placed(void *context, const struct cause *cause)
{
    struct init *init = context;
    struct label_status label;

    label_status(label_of(init, SIDE_LOCAL), &label);
    init->plan.size = init->copy_label_place = label.planned.offset;
    init_step_done(init, cause);
}

static void label_blank_copy(struct init *init, bool dry_run, label_done_fn *done)
{
    const struct label_goal goal = {
        .claim = true, .making = LABEL_MAKE_IF_BLANK, .dry_run = dry_run};

    label_acquire(label_of(init, SIDE_LOCAL), &goal, done, init);
}

void init_measure_copy(struct init *init)
{
    struct label_status label;

    if (!init_label_is_idle(init, label_of(init, SIDE_LOCAL), &label))
        return;
    init->plan.size = label.record.kind ? label.record.data_size : 0;
    init->plan.block_size = init->plan.remote_block_size;
    if (label.state == LABEL_ABSENT)
        label_blank_copy(init, true, source_placed);
    else
        init_step_done(init, NULL);
}

static int check_source(struct init *init, struct cause *cause)
{
    enum side side = init->plan.source;
    struct label_status label;

    label_status(label_of(init, side), &label);
    if (label.state >= LABEL_FOREIGN)
        return cause_set(cause, -EBUSY, "%s", init->manager->views[side].problem.text);
    init->source_may_be_stale = side == SIDE_LOCAL && (label.record.mirror.remote_stale ||
                                                       label.record.mirror.role == LABEL_ROLE_BOTH);
    if (label.record.kind || (side == SIDE_REMOTE ? init->label_place : init->copy_label_place))
        return 0;
    return cause_set(cause, -ENODATA,
                     "the %s copy holds data and has no label, which both copies need. Run it as a "
                     "volume without `mirror =`, grow the namespace to %" PRIu64
                     " bytes or more, and "
                     "run `nvpathctl label`",
                     name_of(init, side),
                     label_needs_namespace(side == SIDE_REMOTE ? init->plan.size
                                                               : init->manager->views[side].size));
}

static int check_destination(struct init *init, struct cause *cause)
{
    struct init_plan *plan = &init->plan;
    enum side side = other_side(plan->source);
    const struct storage_view *view = &init->manager->views[side];
    struct label_status label;

    label_status(view->label, &label);
    if (label.state == LABEL_FOREIGN || label.state == LABEL_NEWER || label.state == LABEL_LOST)
        return cause_set(cause, -EBUSY, "%s", view->problem.text);
    if (max_u64(label.record.kind ? label.offset : 0, label_place_in(view->size).offset) <
        plan->size)
        return cause_set(cause, -ENOSPC,
                         "the %s copy has %" PRIu64 " bytes, and needs %" PRIu64
                         " for the volume and a "
                         "label; grow the namespace",
                         name_of(init, side), view->size, label_needs_namespace(plan->size));
    plan->looks_at = side;
    plan->look_size = label.record.kind ? label.record.data_size : view->size;
    plan->has_look = label_state_serves(label.state) && !label.record.mirror.present;
    if (!plan->has_look)
        snprintf(plan->holds[side].text, sizeof(plan->holds[side].text), "a volume with a label");
    return 0;
}

void init_check_pair(struct init *init)
{
    if (check_source(init, &init->cause) == 0)
        check_destination(init, &init->cause);
    pair_identify(&init->manager->pair, init->plan.identity);
    end_step(init);
}

void init_claim_copy(struct init *init)
{
    init->manager->pairing.claims_copy = true;
    manager_announce(init->manager);
    init_await_copy(init);
}

static void label_step_done(void *context, const struct cause *cause)
{
    struct init *init = context;

    if (cause) {
        cause_set(&init->cause, cause->error, "a namespace could not be given its label: %.400s",
                  cause->text);
        end_step(init);
    } else {
        init_repeat_step(init);
    }
}

static bool has_room(const struct init *init, const struct label_status *label)
{
    return label->state == LABEL_OWNED && label->room >= init->plan.size;
}

/* Takes one step towards a label that has room, or else ends the init's step. */
static void work_on_label(struct init *init, enum side side, const struct label_status *status)
{
    struct label *label = label_of(init, side);
    bool is_source = side == init->plan.source;
    const struct label_goal goal = {
        .claim = true, .making = LABEL_MAKE_BEYOND, .data_size = init->plan.size, .erase = true};
    bool may_try = init->label_steps++ < LABEL_STEPS_MOST;

    if (may_try && status->state == LABEL_ABSENT && is_source) {
        label_blank_copy(init, false, label_step_done);
    } else if (may_try && status->state == LABEL_ABSENT) {
        label_acquire(label, &goal, label_step_done, init);
    } else if (may_try && status->state == LABEL_OWNED) {
        label_make_room(label, label_step_done, init);
    } else if (may_try && !is_source &&
               (status->state == LABEL_DAMAGED || status->state == LABEL_MISSING)) {
        label_remove(label, label_step_done, init);
    } else {
        cause_set(&init->cause, -EAGAIN,
                  "the %s copy has changed meanwhile; see `nvpathctl status`, and try again",
                  name_of(init, side));
        end_step(init);
    }
}

void init_label_pair(struct init *init)
{
    for (enum side side = 0; side < SIDES; side++) {
        struct label_status label;

        if (!init_label_is_idle(init, label_of(init, side), &label))
            return;
        if (!has_room(init, &label)) {
            work_on_label(init, side, &label);
            return;
        }
    }
    init_step_done(init, NULL);
}
