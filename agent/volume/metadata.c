/*
 * The record is kept twice, and every update writes one and then the other. A torn write therefore
 * leaves one whole, and later damage to either can never bring back an older state.
 */
#include "agent/volume/metadata.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "agent/volume/dirty_map.h"
#include "fabric/base/copy.h"

#define MAGIC "NVPMIRR"
#define RECORDS 2
#define DIRTY_MAP_OFFSET ((uint64_t)RECORDS * METADATA_BLOCK)
#define VOLUME_SIZE_MOST (UINT64_C(1) << 56)
#define REGION_WANTED (4 * MIB)

enum record_flag {
    FLAG_ROLLED_BACK = 1 << 0,
    FLAG_CLEAN = 1 << 1,
    FLAG_INITIALISING = 1 << 2,
    FLAG_RETIRED = 1 << 3,
};

/* Little-endian. Magic, version and checksum keep their places in every version. */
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
    uint32_t reserved;
    struct namespace_id remote_id;
    char local_id[LOCAL_ID_SIZE];
    uint64_t intent[INTENT_WORDS];
    uint8_t unused[3472];
};
static_assert(offsetof(struct record, unused) + 3472 == METADATA_BLOCK, "metadata record");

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

static void encode(const struct metadata *metadata, struct record *record)
{
    *record = (struct record){
        .magic = MAGIC,
        .version = htole32(METADATA_VERSION),
        .sequence = htole64(metadata->sequence),
        .size = htole64(metadata->binding.size),
        .block_size = htole32(metadata->binding.block_size),
        .complete = htole32(metadata->complete),
        .flags = htole32((metadata->rolled_back ? FLAG_ROLLED_BACK : 0U) |
                         (metadata->clean ? FLAG_CLEAN : 0U) |
                         (metadata->initialising ? FLAG_INITIALISING : 0U) |
                         (metadata->retired ? FLAG_RETIRED : 0U)),
        .fingerprinted = htole32(metadata->fingerprinted),
        .dirty_map_checksum = htole32(metadata->dirty_map_checksum),
        .remote_id = metadata->binding.remote_id,
    };
    memcpy(record->local_id, metadata->binding.local_id,
           strnlen(metadata->binding.local_id, LOCAL_ID_SIZE - 1));
    for (unsigned side = 0; side < SIDES; side++)
        record->fingerprints[side] = htole64(metadata->fingerprints[side]);
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        record->intent[i] = htole64(metadata->intent[i]);
    record->checksum = htole32(checksum_of(record, sizeof(*record)));
}

static bool is_plausible(const struct metadata *metadata)
{
    const struct mirror_binding *binding = &metadata->binding;
    uint32_t block = binding->block_size;

    return block_size_is_valid(block) && binding->size > 0 && binding->size <= VOLUME_SIZE_MOST &&
           binding->size % block == 0 && metadata->complete != 0 &&
           metadata->complete <= BOTH_SIDES && metadata->fingerprinted <= BOTH_SIDES &&
           binding->local_id[LOCAL_ID_SIZE - 1] == '\0' &&
           (!metadata->rolled_back || metadata->complete == SIDE_BIT(SIDE_LOCAL));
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
        .fingerprinted = le32toh(record->fingerprinted),
        .dirty_map_checksum = le32toh(record->dirty_map_checksum),
    };
    memcpy(metadata->binding.local_id, record->local_id, LOCAL_ID_SIZE);
    for (unsigned side = 0; side < SIDES; side++)
        metadata->fingerprints[side] = le64toh(record->fingerprints[side]);
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        metadata->intent[i] = le64toh(record->intent[i]);
    return is_plausible(metadata) ? 0 : -EBADMSG;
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
