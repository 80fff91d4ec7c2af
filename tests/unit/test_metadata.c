#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <string.h>

#include "agent/volume/metadata.h"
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

static struct store store = {read_disk, write_disk};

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
        assert_int_equal(update(0, (struct cut){.after = 2}), 0);
        for (uint64_t next = 1; next <= UPDATES_IN_A_ROW; next++, choices /= ARRAY_SIZE(cuts)) {
            uint64_t before = sequence_on_disk();
            int error = update(next, cuts[choices % ARRAY_SIZE(cuts)]);

            if (sequence_on_disk() != next) {
                assert_int_equal(error, -EIO);
                assert_int_equal(sequence_on_disk(), before);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_series_of_interrupted_updates_brings_back_an_older_record),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
