/*
 * Becoming the owner. A claimant writes the claim, finds the records and the confirmation as they
 * were, writes the confirmation, and finds the claim still its own. At most one of several gets
 * that far (Lamport's fast mutual exclusion), and only it writes a record. Unless the volume was
 * released and nobody else has tried, it also waits after the claim until whoever had it has
 * stopped.
 *
 * Each write is sent soon after the reading that it rests on, and the next step waits until no
 * attempt of it can land any more.
 */
#include <errno.h>

#include "fabric/label/internal.h"

/* A running owner objects to a reclaim within this time. */
#define OBJECTION_TIME (2 * READING_INTERVAL)

static void begin(struct label *label);
static void confirm(struct label *label);

static const struct label_record *newest(const struct label *label)
{
    const struct label_contents *contents = &label->contents;

    if (contents->record.kind)
        return &contents->record;
    return contents->head.confirmation.kind ? &contents->head.confirmation : &contents->head.claim;
}

static uint64_t next_epoch(const struct label *label)
{
    return label->contents.record.kind ? label->contents.record.epoch + 1 : 0;
}

static uint64_t takeover_time(const struct label *label)
{
    const struct label_record *owner = &label->contents.record;
    const struct label_record *rival = &label->contents.head.confirmation;

    return label_takeover_time(
        max_u64(label_lease_for(label->keep_alive), max_u64(owner->lease, rival->lease)),
        max_u64(label_hold(label), max_u64(owner->hold, rival->hold)));
}

static void read_then(struct label *label, uint64_t size, label_step_fn *next)
{
    label->claim.read_at = loop_now(label->loop);
    label->claim.read_connects = remote_connects(label->params.remote);
    procedure_read(label, label_part(label, 0, size), label->image);
    procedure_then(label, next);
}

static uint64_t reading_expires(const struct label *label)
{
    return label->claim.read_at + label->wanted.lease;
}

/* A volume that serves without a label goes on doing so, whatever becomes of this claim. */
static void lease_from_reading(struct label *label)
{
    if (label->state != LABEL_ABSENT)
        remote_set_lease(label->params.remote, label->claim.read_connects, reading_expires(label));
}

/* A write could go on no association that came up after the reading. */
static bool reading_is_fresh(const struct label *label)
{
    return label->claim.read_connects == remote_connects(label->params.remote);
}

static void write_head(struct label *label, uint64_t at, label_step_fn *next)
{
    lease_from_reading(label);
    procedure_write(label, label_part(label, at, label_encode(&label->wanted, NULL, label->image)),
                    label->image, reading_expires(label));
    procedure_then(label, next);
}

static void pause_then(struct label *label, uint64_t time, label_step_fn *next)
{
    label->procedure.not_before = loop_now(label->loop) + time;
    procedure_then(label, next);
}

/* At a random time, so that two claimants do not stay in step. */
static void try_again(struct label *label)
{
    pause_then(label, RETRY_AFTER / 2 + loop_random(label->loop) % RETRY_AFTER, begin);
}

static void settle(struct label *label, enum label_state state)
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
        settle(label, claim->outcome);
}

static void refuse(struct label *label, enum label_state state)
{
    label->claim.outcome = state;
    if (label->reservation.taken)
        reservation_seek(label, RESERVATION_RELEASE);
    label->reservation.taken = false;
    procedure_then(label, give_up);
}

/* The record */

static void recorded(struct label *label)
{
    if (label->wanted.kind == LABEL_KIND_RELEASED) {
        /* Newly made. From now on every claim shows that there should be a record. */
        label->claim.making = false;
        label->claim.judged = false;
        claim_read(label);
        return;
    }
    lease_grant(label, label->claim.read_at, label->claim.read_connects);
    reservation_keep(label, true);
    settle(label, LABEL_OWNED);
}

static void record_written(struct label *label, const struct label_io *failed)
{
    if (!failed)
        return;
    procedure_fail(label, failed);
    /* Unlike an owner, a claimant is not told of a takeover, after which this must not land. */
    if (label->state == LABEL_CLAIMING && record_may_still_land(label))
        remote_disconnect(label->params.remote,
                          "disconnected, since a write to the label is not answered");
}

static void write_record(struct label *label)
{
    label->wanted.kind = label->contents.record.kind ? LABEL_KIND_OWNED : LABEL_KIND_RELEASED;
    label->commit.good_pair = label->commit.pair = label->contents.pair;
    lease_from_reading(label);
    if (record_start(label, reading_expires(label), record_written))
        procedure_then(label, recorded);
    else
        try_again(label);
}

static void confirmed(struct label *label)
{
    struct label_source source = label_source(label);
    struct label_head *head = &label->contents.head;
    enum head_verdict verdict;

    label_parse_head(label->image, &source, head);
    if (label->claim.right == RIGHT_RESUME)
        verdict = lease_judge(head, &label->wanted);
    else
        verdict = head->claim.nonce == label->wanted.nonce ? HEAD_CLEAR : HEAD_DEPOSED;
    if (verdict == HEAD_CHALLENGED)
        lease_object(label);
    if (verdict != HEAD_CLEAR)
        try_again(label);
    else if (label->claim.journal_damaged)
        refuse(label, LABEL_DAMAGED);
    else if (!reading_is_fresh(label))
        confirm(label);
    else
        write_record(label);
}

static void confirm(struct label *label)
{
    read_then(label, LABEL_HEAD_SIZE, confirmed);
}

/* The journal */

static void journal_loaded(struct label *label)
{
    const struct journal *journal = &label->journal;

    label->claim.journal_damaged = false;
    for (unsigned i = 0; i < journal->map.count; i++) {
        const struct journal_entry *entry = &journal->map.entries[i];
        struct extent data = journal_entry_data(entry);

        if (data.length &&
            label_checksum(journal->data + data.offset, data.length) != entry->checksum)
            label->claim.journal_damaged = true;
    }
    /* Unless it is still ours, a rival may merely have reused the space. */
    if (!label->binding.disk.read_only)
        confirm(label);
    else
        settle(label, label->claim.journal_damaged ? LABEL_DAMAGED : LABEL_READ_ONLY);
}

static void load_journal(struct label *label)
{
    const struct journal *journal = &label->journal;
    uint64_t used = 0;

    if (journal_adopt(label,
                      label->binding.disk.read_only ? newest(label)->place : label->wanted.place,
                      &label->contents.journal) < 0) {
        cause_set(&label->trouble, -ENOMEM, "there is no memory for its journal");
        try_again(label);
        return;
    }
    for (unsigned i = 0; i < journal->map.count; i++)
        used = max_u64(used, extent_end(journal_entry_data(&journal->map.entries[i])));
    if (used)
        procedure_read(label, (struct extent){journal->offset, used}, journal->data);
    procedure_then(label, journal_loaded);
}

/* The claim */

/* The rest of a record is what the last owner left, as read after it had stopped. */
static void inherit(struct label *label)
{
    const struct label_record *last = &label->contents.record;
    struct label_record *wanted = &label->wanted;
    const uint8_t *token = label->binding.host.token;

    wanted->sequence = last->sequence;
    wanted->mirror = last->mirror;
    wanted->mirror.remote_stale |= last->mirror.present && last->kind != LABEL_KIND_RELEASED;
    memcpy(wanted->mirror_token, last->kind ? last->mirror_token : token, LABEL_ID_SIZE);
    wanted->mirror_superseded = last->kind && (last->mirror_superseded || label_is_clone(label) ||
                                               !label_is_this_host(label, &last->owner));
    if (!last->kind)
        return;
    /* The making says nothing of any host's mirror. */
    wanted->mirror_superseded &= last->epoch > 0;
    if (last->epoch == 0)
        memcpy(wanted->mirror_token, token, LABEL_ID_SIZE);
    wanted->data_size = last->data_size;
}

/* A taker that has the reservation must not give way: its rival is shut out. */
static bool shuts_others_out(const struct label *label)
{
    return label->reservation.state == RESERVATION_OURS && !label->reservation.shared;
}

static void read_back(struct label *label);

static void check(struct label *label)
{
    struct claim *claim = &label->claim;
    struct label_source source = label_source(label);
    const struct label_head *head = &label->contents.head;

    if (label_parse(label->image, &source, &label->contents) != LABEL_IS_VALID ||
        next_epoch(label) != label->wanted.epoch) {
        begin(label);
    } else if (head->claim.nonce != label->wanted.nonce) {
        label->twin =
            claim->right == RIGHT_RECLAIM && head->claim.nonce == label->contents.record.nonce;
        claim->yield_until = loop_now(label->loop) + 2 * takeover_time(label);
        /* Of two takers, the later one goes on, unless it turns out to be gone. */
        claim->defers = head->claim.kind == LABEL_KIND_TAKEOVER && !shuts_others_out(label);
        begin(label);
    } else if (head->confirmation.nonce != claim->confirmation) {
        try_again(label);
    } else if (claim->waits_in_full && claim->wait < takeover_time(label)) {
        claim->wait = takeover_time(label);
        label->procedure.not_before = claim->landed + claim->wait;
        procedure_then(label, read_back);
    } else if (!reading_is_fresh(label)) {
        read_back(label);
    } else {
        inherit(label);
        write_head(label, LABEL_CONFIRMATION, load_journal);
    }
}

static void read_back(struct label *label)
{
    read_then(label, LABEL_JOURNAL, check);
}

static void claim_landed(struct label *label)
{
    struct claim *claim = &label->claim;

    claim->landed = loop_now(label->loop);
    label->procedure.not_before = claim->landed + claim->wait;
    if (claim->right == RIGHT_RECLAIM)
        label->procedure.not_before = max_u64(label->procedure.not_before,
                                              label->binding.booted + label->contents.record.hold);
    procedure_then(label, read_back);
}

static void fill_with_chance(struct label *label, uint8_t id[LABEL_ID_SIZE])
{
    uint64_t words[] = {loop_random(label->loop), loop_random(label->loop)};

    memcpy(id, words, LABEL_ID_SIZE);
}

static void draft(struct label *label)
{
    static const enum label_kind kinds[] = {
        [RIGHT_RECLAIM] = LABEL_KIND_RECLAIM,
        [RIGHT_FREE] = LABEL_KIND_CLAIM,
        [RIGHT_FORCE] = LABEL_KIND_TAKEOVER,
    };
    const struct label_goal *goal = &label->claim.goal;
    struct label_record *wanted = &label->wanted;

    *wanted = *newest(label);
    if (!wanted->kind) {
        wanted->place = label->planned;
        wanted->data_size = goal->making == LABEL_MAKE_BEYOND ? goal->data_size : label->offset;
    }
    label->claim.was_clone |= label_is_clone(label);
    if (!label->contents.record.kind || label_is_clone(label))
        fill_with_chance(label, wanted->id);
    if (label_is_blank(label->binding.session->id, LABEL_ID_SIZE))
        fill_with_chance(label, label->binding.session->id);
    wanted->namespace = label->binding.disk.id;
    wanted->owner = label->binding.host;
    memcpy(wanted->owner.session, label->binding.session->id, LABEL_ID_SIZE);
    wanted->lease = label_lease_for(label->keep_alive);
    if (label->claim.right == RIGHT_RESUME) {
        /* Its predecessor's last lease may still be running. */
        wanted->hold = max_u64(wanted->hold, label_hold(label));
        return;
    }
    wanted->kind = kinds[label->claim.right];
    wanted->hold = label_hold(label);
    wanted->epoch = next_epoch(label);
    wanted->nonce = loop_random(label->loop) | 1;
}

/* Nobody has got as far as the confirmation since the newest record's owner did. */
static bool is_uncontended(const struct label *label)
{
    return label->contents.head.confirmation.nonce == label->contents.record.nonce;
}

static bool has_rebooted(const struct label *label)
{
    return !same_id(label->contents.record.owner.boot, label->binding.host.boot) &&
           !label_is_clone(label);
}

static void write_claim(struct label *label)
{
    struct claim *claim = &label->claim;
    bool after_boot = claim->right == RIGHT_RECLAIM && has_rebooted(label);

    claim->confirmation = label->contents.head.confirmation.nonce;
    claim->waits_in_full = !is_uncontended(label) || !(claim->right == RIGHT_FREE || after_boot);
    claim->wait = claim->waits_in_full ? takeover_time(label) : after_boot ? OBJECTION_TIME : 0;
    write_head(label, LABEL_CLAIM, claim_landed);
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
    return has_rebooted(label) && label->binding.session->sequence > 0 &&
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
    else if (label->claim.right == RIGHT_RECLAIM && has_rebooted(label))
        remote_shorten_hold(label->params.remote, label->binding.booted + record->hold);
}

static bool must_yield(struct label *label)
{
    const struct label_record *rival = &label->contents.head.claim;

    return rival->kind && rival->epoch == next_epoch(label) &&
           rival->nonce != label->wanted.nonce &&
           (label->claim.right != RIGHT_FORCE || label->claim.defers) &&
           loop_now(label->loop) < label->claim.yield_until;
}

static void reserved(struct label *label)
{
    if (label->reservation.state == RESERVATION_THEIRS)
        refuse(label, LABEL_FOREIGN);
    else
        claim_read(label);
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
        procedure_then(label, begin);
    } else if (must_yield(label)) {
        pause_then(label, READING_INTERVAL, claim_read);
    } else if (label->claim.right == RIGHT_RESUME) {
        draft(label);
        load_journal(label);
    } else if (!reading_is_fresh(label)) {
        claim_read(label);
    } else {
        draft(label);
        write_claim(label);
    }
}

static void judge_owner(struct label *label)
{
    struct claim *claim = &label->claim;

    /* The operator's word was for the owner of the time, and not for a taker who has won since. */
    if (claim->judged && next_epoch(label) != claim->judged_epoch)
        claim->goal.force &= shuts_others_out(label);
    claim->judged_epoch = next_epoch(label);
    claim->judged = true;
    claim->right = right_of(label);
    if (label->binding.disk.read_only && (claim->right || label_is_clone(label)))
        load_journal(label);
    else if (claim->right == RIGHT_NONE)
        refuse(label, LABEL_FOREIGN);
    else if (claim->right != RIGHT_RESUME && (!claim->goal.claim || claim->goal.dry_run))
        refuse(label, LABEL_UNCLAIMED);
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
    struct label_source source = label_source(label);
    enum label_verdict verdict = label_parse(label->image, &source, &label->contents);

    label->trouble.error = 0;
    if (verdict == LABEL_IS_DAMAGED && !is_damaged_twice(label)) {
        claim_read(label);
    } else if (verdict == LABEL_IS_DAMAGED || verdict == LABEL_IS_NEWER) {
        refuse(label, verdict == LABEL_IS_NEWER ? LABEL_NEWER : LABEL_DAMAGED);
    } else if (verdict == LABEL_IS_VALID ||
               (label->claim.making && label_is_blank(label->image, LABEL_JOURNAL))) {
        judge_owner(label);
    } else if (label->binding.known_offset && !was_removed_here(label)) {
        refuse(label, LABEL_MISSING);
    } else if (label->claim.goal.making == LABEL_MAKE_IF_BLANK && !label->claim.searched_again) {
        /* What was seen may have been a claim that the target has since lost with its cache. */
        label->claim.searched_again = true;
        label->offset = label->binding.known_offset = 0;
        search_begin(label);
    } else {
        label->offset = label->binding.known_offset = 0;
        claim_unlabelled(label);
    }
}

void claim_read(struct label *label)
{
    if (label->offset + LABEL_JOURNAL > label_source(label).namespace_size)
        refuse(label, LABEL_MISSING);
    else
        read_then(label, LABEL_JOURNAL, judge);
}

/* Without a label */

static void serve_unlabelled(struct label *label)
{
    remote_set_lease(label->params.remote, 0, NEVER);
    reservation_keep(
        label, label->claim.goal.claim ||
                   (label->reservation.state == RESERVATION_OURS && !label->reservation.pending));
    settle(label, LABEL_ABSENT);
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
        refuse(label, LABEL_FOREIGN);
    } else if (label->reservation.pending && !claim->wait) {
        /* The last holder has yet to notice, and what the target took from it may still land. */
        claim->landed = loop_now(label->loop);
        claim->wait = takeover_time(label);
        pause_then(label, claim->wait, reserve_unlabelled);
    } else {
        serve_unlabelled(label);
    }
}

void claim_unlabelled(struct label *label)
{
    label->contents.record = (struct label_record){0};
    label->contents.head = (struct label_head){0};
    if (!label->claim.goal.claim && label->reservation.state == RESERVATION_THEIRS)
        refuse(label, LABEL_FOREIGN);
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
        claim_read(label);
    else
        search_begin(label);
}

static void begin(struct label *label)
{
    if (!remote_is_connected(label->params.remote)) {
        /* Only a path can say how large the namespace is now. This fails after no-path-timeout. */
        procedure_read(label, (struct extent){0, label->binding.disk.block_size}, label->image);
        procedure_then(label, begin);
        return;
    }
    reservation_seek(label, RESERVATION_LOOK);
    procedure_then(label, find);
}

static void preempted(struct label *label)
{
    if (label->reservation.state == RESERVATION_THEIRS)
        refuse(label, LABEL_FOREIGN);
    else
        try_again(label);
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
        try_again(label);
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
    procedure_begin(label, begin, failed, done, context);
}
