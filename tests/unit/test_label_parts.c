/* The grid of a label's places, the journal's map, Reservation Reports, and the owner's reading. */
#include <endian.h>
#include <nvme/types.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "agent/runtime/thread.h"
#include "fabric/label/internal.h"
#include "fabric/label/report.h"

#define BLOCK UINT64_C(512)
#define BLOCKS 96
#define DATA_BLOCKS 256

/* Past the last change of step, at and beside every point of the grid. */
static void for_each_size(void (*check)(uint64_t size))
{
    static const uint64_t starts[] = {0, 4096 * GIB, INT64_MAX / GIB * GIB - 2 * GIB};

    for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
        for (uint64_t size = starts[i] + MIB; size < starts[i] + 2 * GIB; size += MIB) {
            check(size - BLOCK);
            check(size);
            check(size + BLOCK);
        }
    }
}

static void check_place(uint64_t size)
{
    struct extent place = label_place_in(size);

    if (size < 2 * MIB) {
        assert_int_equal(place.length, 0);
        return;
    }
    assert_true(place.offset > 0 && extent_fits(place, size));
    assert_int_equal((place.offset | place.length) % MIB, 0);
    assert_in_range(place.length, LABEL_SIZE_LEAST, LABEL_SIZE_MOST);
    assert_true(size - place.offset < 33 * MIB);
    assert_true(size - place.offset <= LABEL_REACH);
}

static void test_a_place_is_near_the_end(void **state)
{
    (void)state;
    for_each_size(check_place);
}

static void check_found_after_growth(uint64_t size)
{
    static const uint64_t growths[] = {0, BLOCK, MIB, 3 * MIB, 33 * MIB, 100 * MIB, GIB - BLOCK};
    struct extent place = label_place_in(size);

    for (size_t i = 0; place.length && i < ARRAY_SIZE(growths); i++) {
        uint64_t offset = label_place_in(size + growths[i]).offset;

        while (offset > place.offset) {
            assert_true(label_place_before(offset) < offset);
            offset = label_place_before(offset);
        }
        assert_int_equal(offset, place.offset);
    }
}

static void test_a_place_is_reached_from_any_larger_namespace(void **state)
{
    (void)state;
    for_each_size(check_found_after_growth);
    assert_int_equal(label_place_before(MIB), 0);
    assert_int_equal(label_place_before(0), 0);
}

static void check_need(uint64_t data_size)
{
    uint64_t needed = label_needs_namespace(data_size);

    assert_true(label_place_in(needed).length > 0 && label_place_in(needed).offset >= data_size);
    assert_true(label_place_in(needed - 1).offset < data_size);
}

static void test_the_namespace_needed_is_exact(void **state)
{
    (void)state;
    for_each_size(check_need);
}

/* What the journal has for each block. */
static struct block {
    unsigned write; /* 0 for nothing */
    uint32_t position;
    bool erased;
    uint64_t version;
} model[BLOCKS];

static struct journal_map map;
static char data[DATA_BLOCKS * BLOCK];

static void expect_entry(const struct journal_entry *entry)
{
    bool zeroes = entry->position == JOURNAL_ZEROES;

    for (uint64_t at = 0; at < entry->extent.length; at += BLOCK) {
        const struct block *block = &model[(entry->extent.offset + at) / BLOCK];

        assert_true(block->write && block->erased == entry->erased);
        assert_int_equal(block->version, entry->version);
        assert_int_equal(block->position, zeroes ? JOURNAL_ZEROES : entry->position + at);
    }
    if (!zeroes)
        assert_int_equal(entry->checksum,
                         label_checksum(data + entry->position, entry->extent.length));
}

static void expect_model(void)
{
    unsigned runs = 0;
    uint64_t end = 0;

    for (unsigned i = 0; i < map.count; i++) {
        assert_true(map.entries[i].extent.offset >= end && map.entries[i].extent.length > 0);
        end = extent_end(map.entries[i].extent);
        expect_entry(&map.entries[i]);
    }
    for (unsigned i = 0; i < BLOCKS; i++) {
        struct extent block = {i * BLOCK, BLOCK};
        unsigned found = 0;

        journal_map_each(entry, &map, block)
        {
            found++;
            assert_true(extents_overlap(entry->extent, block));
        }
        assert_int_equal(found, model[i].write != 0);
        runs += model[i].write && (i == 0 || model[i].write != model[i - 1].write);
    }
    assert_int_equal(map.count, runs);
}

static void put(uint64_t *dice, unsigned version)
{
    uint64_t count = 1 + random_next(dice) % (random_next(dice) % 8 ? 6 : 40);
    uint64_t first = random_next(dice) % (BLOCKS - count + 1);
    bool zeroes = random_next(dice) % 5 == 0;
    uint32_t position = (uint32_t)(random_next(dice) % (DATA_BLOCKS - count + 1) * BLOCK);

    journal_map_put(&map,
                    (struct journal_entry){.extent = {first * BLOCK, count * BLOCK},
                                           .position = zeroes ? JOURNAL_ZEROES : position,
                                           .version = version},
                    data);
    for (uint64_t i = 0; i < count; i++)
        model[first + i] = (struct block){
            version, zeroes ? JOURNAL_ZEROES : (uint32_t)(position + i * BLOCK), false, version};
}

static void erase(struct journal_entry *entry, unsigned version)
{
    entry->erased = true;
    entry->version = version;
    for (uint64_t at = entry->extent.offset; at < extent_end(entry->extent); at += BLOCK) {
        model[at / BLOCK].erased = true;
        model[at / BLOCK].version = version;
    }
}

static void purge(uint64_t version)
{
    journal_map_purge(&map, version);
    for (unsigned i = 0; i < BLOCKS; i++)
        if (model[i].erased && model[i].version <= version)
            model[i] = (struct block){0};
}

static void test_the_map_agrees_with_a_table_of_blocks(void **state)
{
    uint64_t dice = 1;

    (void)state;
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (char)random_next(&dice);
    for (unsigned version = 10; version < 5000; version++) {
        uint64_t luck = random_next(&dice) % 10;

        if (luck < 5 || map.count == 0)
            put(&dice, version);
        else if (luck < 8)
            erase(&map.entries[random_next(&dice) % map.count], version);
        else
            purge(version - random_next(&dice) % 6);
        expect_model();
    }
}

static void test_a_split_can_fill_the_map(void **state)
{
    struct journal_entry entry = {.position = JOURNAL_ZEROES};

    (void)state;
    map.count = 0;
    for (unsigned i = JOURNAL_ENTRIES_MAX - 2; i-- > 0;) {
        entry.extent = (struct extent){3 * BLOCK * i, 3 * BLOCK};
        journal_map_put(&map, entry, NULL);
    }
    entry.extent = (struct extent){BLOCK, BLOCK};
    journal_map_put(&map, entry, NULL);
    assert_int_equal(map.count, JOURNAL_ENTRIES_MAX);
    assert_int_equal(extent_end(map.entries[map.count - 1].extent),
                     3 * BLOCK * (JOURNAL_ENTRIES_MAX - 2));
    assert_ptr_equal(journal_map_seek(&map, GIB), map.entries + map.count);
}

/* Host 1 asks. Host N has the key 0x100 + N, and `holders` has bit N if it holds. */
static struct reservation_report report_of(uint8_t type, unsigned claimed, unsigned listed,
                                           const uint8_t *hosts, unsigned holders)
{
    uint8_t bytes[4 * 64] = {4, 3, 2, 1, type, (uint8_t)claimed, (uint8_t)(claimed >> 8)};
    struct reservation_report report;

    for (size_t i = 0; i < 3; i++) {
        const struct nvme_registered_ctrl_ext entry = {.rcsts = holders >> hosts[i] & 1,
                                                       .rkey = htole64(0x100U + hosts[i]),
                                                       .hostid = {hosts[i]}};

        memcpy(bytes + 64 * (i + 1), &entry, sizeof(entry));
    }
    reservation_parse(bytes, 64 * ((size_t)listed + 1) + (listed < 3 ? 63 : 0),
                      (const uint8_t[16]){1}, &report);
    assert_int_equal(report.generation, 0x01020304);
    assert_int_equal(report.type, type);
    return report;
}

static const uint8_t hosts[] = {2, 3, 1};

static void test_a_report_says_who_holds(void **state)
{
    struct reservation_report report = report_of(NVME_RESERVATION_RTYPE_WE, 3, 3, hosts, 1 << 1);

    (void)state;
    assert_true(report.registered && report.holds && report.holder[0] == 1);
    assert_true(report.own_key == 0x101 && report.holder_key == 0x101);

    report = report_of(NVME_RESERVATION_RTYPE_EARO, 3, 3, hosts, 1 << 3);
    assert_true(report.registered && !report.holds && report.holder[0] == 3);
    assert_true(report.own_key == 0x101 && report.holder_key == 0x103);
}

static void test_nobody_holds_without_a_type(void **state)
{
    struct reservation_report report = report_of(0, 3, 3, hosts, 0xe);

    (void)state;
    assert_true(report.registered && !report.holds && !report.holder[0] && !report.holder_key);
}

static void test_no_key_preempts_all_registrants(void **state)
{
    struct reservation_report report = report_of(NVME_RESERVATION_RTYPE_WEAR, 2, 3, hosts, 0xe);

    (void)state;
    assert_true(!report.registered && report.holder[0] && !report.holder_key);
}

static void test_a_report_ends_with_its_count_or_its_bytes(void **state)
{
    struct reservation_report report = report_of(NVME_RESERVATION_RTYPE_WE, 2, 3, hosts, 1 << 1);

    (void)state;
    assert_true(!report.registered && !report.holds && !report.holder[0]);
    assert_false(report_of(NVME_RESERVATION_RTYPE_WE, UINT16_MAX, 2, hosts, 1 << 1).registered);
    assert_true(report_of(NVME_RESERVATION_RTYPE_WE, 256, 3, hosts, 1 << 1).holds);
}

static void test_hosts_that_lost_the_making_depose_nobody(void **state)
{
    const struct label_record owned = {.kind = LABEL_KIND_OWNED, .epoch = 1, .id = {1}};
    struct label_head head = {.claim = {.kind = LABEL_KIND_CLAIM, .id = {2}},
                              .confirmation = {.kind = LABEL_KIND_CLAIM, .id = {3}}};

    (void)state;
    assert_int_equal(lease_judge(&head, &owned), HEAD_CLEAR);
    head.claim.epoch = 1;
    assert_int_equal(lease_judge(&head, &owned), HEAD_DEPOSED);
    assert_int_equal(lease_judge(&(struct label_head){0}, &owned), HEAD_DEPOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_place_is_near_the_end),
        cmocka_unit_test(test_a_place_is_reached_from_any_larger_namespace),
        cmocka_unit_test(test_the_namespace_needed_is_exact),
        cmocka_unit_test(test_the_map_agrees_with_a_table_of_blocks),
        cmocka_unit_test(test_a_split_can_fill_the_map),
        cmocka_unit_test(test_a_report_says_who_holds),
        cmocka_unit_test(test_hosts_that_lost_the_making_depose_nobody),
        cmocka_unit_test(test_nobody_holds_without_a_type),
        cmocka_unit_test(test_no_key_preempts_all_registrants),
        cmocka_unit_test(test_a_report_ends_with_its_count_or_its_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
