/* Runs an acquisition, removal, move or stop: each step names the next, and what it waits for. */
#include <errno.h>

#include "fabric/label/internal.h"

#define POLL (20 * MSEC)

static void io_done(struct label_io *io)
{
    if (io->error)
        procedure_fail(io->label, io);
}

static void tried(struct label_io *io)
{
    if (io->error == -EIO && io->reason.kind == REASON_STATUS)
        memset((char *)io->data + io->progress, 0, io->extent.length - io->progress);
    else
        io_done(io);
}

static struct label_io *start_io(struct label *label, enum io_op op, unsigned flags,
                                 struct extent extent, void *data, uint64_t deadline)
{
    struct label_io *io = label->procedure.ios;

    while (io->running)
        io++;
    assert(io < label->procedure.ios + STEP_IOS);
    *io = (struct label_io){.op = op,
                            .flags = flags,
                            .extent = extent,
                            .data = data,
                            .deadline = deadline,
                            .done = io_done};
    label_io_start(label, io);
    return io;
}

void procedure_read(struct label *label, struct extent extent, void *data)
{
    start_io(label, IO_READ, IO_UNFENCED | IO_UNLEASED, extent, data,
             loop_now(label->loop) + IO_TIMEOUT);
}

void procedure_try_read(struct label *label, struct extent extent, void *data)
{
    start_io(label, IO_READ, IO_UNFENCED | IO_UNLEASED, extent, data,
             loop_now(label->loop) + IO_TIMEOUT)
        ->done = tried;
}

void procedure_write(struct label *label, struct extent extent, void *data, uint64_t deadline)
{
    start_io(label, data ? IO_WRITE : IO_ZERO, 0, extent, data, deadline);
    label->procedure.quiet = extent;
}

bool label_is_being_written(const struct label *label)
{
    for (unsigned i = 0; i < STEP_IOS; i++)
        if (label->procedure.ios[i].running && io_changes_data(label->procedure.ios[i].op))
            return true;
    return record_is_being_written(label);
}

void procedure_fail(struct label *label, const struct label_io *io)
{
    label->procedure.error = io->error;
    label_note_trouble(label, io);
}

void procedure_note_record(struct label *label, const struct label_io *failed)
{
    if (failed)
        procedure_fail(label, failed);
}

void procedure_then(struct label *label, label_step_fn *next)
{
    label->procedure.next = next;
    label_poke(label);
}

void procedure_pause(struct label *label, uint64_t time, label_step_fn *next)
{
    label->procedure.not_before = loop_now(label->loop) + time;
    procedure_then(label, next);
}

void procedure_poll(struct label *label, label_step_fn *next)
{
    procedure_pause(label, POLL, next);
}

void procedure_end(struct label *label, const struct cause *cause)
{
    struct procedure *procedure = &label->procedure;
    label_done_fn *done = procedure->done;

    procedure->next = NULL;
    procedure->done = NULL;
    procedure->not_before = 0;
    procedure->quiet.length = 0;
    label_poke(label);
    if (done)
        done(procedure->context, cause);
}

/* Whatever the last one's I/O came to is no concern of this one. */
static void start_afresh(struct label *label)
{
    procedure_then(label, label->procedure.first);
}

void procedure_begin(struct label *label, label_step_fn *first, label_step_fn *on_error,
                     label_done_fn *done, void *context)
{
    struct procedure *procedure = &label->procedure;

    assert(!procedure->done);
    procedure->first = first;
    procedure->on_error = on_error;
    procedure->done = done;
    procedure->context = context;
    procedure->not_before = 0;
    procedure->quiet.length = 0;
    procedure_then(label, start_afresh);
}

static bool is_waiting(struct label *label)
{
    const struct procedure *procedure = &label->procedure;

    for (unsigned i = 0; i < STEP_IOS; i++)
        if (procedure->ios[i].running)
            return true;
    if (label->reservation.busy || label->move.marking ||
        (record_is_being_written(label) &&
         (label->state != LABEL_OWNED || label->leaving || label->move.frozen)))
        return true;
    return !procedure->error &&
           (!label_reached(label, procedure->not_before) ||
            (procedure->quiet.length && remote_is_fenced(label->params.remote, procedure->quiet)));
}

void procedure_step(struct label *label)
{
    struct procedure *procedure = &label->procedure;
    label_step_fn *next = procedure->next;

    if (!next || is_waiting(label))
        return;
    if (procedure->error && next != start_afresh)
        next = procedure->on_error;
    procedure->last_error = procedure->error;
    procedure->error = 0;
    procedure->next = NULL;
    procedure->not_before = 0;
    procedure->quiet.length = 0;
    next(label);
}
