/* Staying the owner: it reads the claim and the confirmation on every connect, and twice a second.
 */
#include "fabric/label/internal.h"

/* Hosts that race to make a label each draw an id, and the losers' writes can land last. */
static bool is_from_the_making(const struct label_record *record)
{
    return record->kind == LABEL_KIND_CLAIM && record->epoch == 0;
}

enum head_verdict lease_judge(const struct label_head *head, const struct label_record *owned)
{
    const struct label_record *claim = &head->claim;
    const struct label_record *confirmation = &head->confirmation;
    bool same_label = same_id(claim->id, owned->id) || same_id(confirmation->id, owned->id) ||
                      (is_from_the_making(claim) && is_from_the_making(confirmation));

    /* Claims for this epoch or an earlier one are those of hosts that have lost. */
    if (!same_label || confirmation->kind == LABEL_KIND_REMOVED ||
        confirmation->epoch > owned->epoch)
        return HEAD_DEPOSED;
    if (claim->epoch <= owned->epoch)
        return HEAD_CLEAR;
    return claim->kind == LABEL_KIND_RECLAIM && claim->epoch == owned->epoch + 1 ? HEAD_CHALLENGED
                                                                                 : HEAD_DEPOSED;
}

void lease_grant(struct label *label, uint64_t read_at, uint64_t connects)
{
    struct lease *lease = &label->lease;

    /* As long as the record says, since that is what a taker goes by. */
    lease->end =
        max_u64(lease->end, read_at + min_u64(label->contents.record.lease, label->wanted.lease));
    lease->last_judged = max_u64(lease->last_judged, read_at);
    lease->granted_connects = max_u64(lease->granted_connects, connects);
    remote_set_lease(label->params.remote, lease->granted_connects, lease->end);
}

static void objected(struct label_io *io)
{
    io->label->lease.last_started = 0;
}

/* It can do no more than undo a claim, so it needs no lease. */
void lease_object(struct label *label, struct extent place)
{
    struct lease *lease = &label->lease;
    struct label_record claim = label->wanted;

    if (lease->objection.running)
        return;
    claim.kind = LABEL_KIND_CLAIM;
    claim.place = place;
    lease->objection = (struct label_io){
        .op = IO_WRITE,
        .flags = IO_UNLEASED | IO_UNFENCED,
        .extent = {place.offset + LABEL_CLAIM, label_encode(&claim, NULL, lease->objection_bytes)},
        .data = lease->objection_bytes,
        .deadline = loop_now(label->loop) + claim.lease,
        .done = objected,
    };
    label_io_start(label, &lease->objection);
    label->params.events->note(label->params.context,
                               "another host with a copy of this one's identity and state has "
                               "asked for the volume, and is turned away");
}

static bool is_watching(const struct label *label)
{
    return label->state == LABEL_OWNED && !label->leaving;
}

static void read_done(struct label_io *io)
{
    struct reading *reading = container_of(io, struct reading, io);
    struct label *label = io->label;
    struct label_source source = label_source(label);
    struct label_head *head = &label->contents.head;
    const struct move *move = &label->move;
    bool ahead = move->marking && io->extent.offset == move->record.place.offset;

    /* One that has been overtaken may show a claim that has been objected to, or an earlier label.
     */
    if (!is_watching(label) || reading->started < label->lease.last_judged ||
        (io->extent.offset != label->offset && !ahead))
        return;
    if (io->error) {
        label_note_trouble(label, io);
        return;
    }
    label->lease.last_judged = reading->started;
    source.offset = io->extent.offset;
    label_parse_head(reading->bytes, &source, head);
    if ((label->removing || move->marking) && head->confirmation.nonce == label->wanted.nonce)
        head->confirmation.kind = LABEL_KIND_CLAIM; /* its own mark */
    switch (lease_judge(head, &label->wanted)) {
    case HEAD_CLEAR:
        if (move->marking && !ahead) {
            /* Until the mark is durable, a taker may come to either place. */
            io->extent.offset = move->record.place.offset;
            label_io_start(label, io);
            break;
        }
        label->trouble.error = 0;
        lease_grant(label, reading->started, reading->connects);
        break;
    case HEAD_CHALLENGED:
        lease_object(label, ahead ? move->record.place : label->wanted.place);
        break;
    case HEAD_DEPOSED:
        label_lose(label, head->claim.epoch > label->wanted.epoch ||
                                  head->confirmation.epoch > label->wanted.epoch
                              ? "another host has taken it over"
                              : "its label has been overwritten");
    }
}

static void start_reading(struct label *label, struct reading *reading)
{
    struct lease *lease = &label->lease;

    lease->last_started = reading->started = loop_now(label->loop);
    lease->last_connects = reading->connects = remote_connects(label->params.remote);
    reading->io = (struct label_io){
        .op = IO_READ,
        .flags = IO_UNLEASED | IO_UNFENCED,
        .extent = label_part(label, 0, LABEL_HEAD_SIZE),
        .data = reading->bytes,
        .deadline = reading->started + label->wanted.lease,
        .done = read_done,
    };
    label_io_start(label, &reading->io);
    label_reached(label, reading->started + READING_INTERVAL);
}

static void roll_called(struct each_worker *call)
{
    container_of(call, struct lease, roll_call)->calling_roll = false;
}

/*
 * A target that is merely slow is no reason to abandon writes. But a worker that is stuck may be
 * just about to send one, and must not find its connection kept alive.
 */
static void watch_workers(struct label *label, uint64_t lease_end)
{
    struct lease *lease = &label->lease;

    if (!label_reached(label, lease_end) ||
        !label_reached(label, time_after(lease->roll_called, READING_INTERVAL)))
        return;
    if (lease->calling_roll)
        remote_disconnect(label->params.remote,
                          "disconnected, since a worker is stuck and the label cannot be read");
    else
        for_each_worker(&lease->roll_call, label->params.loops, NULL, roll_called);
    lease->calling_roll = true;
    lease->roll_called = loop_now(label->loop);
    label_reached(label, lease->roll_called + READING_INTERVAL);
}

void lease_note_change(struct label *label, const struct label_io *io)
{
    struct lease *lease = &label->lease;
    struct extent known = lease->claim_write.length ? lease->claim_write : io->extent;
    uint64_t start = min_u64(known.offset, io->extent.offset);

    if (label->state != LABEL_CLAIMING || (io->flags & IO_UNLEASED))
        return;
    if (!lease->claim_write.length)
        lease->claim_deadline = io->deadline;
    lease->claim_write =
        (struct extent){start, max_u64(extent_end(known), extent_end(io->extent)) - start};
}

/*
 * A write can wait in the target for as long as its connection lasts. Unlike an owner, a claimant
 * is not told of a takeover or a move, after which it must not land, whatever became of the claim.
 */
static void watch_claim(struct label *label)
{
    struct lease *lease = &label->lease;

    if (label_is_being_written(label)) {
        watch_workers(label, lease->claim_deadline);
    } else if (!remote_is_fenced(label->params.remote, lease->claim_write)) {
        lease->claim_write.length = 0;
    } else if (label_reached(label, lease->claim_deadline)) {
        lease->claim_write.length = 0;
        remote_disconnect(label->params.remote,
                          "disconnected, since a write to the label is not answered");
    }
}

void lease_step(struct label *label)
{
    struct lease *lease = &label->lease;

    if (!is_watching(label)) {
        if (lease->claim_write.length)
            watch_claim(label);
        return;
    }
    lease->claim_write.length = 0;
    watch_workers(label, lease->end);
    if (lease->last_connects == remote_connects(label->params.remote) &&
        !label_reached(label, lease->last_started + READING_INTERVAL))
        return;
    for (unsigned i = 0; i < READINGS_AT_ONCE; i++) {
        if (!lease->readings[i].io.running) {
            start_reading(label, &lease->readings[i]);
            return;
        }
    }
}
