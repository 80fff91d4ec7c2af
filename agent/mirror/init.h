/* One run of `mirror init`, or of the `mirror accept local` that rebuilds lost metadata. */
#pragma once

#include "agent/mirror/internal.h"
#include "agent/mirror/plan.h"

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

/* Fails the call and returns NULL without memory. */
struct init *init_new(struct keeper *keeper, struct call *call, enum side source);
/* Takes the steps, answers the call, and frees `init`. */
void init_run(struct init *init);

/* Once the plan is known: -EEXIST if it would overwrite data without --force. */
int init_check_force(const struct init *init, struct cause *cause);
void init_answer(const struct init *init);
