/*
 * An acquisition: find the label, decide by what right this host may have it, take the reservation,
 * and only then begin a claim. Whatever goes wrong starts it again.
 */
#include <errno.h>

#include "fabric/label/internal.h"

/* At a random time, so that two claimants do not stay in step. */
void acquire_again(struct label *label)
{
    procedure_pause(label, RETRY_AFTER / 2 + loop_random(label->loop) % RETRY_AFTER, acquire_begin);
}

void acquire_settle(struct label *label, enum label_state state)
{
    label->trouble.error = 0;
    label->reservation.taken = false;
    label_set_state(label, state);
    procedure_end(label, NULL);
}

static void give_up(struct label *label)
{
    const struct claim *claim = &label->claim;

    if (claim->outcome == LABEL_FOREIGN && claim->goal.in_use)
        label_lose(label, "another host has claimed it");
    else
        acquire_settle(label, claim->outcome);
}

void acquire_refuse(struct label *label, enum label_state state)
{
    label->claim.outcome = state;
    if (label->reservation.taken)
        reservation_seek(label, RESERVATION_RELEASE);
    label->reservation.taken = false;
    procedure_then(label, give_up);
}

/* Who may */

static bool is_being_taken(const struct label *label)
{
    const struct label_head *head = &label->contents.head;
    uint64_t epoch = label->contents.record.epoch;

    return (head->claim.epoch > epoch && !label_is_this_host(label, &head->claim.owner)) ||
           (head->confirmation.epoch > epoch &&
            !label_is_this_host(label, &head->confirmation.owner));
}

/*
 * Another boot's record is a twin's if this boot has had the volume: it has sent a record, and the
 * confirmation is no longer its own. A mirror may well have served before this boot's first claim.
 */
static bool has_lost_to_twin(const struct label *label)
{
    return claim_follows_reboot(label) && label->binding.session->sequence > 0 &&
           !same_id(label->contents.head.confirmation.owner.boot, label->binding.host.boot);
}

static enum right right_of(const struct label *label)
{
    const struct label_record *record = &label->contents.record;
    const struct label_goal *goal = &label->claim.goal;
    bool ours = label_is_this_host(label, &record->owner) && !is_being_taken(label) && !label->twin;
    bool same_session = same_id(record->owner.session, label->binding.session->id);
    bool clone = label_is_clone(label);

    if (record->kind != LABEL_KIND_OWNED) {
        bool untouched = record->epoch == 0 || label_is_this_host(label, &record->owner);

        return goal->in_use && !untouched ? RIGHT_NONE : RIGHT_FREE;
    }
    if (ours && same_session && !clone &&
        lease_judge(&label->contents.head, record) != HEAD_DEPOSED)
        return RIGHT_RESUME;
    if (ours && (same_session || !clone) && !(goal->in_use && has_lost_to_twin(label)))
        return RIGHT_RECLAIM;
    return goal->force ? RIGHT_FORCE : RIGHT_NONE;
}

/* What the label shows of the last user may end the fence over the whole disk early. */
static void shorten_hold(struct label *label)
{
    const struct label_record *record = &label->contents.record;

    if (record->kind == LABEL_KIND_RELEASED && record->epoch > 0)
        remote_shorten_hold(label->params.remote, 0);
    else if (label->claim.right == RIGHT_RECLAIM && claim_follows_reboot(label))
        remote_shorten_hold(label->params.remote, label->binding.booted + record->hold);
}

static bool must_yield(struct label *label)
{
    const struct label_record *rival = &label->contents.head.claim;

    return rival->kind && rival->epoch == claim_next_epoch(label) &&
           rival->nonce != label->wanted.nonce &&
           (label->claim.right != RIGHT_FORCE || label->claim.defers) &&
           loop_now(label->loop) < label->claim.yield_until;
}

static void reserved(struct label *label)
{
    if (label->reservation.state == RESERVATION_THEIRS)
        acquire_refuse(label, LABEL_FOREIGN);
    else
        acquire_read(label);
}

static enum reservation_wish wish_of(const struct label *label)
{
    if (label->claim.goal.force)
        return RESERVATION_PREEMPT;
    return label->claim.goal.in_use || label->claim.right == RIGHT_RESUME ? RESERVATION_TAKE_BACK
                                                                          : RESERVATION_TAKE;
}

static bool lacks_reservation(const struct label *label)
{
    return label->reservation.state == RESERVATION_FREE ||
           label->reservation.state == RESERVATION_THEIRS;
}

static void exercise(struct label *label)
{
    struct extent head = label_part(label, 0, LABEL_HEAD_SIZE);

    if (label->state != LABEL_ABSENT)
        label_set_state(label, LABEL_CLAIMING);
    shorten_hold(label);
    if (lacks_reservation(label)) {
        reservation_seek(label, wish_of(label));
        procedure_then(label, reserved);
    } else if (remote_is_fenced(label->params.remote, head)) {
        label->procedure.quiet = head;
        procedure_then(label, acquire_begin);
    } else if (must_yield(label)) {
        procedure_pause(label, READING_INTERVAL, acquire_read);
    } else if (label->claim.right == RIGHT_RESUME) {
        claim_draft(label);
        claim_load_journal(label);
    } else if (!claim_reading_is_fresh(label)) {
        acquire_read(label);
    } else {
        claim_draft(label);
        claim_write(label);
    }
}

static void judge_owner(struct label *label)
{
    struct claim *claim = &label->claim;

    /* The operator's word was for the owner of the time, and not for a taker who has won since. */
    if (claim->judged && claim_next_epoch(label) != claim->judged_epoch)
        claim->goal.force &= claim_shuts_others_out(label);
    claim->judged_epoch = claim_next_epoch(label);
    claim->judged = true;
    claim->right = right_of(label);
    if (label->binding.disk.read_only && (claim->right || label_is_clone(label)))
        claim_load_journal(label);
    else if (claim->right == RIGHT_NONE)
        acquire_refuse(label, LABEL_FOREIGN);
    else if (claim->right != RIGHT_RESUME && (!claim->goal.claim || claim->goal.dry_run))
        acquire_refuse(label, LABEL_UNCLAIMED);
    else
        exercise(label);
}

/* The head is read before the records, and another host may have written both in between. */
static bool is_damaged_twice(struct label *label)
{
    struct claim *claim = &label->claim;
    uint32_t head = label_checksum(label->image, LABEL_HEAD_SIZE);
    bool again = claim->seemed_damaged && claim->damaged_head == head;

    claim->seemed_damaged = true;
    claim->damaged_head = head;
    return again;
}

/* The mark of an interrupted removal may land after the next process has found the label. */
static bool was_removed_here(const struct label *label)
{
    const struct label_record *mark = &label->contents.head.confirmation;

    return mark->kind == LABEL_KIND_REMOVED && label_is_this_host(label, &mark->owner);
}

static void judge(struct label *label)
{
    enum label_verdict verdict = trail_parse(label);

    label->trouble.error = 0;
    if (trail_follow(label, verdict))
        return;
    if (verdict == LABEL_IS_DAMAGED && !is_damaged_twice(label)) {
        acquire_read(label);
    } else if (verdict == LABEL_IS_DAMAGED || verdict == LABEL_IS_NEWER) {
        acquire_refuse(label, verdict == LABEL_IS_NEWER ? LABEL_NEWER : LABEL_DAMAGED);
    } else if (verdict == LABEL_IS_VALID ||
               (label->claim.making && label_is_blank(label->image, LABEL_JOURNAL))) {
        judge_owner(label);
    } else if (label->binding.known_offset && !was_removed_here(label)) {
        acquire_refuse(label, LABEL_MISSING);
    } else if (label->claim.goal.making == LABEL_MAKE_IF_BLANK && !label->claim.searched_again) {
        /* What was seen may have been a claim that the target has since lost with its cache. */
        label->claim.searched_again = true;
        label->offset = label->binding.known_offset = 0;
        search_begin(label);
    } else {
        label->offset = label->binding.known_offset = 0;
        acquire_unlabelled(label);
    }
}

void acquire_read(struct label *label)
{
    if (label->offset + LABEL_JOURNAL > label_source(label).namespace_size)
        acquire_refuse(label, LABEL_MISSING);
    else
        claim_read_then(label, LABEL_JOURNAL, judge);
}

/* Without a label */

static void serve_unlabelled(struct label *label)
{
    remote_set_lease(label->params.remote, 0, NEVER);
    reservation_keep(
        label, label->claim.goal.claim ||
                   (label->reservation.state == RESERVATION_OURS && !label->reservation.pending));
    acquire_settle(label, LABEL_ABSENT);
}

static void reserved_unlabelled(struct label *label);

static void reserve_unlabelled(struct label *label)
{
    reservation_seek(label, wish_of(label));
    procedure_then(label, reserved_unlabelled);
}

static void reserved_unlabelled(struct label *label)
{
    struct claim *claim = &label->claim;

    if (label->reservation.state == RESERVATION_THEIRS) {
        acquire_refuse(label, LABEL_FOREIGN);
    } else if (label->reservation.pending && !claim->wait) {
        /* The last holder has yet to notice, and what the target took from it may still land. */
        claim->landed = loop_now(label->loop);
        claim->wait = claim_takeover_time(label);
        procedure_pause(label, claim->wait, reserve_unlabelled);
    } else {
        serve_unlabelled(label);
    }
}

void acquire_unlabelled(struct label *label)
{
    label->contents.record = (struct label_record){0};
    label->contents.head = (struct label_head){0};
    if (!label->claim.goal.claim && label->reservation.state == RESERVATION_THEIRS)
        acquire_refuse(label, LABEL_FOREIGN);
    else if (!label->claim.goal.claim)
        serve_unlabelled(label);
    else if (lacks_reservation(label))
        reserve_unlabelled(label);
    else
        reserved_unlabelled(label);
}

/* The start */

static void find(struct label *label)
{
    if (label->offset)
        acquire_read(label);
    else
        search_begin(label);
}

void acquire_begin(struct label *label)
{
    label->claim.trail.hops = 0;
    if (!remote_is_connected(label->params.remote)) {
        /* Only a path can say how large the namespace is now. This fails after no-path-timeout. */
        procedure_read(label, (struct extent){0, label->binding.disk.block_size}, label->image);
        procedure_then(label, acquire_begin);
        return;
    }
    reservation_seek(label, RESERVATION_LOOK);
    procedure_then(label, find);
}

static void preempted(struct label *label)
{
    if (label->reservation.state == RESERVATION_THEIRS)
        acquire_refuse(label, LABEL_FOREIGN);
    else
        acquire_again(label);
}

static void failed(struct label *label)
{
    struct cause cause = label->trouble;

    if (label->procedure.last_error == -EBADE && label->claim.goal.force &&
        !label->reservation.preempted) {
        /* The reservation keeps even reads out. */
        reservation_seek(label, RESERVATION_PREEMPT);
        procedure_then(label, preempted);
    } else if (label->procedure.last_error == -EBADE) {
        label->claim.outcome = LABEL_FOREIGN;
        reservation_seek(label, RESERVATION_LOOK);
        procedure_then(label, give_up);
    } else if (label->state == LABEL_ABSENT && !label->offset && label->procedure.done) {
        procedure_end(label, &cause); /* nothing has been begun that would have to be finished */
    } else {
        acquire_again(label);
    }
}

void label_acquire(struct label *label, const struct label_goal *goal, label_done_fn *done,
                   void *context)
{
    assert(label->state != LABEL_LOST && label->state != LABEL_OWNED &&
           label->stop.step == STOP_NOT);
    label->claim = (struct claim){.goal = *goal};
    label->twin = false;
    label->reservation.preempted = false;
    label->reservation.won = false;
    label->offset = label->binding.known_offset;
    /* A mere look leaves the last finding standing. */
    if (!label_state_serves(label->state) && (goal->claim || label->state == LABEL_CLAIMING))
        label_set_state(label, LABEL_UNKNOWN);
    procedure_begin(label, acquire_begin, failed, done, context);
}
