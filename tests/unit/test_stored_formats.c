/* Files of every released version must stay readable. Add samples; never change one. */
#include <endian.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/base/phrase.h"
#include "agent/config/config.h"
#include "agent/mirror/dirty_map.h"
#include "agent/monitor/latency/baseline_file.h"
#include "agent/monitor/latency/history_file.h"
#include "agent/monitor/latency/internal.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/binding.h"
#include "agent/state/mirror_record.h"
#include "agent/state/overrides.h"
#include "fabric/label/format.h"
#include "fabric/multipath/fence.h"

#define V1 SOURCE_DIR "/tests/unit/samples/v1/"
/* Untouched, as the released daemon left it after a drain and a rollback. */
#define STATE V1 "state"
#define STATE_KEY "uuid.bbae4e67-1f82-409b-837e-10318aac886e"
#define STATE_VOLUME STATE "/volumes/" STATE_KEY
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

static void test_binding_1(void **state)
{
    static struct binding binding;
    const struct remote_disk *disk = &binding.disk;

    (void)state;
    assert_int_equal(binding_find_by_address(V1, "nqn.2025-09.example:disk", 3, &binding, &cause),
                     0);
    assert_true(disk->id.uuid[0] == 1 && disk->id.nguid[0] == 17 && disk->id.eui64[7] == 40);
    assert_true(disk->size == 256 * MIB && disk->block_size == 512);
    assert_true(disk->max_transfer == 128 * KIB && disk->max_zero == MIB);
    assert_true(disk->max_discard == 4 * MIB && !disk->read_only && binding.known_quiet);
    /* It has served, so it gets no label by itself; but another host may have added one. */
    assert_false(binding.label.fresh || binding.label.released);
    assert_true(binding.label.offset == 0 && binding.label.data_size == 0);
    assert_int_equal(binding.label.search_from, 192 * MIB);
    assert_true(label_is_blank(binding.label.token, LABEL_ID_SIZE));
}

static void test_paths_1(void **state)
{
    struct endpoint endpoint = {
        .transport = TRANSPORT_TCP, .traddr = "192.0.2.6", .trsvcid = "4420"};
    static struct overrides overrides;
    const uint64_t end = 1750000000 * SEC;

    (void)state;
    assert_int_equal(overrides_read(V1, &overrides, &cause), 0);
    assert_true(override_drains(overrides_find(&overrides, &endpoint), NEVER - 1));
    endpoint.transport = TRANSPORT_RDMA;
    assert_false(override_drains(overrides_find(&overrides, &endpoint), 0));
    assert_int_equal(override_priority(overrides_find(&overrides, &endpoint), 1, end - 1), 2);
    assert_int_equal(override_priority(overrides_find(&overrides, &endpoint), 1, end), 1);
}

/* The sample has no machine's mark, so none replaces it. */
static void test_host_1(void **state)
{
    struct host_identity host;

    (void)state;
    assert_int_equal(config_host_identity(&(struct host_identity){0}, V1, V1, &host, &cause), 0);
    assert_string_equal(host.nqn,
                        "nqn.2014-08.org.nvmexpress:uuid:588a0c50-c938-414c-a959-5696c9ec46b1");
}

static void test_released_binding_and_mirror(void **state)
{
    static struct binding binding;
    const struct remote_disk *disk = &binding.disk;
    struct mirror_record record;

    (void)state;
    assert_int_equal(
        binding_find_by_address(STATE, "nqn.2025-09.example.lab:roce.tgt", 1, &binding, &cause), 0);
    assert_string_equal(binding_key(&binding), STATE_KEY);
    assert_true(disk->id.uuid[0] == 0xbb && disk->id.uuid[15] == 0x6e);
    assert_true(disk->size == 12 * MIB && disk->block_size == 512 &&
                disk->max_transfer == 128 * KIB);
    assert_true(disk->max_zero == 8 * MIB && disk->max_discard == 8 * MIB && !disk->read_only);
    assert_true(binding.known_quiet && !binding.label.fresh && binding.label.offset == 0);
    assert_true(!binding.device_id[0] && !binding.moved_nqn[0] && !binding.device_key[0]);

    assert_int_equal(record_read(STATE_VOLUME "/mirror.json", &record, &cause), 0);
    assert_true(record.state == RECORD_MIRRORED && record.source == SIDE_REMOTE);
    assert_true(record.size == 12 * MIB && record.block_size == 512);
    assert_string_equal(record.disk, "/dev/local");
    assert_string_equal(record.disk_id, "place:/sys/devices/virtual/block/local");
    assert_true(!record.exported && !record.metadata[0] && !record.moving);
}

static void test_released_paths(void **state)
{
    const struct endpoint endpoint = {
        .transport = TRANSPORT_RDMA, .traddr = "192.0.2.6", .trsvcid = "4420"};
    static struct overrides overrides;

    (void)state;
    assert_int_equal(overrides_read(STATE_VOLUME, &overrides, &cause), 0);
    assert_int_equal(overrides.count, 1);
    assert_true(override_drains(overrides_find(&overrides, &endpoint), NEVER - 1));
    assert_int_equal(override_priority(overrides_find(&overrides, &endpoint), 1, 0), 1);
}

/* test_latency_monitor starts a whole monitor on the other sample of decisions. */
static void test_released_decisions_and_history(void **state)
{
    static struct history history;
    static struct period total;
    json_object *object, *decision, *summary;

    (void)state;
    assert_int_equal(file_read_json(STATE_VOLUME "/decisions.json", 1, &object, &cause), 0);
    assert_int_equal(get_count(object, "decisions"), 1);
    decision = get_item(object, "decisions", 0);
    assert_string_equal(get_text(get_item(decision, "paths", 0), "use"), "drained");
    summary = summarise_rollback(decision);
    assert_int_equal(get_number(summary, "time"), 1798761047);
    assert_true(get_flag(summary, "by_hand"));
    assert_string_equal(get_text(summary, "reason"), "The operator rolled back");
    json_object_put(summary);
    json_object_put(object);

    load(STATE_VOLUME "/history.bin");
    assert_int_equal(history_decode(sample, sample_size, &history, &cause), 0);
    history_total(&history, &total);
    assert_int_equal(total.tallies[TALLY_MANUAL_ROLLBACKS], 1);
}

/* Each file is named after its offset in the label, and the rest is zeroes. */
static void load_label(const char *directory, char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += LABEL_PAGE) {
        int error = file_read(phrase("%s/%zu", directory, at).text, LABEL_PAGE, &sample,
                              &sample_size, &cause);

        if (error == -ENOENT)
            continue;
        assert_int_equal(error, 0);
        memcpy(bytes + at, sample, sample_size);
        unload(NULL);
    }
}

static void expect_journalled(const char *bytes, const struct journal_entry *entry,
                              struct extent extent, char filling)
{
    const char *data = bytes + LABEL_JOURNAL + entry->position;

    assert_memory_equal(&entry->extent, &extent, sizeof(extent));
    assert_true(data[0] == filling && data[extent.length - 1] == filling);
    assert_int_equal(label_checksum(data, extent.length), entry->checksum);
}

static void test_label_1(void **state)
{
    static char bytes[LABEL_JOURNAL + 2 * LABEL_PAGE];
    static struct label_contents label;
    const struct label_record *record = &label.record;
    const struct label_host *owner = &record->owner;
    const struct journal_entry *entries = label.journal.entries;

    (void)state;
    load_label(V1 "label", bytes, sizeof(bytes));
    assert_int_equal(label_parse(bytes, &(struct label_source){64 * MIB, 66 * MIB, 512}, &label),
                     LABEL_IS_VALID);
    assert_true(label.head.claim.kind == LABEL_KIND_CLAIM && label.head.claim.nonce == 0x1235);
    assert_true(label.head.confirmation.epoch == 1 && label.pair == 2);
    assert_true(record->kind == LABEL_KIND_OWNED && record->epoch == 1 && record->sequence == 3);
    assert_true(record->place.length == 2 * MIB && record->data_size == 63 * MIB);
    assert_true(record->id[15] == 0x1d && record->namespace.eui64[7] == 40);
    assert_true(owner->token[0] == 0xa1 && owner->machine[0] == 0xa2 && owner->boot[0] == 0xa3);
    assert_true(owner->session[0] == 0xa4 && owner->hostid[0] == 0xa5);
    assert_string_equal(owner->name, "alpha");
    assert_true(record->lease == 4 * SEC && record->hold == 8 * SEC);
    assert_true(record->mirror.present && record->mirror.remote_stale);
    assert_true(record->mirror.generation == 17 && record->mirror_token[0] == 0xa1);
    assert_false(record->mirror_superseded);
    assert_string_equal(record->mirror.where, "/dev/disk/by-id/example");
    assert_int_equal(label.journal.count, 3);
    expect_journalled(bytes, &entries[0], (struct extent){4 * KIB, 512}, 'a');
    assert_true(entries[1].position == JOURNAL_ZEROES && entries[1].extent.length == 64 * KIB);
    expect_journalled(bytes, &entries[2], (struct extent){63 * MIB - KIB, KIB}, 'b');
}

static void test_places_of_labels_1(void **state)
{
    static const uint64_t places[][3] = {{32, 31, 1},      {65, 64, 1},     {128, 126, 2},
                                         {1024, 1008, 16}, {1025, 1024, 1}, {4096, 4064, 16}};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        assert_int_equal(label_place_in(places[i][0] * MIB).offset, places[i][1] * MIB);
        assert_int_equal(label_place_in(places[i][0] * MIB).length, places[i][2] * MIB);
    }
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
        cmocka_unit_test(test_binding_1),
        cmocka_unit_test(test_paths_1),
        cmocka_unit_test(test_host_1),
        cmocka_unit_test(test_released_binding_and_mirror),
        cmocka_unit_test(test_released_paths),
        cmocka_unit_test_teardown(test_released_decisions_and_history, unload),
        cmocka_unit_test(test_label_1),
        cmocka_unit_test(test_places_of_labels_1),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
