#include "fabric/label/format.h"

#include <assert.h>
#include <endian.h>
#include <isa-l/crc.h>
#include <isa-l/mem_routines.h>
#include <stddef.h>
#include <string.h>

#define MAGIC "NVPLABEL"
#define SECTOR 512
#define TIME_PLAUSIBLE (24 * HOUR)

enum sector_flag {
    FLAG_MIRROR = 1 << 0,
    FLAG_REMOTE_STALE = 1 << 1,
    FLAG_SUPERSEDED = 1 << 2,
    FLAG_CLEAN = 1 << 3,
    FLAG_ROLLED_BACK = 1 << 4,
    FLAG_PROVISIONAL = 1 << 5,
};

/* Little-endian. The first four fields keep their places and meaning in every version. */
struct sector {
    char magic[8];
    uint32_t version;
    uint32_t checksum; /* of the sector, with this field zero */
    uint64_t offset;
    uint64_t size;
    uint32_t kind;
    uint32_t flags;
    uint64_t epoch;
    uint64_t sequence;
    uint64_t nonce;
    uint8_t id[LABEL_ID_SIZE];
    struct namespace_id namespace;
    uint64_t data_size;
    struct label_host owner;
    uint64_t lease;
    uint64_t hold;
    uint32_t entry_count;
    uint32_t entries_checksum;
    uint64_t generation;
    uint8_t mirror_token[LABEL_ID_SIZE];
    char where[LABEL_WHERE_SIZE];
    struct namespace_id peer;
    uint32_t role;
    uint32_t other_size;
    uint64_t other_offset;
    uint32_t max_transfer;
    uint8_t unused[4];
};
static_assert(sizeof(struct sector) == SECTOR, "label sector");

struct stored_entry {
    uint64_t offset;
    uint32_t length;
    uint32_t position;
    uint32_t checksum;
    uint32_t zero;
};
static_assert(sizeof(struct stored_entry) == 24, "journal entry");
static_assert(SECTOR + JOURNAL_ENTRIES_MAX * sizeof(struct stored_entry) <= LABEL_SLOT_SIZE,
              "a slot holds a full journal");

enum sector_verdict {
    SECTOR_BLANK,
    SECTOR_VALID,
    SECTOR_INVALID,
    SECTOR_NEWER,
};

uint32_t label_checksum(const void *data, size_t size)
{
    return crc32_gzip_refl(0, data, size);
}

bool label_is_blank(const void *bytes, size_t size)
{
    return isal_zero_detect((void *)bytes, size) == 0;
}

static uint32_t encode_entries(const struct journal_map *journal, char *bytes)
{
    uint32_t count = 0;

    for (unsigned i = 0; journal && i < journal->count; i++) {
        const struct journal_entry *entry = &journal->entries[i];
        const struct stored_entry stored = {
            .offset = htole64(entry->extent.offset),
            .length = htole32((uint32_t)entry->extent.length),
            .position = htole32(entry->position),
            .checksum = htole32(entry->checksum),
        };

        if (!entry->erased)
            memcpy(bytes + count++ * sizeof(stored), &stored, sizeof(stored));
    }
    return count;
}

static uint32_t flags_of(const struct label_record *record)
{
    return (record->mirror.present ? FLAG_MIRROR : 0U) |
           (record->mirror.remote_stale ? FLAG_REMOTE_STALE : 0U) |
           (record->mirror_superseded ? FLAG_SUPERSEDED : 0U) |
           (record->mirror.clean ? FLAG_CLEAN : 0U) |
           (record->mirror.rolled_back ? FLAG_ROLLED_BACK : 0U) |
           (record->provisional ? FLAG_PROVISIONAL : 0U);
}

size_t label_encode(const struct label_record *record, const struct journal_map *journal,
                    void *bytes)
{
    char *entries = (char *)bytes + SECTOR;
    uint32_t count = encode_entries(journal, entries);
    size_t used = SECTOR + count * sizeof(struct stored_entry);
    size_t size = (used + LABEL_PAGE - 1) / LABEL_PAGE * LABEL_PAGE;
    struct sector sector = {
        .version = htole32(LABEL_VERSION),
        .offset = htole64(record->place.offset),
        .size = htole64(record->place.length),
        .kind = htole32(record->kind),
        .flags = htole32(flags_of(record)),
        .epoch = htole64(record->epoch),
        .sequence = htole64(record->sequence),
        .nonce = htole64(record->nonce),
        .namespace = record->namespace,
        .data_size = htole64(record->data_size),
        .owner = record->owner,
        .lease = htole64(record->lease),
        .hold = htole64(record->hold),
        .entry_count = htole32(count),
        .entries_checksum = htole32(label_checksum(entries, used - SECTOR)),
        .generation = htole64(record->mirror.generation),
        .peer = record->mirror.peer,
        .role = htole32(record->mirror.role),
        .max_transfer = htole32(record->mirror.max_transfer),
        .other_size = htole32((uint32_t)record->other_place.length),
        .other_offset = htole64(record->other_place.offset),
    };

    memcpy(sector.magic, MAGIC, sizeof(sector.magic));
    memcpy(sector.id, record->id, sizeof(sector.id));
    memcpy(sector.mirror_token, record->mirror_token, sizeof(sector.mirror_token));
    memcpy(sector.where, record->mirror.where, sizeof(sector.where));
    sector.checksum = htole32(label_checksum(&sector, sizeof(sector)));
    memcpy(bytes, &sector, sizeof(sector));
    memset((char *)bytes + used, 0, size - used);
    return size;
}

/* A label inside the volume's data, as in a disk image, names another offset. */
static bool is_ours(const char *bytes, uint64_t offset)
{
    uint64_t named;

    memcpy(&named, bytes + offsetof(struct sector, offset), sizeof(named));
    return memcmp(bytes, MAGIC, strlen(MAGIC)) == 0 && le64toh(named) == offset;
}

bool label_may_be_at(const void *bytes, size_t size, uint64_t offset)
{
    for (size_t at = 0; at + SECTOR <= size; at += LABEL_PAGE)
        if (is_ours((const char *)bytes + at, offset))
            return true;
    return false;
}

static bool is_place(struct extent place, uint64_t end)
{
    return place.length >= LABEL_SIZE_LEAST && place.length <= LABEL_SIZE_MOST &&
           place.length % MIB == 0 && extent_fits(place, end);
}

/* A mark may lead beyond what the reader has yet heard of the namespace's size. */
static bool is_other_place_plausible(const struct label_record *record)
{
    struct extent other = record->other_place;

    if (!other.offset && !other.length)
        return !record->provisional;
    if (other.offset % MIB)
        return false;
    if (label_is_forwarded(record))
        return record->kind == LABEL_KIND_REMOVED && !record->provisional &&
               other.offset >= extent_end(record->place) && is_place(other, UINT64_MAX);
    return other.offset >= record->data_size && is_place(other, record->place.offset);
}

static bool is_plausible(const struct label_record *record, const struct label_source *source)
{
    struct extent place = record->place;

    return is_place(place, source->namespace_size) && is_other_place_plausible(record) &&
           record->data_size > 0 && record->data_size <= place.offset &&
           record->data_size % source->block_size == 0 && record->epoch < LABEL_COUNT_MOST &&
           record->sequence < LABEL_COUNT_MOST && record->mirror.generation < LABEL_COUNT_MOST &&
           record->mirror.role < LABEL_ROLES &&
           record->mirror.max_transfer % source->block_size == 0 &&
           record->lease <= TIME_PLAUSIBLE && record->hold <= TIME_PLAUSIBLE &&
           memchr(record->owner.name, 0, sizeof(record->owner.name)) &&
           memchr(record->mirror.where, 0, sizeof(record->mirror.where));
}

static struct label_record record_of(const struct sector *sector)
{
    uint32_t flags = le32toh(sector->flags);
    struct label_record record = {
        .place = {le64toh(sector->offset), le64toh(sector->size)},
        .epoch = le64toh(sector->epoch),
        .sequence = le64toh(sector->sequence),
        .nonce = le64toh(sector->nonce),
        .namespace = sector->namespace,
        .data_size = le64toh(sector->data_size),
        .owner = sector->owner,
        .lease = le64toh(sector->lease),
        .hold = le64toh(sector->hold),
        .mirror.present = flags & FLAG_MIRROR,
        .mirror.remote_stale = flags & FLAG_REMOTE_STALE,
        .mirror.generation = le64toh(sector->generation),
        .mirror.role = le32toh(sector->role),
        .mirror.peer = sector->peer,
        .mirror.max_transfer = le32toh(sector->max_transfer),
        .mirror.clean = flags & FLAG_CLEAN,
        .mirror.rolled_back = flags & FLAG_ROLLED_BACK,
        .mirror_superseded = flags & FLAG_SUPERSEDED,
        .other_place = {le64toh(sector->other_offset), le32toh(sector->other_size)},
        .provisional = flags & FLAG_PROVISIONAL,
    };

    memcpy(record.id, sector->id, sizeof(record.id));
    memcpy(record.mirror_token, sector->mirror_token, sizeof(record.mirror_token));
    memcpy(record.mirror.where, sector->where, sizeof(record.mirror.where));
    return record;
}

/* Takes only the kinds from `first` to `last`. */
static enum sector_verdict parse_sector(const char *bytes, const struct label_source *source,
                                        enum label_kind first, enum label_kind last,
                                        struct label_record *ret_record)
{
    struct label_record record;
    struct sector sector;
    uint32_t checksum;
    uint32_t kind;

    *ret_record = (struct label_record){0};
    if (label_is_blank(bytes, SECTOR))
        return SECTOR_BLANK;
    memcpy(&sector, bytes, sizeof(sector));
    checksum = le32toh(sector.checksum);
    kind = le32toh(sector.kind);
    sector.checksum = 0;
    if (!is_ours(bytes, source->offset) || checksum != label_checksum(&sector, sizeof(sector)))
        return SECTOR_INVALID;
    if (le32toh(sector.version) > LABEL_VERSION)
        return SECTOR_NEWER;
    record = record_of(&sector);
    record.kind = kind;
    if (sector.version == 0 || kind < first || kind > last || !is_plausible(&record, source))
        return SECTOR_INVALID;
    *ret_record = record;
    return SECTOR_VALID;
}

/* Returns a bit for each verdict. */
static unsigned parse_head(const char *bytes, const struct label_source *source,
                           struct label_head *head)
{
    return 1U << parse_sector(bytes + LABEL_CLAIM, source, LABEL_KIND_CLAIM, LABEL_KIND_TAKEOVER,
                              &head->claim) |
           1U << parse_sector(bytes + LABEL_CONFIRMATION, source, LABEL_KIND_CLAIM,
                              LABEL_KIND_REMOVED, &head->confirmation);
}

void label_parse_head(const void *bytes, const struct label_source *source,
                      struct label_head *ret_head)
{
    /* A newer release is taking the volume, and this one cannot tell how. */
    if (parse_head(bytes, source, ret_head) & 1U << SECTOR_NEWER)
        *ret_head = (struct label_head){0};
}

bool label_is_removed(const void *bytes, uint64_t offset)
{
    const struct label_source anywhere = {offset, UINT64_MAX, SECTOR};
    struct label_head head;

    label_parse_head(bytes, &anywhere, &head);
    return head.confirmation.kind == LABEL_KIND_REMOVED && !label_is_forwarded(&head.confirmation);
}

uint64_t label_moved_to(const void *page, uint64_t offset)
{
    const struct label_source anywhere = {offset, UINT64_MAX, SECTOR};
    struct label_record mark;

    parse_sector(page, &anywhere, LABEL_KIND_REMOVED, LABEL_KIND_REMOVED, &mark);
    return label_is_forwarded(&mark) ? mark.other_place.offset : 0;
}

static uint32_t field_at(const char *bytes, size_t offset)
{
    uint32_t field;

    memcpy(&field, bytes + offset, sizeof(field));
    return le32toh(field);
}

/* A sector is written whole or not at all, but those after it may be from another write. */
static bool is_torn(const char *slot)
{
    size_t count = field_at(slot, offsetof(struct sector, entry_count));

    return count > JOURNAL_ENTRIES_MAX ||
           field_at(slot, offsetof(struct sector, entries_checksum)) !=
               label_checksum(slot + SECTOR, count * sizeof(struct stored_entry));
}

static bool parse_entries(const char *slot, const struct label_record *record, uint32_t block_size,
                          struct journal_map *journal)
{
    uint64_t end = 0;

    journal->count = field_at(slot, offsetof(struct sector, entry_count));
    for (unsigned i = 0; i < journal->count; i++) {
        struct journal_entry *entry = &journal->entries[i];
        struct stored_entry stored;
        struct extent data;

        memcpy(&stored, slot + SECTOR + i * sizeof(stored), sizeof(stored));
        *entry = (struct journal_entry){
            .extent = {le64toh(stored.offset), le32toh(stored.length)},
            .position = le32toh(stored.position),
            .checksum = le32toh(stored.checksum),
        };
        data = journal_entry_data(entry);
        if (entry->extent.length == 0 || entry->extent.offset < end ||
            !extent_fits(entry->extent, record->data_size) ||
            !extent_fits(data, record->place.length - LABEL_JOURNAL) ||
            (entry->extent.offset | entry->extent.length | data.offset) % block_size)
            return false;
        end = extent_end(entry->extent);
    }
    return record->kind == LABEL_KIND_OWNED || journal->count == 0;
}

static bool is_later(const struct label_record *a, const struct label_record *b)
{
    return !b->kind || a->epoch > b->epoch || (a->epoch == b->epoch && a->sequence > b->sequence);
}

/* Returns the worst that can be said of the slots, and where the newest record is. */
static enum sector_verdict parse_slots(const char *bytes, const struct label_source *source,
                                       struct label_contents *contents, const char **ret_newest)
{
    enum sector_verdict worst = SECTOR_BLANK;
    struct label_record owned = {0};

    for (unsigned pair = 0; pair < LABEL_PAIRS; pair++) {
        enum label_kind kind = pair == LABEL_RELEASE_PAIR ? LABEL_KIND_RELEASED : LABEL_KIND_OWNED;
        unsigned invalid = 0;

        for (unsigned half = 0; half < 2; half++) {
            const char *slot = bytes + label_slot(pair, half);
            struct label_record record;
            enum sector_verdict verdict = parse_sector(slot, source, kind, kind, &record);

            if (verdict == SECTOR_NEWER)
                return verdict;
            invalid += verdict == SECTOR_INVALID;
            if (verdict != SECTOR_VALID || is_torn(slot))
                continue;
            if (kind == LABEL_KIND_OWNED && is_later(&record, &owned)) {
                owned = record;
                contents->pair = pair;
            }
            if (is_later(&record, &contents->record)) {
                contents->record = record;
                *ret_newest = slot;
            }
        }
        /* No write does that, and the pair may have held the newest. */
        if (invalid == 2)
            worst = SECTOR_INVALID;
    }
    return worst;
}

/*
 * Each claim is for the epoch after a record that its writer has seen. That record may have been
 * only in the target's cache, but not by the time of a confirmation, which follows the claim's
 * flush.
 */
static bool has_lost_records(const struct label_contents *contents)
{
    const struct label_head *head = &contents->head;
    uint64_t next = contents->record.kind ? contents->record.epoch + 1 : 0;

    return head->claim.epoch > next + 1 || head->confirmation.epoch > next;
}

enum label_verdict label_parse(const void *bytes, const struct label_source *source,
                               struct label_contents *ret_contents)
{
    struct label_contents *contents = ret_contents;
    const struct label_head *head = &contents->head;
    const char *newest = NULL;
    enum sector_verdict slots;
    unsigned verdicts;

    contents->record = (struct label_record){0};
    contents->pair = LABEL_RELEASE_PAIR;
    contents->journal.count = 0;
    verdicts = parse_head(bytes, source, &contents->head);
    if (!label_may_be_at(bytes, LABEL_JOURNAL, source->offset) ||
        head->confirmation.kind == LABEL_KIND_REMOVED)
        return LABEL_IS_ABSENT;
    slots = parse_slots(bytes, source, contents, &newest);
    if (slots == SECTOR_NEWER || (verdicts & 1U << SECTOR_NEWER))
        return LABEL_IS_NEWER;
    /* A move writes the record first, so that nothing at the new place ever seems to count. */
    if (slots == SECTOR_INVALID || has_lost_records(contents) ||
        !((verdicts & 1U << SECTOR_VALID) || contents->record.provisional))
        return LABEL_IS_DAMAGED;
    if (newest &&
        !parse_entries(newest, &contents->record, source->block_size, &contents->journal)) {
        contents->journal.count = 0;
        return LABEL_IS_DAMAGED;
    }
    return contents->record.provisional ? LABEL_IS_PROVISIONAL : LABEL_IS_VALID;
}
