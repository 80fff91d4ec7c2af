/* The mirror's metadata, the fence and tracking files, and history.bin. Checksums are mended unless
 * the input says not. */
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/dirty_map.h"
#include "agent/mirror/metadata.h"
#include "agent/mirror/tracking.h"
#include "agent/monitor/latency/history_file.h"
#include "fabric/multipath/fence.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/monitored.h"

/* The layouts are those of docs/formats.md. */
#define CHECKSUM_AT 12
#define RECORD_USED 2712
#define FENCE_HEADER 64
#define FENCE_SLOTS 1100
#define HISTORY_HEADER 16
#define STORE_SIZE (4 * METADATA_BLOCK)

enum format {
    FORMAT_METADATA,
    FORMAT_FENCES,
    FORMAT_HISTORY,
    FORMAT_TRACKING,
    FORMATS
};
enum option {
    UNMENDED = 1,
    TRUNCATED = 2,
    ENDLESS = 4,
    KNOWN_QUIET = 8
};

static uint8_t stored[STORE_SIZE];
static uint64_t stored_size; /* past `stored`, there are zeroes */

static int read_stored(struct store *store, void *data, size_t size, uint64_t offset)
{
    (void)store;
    REQUIRE(offset % METADATA_BLOCK == 0 && size % METADATA_BLOCK == 0);
    if (offset + size > stored_size)
        return -ENODATA;
    memset(data, 0, size);
    if (offset < STORE_SIZE)
        memcpy(data, stored + offset, min_u64(size, STORE_SIZE - offset));
    return 0;
}

static int write_stored(struct store *store, const void *data, size_t size, uint64_t offset)
{
    (void)store;
    REQUIRE(offset + size <= STORE_SIZE);
    memcpy(stored + offset, data, size);
    return 0;
}

static void put_checksum(uint8_t *file, uint32_t checksum)
{
    checksum = htole32(checksum);
    memcpy(file + CHECKSUM_AT, &checksum, sizeof(checksum));
}

static void mend_record(uint8_t *record)
{
    put_checksum(record, 0);
    put_checksum(record, crc32_gzip_refl(0, record, METADATA_BLOCK));
}

static void read_dirty_map(struct store *store, uint64_t volume_size)
{
    uint64_t size = metadata_size(volume_size) - 2 * METADATA_BLOCK;
    uint32_t checksum = crc32_gzip_refl(0, stored + 2 * METADATA_BLOCK, size);
    struct dirty_map map;
    uint64_t total = 0;

    dirty_map_init(&map, volume_size,
                   calloc(dirty_word_count(volume_size), sizeof(_Atomic uint64_t)));
    REQUIRE(metadata_load_dirty_map(store, &map, checksum + 1) == -EBADMSG &&
            dirty_chunks(&map) == 0);
    REQUIRE(metadata_load_dirty_map(store, &map, checksum) == 0);
    for (struct extent run = {0}; (run = dirty_next(&map, extent_end(run), MIB)).length;) {
        REQUIRE(extent_end(run) <= volume_size);
        total += run.length;
    }
    REQUIRE(total <= dirty_bytes(&map) && dirty_bytes(&map) - total < UINT64_C(1)
                                                                          << map.chunk_shift);
    free(map.words);
}

static void require_rewritable(struct store *store, const struct metadata *metadata)
{
    uint8_t first[METADATA_BLOCK];
    struct metadata again;
    struct cause cause;

    REQUIRE(metadata_write(store, metadata) == 0);
    memcpy(first, stored, sizeof(first));
    memset(stored, 0xff, METADATA_BLOCK / 2); /* torn, so that the second record counts */
    REQUIRE_OF(metadata_read(store, &again, &cause) == 0, cause.text);
    REQUIRE(metadata_same(&again, metadata) && again.sequence == metadata->sequence);
    REQUIRE(metadata_write(store, &again) == 0 && memcmp(first, stored, sizeof(first)) == 0);
}

static void read_metadata(struct input *input, unsigned options)
{
    struct store store = {.read = read_stored, .write = write_stored};
    struct metadata metadata;
    struct cause cause = {0};
    uint64_t size;

    memset(stored, 0, sizeof(stored));
    take_bytes(input, stored, RECORD_USED);
    memcpy(stored + METADATA_BLOCK, stored, RECORD_USED);
    take_patches(input, stored, 2 * METADATA_BLOCK);
    if (!(options & UNMENDED)) {
        mend_record(stored);
        mend_record(stored + METADATA_BLOCK);
    }
    stored_size = options & TRUNCATED ? take_u16(input) : options & ENDLESS ? NEVER : STORE_SIZE;
    take_bytes(input, stored + 2 * METADATA_BLOCK, 2 * METADATA_BLOCK);
    if (refused(metadata_read(&store, &metadata, &cause), &cause))
        return;
    size = metadata.binding.size;
    REQUIRE(metadata.complete && !(metadata.complete & ~BOTH_SIDES));
    REQUIRE(size > 0 && size % metadata.binding.block_size == 0 &&
            metadata_size(size) <= stored_size);
    REQUIRE((size - 1) >> intent_region_shift(size) < INTENT_REGIONS_MAX);
    REQUIRE(memchr(metadata.binding.local_id, 0, LOCAL_ID_SIZE));
    if (metadata_size(size) <= STORE_SIZE)
        read_dirty_map(&store, size);
    require_rewritable(&store, &metadata);
}

/* However the file is judged, every write that it names stays fenced. */
static void require_fenced(struct fence *fence, const uint8_t *file, size_t size)
{
    uint64_t count = 0;

    if (size >= FENCE_HEADER)
        memcpy(&count, file + 16, sizeof(count));
    for (size_t at = FENCE_HEADER; count > 0 && at + sizeof(struct extent) <= size;
         at += sizeof(struct extent), count--) {
        struct extent write;

        memcpy(&write, file + at, sizeof(write));
        if (write.length && write.offset < INT64_MAX)
            REQUIRE(fence_blocks(fence, write.offset, 1, true));
    }
}

static void read_fences(struct input *input, unsigned options)
{
    size_t size = FENCE_HEADER + FENCE_SLOTS * sizeof(struct extent);
    void *memory[2] = {allocate(fence_file_size(1)), allocate(fence_file_size(1))};
    struct fence fence, next;
    uint8_t *file;

    size = options & TRUNCATED ? take_u16(input) % size : size;
    file = allocate(size);
    memset(file, options & ENDLESS ? 1 : 0, size);
    take_bytes(input, file, min_u64(input->left, size));
    REQUIRE(fence_init(&fence, memory[0], 1, file, size, options & KNOWN_QUIET) == 0);
    REQUIRE(fence_hold(&fence) <= 24 * HOUR);
    /* The next process inherits the same, if this one dies at once. */
    REQUIRE(fence_init(&next, memory[1], 1, memory[0], fence_file_size(1), false) == 0);
    REQUIRE(fence_hold(&next) == fence_hold(&fence) &&
            fence_bytes(&next, GIB) == fence_bytes(&fence, GIB));
    if (!(options & KNOWN_QUIET))
        require_fenced(&next, file, size);
    fence_release_inherited(&fence);
    REQUIRE(!fence_blocks(&fence, 0, UINT64_MAX, true));
    fence_done(&fence);
    fence_done(&next);
    free(memory[0]);
    free(memory[1]);
    free(file);
}

static void require_history_round_trip(struct history *history)
{
    char *data[2];
    size_t size[2];
    struct cause cause;

    REQUIRE(history_encode(history, &data[0], &size[0]) == 0);
    history->period_count = 0;
    REQUIRE_OF(history_decode(data[0], size[0], history, &cause) == 0, cause.text);
    REQUIRE(history_encode(history, &data[1], &size[1]) == 0);
    REQUIRE(size[0] == size[1] && memcmp(data[0], data[1], size[0]) == 0);
    free(data[0]);
    free(data[1]);
}

static void read_history(struct input *input, unsigned options)
{
    static const char report[] = "{\"command\": \"report\"}";
    static struct history history;
    struct cause cause = {0};
    size_t size;
    uint8_t *file = take_rest(input, &size);

    if (size >= HISTORY_HEADER && !(options & UNMENDED))
        put_checksum(file,
                     ~crc32_iscsi(file + HISTORY_HEADER, (int)(size - HISTORY_HEADER), UINT32_MAX));
    history.period_count = 0;
    if (refused(history_decode(file, size, &history, &cause), &cause)) {
        REQUIRE(history_length(&history) == 0);
    } else {
        require_history_round_trip(&history);
        scratch_write("history.bin", file, size);
        monitored_start();
        monitored_load(MSEC);
        monitored_ask(report, strlen(report));
        monitored_stop();
    }
    free(file);
}

static void read_tracking(struct input *input, unsigned options)
{
    size_t size;
    uint8_t *file = take_rest(input, &size);
    struct tracking *tracking = tracking_parse(file, size);

    (void)options;
    if (tracking) {
        const struct extent_slot *slots = tracking_slots(tracking);
        uint64_t volume_size = tracking->volume_size;
        struct dirty_map map;

        dirty_map_init(&map, volume_size, allocate(tracking_size(volume_size, 0)));
        memset(map.words, 0, tracking_size(volume_size, 0));
        dirty_merge(&map, tracking_words(tracking));
        for (size_t i = 0; i < tracking->slot_count; i++)
            REQUIRE(slots[i].length == 0 || slots[i].offset + slots[i].length <= volume_size);
        REQUIRE(dirty_bytes(&map) <= volume_size);
        free(map.words);
    }
    free(file);
}

void fuzz(struct input *input)
{
    static void (*const readers[FORMATS])(struct input *, unsigned) = {
        [FORMAT_METADATA] = read_metadata,
        [FORMAT_FENCES] = read_fences,
        [FORMAT_HISTORY] = read_history,
        [FORMAT_TRACKING] = read_tracking,
    };
    enum format format = take_u8(input) % FORMATS;

    readers[format](input, take_u8(input));
}

void write_seeds(void)
{
    const struct metadata metadata = {
        .binding = {.remote_id.uuid = {1},
                    .local_id = "wwid:example",
                    .size = 64 * MIB + 512,
                    .block_size = 512},
        .complete = SIDE_BIT(SIDE_LOCAL),
        .clean = true,
        .intent = {3},
        .doubt = {.unchecked = {6},
                  .differing = {8},
                  .rechecks = {{MIB, 4 * KIB}},
                  .crashed = true},
        .samples = {{.extents = {{512, 512}}}},
    };

    REQUIRE(metadata_write(&(struct store){.read = read_stored, .write = write_stored},
                           &metadata) == 0);
    SEED_BYTES(FORMAT_METADATA, 0);
    seed_bytes(stored, RECORD_USED);
    SEED_BYTES(0, 0xf0, 0xff, 1);
    seed_end();

    SEED_BYTES(FORMAT_FENCES, 0);
    seed_text("NVPFENCE");
    seed_number(FENCE_FILE_VERSION, 8);
    seed_number(FENCE_SLOTS, 8);
    seed_number(8 * SEC, 8);
    seed_bytes((const uint8_t[32]){1}, 32);
    seed_number(MIB, 8);
    seed_number(4 * KIB, 8);
    seed_end();

    SEED_BYTES(FORMAT_TRACKING, 0);
    seed_text("NVPTRACK");
    seed_number(1, 8);
    seed_number(256 * KIB, 8);
    seed_number(1, 8);
    seed_bytes((const uint8_t[40]){[32] = 5}, 40);
    seed_number(8 * KIB, 8);
    seed_number(4 * KIB, 8);
    seed_end();

    SEED_BYTES(FORMAT_HISTORY, 0);
    seed_file("tests/unit/samples/v1/history.bin");
    seed_end();
}
