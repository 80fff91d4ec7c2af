/* One run of `mirror init`, or of a `mirror accept` in place of lost state. */
#pragma once

#include "agent/daemon/manager/internal.h"
#include "agent/daemon/manager/plan.h"

struct init;

/* Each ends by calling init_step_done() once, possibly at once. */
typedef void step_fn(struct init *init);
typedef int plan_fn(struct init_plan *plan, struct cause *cause);

struct init {
    struct mirror_manager *manager;
    struct call *call;
    step_fn *const *next;
    bool dry_run;
    bool force;
    bool recovering; /* it is `mirror accept` */
    bool declined;   /* for lack of --force */
    bool recorded;   /* the file may say that this init has begun */
    struct init_plan plan;
    struct mirror_record lost;
    struct mirror_record record;
    char *ends; /* of the remote; later, a sample of it */
    size_t end_size;
    uint64_t sample_offset;

    struct job job;
    plan_fn *blocking;
    int result;
    struct cause cause;
};

/* Fails the call and returns NULL without memory. */
struct init *init_new(struct mirror_manager *manager, struct call *call, enum side source);
/* Takes the steps, answers the call, and frees `init`. */
void init_run(struct init *init);

void init_step_done(void *context, const struct cause *cause);

/* init_command.c: `mirror accept` while the engine has no mirror. The call is admitted. */
void init_recover(struct mirror_manager *manager, struct call *call, enum side side);

/* init_look.c: the step that fills in what the remote holds. */
void init_look_at_remote(struct init *init);

/* init_answer.c. These need the plan. */
bool init_needs_force(const struct init *init);
void init_answer(const struct init *init);
