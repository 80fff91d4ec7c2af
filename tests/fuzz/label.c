/*
 * A label. The input has a set-up, and then changes to the sectors of a valid one, whose checksums
 * are mended unless it says otherwise.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/label/format.h"
#include "tests/fuzz/harness.h"

#define SECTOR 512
#define ENTRY_SIZE 24
#define CHECKSUM_AT 12
#define ENTRY_COUNT_AT 288
#define ENTRIES_CHECKSUM_AT 292
#define PEER_AT 448
#define SECTORS (2 + 2 * LABEL_PAIRS)
#define PATCHED (SECTOR + 8 * ENTRY_SIZE)
#define CHANGES_MAX 16
#define OFFSET (62 * MIB)

enum set_up {
    LARGE_BLOCKS = 1,
    FULL_JOURNAL = 2,
    RELEASED = 4,
    UNFINISHED = 8,
    SHRUNK = 16,
    VACATED = 32,
    PROVISIONAL = 64, /* with that */
    MOVED_AWAY = 128,
};

enum change {
    KEEP_CHECKSUM = 1,
    KEEP_ENTRIES_CHECKSUM = 2,
    ERASE = 4,
    COPY = 8, /* of the sector that the input names next */
};

static char *sector_at(char *bytes, unsigned index)
{
    index %= SECTORS;
    return bytes + (index < 2 ? index * LABEL_PAGE : label_slot(0, index - 2));
}

static void put_pair(char *bytes, unsigned pair, const struct label_record *record,
                     const struct journal_map *journal)
{
    for (unsigned half = 0; half < 2; half++)
        label_encode(record, journal, bytes + label_slot(pair, half));
}

static void put_head(char *bytes, struct label_record record)
{
    record.kind = LABEL_KIND_CLAIM;
    label_encode(&record, NULL, bytes + LABEL_CLAIM);
    label_encode(&record, NULL, bytes + LABEL_CONFIRMATION);
}

static void put_mark(char *bytes, struct label_record record)
{
    record.kind = LABEL_KIND_REMOVED;
    record.other_place = (struct extent){OFFSET + 2 * MIB, 2 * MIB};
    label_encode(&record, NULL, bytes + LABEL_CONFIRMATION);
}

static enum label_verdict verdict_of(unsigned set_up)
{
    if (set_up & SHRUNK)
        return LABEL_IS_DAMAGED;
    if (set_up & MOVED_AWAY)
        return LABEL_IS_ABSENT;
    return (set_up & (VACATED | PROVISIONAL | UNFINISHED)) == (VACATED | PROVISIONAL)
               ? LABEL_IS_PROVISIONAL
               : LABEL_IS_VALID;
}

static void compose(char *bytes, unsigned set_up)
{
    static struct journal_map journal;
    struct label_record record = {
        .kind = LABEL_KIND_OWNED,
        .place = {OFFSET, 2 * MIB},
        .epoch = set_up & UNFINISHED ? 0 : 2,
        .sequence = 5,
        .nonce = 3,
        .id = {1},
        .data_size = OFFSET - MIB,
        .owner.name = "host",
        .lease = 2 * SEC,
        .hold = 8 * SEC,
        .mirror = {.present = true,
                   .generation = 9,
                   .where = "copy:second",
                   .role = LABEL_ROLE_BOTH,
                   .peer.uuid = {2},
                   .max_transfer = 128 * KIB,
                   .clean = true},
    };

    if (set_up & VACATED)
        record.other_place = (struct extent){record.data_size, MIB};
    put_head(bytes, record);
    if (set_up & MOVED_AWAY)
        put_mark(bytes, record);
    record.provisional = (set_up & VACATED) && (set_up & PROVISIONAL);
    if (set_up & UNFINISHED)
        return;
    journal.count = set_up & FULL_JOURNAL ? JOURNAL_ENTRIES_MAX : 4;
    for (unsigned i = 0; i < journal.count; i++)
        journal.entries[i] = (struct journal_entry){
            .extent = {2 * LABEL_PAGE * i, LABEL_PAGE},
            .position = i % 2 ? JOURNAL_ZEROES : i / 2 * (uint32_t)LABEL_PAGE,
        };
    put_pair(bytes, 1, &record, NULL);
    record.sequence++;
    put_pair(bytes, 2, &record, &journal);
    record.kind = LABEL_KIND_RELEASED;
    record.sequence = set_up & RELEASED ? 7 : 1;
    put_pair(bytes, LABEL_RELEASE_PAIR, &record, NULL);
}

static void put_u32(char *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof(value));
}

static void change(char *bytes, struct input *input)
{
    char *sector = sector_at(bytes, take_u8(input));
    unsigned how = take_u8(input);
    uint32_t count;

    if (how & ERASE) {
        memset(sector, 0, SECTOR);
        return;
    }
    if (how & COPY)
        memmove(sector, sector_at(bytes, take_u8(input)), PATCHED);
    take_patches(input, sector, PATCHED);
    memcpy(&count, sector + ENTRY_COUNT_AT, sizeof(count));
    count = le32toh(count);
    if (!(how & KEEP_ENTRIES_CHECKSUM) && count <= JOURNAL_ENTRIES_MAX)
        put_u32(sector + ENTRIES_CHECKSUM_AT,
                label_checksum(sector + SECTOR, (size_t)count * ENTRY_SIZE));
    if (!(how & KEEP_CHECKSUM)) {
        put_u32(sector + CHECKSUM_AT, 0);
        put_u32(sector + CHECKSUM_AT, label_checksum(sector, SECTOR));
    }
}

static bool is_same(const struct label_record *a, const struct label_record *b)
{
    return a->kind == b->kind && a->place.offset == b->place.offset &&
           a->place.length == b->place.length && a->epoch == b->epoch &&
           a->sequence == b->sequence && a->nonce == b->nonce && a->data_size == b->data_size &&
           a->lease == b->lease && a->hold == b->hold && a->mirror.present == b->mirror.present &&
           a->mirror.remote_stale == b->mirror.remote_stale &&
           a->mirror.generation == b->mirror.generation &&
           a->mirror_superseded == b->mirror_superseded && a->mirror.role == b->mirror.role &&
           a->mirror.max_transfer == b->mirror.max_transfer && a->mirror.clean == b->mirror.clean &&
           a->mirror.rolled_back == b->mirror.rolled_back &&
           memcmp(&a->mirror.peer, &b->mirror.peer, sizeof(a->mirror.peer)) == 0 &&
           a->other_place.offset == b->other_place.offset &&
           a->other_place.length == b->other_place.length && a->provisional == b->provisional &&
           strcmp(a->mirror.where, b->mirror.where) == 0 &&
           memcmp(a->id, b->id, sizeof(a->id)) == 0 &&
           memcmp(&a->namespace, &b->namespace, sizeof(a->namespace)) == 0 &&
           memcmp(&a->owner, &b->owner, sizeof(a->owner)) == 0 &&
           memcmp(a->mirror_token, b->mirror_token, sizeof(a->mirror_token)) == 0;
}

static void require_sound(const struct label_record *record, const struct label_source *source)
{
    if (!record->kind)
        return;
    REQUIRE(record->kind <= LABEL_KIND_RELEASED && record->place.offset == source->offset);
    REQUIRE(record->place.length > LABEL_JOURNAL && record->place.length <= LABEL_SIZE_MOST);
    REQUIRE(extent_end(record->place) <= source->namespace_size);
    REQUIRE(record->data_size > 0 && record->data_size <= source->offset);
    REQUIRE(record->data_size % source->block_size == 0);
    REQUIRE(record->epoch < LABEL_COUNT_MOST && record->sequence < LABEL_COUNT_MOST);
    REQUIRE(record->lease <= 24 * HOUR && record->hold <= 24 * HOUR);
    REQUIRE(strnlen(record->owner.name, LABEL_NAME_SIZE) < LABEL_NAME_SIZE);
    REQUIRE(strnlen(record->mirror.where, LABEL_WHERE_SIZE) < LABEL_WHERE_SIZE);
    REQUIRE((unsigned)record->mirror.role < LABEL_ROLES);
    REQUIRE(record->other_place.length <= LABEL_SIZE_MOST);
    if (label_is_forwarded(record))
        REQUIRE(record->kind == LABEL_KIND_REMOVED &&
                record->other_place.offset >= extent_end(record->place));
    else if (record->other_place.length || record->provisional)
        REQUIRE(record->other_place.length > LABEL_JOURNAL &&
                record->other_place.offset >= record->data_size &&
                extent_end(record->other_place) <= source->offset);
}

static void require_entries_inside(const struct label_contents *contents, uint32_t block_size)
{
    const struct label_record *record = &contents->record;
    uint64_t end = 0;

    REQUIRE(contents->journal.count <=
            (record->kind == LABEL_KIND_OWNED ? JOURNAL_ENTRIES_MAX : 0));
    for (unsigned i = 0; i < contents->journal.count; i++) {
        const struct journal_entry *entry = &contents->journal.entries[i];
        struct extent data = journal_entry_data(entry);

        REQUIRE(entry->extent.offset >= end && entry->extent.offset < record->data_size);
        end = extent_end(entry->extent);
        REQUIRE(entry->extent.length > 0 && end <= record->data_size && !entry->erased);
        REQUIRE(LABEL_JOURNAL + extent_end(data) <= record->place.length);
        REQUIRE((entry->extent.offset | end | data.offset) % block_size == 0);
    }
}

static void require_survival(const struct label_contents *contents,
                             const struct label_source *source, char *bytes)
{
    static struct label_contents again;
    const struct label_record *record = &contents->record;

    memset(bytes, 0, LABEL_JOURNAL);
    if (contents->head.claim.kind)
        label_encode(&contents->head.claim, NULL, bytes + LABEL_CLAIM);
    if (contents->head.confirmation.kind)
        label_encode(&contents->head.confirmation, NULL, bytes + LABEL_CONFIRMATION);
    if (record->kind)
        put_pair(bytes, record->kind == LABEL_KIND_OWNED ? contents->pair : LABEL_RELEASE_PAIR,
                 record, &contents->journal);
    REQUIRE(label_parse(bytes, source, &again) ==
            (record->provisional ? LABEL_IS_PROVISIONAL : LABEL_IS_VALID));
    REQUIRE(is_same(&again.head.claim, &contents->head.claim));
    REQUIRE(is_same(&again.head.confirmation, &contents->head.confirmation));
    REQUIRE(is_same(&again.record, record) && again.journal.count == contents->journal.count);
    for (unsigned i = 0; i < again.journal.count; i++) {
        const struct journal_entry *a = &again.journal.entries[i];
        const struct journal_entry *b = &contents->journal.entries[i];

        REQUIRE(a->extent.offset == b->extent.offset && a->extent.length == b->extent.length);
        REQUIRE(a->position == b->position && a->checksum == b->checksum);
    }
}

/* From a copy with no byte to spare, so that ASan sees any read past the head. */
static void read_head(const char *bytes, const struct label_source *source,
                      struct label_head *ret_head)
{
    char *head = memcpy(allocate(LABEL_HEAD_SIZE), bytes, LABEL_HEAD_SIZE);

    label_parse_head(head, source, ret_head);
    require_sound(&ret_head->claim, source);
    require_sound(&ret_head->confirmation, source);
    if (ret_head->claim.kind || ret_head->confirmation.kind)
        REQUIRE(label_may_be_at(head, LABEL_HEAD_SIZE, source->offset));
    if (label_is_removed(head, source->offset))
        REQUIRE(!ret_head->confirmation.kind || ret_head->confirmation.kind == LABEL_KIND_REMOVED);
    if (label_is_forwarded(&ret_head->confirmation))
        REQUIRE(label_moved_to(head + LABEL_CONFIRMATION, source->offset) ==
                ret_head->confirmation.other_place.offset);
    free(head);
}

void fuzz(struct input *input)
{
    static struct label_contents contents;
    static char bytes[LABEL_JOURNAL];
    unsigned set_up = take_u8(input);
    const struct label_source source = {OFFSET, OFFSET + (set_up & SHRUNK ? MIB : 32 * MIB),
                                        set_up & LARGE_BLOCKS ? 4096 : 512};
    bool unchanged = !input->left;
    enum label_verdict verdict;
    struct label_head head;

    memset(bytes, 0, sizeof(bytes));
    compose(bytes, set_up);
    for (unsigned i = 0; i < CHANGES_MAX && input->left; i++)
        change(bytes, input);
    read_head(bytes, &source, &head);
    verdict = label_parse(bytes, &source, &contents);
    if (unchanged)
        REQUIRE(verdict == verdict_of(set_up));
    REQUIRE(verdict == LABEL_IS_ABSENT || label_may_be_at(bytes, sizeof(bytes), OFFSET));
    /* Status shows the record of a label that is refused, too. */
    require_sound(&contents.record, &source);
    if (verdict != LABEL_IS_VALID && verdict != LABEL_IS_PROVISIONAL) {
        REQUIRE(contents.journal.count == 0);
        return;
    }
    REQUIRE(is_same(&head.claim, &contents.head.claim));
    REQUIRE(is_same(&head.confirmation, &contents.head.confirmation));
    REQUIRE(contents.pair < LABEL_PAIRS);
    require_entries_inside(&contents, source.block_size);
    require_survival(&contents, &source, bytes);
}

void write_seeds(void)
{
    for (uint8_t set_up = 0; set_up <= (uint8_t)SHRUNK; set_up++) {
        SEED_BYTES(set_up);
        seed_end();
    }
    for (unsigned set_up = VACATED; set_up <= MOVED_AWAY; set_up += VACATED) {
        SEED_BYTES((uint8_t)set_up);
        seed_end();
    }
    /* A byte of each field, of the head and of the newest record. */
    for (unsigned at = 8; at < PATCHED; at += at < 288 || at >= PEER_AT ? 8 : 40) {
        SEED_BYTES(0, at % 16 || at >= SECTOR ? 6 : 1, 0, 1);
        seed_number(at, 2);
        SEED_BYTES(1, 2);
        seed_end();
    }
}
