/* One run of `mirror init`, or of a `mirror accept` in place of lost state. */
#pragma once

#include "agent/daemon/manager/internal.h"
#include "agent/daemon/manager/plan.h"

enum init_kind {
    FROM_REMOTE = 1,
    FROM_LOCAL = 2,
    KEEP_LOCAL = 4,
    KEEP_REMOTE = 8,
    TO_COPY = 16, /* a second namespace */
    FROM_COPY = 32,
};

struct init {
    struct mirror_manager *manager;
    struct call *call;
    enum init_kind kind;
    const struct step *step; /* the one under way */
    bool dry_run;
    bool recovering;           /* it is `mirror accept` */
    bool declined;             /* for lack of --force */
    bool recorded;             /* the file may say that this init has begun */
    bool wants_label;          /* the volume has waited for this, and may have one */
    uint64_t label_place;      /* where it gets one; 0 if it does not */
    uint64_t copy_label_place; /* likewise, for a second namespace that is the source */
    unsigned label_steps;
    bool source_may_be_stale;
    bool disk_in_use; /* as a dry run has found it */
    bool moving;      /* it is the first half of a `move` */
    struct timer label_timer;
    uint64_t label_deadline;
    struct init_plan plan;
    struct mirror_record lost;
    struct mirror_record record;
    uint64_t sample_offset;

    struct job job;
    int result;
    struct cause cause;
};

/* Takes the steps, and answers the call. */
void init_start(struct mirror_manager *manager, struct call *call, enum side source,
                bool recovering);
void init_step_done(void *context, const struct cause *cause);
void init_repeat_step(struct init *init);
/* Has the step repeated soon. Returns false instead if it has waited for long enough. */
bool init_wait(struct init *init);

/* init_command.c: `mirror init`, or `move` without a mirror. The call is admitted. */
void init_begin(struct mirror_manager *manager, struct call *call, enum side source);
/* init_command.c: `mirror accept` while the engine has no mirror. The call is admitted. */
void init_recover(struct mirror_manager *manager, struct call *call, enum side side);

/* init_copy.c: the steps for a second namespace, in this order. */
void init_await_copy(struct init *init);
void init_measure_copy(struct init *init);
void init_check_pair(struct init *init);
void init_claim_copy(struct init *init);
void init_label_pair(struct init *init);

/* If the daemon or another command is at work on the label, the step is repeated, or has failed. */
bool init_label_is_idle(struct init *init, struct label *label, struct label_status *ret_status);
/* init_label.c: the steps that concern the label, in this order. */
void init_measure_remote(struct init *init);
void init_place_label_in_blank(struct init *init);
void init_place_label_beyond(struct init *init);
void init_make_label(struct init *init);

/* init_look.c: the steps that fill in what a namespace holds. */
void init_peek_head(struct init *init);
void init_peek_tail(struct init *init);
int init_examine_ends(struct init_plan *plan, struct cause *cause);
void init_sample_remote(struct init *init);

/* init_answer.c. These need the plan. */
bool init_needs_force(const struct init *init);
void init_answer(const struct init *init);
