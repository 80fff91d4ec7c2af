/* The ends of ownership that this host chooses: a stop, with or without a release, and a removal.
 */
#include <errno.h>

#include "fabric/label/internal.h"

/* Draining needs a path, and a stop does not wait long for one. */
#define PATH_GRACE (2 * SEC)

static bool is_drained(struct label *label)
{
    return journal_is_empty(label) && !record_is_being_written(label) && !label->commit.wanted;
}

/* Stopping */

/* After a reconnect, the report that would tell may still be to come. */
static bool may_hold_reservation(const struct label *label)
{
    const struct reservation *reservation = &label->reservation;

    return reservation->state == RESERVATION_OURS ||
           (reservation->state == RESERVATION_UNKNOWN && reservation->kept &&
            remote_is_reservable(label->params.remote));
}

static void close_channel(struct each_worker *call, unsigned worker)
{
    struct label *label = container_of(call, struct label, stop.each_worker);

    journal_channel_close(&label->journal.channels[worker]);
}

static void report_stopped(struct each_worker *call)
{
    struct label *label = container_of(call, struct label, stop.each_worker);
    const struct stop *stop = &label->stop;

    stop->done(stop->context, stop->problem.error ? &stop->problem : NULL);
}

static void close_label(struct label *label)
{
    label->stop.step = STOP_CLOSING;
    label->leaving = true;
    /* Nothing watches for a taker from here on, and a stuck worker can hold up the rest. */
    if (label->offset && (!remote_is_quiet(label->params.remote) || label_is_being_written(label)))
        remote_disconnect(label->params.remote,
                          "disconnected, since the volume stops with a write unanswered");
    journal_set_gate(label, GATE_FAILING, -ESHUTDOWN);
    label_io_close(label);
    procedure_end(label, NULL);
}

static void abandon(struct label *label, const char *why)
{
    cause_set(&label->stop.problem, -EBUSY, "%s", why);
    close_label(label);
}

static void stop_failed(struct label *label)
{
    abandon(label, label->trouble.text);
}

static void release_label(struct label *label)
{
    if (label->stop.reserved &&
        (label->reservation.state == RESERVATION_OURS || label->reservation.refused)) {
        abandon(label, "the target has kept the reservation");
        return;
    }
    if (label->state != LABEL_OWNED) {
        close_label(label);
        return;
    }
    /* If this lands late, the next process must not be found writing as if nothing had happened. */
    memset(label->binding.session->id, 0, LABEL_ID_SIZE);
    label->leaving = true;
    label->wanted.kind = LABEL_KIND_RELEASED;
    if (record_start(label, label->lease.end, procedure_note_record))
        procedure_then(label, close_label);
    else
        abandon(label, "an earlier write to the label could still land");
}

/* It is written on the lease that is left, and nothing renews that. */
static void await_lease(struct label *label)
{
    const struct lease *lease = &label->lease;

    if (label->state == LABEL_OWNED &&
        (loop_now(label->loop) + label->wanted.lease / 2 > lease->end || !is_drained(label) ||
         lease->granted_connects != remote_connects(label->params.remote) ||
         !remote_is_quiet(label->params.remote)))
        procedure_poll(label, await_lease);
    else
        release_label(label);
}

static void drain(struct label *label)
{
    bool releasing = label->stop.farewell == LABEL_RELEASE;
    /* Otherwise nobody relies on the release, and the next user waits for a hold. */
    bool must_be_quiet = releasing && (label->state == LABEL_OWNED || may_hold_reservation(label));

    label->stop.reserved = label->reservation.state == RESERVATION_OURS;
    if ((label->state == LABEL_OWNED && !is_drained(label)) ||
        (must_be_quiet && !remote_is_quiet(label->params.remote))) {
        procedure_poll(label, drain);
    } else if (releasing) {
        /* First, so that a released label is never found under this host's reservation. */
        reservation_seek(label, RESERVATION_RELEASE);
        procedure_then(label, await_lease);
    } else {
        close_label(label);
    }
}

static bool has_farewell(const struct label *label)
{
    bool may_have_reserved =
        may_hold_reservation(label) ||
        (!label->binding.reserve && remote_is_reservable(label->params.remote));

    if (label->state == LABEL_OWNED)
        return label->stop.farewell != LABEL_KEEP;
    return label->stop.farewell == LABEL_RELEASE && may_have_reserved &&
           (label->state == LABEL_ABSENT || label->reservation.taken);
}

/* Without a label, the next host would find it free and not wait for the last holder's writes. */
static bool must_keep_reservation(const struct label *label)
{
    const struct reservation *reservation = &label->reservation;

    return (reservation->pending || reservation->preempted) && !reservation->kept &&
           !label->offset && reservation->state != RESERVATION_THEIRS;
}

static void begin_stop(struct label *label)
{
    static const struct cause stopping = {-ESHUTDOWN, "the volume is stopping"};

    procedure_end(label, &stopping);
    move_call_off(label);
    label->stop.step = STOP_FAREWELL;
    label->stop.had_path = loop_now(label->loop);
    if (label->stop.farewell == LABEL_RELEASE && must_keep_reservation(label))
        abandon(label, "its takeover was not finished");
    else if (has_farewell(label) && label->state != LABEL_LOST && !label->removing)
        procedure_begin(label, drain, stop_failed, NULL, NULL);
    else if (label->removing)
        abandon(label, "its label was being removed");
    else
        close_label(label);
}

static void watch_farewell(struct label *label)
{
    struct stop *stop = &label->stop;
    struct remote_status remote;

    remote_status(label->params.remote, &remote);
    if (remote.usable_paths > 0)
        stop->had_path = loop_now(label->loop);
    if (label->state == LABEL_LOST)
        abandon(label, label->trouble.text);
    else if (label_reached(label, stop->had_path + PATH_GRACE))
        abandon(label, "no path is usable");
    else if (label_reached(label, stop->deadline))
        abandon(label, remote.fenced_bytes ? "a write that was abandoned could still land"
                                           : "the target has not answered in time");
}

void stop_step(struct label *label)
{
    struct stop *stop = &label->stop;

    if (stop->step == STOP_ASKED)
        begin_stop(label);
    if (stop->step == STOP_FAREWELL)
        watch_farewell(label);
    if (stop->step == STOP_CLOSING && label->ios_running == 0) {
        stop->step = STOP_DONE;
        timer_stop(&label->timer);
        loop_cancel(label->loop, &label->step);
        for_each_worker(&stop->each_worker, label->params.loops, close_channel, report_stopped);
    }
}

void label_stop(struct label *label, enum label_farewell farewell, uint64_t timeout,
                label_done_fn *done, void *context)
{
    label->stop = (struct stop){
        .step = STOP_ASKED,
        .farewell = farewell,
        .deadline = loop_now(label->loop) + timeout,
        .done = done,
        .context = context,
    };
    label_poke(label);
}

/* Removing */

static void removed(struct label *label)
{
    label->offset = label->binding.known_offset = 0;
    label->contents.record = (struct label_record){0};
    label->contents.head = (struct label_head){0};
    label->leaving = label->removing = false;
    label->trouble.error = 0;
    (void)journal_adopt(label, (struct extent){0}, NULL);
    reservation_keep(label, true);
    label_set_state(label, LABEL_ABSENT);
    procedure_end(label, NULL);
}

static void erase_all(struct label *label)
{
    label_erase(label, label->wanted.place, removed);
}

static void marked(struct label *label)
{
    label->leaving = true;
    remote_set_lease(label->params.remote, 0, NEVER);
    procedure_then(label, erase_all);
}

/* From this write on there is no label. An owner sends it on its lease, like any other. */
static void mark_removed(struct label *label)
{
    struct label_record mark = label->wanted;

    mark.kind = LABEL_KIND_REMOVED;
    label->removing = true;
    if (label->state != LABEL_OWNED)
        remote_set_lease(label->params.remote, 0, NEVER);
    procedure_write(label,
                    label_part(label, LABEL_CONFIRMATION, label_encode(&mark, NULL, label->image)),
                    label->image, loop_now(label->loop) + IO_TIMEOUT);
    procedure_then(label, marked);
}

/* Once the mark may have landed, there is no way back. */
static void removal_failed(struct label *label)
{
    label->procedure.not_before = loop_now(label->loop) + RETRY_AFTER;
    procedure_then(label, mark_removed);
}

static void await_empty_journal(struct label *label)
{
    if (!is_drained(label) || loop_now(label->loop) >= label->lease.end ||
        remote_is_fenced(label->params.remote, label->wanted.place))
        procedure_poll(label, await_empty_journal);
    else
        mark_removed(label);
}

static void remove_owned(struct label *label)
{
    label->procedure.on_error = removal_failed;
    journal_set_gate(label, GATE_OPEN, 0);
    await_empty_journal(label);
}

static void begin_removal(struct label *label)
{
    if (label->state == LABEL_OWNED) {
        move_clean_up(label, remove_owned);
    } else if (label->state == LABEL_MISSING) {
        remote_set_lease(label->params.remote, 0, NEVER);
        removed(label); /* what is there now is not ours to erase */
    } else {
        label->wanted = (struct label_record){.place = {label->offset, LABEL_SIZE_LEAST},
                                              .data_size = label->offset};
        label->procedure.quiet = label->wanted.place;
        procedure_then(label, mark_removed);
    }
}

void label_remove(struct label *label, label_done_fn *done, void *context)
{
    assert(label->state == LABEL_OWNED || label->state == LABEL_DAMAGED ||
           label->state == LABEL_MISSING);
    label->move.failures = 0;
    procedure_begin(label, begin_removal, removal_failed, done, context);
}
