/* What a reader makes of a label's bytes. */
#include <endian.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "fabric/label/format.h"

#define OFFSET (62 * MIB)
#define SECTOR 512
#define VERSION_AT 8
#define CHECKSUM_AT 12
#define ENTRY_COUNT_AT 288
#define FLAGS_AT 36
#define PEER_AT 448
#define ROLE_AT 488
#define OTHER_SIZE_AT 492
#define OTHER_OFFSET_AT 496
#define OLD_PLACE ((struct extent){OFFSET - 4 * MIB, MIB})
#define NEW_PLACE ((struct extent){OFFSET + 64 * MIB, 2 * MIB})
#define OLDER_PAIR 5
#define NEWEST_PAIR 2

static char bytes[LABEL_JOURNAL];
static struct label_source source;
static struct label_record record;
static struct journal_map journal;
static struct label_contents found;

static void put_head(uint64_t at, enum label_kind kind, uint64_t epoch)
{
    struct label_record head = record;

    head.kind = kind;
    head.epoch = epoch;
    label_encode(&head, NULL, bytes + at);
}

static void put_pair(unsigned pair, enum label_kind kind, uint64_t epoch, uint64_t sequence,
                     const struct journal_map *map)
{
    struct label_record stored = record;

    stored.kind = kind;
    stored.epoch = epoch;
    stored.sequence = sequence;
    for (unsigned half = 0; half < 2; half++)
        label_encode(&stored, map, bytes + label_slot(pair, half));
}

static void put_newest(void)
{
    put_pair(NEWEST_PAIR, LABEL_KIND_OWNED, 3, 11, &journal);
}

static int set_up(void **state)
{
    (void)state;
    memset(bytes, 0, sizeof(bytes));
    source = (struct label_source){OFFSET, OFFSET + 2 * MIB, 4096};
    record = (struct label_record){
        .place = {OFFSET, 2 * MIB}, .nonce = 7, .data_size = OFFSET, .owner.name = "alpha"};
    journal.count = 2;
    journal.entries[0] = (struct journal_entry){.extent = {0, 8192}, .position = 4096};
    journal.entries[1] = (struct journal_entry){.extent = {8192, MIB}, .position = JOURNAL_ZEROES};
    put_head(LABEL_CLAIM, LABEL_KIND_CLAIM, 3);
    put_head(LABEL_CONFIRMATION, LABEL_KIND_CLAIM, 3);
    put_pair(LABEL_RELEASE_PAIR, LABEL_KIND_RELEASED, 2, 9, NULL);
    put_pair(OLDER_PAIR, LABEL_KIND_OWNED, 3, 10, NULL);
    put_newest();
    return 0;
}

static void set_field(uint64_t sector, size_t at, uint32_t value)
{
    uint32_t stored = htole32(value);

    memcpy(bytes + sector + at, &stored, sizeof(stored));
    memset(bytes + sector + CHECKSUM_AT, 0, sizeof(stored));
    stored = htole32(label_checksum(bytes + sector, SECTOR));
    memcpy(bytes + sector + CHECKSUM_AT, &stored, sizeof(stored));
}

static void spoil(uint64_t sector)
{
    bytes[sector + 100] ^= 1;
}

#define expect_verdict(verdict) assert_int_equal(label_parse(bytes, &source, &found), verdict)
#define expect_record(its_sequence, entries)                                                       \
    do {                                                                                           \
        expect_verdict(LABEL_IS_VALID);                                                            \
        assert_int_equal(found.record.sequence, its_sequence);                                     \
        assert_int_equal(found.journal.count, entries);                                            \
    } while (0)

static void test_the_newest_record_counts(void **state)
{
    (void)state;
    expect_record(11, 2);
    assert_int_equal(found.pair, NEWEST_PAIR);

    /* A late write of an earlier owner. */
    put_pair(7, LABEL_KIND_OWNED, 2, 99, NULL);
    expect_record(11, 2);

    put_pair(LABEL_RELEASE_PAIR, LABEL_KIND_RELEASED, 3, 12, NULL);
    expect_record(12, 0);
    assert_int_equal(found.record.kind, LABEL_KIND_RELEASED);
    assert_int_equal(found.pair, NEWEST_PAIR);
}

static void test_a_full_journal_fits_without_what_is_erased(void **state)
{
    (void)state;
    journal.count = JOURNAL_ENTRIES_MAX;
    for (unsigned i = 0; i < journal.count; i++)
        journal.entries[i] = (struct journal_entry){.extent = {i * LABEL_PAGE, LABEL_PAGE}};
    assert_int_equal(label_encode(&record, &journal, bytes + label_slot(NEWEST_PAIR, 0)),
                     LABEL_SLOT_SIZE);
    put_newest();
    expect_record(11, JOURNAL_ENTRIES_MAX);
    journal.entries[0].erased = true;
    put_newest();
    expect_record(11, JOURNAL_ENTRIES_MAX - 1);
    assert_int_equal(found.journal.entries[0].extent.offset, LABEL_PAGE);
}

static void test_a_torn_record_is_passed_over(void **state)
{
    (void)state;
    bytes[label_slot(NEWEST_PAIR, 0) + SECTOR] ^= 1;
    expect_record(11, 2);
    assert_int_equal(found.journal.entries[0].extent.offset, 0);
    bytes[label_slot(NEWEST_PAIR, 1) + SECTOR] ^= 1;
    expect_record(10, 0);
    assert_int_equal(found.pair, OLDER_PAIR);
    set_field(label_slot(NEWEST_PAIR, 1), ENTRY_COUNT_AT, UINT32_MAX);
    expect_record(10, 0);
}

static void test_one_bad_slot_loses_nothing(void **state)
{
    for (unsigned half = 0; half < 2; half++) {
        set_up(state);
        spoil(label_slot(NEWEST_PAIR, half));
        expect_record(11, 2);
    }
}

static void test_two_bad_slots_of_any_pair_are_damage(void **state)
{
    for (unsigned pair = 0; pair < LABEL_PAIRS; pair++) {
        set_up(state);
        spoil(label_slot(pair, 0));
        spoil(label_slot(pair, 1));
        expect_verdict(LABEL_IS_DAMAGED);
    }
}

static void test_a_record_in_the_wrong_pair_is_damage(void **state)
{
    put_pair(LABEL_RELEASE_PAIR, LABEL_KIND_OWNED, 3, 12, NULL);
    expect_verdict(LABEL_IS_DAMAGED);
    set_up(state);
    put_pair(1, LABEL_KIND_RELEASED, 3, 12, NULL);
    expect_verdict(LABEL_IS_DAMAGED);
}

static void test_the_claim_or_the_confirmation_is_enough(void **state)
{
    (void)state;
    spoil(LABEL_CLAIM);
    expect_record(11, 2);
    assert_int_equal(found.head.claim.kind, LABEL_KIND_NONE);
    spoil(LABEL_CONFIRMATION);
    expect_verdict(LABEL_IS_DAMAGED);
    spoil(LABEL_CLAIM);
    expect_record(11, 2);
    memset(bytes, 0, LABEL_HEAD_SIZE);
    expect_verdict(LABEL_IS_DAMAGED);
}

static void test_one_newer_sector_makes_it_newer(void **state)
{
    const uint64_t sectors[] = {LABEL_CLAIM, LABEL_CONFIRMATION, label_slot(0, 0),
                                label_slot(OLDER_PAIR, 1)};

    for (size_t i = 0; i < ARRAY_SIZE(sectors); i++) {
        struct label_head head;

        set_up(state);
        set_field(sectors[i], VERSION_AT, LABEL_VERSION + 1);
        expect_verdict(LABEL_IS_NEWER);
        label_parse_head(bytes, &source, &head);
        assert_int_equal(!head.claim.kind && !head.confirmation.kind, sectors[i] < LABEL_HEAD_SIZE);
        /* A flipped bit is not a version. */
        spoil(sectors[i]);
        expect_record(11, 2);
    }
}

static void test_a_label_inside_the_data_is_none(void **state)
{
    (void)state;
    assert_true(label_may_be_at(bytes, SECTOR, OFFSET));
    assert_false(label_may_be_at(bytes, SECTOR - 1, OFFSET));
    source = (struct label_source){2 * OFFSET, GIB, 4096};
    assert_false(label_may_be_at(bytes, sizeof(bytes), source.offset));
    expect_verdict(LABEL_IS_ABSENT);
    memset(bytes, 0, sizeof(bytes));
    expect_verdict(LABEL_IS_ABSENT);
}

static void test_a_removed_label_is_none(void **state)
{
    (void)state;
    assert_false(label_is_removed(bytes, OFFSET));
    put_head(LABEL_CLAIM, LABEL_KIND_REMOVED, 3);
    expect_record(11, 2);
    put_head(LABEL_CONFIRMATION, LABEL_KIND_REMOVED, 3);
    assert_true(label_is_removed(bytes, OFFSET));
    expect_verdict(LABEL_IS_ABSENT);
    assert_int_equal(found.record.kind, LABEL_KIND_NONE);
}

static void test_a_claim_shows_that_records_are_lost(void **state)
{
    for (uint64_t at = LABEL_CLAIM; at <= LABEL_CONFIRMATION; at += LABEL_PAGE) {
        /* A claim can outlive one record that was only in the target's cache. */
        uint64_t most = at == LABEL_CLAIM ? 5 : 4;

        set_up(state);
        put_head(at, LABEL_KIND_TAKEOVER, most);
        expect_record(11, 2);
        put_head(at, LABEL_KIND_TAKEOVER, most + 1);
        expect_verdict(LABEL_IS_DAMAGED);
    }
    memset(bytes, 0, sizeof(bytes));
    put_head(LABEL_CONFIRMATION, LABEL_KIND_CLAIM, 1);
    expect_verdict(LABEL_IS_DAMAGED);
}

static void test_an_unfinished_making_has_no_record(void **state)
{
    (void)state;
    memset(bytes, 0, sizeof(bytes));
    put_head(LABEL_CLAIM, LABEL_KIND_CLAIM, 0);
    expect_verdict(LABEL_IS_VALID);
    assert_int_equal(found.record.kind, LABEL_KIND_NONE);
}

static void test_impossible_records_are_damage(void **state)
{
    const struct {
        uint64_t *field;
        uint64_t value;
    } faults[] = {
        {&record.place.length, 0},
        {&record.place.length, MIB + 4096},
        {&record.place.length, 3 * MIB},
        {&record.data_size, 0},
        {&record.data_size, OFFSET + 4096},
        {&record.data_size, OFFSET - 512},
        {&record.lease, 24 * HOUR + 1},
        {&record.hold, 24 * HOUR + 1},
        {&record.mirror.generation, LABEL_COUNT_MOST},
    };

    for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
        set_up(state);
        *faults[i].field = faults[i].value;
        put_newest();
        expect_verdict(LABEL_IS_DAMAGED);
    }
    set_up(state);
    memset(record.owner.name, 'a', sizeof(record.owner.name));
    put_newest();
    expect_verdict(LABEL_IS_DAMAGED);
    set_up(state);
    memset(record.mirror.where, 'a', sizeof(record.mirror.where));
    put_newest();
    expect_verdict(LABEL_IS_DAMAGED);
    set_up(state);
    put_pair(NEWEST_PAIR, LABEL_KIND_OWNED, 3, LABEL_COUNT_MOST, NULL);
    expect_verdict(LABEL_IS_DAMAGED);
}

static void test_impossible_entries_are_damage(void **state)
{
    static const uint32_t last_page = 2 * MIB - LABEL_JOURNAL - 4096;
    const struct journal_entry faults[] = {
        {.extent = {8192, 0}},
        {.extent = {4096, 4096}},
        {.extent = {8192 + 512, 4096}},
        {.extent = {8192, 512}},
        {.extent = {8192, 4096}, .position = 512},
        {.extent = {8192, 8192}, .position = last_page},
        {.extent = {OFFSET - 4096, 8192}},
        {.extent = {UINT64_MAX - 4095, 8192}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
        journal.entries[1] = faults[i];
        put_newest();
        expect_verdict(LABEL_IS_DAMAGED);
        assert_int_equal(found.journal.count, 0);
    }
    journal.entries[1] =
        (struct journal_entry){.extent = {OFFSET - 4096, 4096}, .position = last_page};
    put_newest();
    expect_record(11, 2);
    put_pair(LABEL_RELEASE_PAIR, LABEL_KIND_RELEASED, 3, 12, &journal);
    expect_verdict(LABEL_IS_DAMAGED);
}

static uint32_t newest_field(size_t at)
{
    uint32_t stored;

    memcpy(&stored, bytes + label_slot(NEWEST_PAIR, 0) + at, sizeof(stored));
    return le32toh(stored);
}

static void test_the_note_of_a_second_namespace_is_kept(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 4 * LABEL_ROLES; i++) {
        record.mirror = (struct label_mirror){.role = i / 4,
                                              .clean = i & 1,
                                              .rolled_back = i & 2,
                                              .peer.uuid = {9, (uint8_t)i},
                                              .max_transfer = i * 4096};
        put_newest();
        assert_int_equal(newest_field(ROLE_AT), i / 4);
        assert_int_equal(newest_field(FLAGS_AT), i % 4 * 8);
        assert_int_equal(newest_field(PEER_AT), 9 + 256 * i);
        expect_record(11, 2);
        assert_int_equal(found.record.mirror.role, record.mirror.role);
        assert_int_equal(found.record.mirror.max_transfer, i * 4096);
        assert_int_equal(found.record.mirror.clean, record.mirror.clean);
        assert_int_equal(found.record.mirror.rolled_back, record.mirror.rolled_back);
        assert_memory_equal(&found.record.mirror.peer, &record.mirror.peer,
                            sizeof(record.mirror.peer));
    }
    record.mirror.role = LABEL_ROLES;
    put_newest();
    expect_verdict(LABEL_IS_DAMAGED);
}

static void test_a_provisional_record_says_so_until_the_next(void **state)
{
    (void)state;
    record.data_size = OLD_PLACE.offset;
    record.other_place = OLD_PLACE;
    record.provisional = true;
    put_newest();
    assert_int_equal(newest_field(FLAGS_AT), 32);
    assert_int_equal(newest_field(OTHER_SIZE_AT), OLD_PLACE.length);
    assert_int_equal(newest_field(OTHER_OFFSET_AT), OLD_PLACE.offset);
    expect_verdict(LABEL_IS_PROVISIONAL);
    memset(bytes, 0, LABEL_HEAD_SIZE);
    expect_verdict(LABEL_IS_PROVISIONAL);

    record.provisional = false;
    put_pair(3, LABEL_KIND_OWNED, 3, 12, NULL);
    expect_verdict(LABEL_IS_DAMAGED);
    put_head(LABEL_CLAIM, LABEL_KIND_CLAIM, 3);
    expect_record(12, 0);
    assert_int_equal(found.record.other_place.offset, OLD_PLACE.offset);
    assert_int_equal(found.record.other_place.length, OLD_PLACE.length);
}

static void test_only_the_mark_of_a_move_leads_on(void **state)
{
    const char *page = bytes + LABEL_CONFIRMATION;

    (void)state;
    record.other_place = NEW_PLACE;
    put_head(LABEL_CONFIRMATION, LABEL_KIND_REMOVED, 3);
    expect_verdict(LABEL_IS_ABSENT);
    assert_false(label_is_removed(bytes, OFFSET));
    assert_int_equal(label_moved_to(page, OFFSET), NEW_PLACE.offset);
    assert_int_equal(label_moved_to(page, OFFSET + MIB), 0);

    put_head(LABEL_CONFIRMATION, LABEL_KIND_CLAIM, 3);
    assert_int_equal(label_moved_to(page, OFFSET), 0);
    record.other_place.offset = OFFSET + MIB;
    put_head(LABEL_CONFIRMATION, LABEL_KIND_REMOVED, 3);
    assert_int_equal(label_moved_to(page, OFFSET), 0);
    record.other_place.offset = UINT64_MAX / MIB * MIB;
    put_head(LABEL_CONFIRMATION, LABEL_KIND_REMOVED, 3);
    assert_int_equal(label_moved_to(page, OFFSET), 0);

    record.data_size = OLD_PLACE.offset;
    record.other_place = OLD_PLACE;
    put_head(LABEL_CONFIRMATION, LABEL_KIND_REMOVED, 3);
    assert_true(label_is_removed(bytes, OFFSET));
    assert_int_equal(label_moved_to(page, OFFSET), 0);
}

/* The next owner erases it, so it must be neither data nor label. */
static void test_an_impossible_old_place_is_damage(void **state)
{
    const struct extent places[] = {
        {0, 0},
        {0, MIB},
        {OLD_PLACE.offset - MIB, MIB},
        {OLD_PLACE.offset, 0},
        {OLD_PLACE.offset, MIB + 4096},
        {OLD_PLACE.offset + 4096, MIB},
        {OLD_PLACE.offset, 5 * MIB},
        {OFFSET, MIB},
        NEW_PLACE,
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        set_up(state);
        record.data_size = OLD_PLACE.offset;
        record.other_place = places[i];
        record.provisional = i == 0;
        put_newest();
        expect_verdict(LABEL_IS_DAMAGED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_the_newest_record_counts, set_up),
        cmocka_unit_test_setup(test_a_full_journal_fits_without_what_is_erased, set_up),
        cmocka_unit_test_setup(test_a_torn_record_is_passed_over, set_up),
        cmocka_unit_test_setup(test_one_bad_slot_loses_nothing, set_up),
        cmocka_unit_test_setup(test_two_bad_slots_of_any_pair_are_damage, set_up),
        cmocka_unit_test_setup(test_a_record_in_the_wrong_pair_is_damage, set_up),
        cmocka_unit_test_setup(test_the_claim_or_the_confirmation_is_enough, set_up),
        cmocka_unit_test_setup(test_one_newer_sector_makes_it_newer, set_up),
        cmocka_unit_test_setup(test_a_label_inside_the_data_is_none, set_up),
        cmocka_unit_test_setup(test_a_removed_label_is_none, set_up),
        cmocka_unit_test_setup(test_a_claim_shows_that_records_are_lost, set_up),
        cmocka_unit_test_setup(test_an_unfinished_making_has_no_record, set_up),
        cmocka_unit_test_setup(test_impossible_records_are_damage, set_up),
        cmocka_unit_test_setup(test_impossible_entries_are_damage, set_up),
        cmocka_unit_test_setup(test_the_note_of_a_second_namespace_is_kept, set_up),
        cmocka_unit_test_setup(test_a_provisional_record_says_so_until_the_next, set_up),
        cmocka_unit_test_setup(test_only_the_mark_of_a_move_leads_on, set_up),
        cmocka_unit_test_setup(test_an_impossible_old_place_is_damage, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
