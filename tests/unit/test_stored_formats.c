/* Files of every released version must stay readable. Add samples; never change one. */
#include <endian.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/mirror/dirty_map.h"
#include "agent/monitor/latency/baseline_file.h"
#include "agent/monitor/latency/history_file.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/mirror_record.h"
#include "fabric/multipath/fence.h"

#define V1 SOURCE_DIR "/tests/unit/samples/v1/"
#define VOLUME_SIZE (64 * MIB)

static char *sample;
static size_t sample_size;
static struct cause cause;

static void load(const char *path)
{
    assert_int_equal(file_read(path, MIB, &sample, &sample_size, &cause), 0);
}

static int unload(void **state)
{
    (void)state;
    free(sample);
    sample = NULL;
    return 0;
}

static int read_sample(struct store *store, void *data, size_t size, uint64_t offset)
{
    (void)store;
    if (offset + size > sample_size)
        return -ENODATA;
    memcpy(data, sample + offset, size);
    return 0;
}

static void expect_about(uint64_t value, uint64_t expected)
{
    assert_in_range(value, expected * 98 / 100, expected * 102 / 100);
}

static void test_mirror_metadata_1(void **state)
{
    struct store store = {.read = read_sample};
    struct metadata metadata;
    struct dirty_map map;

    (void)state;
    load(V1 "mirror.meta");
    assert_int_equal(metadata_read(&store, &metadata, &cause), 0);
    assert_int_equal(metadata.sequence, 42);
    assert_int_equal(metadata.binding.size, VOLUME_SIZE);
    assert_int_equal(metadata.binding.block_size, 512);
    assert_int_equal(metadata.binding.remote_id.uuid[0], 1);
    assert_int_equal(metadata.binding.remote_id.nguid[0], 17);
    assert_int_equal(metadata.binding.remote_id.eui64[7], 40);
    assert_string_equal(metadata.binding.local_id, "wwid:example");
    assert_int_equal(metadata.complete, SIDE_BIT(SIDE_LOCAL));
    assert_true(metadata.rolled_back && metadata.clean);
    assert_false(metadata.initialising || metadata.retired);
    assert_int_equal(metadata.fingerprinted, BOTH_SIDES);
    assert_int_equal(metadata.fingerprints[SIDE_LOCAL], 0x2222222222222222);
    assert_int_equal(metadata.intent[0], 0x8002);
    assert_memory_equal(&metadata.doubt, &(struct doubt){0}, offsetof(struct doubt, restored) + 1);
    assert_int_equal(metadata.samples[SIDE_LOCAL].extents[0].length, 0);
    assert_false(metadata.changed || metadata.conflict || metadata.written_at);

    dirty_map_init(&map, VOLUME_SIZE,
                   calloc(dirty_word_count(VOLUME_SIZE), sizeof(_Atomic uint64_t)));
    assert_int_equal(metadata_load_dirty_map(&store, &map, metadata.dirty_map_checksum), 0);
    assert_int_equal(dirty_bytes(&map), 12 * KIB);
    assert_int_equal(dirty_next(&map, 0, MIB).offset, 5 * MIB);
    free(map.words);
}

/* The metadata does not say what one of its bits stands for: the volume's size does. */
static void test_sizes_of_regions_and_chunks_1(void **state)
{
    (void)state;
    assert_int_equal(intent_region_shift(8 * MIB), 19);
    assert_int_equal(intent_region_shift(VOLUME_SIZE), 22);
    assert_int_equal(intent_region_shift(4096 * GIB), 31);
    assert_int_equal(dirty_chunk_shift(256 * GIB), 12);
    assert_int_equal(dirty_chunk_shift(4096 * GIB), 16);
    assert_int_equal(metadata_size(4096 * GIB), 8 * MIB + 8 * KIB);
}

static void test_fence_file_1(void **state)
{
    struct fence fence;
    void *memory;

    (void)state;
    if (BYTE_ORDER != LITTLE_ENDIAN)
        skip();
    load(V1 "fences");
    memory = calloc(1, fence_file_size(1));
    assert_int_equal(fence_init(&fence, memory, 1, sample, sample_size, false), 0);
    assert_int_equal(fence_hold(&fence), 8 * SEC);
    assert_int_equal(fence_bytes(&fence, VOLUME_SIZE), 8 * KIB + 512);
    assert_true(fence_blocks(&fence, MIB, 512, true));
    assert_false(fence_blocks(&fence, 0, 4 * KIB, true));
    fence_done(&fence);
    free(memory);
}

static void test_history_1(void **state)
{
    static struct history history;
    static struct period total;

    (void)state;
    load(V1 "history.bin");
    assert_int_equal(history_decode(sample, sample_size, &history, &cause), 0);
    history_total(&history, &total);
    assert_int_equal(total.started, 1750000000);
    assert_int_equal(total.peak_iops, 5001);
    assert_int_equal(total.tallies[TALLY_TIME], 4 * HOUR);
    assert_int_equal(total.tallies[TALLY_ROLLBACKS], 12);
    assert_int_equal(total.tallies[TALLY_OVERLOADS], 20);
    assert_int_equal(total.sources[1].reads.count, 2000);
    assert_int_equal(total.sources[1].drift, 12);
    expect_about(histogram_quantile(&total.sources[1].reads, 0.5), 400 * USEC);
    expect_about(histogram_quantile(&total.sources[2].writes, 0.5), 900 * USEC);
}

static void test_mirror_record_1(void **state)
{
    struct mirror_record record;

    (void)state;
    assert_int_equal(record_read(V1 "mirror.json", &record, &cause), 0);
    assert_int_equal(record.state, RECORD_MIRRORED);
    assert_int_equal(record.source, SIDE_LOCAL);
    assert_string_equal(record.disk, "/dev/disk/by-id/example");
    assert_int_equal(record.verify.compared_bytes, VOLUME_SIZE);
}

static void test_baseline_1(void **state)
{
    static struct baseline learned;
    static struct learner learner;
    json_object *object;

    (void)state;
    assert_int_equal(file_read_json(V1 "baseline.json", BASELINE_VERSION, &object, &cause), 0);
    assert_true(baseline_from_json(object, &learned, &learner));
    json_object_put(object);
    assert_int_equal(learned.classes[IO_SMALL_READ].p99, 180 * USEC);
    expect_about(histogram_quantile(&learner.samples[IO_SMALL_WRITE], 0.5), 250 * USEC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_mirror_metadata_1, unload),
        cmocka_unit_test(test_sizes_of_regions_and_chunks_1),
        cmocka_unit_test_teardown(test_fence_file_1, unload),
        cmocka_unit_test_teardown(test_history_1, unload),
        cmocka_unit_test(test_mirror_record_1),
        cmocka_unit_test(test_baseline_1),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
