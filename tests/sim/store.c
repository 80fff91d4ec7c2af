#include "tests/sim/store.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/report.h"
#include "tests/sim/scheduler.h"
#include "tests/sim/setup.h"

#define SECTOR 512

struct model_store store;
static char *bytes;
static char *other_bytes;
static uint64_t capacity;
static bool cut_off;
static bool relied_on; /* a write has succeeded since it was blank */

static int peek(struct store *from, void *data, size_t size, uint64_t offset)
{
    (void)from;
    if (((uintptr_t)data | size | offset) % METADATA_BLOCK)
        sim_fail("unaligned metadata read");
    if (offset + size > capacity)
        return -ENODATA;
    memcpy(data, bytes + offset, size);
    return 0;
}

static int read_store(struct store *from, void *data, size_t size, uint64_t offset)
{
    store.reads++;
    return peek(from, data, size, offset);
}

static void read_record(void)
{
    struct store observer = {.read = peek};
    struct cause cause = {0};
    uint64_t marked = store.has_record ? store.record.intent[0] : 0;
    int error = metadata_read(&observer, &store.record, &cause);

    if (error && store.has_record && relied_on)
        sim_fail("the metadata was lost: %s", cause.text);
    store.has_record = !error;
    tallies[TALLY_INTENT_CLEARED] += !store.record.clean && (marked & ~store.record.intent[0]);
    if (!(store_complete_sides() & SIDE_BIT(SIDE_LOCAL)))
        store.local_complete_since = NEVER;
    else if (store.local_complete_since == NEVER)
        store.local_complete_since = sim_now();
}

/* None of it, all of it, or any mix of old, new and ruined sectors. */
static void tear(const char *data, size_t size, uint64_t offset)
{
    unsigned kind = random_below(3);

    tallies[TALLY_STORE_TORN] += kind == 2;
    for (size_t at = 0; at < size && kind > 0; at += SECTOR) {
        if (kind == 1 || one_in(2))
            memcpy(bytes + offset + at, data + at, SECTOR);
        else if (one_in(3))
            memset(bytes + offset + at, 0xa5, SECTOR);
    }
}

static int write_store(struct store *to, const void *data, size_t size, uint64_t offset)
{
    int error = 0;

    (void)to;
    if (((uintptr_t)data | size | offset) % METADATA_BLOCK || offset + size > capacity)
        sim_fail("metadata write for the bytes %" PRIu64 "+%zu", offset, size);
    if (cut_off)
        return -EIO;
    store.writes++;
    tallies[TALLY_STORE_WRITE]++;
    cut_off = store.writes_to_live && --store.writes_to_live == 0;
    if (cut_off || (store.error_odds && one_in(store.error_odds))) {
        error = -EIO;
        tear(data, size, offset);
    } else {
        memcpy(bytes + offset, data, size);
    }
    read_record();
    relied_on |= !error;
    trace("store: %zu bytes at %" PRIu64 ", error %d; complete: %s%s%s", size, offset, error,
          sides_name(store_complete_sides()), store.record.clean ? ", clean" : "",
          store.record.rolled_back ? ", rolled back" : "");
    if (cut_off) {
        store.interrupted();
    } else if (error) {
        tallies[TALLY_STORE_ERROR]++;
        store.last_error = sim_now();
    }
    if (store.written)
        store.written();
    return error;
}

void store_init(void)
{
    store = (struct model_store){.store = {.read = read_store, .write = write_store},
                                 .local_complete_since = NEVER};
    /* Larger chunks make for a smaller map. */
    capacity = max_u64(metadata_size(setup.size), metadata_size(setup_room()));
    bytes = sim_alloc(capacity);
    cut_off = relied_on = false;
}

void store_done(void)
{
    sim_free(bytes);
    sim_free(other_bytes);
    bytes = other_bytes = NULL;
}

void store_erase(void)
{
    memset(bytes, 0, capacity);
    store.has_record = relied_on = false;
    store.local_complete_since = NEVER;
}

void store_swap(void)
{
    char *next = other_bytes ? other_bytes : sim_alloc(capacity);

    other_bytes = bytes;
    bytes = next;
    store.has_record = relied_on = false;
    read_record();
}

void store_reopen(void)
{
    store.store.doubted = 0;
    cut_off = false;
}

bool store_has_mirror(void)
{
    return store.has_record && !store.record.retired;
}

unsigned store_complete_sides(void)
{
    return store_has_mirror() ? store.record.complete : SIDE_BIT(SIDE_REMOTE);
}
