/*
 * Moving the label to the end of a namespace that has grown. The owner makes a provisional label
 * at the new place, and commits to it with a mark at the old one. That place is erased, and may
 * become data, only when no claim can land there any more.
 */
#include <errno.h>

#include "fabric/label/internal.h"

/* At the new place. */
#define FIRST_PAIR 1
#define FINAL_PAIR 2
#define FAILURES_MOST 4

static void begin_move(struct label *label);
static void vacate(struct label *label);

static struct extent new_part(const struct label *label, uint64_t at, uint64_t length)
{
    return (struct extent){label->move.record.place.offset + at, length};
}

static uint64_t deadline(const struct label *label)
{
    return loop_now(label->loop) + IO_TIMEOUT;
}

/* Of length 0 unless it is further on. */
static struct extent next_place(const struct label *label)
{
    struct extent place = label_place_in(label_source(label).namespace_size);

    return place.offset >= extent_end(label->wanted.place) ? place : (struct extent){0};
}

/* Whatever another host had decided to write by `since` has landed, or never will. */
static uint64_t rivals_are_done(const struct label *label)
{
    return label->move.since + claim_takeover_time(label);
}

static void thaw(struct label *label)
{
    label->move.frozen = false;
    journal_set_gate(label, GATE_JOURNAL, 0);
}

static void failed(struct label *label)
{
    struct cause cause = label->trouble;

    cause.error = label->procedure.last_error;
    thaw(label);
    if (++label->move.failures < FAILURES_MOST)
        procedure_pause(label, RETRY_AFTER, label->procedure.first);
    else
        procedure_end(label, &cause);
}

/* The switch. It is no part of the procedure, which a stop ends. */

static void switch_over(struct label *label)
{
    struct move *move = &label->move;
    const struct label_record *record = &move->record;

    move->marking = move->marked = false;
    move->since = loop_now(label->loop);
    label->offset = label->binding.known_offset = record->place.offset;
    label->contents.record = *record;
    label->wanted.place = record->place;
    label->wanted.other_place = record->other_place;
    label->commit.pair = label->commit.good_pair = FINAL_PAIR;
    label->commit.wanted = true;
    label->lease.last_started = 0;
    /* Without memory it goes without a journal, and writes wait for their fences. */
    if (journal_adopt(label, record->place, NULL) < 0)
        (void)journal_adopt(label, (struct extent){0}, NULL);
    thaw(label);
}

static void mark_written(struct label_io *io)
{
    struct label *label = io->label;

    label->move.marked = !io->error;
    label->move.retry_at = loop_now(label->loop) + RETRY_AFTER;
    if (io->error)
        label_note_trouble(label, io);
}

/* Other commands wait for this one, and one of them may be the way round a dead node. */
static void give_up_if_unreachable(struct label *label)
{
    static const struct cause silent = {-ETIMEDOUT, "the target does not answer"};

    if (!label->procedure.next || label->procedure.first != begin_move ||
        !label_reached(label, label->lease.end + IO_TIMEOUT))
        return;
    if (!label->move.marking)
        thaw(label);
    procedure_end(label, &silent);
}

void move_step(struct label *label)
{
    struct move *move = &label->move;

    give_up_if_unreachable(label);
    if (!move->marking || move->io.running || label->state != LABEL_OWNED)
        return;
    if (move->marked) {
        switch_over(label);
    } else if (label_reached(label, move->retry_at)) {
        move->io = (struct label_io){
            .op = IO_WRITE,
            .flags = IO_UNFENCED, /* only an earlier attempt of its own can land there */
            .extent = label_part(label, LABEL_CONFIRMATION, LABEL_PAGE),
            .data = move->mark,
            .deadline = loop_now(label->loop) + label->wanted.lease,
            .done = mark_written,
        };
        label_io_start(label, &move->io);
    }
}

void move_call_off(struct label *label)
{
    label->move.frozen = label->move.marking;
}

static void commit(struct label *label)
{
    struct move *move = &label->move;
    struct label_record mark = label->wanted;

    mark.kind = LABEL_KIND_REMOVED;
    mark.other_place = move->record.place;
    label_encode(&mark, NULL, move->mark);
    move->marking = true;
    move->retry_at = 0;
    procedure_then(label, vacate);
}

/* The new place */

static void write_provisional(struct label *label, unsigned pair)
{
    struct label_record *record = &label->move.record;
    struct extent place = record->place;
    size_t size;

    *record = label->wanted;
    record->place = place;
    record->other_place = label->wanted.place;
    record->provisional = true;
    record->sequence = record_next_sequence(label);
    size = label_encode(record, NULL, label->image);
    for (unsigned half = 0; half < 2; half++)
        procedure_write(label, new_part(label, label_slot(pair, half), size), label->image,
                        loop_now(label->loop) + record->lease);
    /* Later records keep clear of a pair where an attempt may still land. */
    label->procedure.quiet.length = 0;
}

/* No record follows at the old place, so this one has every note that was ever recorded. */
static void write_final(struct label *label)
{
    write_provisional(label, FINAL_PAIR);
    procedure_then(label, commit);
}

static void drain(struct label *label)
{
    journal_set_gate(label, GATE_OPEN, 0);
    if (!journal_is_empty(label) || loop_now(label->loop) >= label->lease.end ||
        remote_is_fenced(label->params.remote, label_part(label, 0, LABEL_HEAD_SIZE))) {
        procedure_poll(label, drain);
        return;
    }
    label->move.frozen = true;
    procedure_then(label, write_final);
}

static void write_head(struct label *label)
{
    struct label_record claim = label->wanted;

    claim.kind = LABEL_KIND_CLAIM;
    claim.place = label->move.record.place;
    label_encode(&claim, NULL, label->image + LABEL_CLAIM);
    label_encode(&claim, NULL, label->image + LABEL_CONFIRMATION);
    procedure_write(label, new_part(label, 0, LABEL_HEAD_SIZE), label->image, deadline(label));
    /* The confirmation of a host that lost to this one could still replace the mark. */
    label->procedure.not_before = rivals_are_done(label);
    procedure_then(label, drain);
}

static void write_first(struct label *label)
{
    write_provisional(label, FIRST_PAIR);
    procedure_then(label, write_head);
}

static void wipe_slots(struct label *label)
{
    procedure_write(label, new_part(label, LABEL_HEAD_SIZE, LABEL_JOURNAL - LABEL_HEAD_SIZE), NULL,
                    deadline(label));
    procedure_then(label, label->erasure.next);
}

/* The head goes first: without its provisional record, an earlier move's would seem damaged. */
static void wipe(struct label *label, label_step_fn *next)
{
    label->erasure.next = next;
    procedure_write(label, new_part(label, 0, LABEL_HEAD_SIZE), NULL, deadline(label));
    procedure_then(label, wipe_slots);
}

static void move_on(struct label *label)
{
    label->move.record.place = next_place(label);
    if (label->move.record.place.length)
        wipe(label, write_first);
    else
        procedure_end(label, NULL);
}

/* The old place */

static void forget_old_place(struct label *label)
{
    label->wanted.other_place = (struct extent){0};
    label->commit.wanted = true;
    vacate(label);
}

static void erase_old_place(struct label *label)
{
    label_erase(label, label->wanted.other_place, forget_old_place);
}

static void vacate(struct label *label)
{
    const struct label_record *record = &label->contents.record;

    if (!record->other_place.length) {
        procedure_then(label, label->move.after_vacating);
    } else if (record->provisional || !label->wanted.other_place.length ||
               label->lease.objection.running) {
        procedure_poll(label, vacate);
    } else {
        label->procedure.not_before = rivals_are_done(label);
        /* Places in between become data too, and a move that was given up may have written one. */
        label->procedure.quiet = (struct extent){record->other_place.offset,
                                                 record->place.offset - record->other_place.offset};
        procedure_then(label, erase_old_place);
    }
}

static void begin_move(struct label *label)
{
    static const struct cause unowned = {-EPERM, "this host does not own the label"};

    label->move.after_vacating = move_on;
    if (label->state == LABEL_OWNED)
        vacate(label);
    else
        procedure_end(label, &unowned);
}

void label_make_room(struct label *label, label_done_fn *done, void *context)
{
    assert(!label->procedure.next && label->stop.step == STOP_NOT);
    label->move.failures = 0;
    procedure_begin(label, begin_move, failed, done, context);
}

/* Before a removal */

static void leftover_read(struct label *label)
{
    struct label_source source = label_source(label);
    struct label_contents found;

    source.offset = label->move.record.place.offset;
    if (label_parse(label->image, &source, &found) == LABEL_IS_PROVISIONAL)
        wipe(label, vacate);
    else
        vacate(label);
}

void move_clean_up(struct label *label, label_step_fn *next)
{
    label->procedure.on_error = failed;
    label->move.after_vacating = next;
    label->move.record.place = next_place(label);
    if (!label->move.record.place.length) {
        vacate(label);
        return;
    }
    procedure_try_read(label, new_part(label, 0, LABEL_JOURNAL), label->image);
    procedure_then(label, leftover_read);
}
