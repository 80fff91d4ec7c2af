/*
 * The record is kept twice, and every update writes one and then the other. A torn write therefore
 * leaves one whole, and later damage to either can never bring back an older state.
 */
#include "agent/mirror/metadata.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/dirty_map.h"
#include "fabric/base/copy.h"

#define MAGIC "NVPMIRR"
#define RECORDS 2
#define DIRTY_MAP_OFFSET ((uint64_t)RECORDS * METADATA_BLOCK)
#define REGION_WANTED (4 * MIB)

enum record_flag {
    FLAG_ROLLED_BACK = 1 << 0,
    FLAG_CLEAN = 1 << 1,
    FLAG_INITIALISING = 1 << 2,
    FLAG_RETIRED = 1 << 3,
    FLAG_ACCEPTED = 1 << 4,
    FLAG_CONFLICT = 1 << 5,
    FLAG_CRASHED = 1 << 6,
    FLAG_LOCAL_MAY_BE_RIGHT = 1 << 7,
    FLAG_COMPARE_FIRST = 1 << 8,
    FLAG_RESTORED = 1 << 9,
    /* These only choose the words for FLAG_CONFLICT, so a reader may ignore them. */
    FLAG_CONFLICT_TAKEN = 1 << 10,
    FLAG_CONFLICT_RESTORED = 1 << 11,
};

/* Little-endian. Magic, version and checksum keep their places in every version. Version 2 only
 * gives a meaning to what was zero in version 1. */
struct record {
    _Alignas(METADATA_BLOCK) char magic[8];
    uint32_t version;
    uint32_t checksum; /* CRC-32 of the whole block, with this field zero */
    uint64_t sequence;
    uint64_t size;
    uint32_t block_size;
    uint32_t complete;
    uint32_t flags;
    uint32_t fingerprinted;
    uint64_t fingerprints[SIDES];
    uint32_t dirty_map_checksum;
    uint32_t changed;
    struct namespace_id remote_id;
    char local_id[LOCAL_ID_SIZE];
    uint64_t intent[INTENT_WORDS];
    uint64_t written_at;
    uint8_t boot[BOOT_ID_SIZE];
    uint64_t unchecked[INTENT_WORDS];
    uint64_t differing[INTENT_WORDS];
    struct extent rechecks[RECHECKS_STORED];
    struct samples samples[SIDES];
    uint8_t unused[1384];
};
static_assert(offsetof(struct record, unused) + 1384 == METADATA_BLOCK, "metadata record");

const char *side_name(enum side side)
{
    return side == SIDE_REMOTE ? "remote" : "local";
}

const char *sides_name(unsigned sides)
{
    if (sides == BOTH_SIDES)
        return "both";
    return side_name(first_side(sides));
}

unsigned intent_region_shift(uint64_t volume_size)
{
    unsigned shift = dirty_chunk_shift(volume_size);
    uint64_t least = min_u64(REGION_WANTED, volume_size / 16);

    while ((UINT64_C(1) << shift) < least || (volume_size - 1) >> shift >= INTENT_REGIONS_MAX)
        shift++;
    return shift;
}

static size_t dirty_map_size(uint64_t volume_size)
{
    size_t bytes = dirty_word_count(volume_size) * sizeof(uint64_t);

    return (bytes + METADATA_BLOCK - 1) / METADATA_BLOCK * METADATA_BLOCK;
}

uint64_t metadata_size(uint64_t volume_size)
{
    return DIRTY_MAP_OFFSET + dirty_map_size(volume_size);
}

static uint32_t checksum_of(const void *data, size_t size)
{
    return crc32_gzip_refl(0, data, size);
}

/* These three convert either way, since that is the same swap. */
static void convert_words(uint64_t *to, const uint64_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = htole64(from[i]);
}

static void convert_extents(struct extent *to, const struct extent *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (struct extent){htole64(from[i].offset), htole64(from[i].length)};
}

static void convert_samples(struct samples *to, const struct samples *from)
{
    for (unsigned side = 0; side < SIDES; side++) {
        convert_extents(to[side].extents, from[side].extents, SAMPLED_WRITES);
        to[side].checksum = htole64(from[side].checksum);
    }
}

static uint32_t conflict_flags(const struct metadata *metadata)
{
    static const uint32_t kinds[] = {
        [CONFLICT_TAKEN] = FLAG_CONFLICT_TAKEN,
        [CONFLICT_RESTORED] = FLAG_CONFLICT_RESTORED,
    };

    return metadata->conflict ? FLAG_CONFLICT | kinds[metadata->conflict_kind] : 0U;
}

static enum conflict_kind conflict_kind_of(uint32_t flags)
{
    if (!(flags & FLAG_CONFLICT) || !(flags & (FLAG_CONFLICT_TAKEN | FLAG_CONFLICT_RESTORED)))
        return CONFLICT_RESERVED;
    return flags & FLAG_CONFLICT_TAKEN ? CONFLICT_TAKEN : CONFLICT_RESTORED;
}

static uint32_t flags_of(const struct metadata *metadata)
{
    const struct doubt *doubt = &metadata->doubt;

    return (metadata->rolled_back ? FLAG_ROLLED_BACK : 0U) | (metadata->clean ? FLAG_CLEAN : 0U) |
           (metadata->initialising ? FLAG_INITIALISING : 0U) |
           (metadata->retired ? FLAG_RETIRED : 0U) | (metadata->accepted ? FLAG_ACCEPTED : 0U) |
           conflict_flags(metadata) | (doubt->crashed ? FLAG_CRASHED : 0U) |
           (doubt->local_may_be_right ? FLAG_LOCAL_MAY_BE_RIGHT : 0U) |
           (doubt->compare_first ? FLAG_COMPARE_FIRST : 0U) |
           (doubt->restored ? FLAG_RESTORED : 0U);
}

bool metadata_same_state(const struct metadata *a, const struct metadata *b)
{
    uint32_t hints = FLAG_CRASHED | FLAG_LOCAL_MAY_BE_RIGHT;

    return (flags_of(a) | hints) == (flags_of(b) | hints) && a->complete == b->complete &&
           a->changed == b->changed && a->fingerprinted == b->fingerprinted;
}

bool metadata_same(const struct metadata *a, const struct metadata *b)
{
    return metadata_same_state(a, b) && flags_of(a) == flags_of(b) &&
           memcmp(a->intent, b->intent, sizeof(a->intent)) == 0 &&
           memcmp(a->boot, b->boot, sizeof(a->boot)) == 0 &&
           memcmp(&a->doubt, &b->doubt, offsetof(struct doubt, crashed)) == 0;
}

static void encode(const struct metadata *metadata, struct record *record)
{
    *record = (struct record){
        .magic = MAGIC,
        .version = htole32(METADATA_VERSION),
        .sequence = htole64(metadata->sequence),
        .size = htole64(metadata->binding.size),
        .block_size = htole32(metadata->binding.block_size),
        .complete = htole32(metadata->complete),
        .flags = htole32(flags_of(metadata)),
        .changed = htole32(metadata->changed),
        .written_at = htole64(metadata->written_at),
        .fingerprinted = htole32(metadata->fingerprinted),
        .dirty_map_checksum = htole32(metadata->dirty_map_checksum),
        .remote_id = metadata->binding.remote_id,
    };
    memcpy(record->local_id, metadata->binding.local_id,
           strnlen(metadata->binding.local_id, LOCAL_ID_SIZE - 1));
    memcpy(record->boot, metadata->boot, BOOT_ID_SIZE);
    convert_words(record->fingerprints, metadata->fingerprints, SIDES);
    convert_words(record->intent, metadata->intent, INTENT_WORDS);
    convert_words(record->unchecked, metadata->doubt.unchecked, INTENT_WORDS);
    convert_words(record->differing, metadata->doubt.differing, INTENT_WORDS);
    convert_extents(record->rechecks, metadata->doubt.rechecks, RECHECKS_STORED);
    convert_samples(record->samples, metadata->samples);
    record->checksum = htole32(checksum_of(record, sizeof(*record)));
}

static bool is_plausible(const struct metadata *metadata)
{
    const struct mirror_binding *binding = &metadata->binding;
    uint32_t block = binding->block_size;

    return block_size_is_valid(block) && binding->size > 0 && binding->size <= VOLUME_SIZE_MOST &&
           binding->size % block == 0 && metadata->complete != 0 &&
           metadata->complete <= BOTH_SIDES && metadata->fingerprinted <= BOTH_SIDES &&
           metadata->changed <= BOTH_SIDES && binding->local_id[LOCAL_ID_SIZE - 1] == '\0' &&
           (!metadata->rolled_back || metadata->complete == SIDE_BIT(SIDE_LOCAL));
}

static bool are_whole_blocks(const struct extent *extents, size_t count,
                             const struct mirror_binding *binding)
{
    for (size_t i = 0; i < count; i++)
        if (!extent_fits(extents[i], binding->size) ||
            (extents[i].offset | extents[i].length) % binding->block_size)
            return false;
    return true;
}

static bool stays_within_volume(const struct metadata *metadata)
{
    const struct mirror_binding *binding = &metadata->binding;
    const struct doubt *doubt = &metadata->doubt;
    uint64_t last = (binding->size - 1) >> intent_region_shift(binding->size);

    for (uint64_t region = last + 1; region < INTENT_REGIONS_MAX; region++)
        if ((doubt->unchecked[region / 64] | doubt->differing[region / 64]) >> (region % 64) & 1)
            return false;
    return are_whole_blocks(doubt->rechecks, RECHECKS_STORED, binding) &&
           are_whole_blocks(metadata->samples[SIDE_REMOTE].extents, SAMPLED_WRITES, binding) &&
           are_whole_blocks(metadata->samples[SIDE_LOCAL].extents, SAMPLED_WRITES, binding);
}

static int decode(struct record *record, struct metadata *metadata)
{
    static const struct record blank;
    uint32_t checksum = le32toh(record->checksum);
    uint32_t flags = le32toh(record->flags);

    if (memcmp(record->magic, MAGIC, sizeof(record->magic)) != 0)
        return memcmp(record, &blank, sizeof(blank)) == 0 ? -ENOENT : -EILSEQ;
    record->checksum = 0;
    if (checksum != checksum_of(record, sizeof(*record)) || record->version == 0)
        return -EBADMSG;
    if (le32toh(record->version) > METADATA_VERSION)
        return -EPROTONOSUPPORT;
    *metadata = (struct metadata){
        .binding.remote_id = record->remote_id,
        .binding.size = le64toh(record->size),
        .binding.block_size = le32toh(record->block_size),
        .sequence = le64toh(record->sequence),
        .complete = le32toh(record->complete),
        .rolled_back = flags & FLAG_ROLLED_BACK,
        .clean = flags & FLAG_CLEAN,
        .initialising = flags & FLAG_INITIALISING,
        .retired = flags & FLAG_RETIRED,
        .accepted = flags & FLAG_ACCEPTED,
        .conflict = flags & FLAG_CONFLICT,
        .conflict_kind = conflict_kind_of(flags),
        .doubt.crashed = flags & FLAG_CRASHED,
        .doubt.local_may_be_right = flags & FLAG_LOCAL_MAY_BE_RIGHT,
        .doubt.compare_first = flags & FLAG_COMPARE_FIRST,
        .doubt.restored = flags & FLAG_RESTORED,
        .changed = le32toh(record->changed),
        .written_at = le64toh(record->written_at),
        .fingerprinted = le32toh(record->fingerprinted),
        .dirty_map_checksum = le32toh(record->dirty_map_checksum),
    };
    memcpy(metadata->binding.local_id, record->local_id, LOCAL_ID_SIZE);
    memcpy(metadata->boot, record->boot, BOOT_ID_SIZE);
    convert_words(metadata->fingerprints, record->fingerprints, SIDES);
    convert_words(metadata->intent, record->intent, INTENT_WORDS);
    convert_words(metadata->doubt.unchecked, record->unchecked, INTENT_WORDS);
    convert_words(metadata->doubt.differing, record->differing, INTENT_WORDS);
    convert_extents(metadata->doubt.rechecks, record->rechecks, RECHECKS_STORED);
    convert_samples(metadata->samples, record->samples);
    return is_plausible(metadata) && stays_within_volume(metadata) ? 0 : -EBADMSG;
}

static int read_record(struct store *store, unsigned index, struct metadata *metadata)
{
    struct record record;
    int error = store->read(store, &record, sizeof(record), (uint64_t)index * METADATA_BLOCK);

    return error ? error : decode(&record, metadata);
}

static int refuse(int first, int second, struct cause *cause)
{
    if (first == -EPROTONOSUPPORT || second == -EPROTONOSUPPORT)
        return cause_set(cause, -EPROTONOSUPPORT,
                         "the mirror's metadata was written by a newer nvpath; run that version");
    if (first == -ENODATA || second == -ENODATA)
        return cause_set(cause, -EBADMSG, "the mirror's metadata is truncated");
    if (first == -EBADMSG || second == -EBADMSG)
        return cause_set(cause, -EBADMSG, "the mirror's metadata is damaged in both its records");
    if (first == -EILSEQ || second == -EILSEQ)
        return cause_set(cause, -EILSEQ,
                         "the mirror's metadata holds something that is not nvpath's");
    if (first == -ENOENT && second == -ENOENT)
        return cause_set(cause, -ENOENT, "the mirror's metadata is blank");
    first = first == -ENOENT ? second : first;
    return cause_set(cause, first, "cannot read the mirror's metadata: %s", strerror(-first));
}

int metadata_read(struct store *store, struct metadata *ret_metadata, struct cause *cause)
{
    struct metadata records[RECORDS];
    int first = read_record(store, 0, &records[0]);
    int second = read_record(store, 1, &records[1]);
    const struct metadata *found = &records[first ? 1 : 0];
    struct record last_block;

    if ((first && second) || first == -EPROTONOSUPPORT || second == -EPROTONOSUPPORT)
        return refuse(first, second, cause);
    if (store->read(store, &last_block, sizeof(last_block),
                    metadata_size(found->binding.size) - METADATA_BLOCK) == -ENODATA)
        return refuse(-ENODATA, 0, cause);
    *ret_metadata = *found;
    return 0;
}

/* Whether metadata_read() would give the same without the first record. */
static bool second_can_stand_in(struct store *store)
{
    struct record records[RECORDS];
    struct metadata decoded;

    if (store->read(store, records, sizeof(records), 0) < 0)
        return read_record(store, 1, &decoded) == 0;
    return memcmp(&records[0], &records[1], sizeof(*records)) == 0 ||
           decode(&records[0], &decoded) < 0;
}

/* After an update that was cut off, the only sound record must not be the first at risk. */
static unsigned first_to_write(struct store *store)
{
    /* A failed write may read back whole from the disk's cache. */
    if (store->doubted)
        return store->doubted & 1 ? 0 : 1;
    return second_can_stand_in(store) ? 0 : 1;
}

int metadata_write(struct store *store, const struct metadata *metadata)
{
    struct record record;
    unsigned start = first_to_write(store);
    int error = 0;

    encode(metadata, &record);
    for (unsigned i = 0; i < RECORDS && !error; i++) {
        unsigned index = (start + i) % RECORDS;

        error = store->write(store, &record, sizeof(record), (uint64_t)index * METADATA_BLOCK);
        store->doubted = error ? 1U << index : 0;
    }
    return error;
}

int metadata_save_dirty_map(struct store *store, const struct dirty_map *map,
                            uint32_t *ret_checksum)
{
    size_t size = dirty_map_size(map->size);
    uint64_t *words = aligned_alloc(METADATA_BLOCK, size);
    int error;

    if (!words)
        return -ENOMEM;
    memset(words, 0, size);
    dirty_export(map, words);
    *ret_checksum = checksum_of(words, size);
    error = store->write(store, words, size, DIRTY_MAP_OFFSET);
    free(words);
    return error;
}

int metadata_load_dirty_map(struct store *store, struct dirty_map *map, uint32_t checksum)
{
    size_t size = dirty_map_size(map->size);
    uint64_t *words = aligned_alloc(METADATA_BLOCK, size);
    int error;

    if (!words)
        return -ENOMEM;
    error = store->read(store, words, size, DIRTY_MAP_OFFSET);
    if (!error && checksum_of(words, size) != checksum)
        error = -EBADMSG;
    if (!error)
        dirty_import(map, words);
    free(words);
    return error;
}
