/*
 * The journal, on the control loop. A write that has been admitted stores its data, enters the map,
 * and is answered once a record names it and its own place is written too. When no fence covers an
 * entry any more, its place is written again, and the next record leaves it out.
 */
#include <errno.h>

#include "fabric/base/pages.h"
#include "fabric/label/internal.h"

#define REPLAYS_AT_ONCE 4

static unsigned worker_count(const struct label *label)
{
    return label->params.loops->worker_count;
}

static void pin(uint64_t *pages, const struct journal_entry *entry)
{
    struct extent data = journal_entry_data(entry);

    for (uint64_t at = data.offset / LABEL_PAGE * LABEL_PAGE; at < extent_end(data);
         at += LABEL_PAGE)
        pages[at / LABEL_PAGE / 64] |= UINT64_C(1) << (at / LABEL_PAGE % 64);
}

/* The first free pages on which no abandoned write can land. */
static bool allocate(struct label *label, struct journal_entry *entry)
{
    struct journal *journal = &label->journal;
    uint64_t start = 0;

    for (uint64_t at = 0; at < journal->capacity; at += LABEL_PAGE) {
        if ((journal->pinned[at / LABEL_PAGE / 64] >> (at / LABEL_PAGE % 64) & 1) ||
            remote_is_fenced(label->params.remote,
                             (struct extent){journal->offset + at, LABEL_PAGE})) {
            start = at + LABEL_PAGE;
        } else if (at + LABEL_PAGE - start >= entry->extent.length) {
            entry->position = (uint32_t)start;
            pin(journal->pinned, entry);
            return true;
        }
    }
    return false;
}

bool journal_is_writing(const struct journal *journal, struct extent extent)
{
    list_each (const struct journal_write, write, &journal->active)
        if (extents_overlap(write->entry.extent, extent))
            return true;
    return false;
}

static void update_interception(struct label *label)
{
    const struct journal *journal = &label->journal;

    remote_intercept(label->params.remote, journal->gate == GATE_CLOSED ||
                                               journal->gate == GATE_FAILING ||
                                               journal->map.count > 0 || journal->active_count > 0);
}

static struct journal_write *activate(struct journal *journal, enum write_state state,
                                      struct journal_entry entry)
{
    struct journal_write *write = list_pop_item(struct journal_write, &journal->unused);

    write->state = state;
    write->entry = entry;
    write->flags = 0;
    list_append(&journal->active, &write->link);
    journal->active_count++;
    return write;
}

struct journal_write *journal_admit(struct label *label, const struct copy_io *io)
{
    struct journal *journal = &label->journal;
    struct journal_entry entry = {.extent = {io->offset, io->length}, .position = JOURNAL_ZEROES};
    struct journal_write *write;

    /* Each write may split an entry. Replays must always be possible, since they make room. */
    if (journal->failing || journal->active_count + REPLAYS_AT_ONCE >= JOURNAL_WRITES ||
        journal->map.count + 2 * (journal->active_count + 1) > JOURNAL_ENTRIES_MAX ||
        (io->op == IO_WRITE && !allocate(label, &entry)))
        return NULL;
    if (io->op == IO_WRITE)
        memcpy(journal->data + entry.position, (*io->buffer)->data, io->length);
    write = activate(journal, WRITE_ADMITTED, entry);
    write->flags = io->flags & IO_MAY_UNMAP;
    journal->total_writes++;
    update_interception(label);
    label_poke(label);
    return write;
}

static void answer(struct label *label, struct journal_write *write, int error,
                   struct io_reason reason)
{
    if (write->request)
        journal_channel_answer(&label->journal.channels[write->worker], write->request, error,
                               reason);
    write->request = NULL;
}

static void retire(struct journal *journal, struct journal_write *write)
{
    write->state = WRITE_UNUSED;
    list_move(&journal->unused, &write->link);
    journal->active_count--;
}

static void io_done(struct label_io *io)
{
    if (io->error)
        label_note_trouble(io->label, io);
}

static void start_write(struct label *label, struct journal_write *write, uint64_t offset,
                        unsigned flags)
{
    const struct journal_entry *entry = &write->entry;
    bool zeroes = entry->position == JOURNAL_ZEROES;

    write->io = (struct label_io){
        .op = zeroes ? IO_ZERO : IO_WRITE,
        .flags = flags,
        .extent = {offset, entry->extent.length},
        .data = zeroes ? NULL : label->journal.data + entry->position,
        .deadline = NEVER,
        .done = io_done,
    };
    label_io_start(label, &write->io);
}

/* Only now its own place: had that come first, a write that then failed could come and go. */
static void enter(struct label *label, struct journal_write *write)
{
    struct journal *journal = &label->journal;

    write->entry.version = ++journal->version;
    journal_map_put(&journal->map, write->entry, journal->data);
    write->state = WRITE_ENTERED;
    start_write(label, write, write->entry.extent.offset, IO_UNFENCED | write->flags);
}

/* Trouble in the journal's own blocks is not the request's, which waits for the fence instead. */
static void turn_back(struct label *label, struct journal_write *write)
{
    struct journal *journal = &label->journal;
    struct journal_channel *channel = &journal->channels[write->worker];

    journal->failing = true;
    journal->admit_at = loop_now(label->loop) + RETRY_AFTER;
    if (write->request) {
        write->request->state = channel;
        list_append(&channel->waiting, &write->request->link);
    }
    write->request = NULL;
    retire(journal, write);
}

static void replayed(struct label *label, struct journal_write *write)
{
    struct journal *journal = &label->journal;
    struct journal_entry *entry = journal_map_seek(&journal->map, write->entry.extent.offset);

    if (write->io.error) {
        journal->replay_at = loop_now(label->loop) + RETRY_AFTER;
    } else {
        entry->erased = true;
        entry->version = ++journal->version;
        journal->erasures++;
    }
    retire(journal, write);
}

static void advance(struct label *label, struct journal_write *write)
{
    struct journal *journal = &label->journal;
    bool unstored = write->state == WRITE_ADMITTED && write->entry.position != JOURNAL_ZEROES;

    if (write->state == WRITE_REPLAYING) {
        replayed(label, write);
    } else if (write->state == WRITE_ENTERED) {
        if (journal->committed < write->entry.version)
            return;
        answer(label, write, write->io.error, write->io.reason);
        retire(journal, write);
    } else if (!write->request) {
        retire(journal, write);
    } else if (unstored) {
        write->state = WRITE_STORING;
        start_write(label, write, journal->offset + write->entry.position, 0);
    } else if (write->state == WRITE_STORING && write->io.error) {
        turn_back(label, write);
    } else {
        enter(label, write);
    }
}

/* An ordinary write, on blocks where nothing older can land and no other write is admitted. */
static void start_replays(struct label *label)
{
    struct journal *journal = &label->journal;
    unsigned running = 0;

    list_each (const struct journal_write, write, &journal->active)
        running += write->state == WRITE_REPLAYING;
    for (unsigned i = 0; i < journal->map.count && running < REPLAYS_AT_ONCE; i++) {
        const struct journal_entry *entry = &journal->map.entries[i];

        if (entry->erased || entry->version > journal->committed ||
            journal_is_writing(journal, entry->extent) ||
            remote_is_fenced(label->params.remote, entry->extent))
            continue;
        if (!label_reached(label, journal->replay_at))
            return;
        start_write(label, activate(journal, WRITE_REPLAYING, *entry), entry->extent.offset, 0);
        running++;
    }
}

void journal_step(struct label *label)
{
    struct journal *journal = &label->journal;

    pthread_mutex_lock(&journal->lock);
    if (label->state == LABEL_OWNED) {
        list_each_safe (struct journal_write, write, &journal->active)
            if (!write->io.running)
                advance(label, write);
        start_replays(label);
    }
    journal->failing = journal->failing && !label_reached(label, journal->admit_at);
    update_interception(label);
    for (unsigned i = 0; i < worker_count(label); i++)
        if (!list_empty(&journal->channels[i].waiting))
            journal_channel_wake(&journal->channels[i]);
    pthread_mutex_unlock(&journal->lock);
}

/* Until now, a record that named other pages could still have turned out to be the newest. */
void journal_committed(struct label *label, uint64_t version)
{
    struct journal *journal = &label->journal;

    pthread_mutex_lock(&journal->lock);
    journal->committed = version;
    journal_map_purge(&journal->map, version);
    memcpy(journal->pinned, journal->staged_pins, sizeof(journal->pinned));
    for (unsigned i = 0; i < journal->map.count; i++)
        pin(journal->pinned, &journal->map.entries[i]);
    list_each (const struct journal_write, write, &journal->active)
        pin(journal->pinned, &write->entry);
    pthread_mutex_unlock(&journal->lock);
}

size_t journal_stage(struct label *label, const struct label_record *record, void *bytes,
                     uint64_t *ret_version)
{
    struct journal *journal = &label->journal;
    size_t size;

    pthread_mutex_lock(&journal->lock);
    *ret_version = journal->version;
    size = label_encode(record, &journal->map, bytes);
    memset(journal->staged_pins, 0, sizeof(journal->staged_pins));
    for (unsigned i = 0; i < journal->map.count; i++)
        if (!journal->map.entries[i].erased)
            pin(journal->staged_pins, &journal->map.entries[i]);
    pthread_mutex_unlock(&journal->lock);
    return size;
}

static void fail_requests(struct label *label, int error, struct io_reason reason)
{
    struct journal *journal = &label->journal;

    list_each (struct journal_write, write, &journal->active)
        answer(label, write, error, reason);
    for (unsigned i = 0; i < worker_count(label); i++)
        list_drain (struct copy_io, io, &journal->channels[i].waiting)
            journal_channel_answer(&journal->channels[i], io, error, reason);
}

void journal_fail_requests(struct label *label, int error, struct io_reason reason)
{
    pthread_mutex_lock(&label->journal.lock);
    fail_requests(label, error, reason);
    pthread_mutex_unlock(&label->journal.lock);
}

void journal_set_gate(struct label *label, enum gate gate, int error)
{
    struct journal *journal = &label->journal;

    pthread_mutex_lock(&journal->lock);
    journal->gate = gate;
    journal->gate_error = error;
    if (gate == GATE_FAILING)
        fail_requests(label, error, (struct io_reason){.kind = REASON_NOT_OWNER});
    update_interception(label);
    pthread_mutex_unlock(&journal->lock);
    label_poke(label);
}

bool journal_is_empty(struct label *label)
{
    struct journal *journal = &label->journal;
    bool empty;

    pthread_mutex_lock(&journal->lock);
    empty = journal->map.count == 0 && journal->active_count == 0;
    pthread_mutex_unlock(&journal->lock);
    return empty;
}

int journal_adopt(struct label *label, struct extent place, const struct journal_map *map)
{
    struct journal *journal = &label->journal;
    uint64_t capacity = place.length ? place.length - LABEL_JOURNAL : 0;
    char *data = capacity ? pages_allocate(capacity) : NULL;

    if (capacity && !data)
        return -ENOMEM;
    pthread_mutex_lock(&journal->lock);
    pages_free(journal->data, journal->capacity);
    journal->data = data;
    journal->capacity = capacity;
    journal->offset = place.offset + LABEL_JOURNAL;
    journal->map.count = map ? map->count : 0;
    if (map)
        memcpy(journal->map.entries, map->entries, map->count * sizeof(*map->entries));
    pthread_mutex_unlock(&journal->lock);
    return 0;
}

int journal_init(struct label *label)
{
    struct journal *journal = &label->journal;

    pthread_mutex_init(&journal->lock, NULL);
    list_init(&journal->unused);
    list_init(&journal->active);
    for (unsigned i = 0; i < JOURNAL_WRITES; i++)
        list_append(&journal->unused, &journal->writes[i].link);
    journal->channels = calloc(worker_count(label), sizeof(*journal->channels));
    if (!journal->channels)
        return -ENOMEM;
    for (unsigned i = 0; i < worker_count(label); i++)
        if (journal_channel_init(&journal->channels[i], label, i) < 0)
            return -ENOMEM;
    return 0;
}

void journal_done(struct label *label)
{
    struct journal *journal = &label->journal;

    for (unsigned i = 0; journal->channels && i < worker_count(label); i++)
        free(journal->channels[i].reads);
    free(journal->channels);
    pages_free(journal->data, journal->capacity);
    pthread_mutex_destroy(&journal->lock);
}
