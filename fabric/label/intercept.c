/* On a worker: whether a request passes, waits, goes into the journal or is answered from it. */
#include <errno.h>

#include "fabric/label/internal.h"

#define READS_A_CHANNEL 16
#define SCRATCH_ERROR 0
#define SCRATCH_COUNTED 1

/* A request's `state` is its write or overlaid read, the channel while it waits, or else NULL. */
enum fate {
    FATE_PASS,
    FATE_WAIT,
    FATE_TAKEN,
    FATE_OVERLAY,
};

/* What the journal has of some blocks. */
struct coverage {
    uint64_t bytes;
    bool uncommitted;
    bool erased;
};

static struct journal_channel *channel_of(struct remote_layer *layer, unsigned worker)
{
    return &container_of(layer, struct label, layer)->journal.channels[worker];
}

static struct loop *loop_of(const struct journal_channel *channel)
{
    return channel->label->params.loops->workers[channel->worker];
}

static struct extent extent_of(const struct copy_io *io)
{
    return (struct extent){io->offset, io->length};
}

void journal_channel_wake(struct journal_channel *channel)
{
    loop_post(loop_of(channel), &channel->wake);
}

void journal_channel_answer(struct journal_channel *channel, struct copy_io *io, int error,
                            struct io_reason reason)
{
    io->state = NULL;
    io->scratch[SCRATCH_ERROR] = (uint64_t)-error;
    io->reason = reason;
    list_append(&channel->finished, &io->link);
    journal_channel_wake(channel);
}

static struct coverage coverage_of(struct journal *journal, struct extent extent)
{
    struct coverage coverage = {0};

    journal_map_each(entry, &journal->map, extent)
    {
        coverage.erased |= entry->erased;
        if (entry->erased)
            continue;
        coverage.bytes += extent_common(entry->extent, extent).length;
        coverage.uncommitted |= entry->version > journal->committed;
    }
    return coverage;
}

static void overlay(struct journal *journal, const struct copy_io *io)
{
    journal_map_each(entry, &journal->map, extent_of(io))
    {
        struct extent common = extent_common(entry->extent, extent_of(io));
        char *to = (char *)(*io->buffer)->data + (common.offset - io->offset);

        if (entry->erased)
            continue;
        if (entry->position == JOURNAL_ZEROES)
            memset(to, 0, common.length);
        else
            memcpy(to, journal->data + entry->position + (common.offset - entry->extent.offset),
                   common.length);
    }
}

static enum fate decide_read(struct journal_channel *channel, struct copy_io *io)
{
    struct journal *journal = &channel->label->journal;
    struct coverage coverage = coverage_of(journal, extent_of(io));
    struct overlaid_read *read;

    if (coverage.bytes == 0)
        return FATE_PASS;
    if (coverage.uncommitted || list_empty(&channel->unused_reads))
        return FATE_WAIT;
    read = list_pop_item(struct overlaid_read, &channel->unused_reads);
    read->request = io;
    read->erasures = journal->erasures;
    read->cancelled = false;
    read->covered = coverage.bytes == io->length;
    io->state = read;
    return FATE_OVERLAY;
}

static enum fate decide_change(struct journal_channel *channel, struct copy_io *io)
{
    struct label *label = channel->label;
    struct journal *journal = &label->journal;
    struct coverage coverage = coverage_of(journal, extent_of(io));
    struct journal_write *write;

    /* Until its erasure is durable, an entry could return and undo an ordinary write. */
    if (coverage.erased || journal_is_writing(journal, extent_of(io)))
        return FATE_WAIT;
    if (coverage.bytes == 0 && (journal->gate == GATE_OPEN || (io->flags & IO_BEYOND_DATA) ||
                                !remote_is_fenced(label->params.remote, extent_of(io))))
        return FATE_PASS;
    if (io->op == IO_DISCARD) {
        journal_channel_answer(channel, io, 0, (struct io_reason){0}); /* it is only a hint */
        return FATE_TAKEN;
    }
    write = journal->gate == GATE_JOURNAL ? journal_admit(label, io) : NULL;
    if (!write) {
        io->postponed = "its blocks are fenced, and the journal has no room";
        journal->total_waits += !io->scratch[SCRATCH_COUNTED];
        io->scratch[SCRATCH_COUNTED] = true;
        return FATE_WAIT;
    }
    write->request = io;
    write->worker = channel->worker;
    io->state = write;
    return FATE_TAKEN;
}

/* With the lock. */
static enum fate decide(struct journal_channel *channel, struct copy_io *io)
{
    const struct journal *journal = &channel->label->journal;
    enum fate fate = FATE_PASS;

    io->postponed = NULL;
    if (journal->gate == GATE_FAILING) {
        journal_channel_answer(channel, io, journal->gate_error,
                               (struct io_reason){.kind = REASON_NOT_OWNER});
        fate = FATE_TAKEN;
    } else if (journal->gate == GATE_CLOSED && io->op != IO_FLUSH) {
        fate = FATE_WAIT;
    } else if (io->op == IO_READ) {
        fate = decide_read(channel, io);
    } else if (io_changes_data(io->op)) {
        fate = decide_change(channel, io);
    }
    if (fate == FATE_WAIT) {
        io->state = channel;
        list_append(&channel->waiting, &io->link);
    }
    if (fate == FATE_PASS)
        io->flags &= ~(unsigned)IO_INTERCEPTED;
    else
        io->flags |= IO_INTERCEPTED;
    return fate;
}

static void deliver(struct journal_channel *channel, struct copy_io *io, int error)
{
    io->flags &= ~(unsigned)IO_INTERCEPTED;
    io->state = NULL;
    io->answered = loop_now(loop_of(channel));
    io->done(io, error);
}

/*
 * What the remote returned may be an abandoned write's. An entry that has been erased meanwhile no
 * longer says otherwise, so the read is then made again.
 */
static void finish_read(struct overlaid_read *read, int error)
{
    struct journal_channel *channel = read->channel;
    struct journal *journal = &channel->label->journal;
    struct copy_io *io = read->request;
    bool again = false;

    if (read->cancelled)
        error = -ECANCELED;
    pthread_mutex_lock(&journal->lock);
    list_move(&channel->unused_reads, &read->link);
    if (!error)
        again =
            read->erasures != journal->erasures || coverage_of(journal, extent_of(io)).uncommitted;
    if (again) {
        io->state = channel;
        list_append(&channel->waiting, &io->link);
    } else if (!error) {
        /* Another attempt may be reading into it, and that one's credit stands for the new one. */
        if (read->covered)
            buffer_replace(io->buffer, buffer_for_attempt(*io->buffer, true));
        overlay(journal, io);
    }
    if (!list_empty(&channel->waiting))
        journal_channel_wake(channel);
    pthread_mutex_unlock(&journal->lock);
    io->reason = read->io.reason;
    if (!again)
        deliver(channel, io, error);
}

static void read_done(struct copy_io *io, int error)
{
    finish_read(container_of(io, struct overlaid_read, io), error);
}

static void start_read(struct journal_channel *channel, struct copy_io *io)
{
    struct overlaid_read *read = io->state;

    read->io = (struct copy_io){
        .op = IO_READ,
        .flags = io->flags & ~(unsigned)IO_INTERCEPTED,
        .offset = io->offset,
        .length = io->length,
        .buffer = io->buffer,
        .done = read_done,
    };
    list_init(&read->io.link);
    if (read->covered) {
        list_append(&channel->covered_reads, &read->link);
        journal_channel_wake(channel);
        return;
    }
    remote_submit(channel->label->params.remote, channel->worker, &read->io);
    io->postponed = read->io.postponed;
}

static bool take(struct remote_layer *layer, unsigned worker, struct copy_io *io)
{
    struct journal_channel *channel = channel_of(layer, worker);
    struct journal *journal = &channel->label->journal;
    enum fate fate;

    io->scratch[SCRATCH_COUNTED] = false;
    pthread_mutex_lock(&journal->lock);
    fate = decide(channel, io);
    pthread_mutex_unlock(&journal->lock);
    if (fate == FATE_OVERLAY)
        start_read(channel, io);
    return fate != FATE_PASS;
}

/* Each at most once, although one that must wait on goes back to the end of the list. */
static void retry_waiting(struct journal_channel *channel)
{
    struct journal *journal = &channel->label->journal;
    struct link unvisited;
    struct link passed;

    list_init(&passed);
    pthread_mutex_lock(&journal->lock);
    list_take_all(&unvisited, &channel->waiting);
    list_drain (struct copy_io, io, &unvisited) {
        enum fate fate = decide(channel, io);

        if (fate == FATE_PASS || fate == FATE_OVERLAY)
            list_append(&passed, &io->link);
    }
    pthread_mutex_unlock(&journal->lock);
    list_drain (struct copy_io, io, &passed) {
        if (io->flags & IO_INTERCEPTED)
            start_read(channel, io);
        else
            remote_submit(channel->label->params.remote, channel->worker, io);
    }
}

static struct copy_io *next_finished(struct journal_channel *channel)
{
    struct copy_io *io;

    pthread_mutex_lock(&channel->label->journal.lock);
    io = list_pop_item(struct copy_io, &channel->finished);
    pthread_mutex_unlock(&channel->label->journal.lock);
    return io;
}

static void deliver_all(struct journal_channel *channel)
{
    list_drain (struct overlaid_read, read, &channel->covered_reads)
        finish_read(read, 0);
    for (struct copy_io *io; (io = next_finished(channel));)
        deliver(channel, io, -(int)io->scratch[SCRATCH_ERROR]);
}

static void on_wake(struct task *task)
{
    struct journal_channel *channel = container_of(task, struct journal_channel, wake);

    retry_waiting(channel);
    deliver_all(channel);
}

/* With the lock. */
static struct io_reason reason_of(struct journal_channel *channel, const struct copy_io *io)
{
    struct label *label = channel->label;
    const struct overlaid_read *read = io->state;
    struct copy *copy = remote_copy(label->params.remote);

    if (!io->state)
        return io->reason;
    if (io->state != channel && io->op == IO_READ && !read->covered)
        return copy->ops->explain(copy, channel->worker, &read->io);
    if (!remote_has_route(label->params.remote, channel->worker))
        return (struct io_reason){.kind = REASON_NO_PATH};
    if (label->journal.gate == GATE_CLOSED)
        return (struct io_reason){.kind = REASON_LABEL_UNREAD};
    return (struct io_reason){.kind = io->postponed ? REASON_FENCED : REASON_JOURNAL};
}

static struct io_reason explain(struct remote_layer *layer, unsigned worker,
                                const struct copy_io *io)
{
    struct journal_channel *channel = channel_of(layer, worker);
    struct io_reason reason;

    pthread_mutex_lock(&channel->label->journal.lock);
    reason = reason_of(channel, io);
    pthread_mutex_unlock(&channel->label->journal.lock);
    return reason;
}

static void cancel(struct remote_layer *layer, unsigned worker, struct copy_io *io)
{
    struct journal_channel *channel = channel_of(layer, worker);
    struct copy *copy = remote_copy(channel->label->params.remote);

    pthread_mutex_lock(&channel->label->journal.lock);
    if (io->state && io->state != channel && io->op == IO_READ) {
        struct overlaid_read *read = io->state;

        read->cancelled = true;
        copy->ops->cancel(copy, worker, &read->io);
    } else if (io->state) {
        struct io_reason reason = reason_of(channel, io);

        if (io->state == channel)
            list_remove(&io->link);
        else
            ((struct journal_write *)io->state)->request = NULL;
        journal_channel_answer(channel, io, -ECANCELED, reason);
    }
    pthread_mutex_unlock(&channel->label->journal.lock);
}

static void changed(struct remote_layer *layer)
{
    label_poke(container_of(layer, struct label, layer));
}

const struct remote_layer label_layer = {take, cancel, explain, changed};

void journal_channel_close(struct journal_channel *channel)
{
    deliver_all(channel);
    loop_cancel(loop_of(channel), &channel->wake);
}

int journal_channel_init(struct journal_channel *channel, struct label *label, unsigned worker)
{
    channel->label = label;
    channel->worker = worker;
    list_init(&channel->waiting);
    list_init(&channel->finished);
    list_init(&channel->unused_reads);
    list_init(&channel->covered_reads);
    task_init(&channel->wake, on_wake);
    channel->reads = calloc(READS_A_CHANNEL, sizeof(*channel->reads));
    if (!channel->reads)
        return -ENOMEM;
    for (unsigned i = 0; i < READS_A_CHANNEL; i++) {
        channel->reads[i].channel = channel;
        list_append(&channel->unused_reads, &channel->reads[i].link);
    }
    return 0;
}
