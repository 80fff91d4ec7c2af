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

static void confirm(struct label *label);

static const struct label_record *newest(const struct label *label)
{
    const struct label_contents *contents = &label->contents;

    if (contents->record.kind)
        return &contents->record;
    return contents->head.confirmation.kind ? &contents->head.confirmation : &contents->head.claim;
}

uint64_t claim_next_epoch(const struct label *label)
{
    return label->contents.record.kind ? label->contents.record.epoch + 1 : 0;
}

uint64_t claim_takeover_time(const struct label *label)
{
    const struct label_record *owner = &label->contents.record;
    const struct label_record *rival = &label->contents.head.confirmation;

    return label_takeover_time(
        max_u64(label_lease_for(label->keep_alive), max_u64(owner->lease, rival->lease)),
        max_u64(label_hold(label), max_u64(owner->hold, rival->hold)));
}

void claim_read_then(struct label *label, uint64_t size, label_step_fn *next)
{
    label->claim.read_at = loop_now(label->loop);
    label->claim.read_connects = remote_connects(label->params.remote);
    procedure_read(label, label_part(label, 0, size), label->image);
    trail_read_mark(label);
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
bool claim_reading_is_fresh(const struct label *label)
{
    return label->claim.read_connects == remote_connects(label->params.remote);
}

static void write_head(struct label *label, uint64_t at, label_step_fn *next)
{
    struct extent extent = label_part(label, at, label_encode(&label->wanted, NULL, label->image));

    lease_from_reading(label);
    procedure_write(label, extent, label->image, reading_expires(label));
    procedure_then(label, next);
}

/* The record */

static void recorded(struct label *label)
{
    if (label->wanted.kind == LABEL_KIND_RELEASED) {
        /* Newly made. From now on every claim shows that there should be a record. */
        label->claim.making = false;
        label->claim.judged = false;
        acquire_read(label);
        return;
    }
    /* That record's flush has made the mark durable, if the last process had not. */
    label->commit.wanted |= label->wanted.provisional;
    label->wanted.provisional = false;
    label->move.since =
        label->claim.right == RIGHT_RESUME ? loop_now(label->loop) : label->claim.landed;
    lease_grant(label, label->claim.read_at, label->claim.read_connects);
    reservation_keep(label, true);
    acquire_settle(label, LABEL_OWNED);
}

static void write_record(struct label *label)
{
    label->wanted.kind = label->contents.record.kind ? LABEL_KIND_OWNED : LABEL_KIND_RELEASED;
    label->commit.good_pair = label->commit.pair = label->contents.pair;
    lease_from_reading(label);
    if (record_start(label, reading_expires(label), procedure_note_record))
        procedure_then(label, recorded);
    else
        acquire_again(label);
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
        lease_object(label, label->wanted.place);
    if (verdict != HEAD_CLEAR || (label->contents.record.provisional && !trail_leads_here(label)))
        acquire_again(label);
    else if (label->claim.journal_damaged)
        acquire_refuse(label, LABEL_DAMAGED);
    else if (!claim_reading_is_fresh(label))
        confirm(label);
    else
        write_record(label);
}

static void confirm(struct label *label)
{
    claim_read_then(label, LABEL_HEAD_SIZE, confirmed);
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
        acquire_settle(label, label->claim.journal_damaged ? LABEL_DAMAGED : LABEL_READ_ONLY);
}

void claim_load_journal(struct label *label)
{
    const struct journal *journal = &label->journal;
    uint64_t used = 0;

    if (journal_adopt(label,
                      label->binding.disk.read_only ? newest(label)->place : label->wanted.place,
                      &label->contents.journal) < 0) {
        cause_set(&label->trouble, -ENOMEM, "there is no memory for its journal");
        acquire_again(label);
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
    wanted->mirror.remote_stale |=
        last->mirror.present && !last->mirror.role && last->kind != LABEL_KIND_RELEASED;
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
    wanted->other_place = last->other_place;
}

/* A taker that has the reservation must not give way: its rival is shut out. */
bool claim_shuts_others_out(const struct label *label)
{
    return label->reservation.state == RESERVATION_OURS && !label->reservation.shared;
}

static void read_back(struct label *label);

static void check(struct label *label)
{
    struct claim *claim = &label->claim;
    const struct label_head *head = &label->contents.head;

    if (trail_parse(label) != LABEL_IS_VALID || claim_next_epoch(label) != label->wanted.epoch) {
        acquire_begin(label);
    } else if (head->claim.nonce != label->wanted.nonce) {
        label->twin =
            claim->right == RIGHT_RECLAIM && head->claim.nonce == label->contents.record.nonce;
        claim->yield_until = loop_now(label->loop) + 2 * claim_takeover_time(label);
        /* Of two takers, the later one goes on, unless it turns out to be gone. */
        claim->defers = head->claim.kind == LABEL_KIND_TAKEOVER && !claim_shuts_others_out(label);
        acquire_begin(label);
    } else if (head->confirmation.nonce != claim->confirmation) {
        acquire_again(label);
    } else if (claim->waits_in_full && claim->wait < claim_takeover_time(label)) {
        claim->wait = claim_takeover_time(label);
        label->procedure.not_before = claim->landed + claim->wait;
        procedure_then(label, read_back);
    } else if (!claim_reading_is_fresh(label)) {
        read_back(label);
    } else {
        inherit(label);
        write_head(label, LABEL_CONFIRMATION, claim_load_journal);
    }
}

static void read_back(struct label *label)
{
    claim_read_then(label, LABEL_JOURNAL, check);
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

void claim_draft(struct label *label)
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
    wanted->provisional = false;
    wanted->hold = label_hold(label);
    wanted->epoch = claim_next_epoch(label);
    wanted->nonce = loop_random(label->loop) | 1;
}

/* Nobody has got as far as the confirmation since the newest record's owner did. */
static bool is_uncontended(const struct label *label)
{
    return label->contents.head.confirmation.nonce == label->contents.record.nonce;
}

bool claim_follows_reboot(const struct label *label)
{
    return !same_id(label->contents.record.owner.boot, label->binding.host.boot) &&
           !label_is_clone(label);
}

void claim_write(struct label *label)
{
    struct claim *claim = &label->claim;
    bool after_boot = claim->right == RIGHT_RECLAIM && claim_follows_reboot(label);

    claim->confirmation = label->contents.head.confirmation.nonce;
    claim->waits_in_full = !is_uncontended(label) || !(claim->right == RIGHT_FREE || after_boot);
    claim->wait = claim->waits_in_full ? claim_takeover_time(label)
                  : after_boot         ? OBJECTION_TIME
                                       : 0;
    write_head(label, LABEL_CLAIM, claim_landed);
}
