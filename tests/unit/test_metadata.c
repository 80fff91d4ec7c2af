#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <string.h>

#include "agent/mirror/metadata.h"
#include "policy/units.h"

#define UPDATES_IN_A_ROW 5

/* Where an update is cut off: at which of its two writes, and whether that leaves a torn block. */
static const struct cut {
    unsigned after;
    bool tears;
} cuts[] = {{0, false}, {0, true}, {1, false}, {1, true}, {2, false}};

static uint8_t disk[3 * METADATA_BLOCK];
static struct cut cut;

static int read_disk(struct store *store, void *data, size_t size, uint64_t offset)
{
    (void)store;
    memcpy(data, disk + offset, size);
    return 0;
}

static int write_disk(struct store *store, const void *data, size_t size, uint64_t offset)
{
    (void)store;
    if (cut.after == 0) {
        if (cut.tears)
            memset(disk + offset + 100, 0xee, 100);
        return -EIO;
    }
    cut.after--;
    memcpy(disk + offset, data, size);
    return 0;
}

/* A disk whose cache shows a failed write as whole, until the power goes. */
static uint8_t platter[sizeof(disk)];

static int write_through_cache(struct store *store, const void *data, size_t size, uint64_t offset)
{
    (void)store;
    memcpy(disk + offset, data, size);
    memcpy(platter + offset, data, size);
    if (cut.after-- > 0)
        return 0;
    memset(platter + offset + 100, 0xee, 100);
    return -EIO;
}

static struct store store;

static void open_store(int (*write)(struct store *, const void *, size_t, uint64_t))
{
    store = (struct store){.read = read_disk, .write = write};
}

static int update(uint64_t sequence, struct cut where)
{
    cut = where;
    return metadata_write(&store, &(struct metadata){.binding = {.size = MIB, .block_size = 512},
                                                     .sequence = sequence,
                                                     .complete = BOTH_SIDES});
}

static uint64_t sequence_on_disk(void)
{
    struct metadata metadata;
    struct cause cause;

    if (metadata_read(&store, &metadata, &cause) < 0)
        fail_msg("%s", cause.text);
    return metadata.sequence;
}

static void no_series_of_interrupted_updates_brings_back_an_older_record(void **state)
{
    size_t series_count = 1;

    (void)state;
    for (unsigned i = 0; i < UPDATES_IN_A_ROW; i++)
        series_count *= ARRAY_SIZE(cuts);
    for (size_t series = 0; series < series_count; series++) {
        size_t choices = series;

        memset(disk, 0, sizeof(disk));
        open_store(write_disk);
        assert_int_equal(update(0, (struct cut){.after = 2}), 0);
        for (uint64_t next = 1; next <= UPDATES_IN_A_ROW; next++, choices /= ARRAY_SIZE(cuts)) {
            uint64_t before = sequence_on_disk();
            int error;

            open_store(write_disk);
            error = update(next, cuts[choices % ARRAY_SIZE(cuts)]);
            if (sequence_on_disk() != next) {
                assert_int_equal(error, -EIO);
                assert_int_equal(sequence_on_disk(), before);
            }
        }
    }
}

static void a_failed_write_that_reads_back_whole_is_not_relied_on(void **state)
{
    (void)state;
    for (unsigned series = 0; series < 1U << UPDATES_IN_A_ROW; series++) {
        memset(disk, 0, sizeof(disk));
        open_store(write_through_cache);
        assert_int_equal(update(1, (struct cut){.after = 2}), 0);
        for (unsigned i = 0; i < UPDATES_IN_A_ROW; i++)
            assert_int_equal(update(2 + i, (struct cut){.after = series >> i & 1}), -EIO);
        memcpy(disk, platter, sizeof(disk));
        assert_true(sequence_on_disk() >= 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_series_of_interrupted_updates_brings_back_an_older_record),
        cmocka_unit_test(a_failed_write_that_reads_back_whole_is_not_relied_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
