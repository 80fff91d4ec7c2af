/* The JSON files of the state directory. The names in them are read, and never opened. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/state/binding.h"
#include "agent/state/mirror_record.h"
#include "agent/state/overrides.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/monitored.h"

#define BINDING "volumes/eui.0100000000000000/" BINDING_FILE
#define NQN "nqn.2025-09.example:disk"

static char directory[PATH_MAX];

/* Takes `object`. */
static void save(const char *name, json_object *object)
{
    const char *text;

    field_add_number(object, "version", 1);
    text = json_object_to_json_string(object);
    scratch_write(name, text, strlen(text));
    json_object_put(object);
}

/* Takes both. */
static void require_equal(json_object *first, json_object *second)
{
    REQUIRE_OF(json_object_equal(first, second), json_object_to_json_string(first));
    json_object_put(first);
    json_object_put(second);
}

static void read_binding(void)
{
    const struct remote_disk wanted = {
        .id.eui64 = {1}, .size = MIB, .block_size = 512, .max_transfer = 4096};
    struct binding binding, again;
    const struct remote_disk *disk = &binding.disk;
    const struct bound_label *label = &binding.label;
    struct cause cause = {0};
    int result = binding_find_by_identity(directory, &wanted, &binding, &cause);

    /* Taking a known disk for a new one would skip its fence. */
    REQUIRE(result != -ENOENT);
    if (refused(result, &cause))
        return;
    REQUIRE(disk->block_size >= 512 && disk->size > 0 && disk->size % disk->block_size == 0);
    REQUIRE(disk->block_size <= 4096 && disk->size <= INT64_MAX);
    REQUIRE(disk->max_transfer > 0 && disk->max_transfer % disk->block_size == 0);
    REQUIRE(disk->max_zero % disk->block_size == 0 && disk->max_discard % disk->block_size == 0);
    REQUIRE(label->offset <= INT64_MAX && label->offset % disk->block_size == 0);
    REQUIRE(label->data_size <= label->offset && label->data_size % disk->block_size == 0);
    REQUIRE((label->data_size > 0) == (label->offset > 0));
    REQUIRE_OF(binding_write(&binding, &cause) == 0, cause.text);
    REQUIRE_OF(binding_find_by_address(directory, binding.nqn, binding.nsid, &again, &cause) == 0,
               cause.text);
    REQUIRE(again.disk.size == disk->size && again.known_quiet == binding.known_quiet);
    REQUIRE(memcmp(&again.disk.id, &disk->id, sizeof(disk->id)) == 0);
    REQUIRE(memcmp(again.label.token, label->token, sizeof(label->token)) == 0);
    REQUIRE(again.label.offset == label->offset && again.label.data_size == label->data_size);
    REQUIRE(again.label.search_from == label->search_from);
    REQUIRE(again.label.fresh == label->fresh && again.label.released == label->released);
    REQUIRE(again.label.paired == label->paired);
    REQUIRE(strcmp(again.device_id, binding.device_id) == 0);
    REQUIRE(strcmp(again.device_key, binding.device_key) == 0);
    REQUIRE(strcmp(again.moved_nqn, binding.moved_nqn) == 0);
    REQUIRE(!*binding.moved_nqn || again.moved_nsid == binding.moved_nsid);
}

static void read_overrides(void)
{
    static const struct endpoint endpoint = {
        .transport = TRANSPORT_TCP, .traddr = "192.0.2.6", .trsvcid = "4420"};
    static struct overrides overrides, again;
    struct cause cause = {0};

    if (refused(overrides_read(directory, &overrides, &cause), &cause)) {
        REQUIRE(overrides.count == 0);
        return;
    }
    REQUIRE(override_priority(overrides_find(&overrides, &endpoint), 1, HOUR) <= PATH_PRIORITY_MAX);
    REQUIRE(overrides_next_change(&overrides, HOUR) > HOUR);
    overrides_edit(&overrides, &endpoint, HOUR);
    save(OVERRIDES_FILE, overrides_encode(&overrides));
    REQUIRE_OF(overrides_read(directory, &again, &cause) == 0, cause.text);
    require_equal(overrides_encode(&overrides), overrides_encode(&again));
}

static void read_record(void)
{
    struct mirror_record record, again;
    struct cause cause = {0};

    if (refused(record_read(scratch_path(RECORD_FILE), &record, &cause), &cause))
        return;
    REQUIRE(record.size ? record.size % record.block_size == 0 : !record_has_mirror(&record));
    save(RECORD_FILE, record_to_json(&record));
    REQUIRE_OF(record_read(scratch_path(RECORD_FILE), &again, &cause) == 0, cause.text);
    REQUIRE(again.moving == record.moving);
    require_equal(record_to_json(&record), record_to_json(&again));
}

static void read_host(void)
{
    const struct host_identity none = {0};
    struct host_identity host, again;
    struct cause cause = {0};

    if (refused(config_host_identity(&none, directory, directory, &host, &cause), &cause))
        return;
    REQUIRE(!uuid_is_null(host.id) && text_is_printable(host.nqn));
    REQUIRE_OF(config_host_identity(&none, directory, directory, &again, &cause) == 0, cause.text);
    REQUIRE(memcmp(host.id, again.id, sizeof(host.id)) == 0);
}

/* Whatever it made of its files, it goes on judging and answering. */
static void run_latmon(void)
{
    static const char *const requests[] = {"{\"command\": \"baseline-show\"}",
                                           "{\"command\": \"report\"}"};

    monitored_start();
    for (unsigned i = 0; i < 4; i++)
        monitored_load(MSEC);
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        monitored_ask(requests[i], strlen(requests[i]));
    monitored_stop();
}

static const struct {
    const char *name;
    void (*read)(void);
    const char *sample; /* a file, or the text itself */
} files[] = {
    {BINDING, read_binding,
     "{\"version\": 1, \"nqn\": \"" NQN "\", \"nsid\": 1, \"eui64\": \"0100000000000000\", "
     "\"uuid\": \"6c1f5a0e8f0b4f6e9d532b7a1c9e4d10\", \"nguid\": "
     "\"00000000000000000000000000000000\", "
     "\"size\": 1048576, \"block_size\": 512, \"max_transfer\": 131072, \"max_zero\": 0, "
     "\"max_discard\": 4096, \"read_only\": false, \"known_quiet\": true}"},
    {BINDING, read_binding,
     "{\"version\": 2, \"nqn\": \"" NQN "\", \"nsid\": 1, \"eui64\": \"0100000000000000\", "
     "\"uuid\": \"6c1f5a0e8f0b4f6e9d532b7a1c9e4d10\", \"nguid\": "
     "\"00000000000000000000000000000000\", "
     "\"size\": 33554432, \"block_size\": 4096, \"max_transfer\": 131072, \"max_zero\": 0, "
     "\"max_discard\": 4096, \"read_only\": false, \"known_quiet\": true, "
     "\"token\": \"0123456789abcdef0123456789abcdef\", \"fresh\": false, "
     "\"label_offset\": 32505856, \"data_size\": 16777216, \"search_from\": 4096, "
     "\"released\": true, \"paired\": true, \"device_id\": \"wwid:naa.6001\", "
     "\"device_key\": \"eui.0200000000000000\", \"moved_to\": {\"nqn\": \"" NQN
     "2\", \"nsid\": 2}}"},
    {OVERRIDES_FILE, read_overrides,
     "{\"version\": 1, \"paths\": [{\"path\": \"tcp:192.0.2.6:4420\", \"drained_from\": 0, "
     "\"drained_until\": 18446744073709551615, \"priority\": 2, \"priority_until\": "
     "7200000000000}]}"},
    {RECORD_FILE, read_record, "tests/unit/samples/v1/mirror.json"},
    {RECORD_FILE, read_record,
     "{\"version\": 1, \"state\": \"mirrored\", \"exported\": true, \"size\": 16777216, "
     "\"block_size\": 4096, \"from_local\": false, \"disk\": \"copy:second\", "
     "\"disk_id\": \"namespace:eui.0200000000000000\", \"metadata\": \"\", \"generation\": 3, "
     "\"moving\": true}"},
    {"host.json", read_host,
     "{\"version\": 1, \"hostid\": \"6c1f5a0e-8f0b-4f6e-9d53-2b7a1c9e4d10\", \"machine\": \"\"}"},
    {"baseline.json", run_latmon, "tests/unit/samples/v1/baseline.json"},
    {"decisions.json", run_latmon,
     "{\"version\": 1, \"maintenance_end\": 4000000000, \"decisions\": [{\"time\": 1750000000, "
     "\"decision\": \"rollback\", \"threshold\": 0.3, \"windows\": [{}]}]}"},
};

void fuzz(struct input *input)
{
    size_t file = take_u8(input) % ARRAY_SIZE(files);

    if (!directory[0]) {
        struct binding binding = {.disk.id.eui64 = {1}};
        struct cause cause;

        text_copy(directory, sizeof(directory), scratch_path(""));
        REQUIRE(mkdir(scratch_path("volumes"), 0700) == 0);
        REQUIRE_OF(binding_make_directory(directory, &binding, &cause) == 0, cause.text);
    }
    scratch_write(files[file].name, input->next, input->left);
    files[file].read();
}

void write_seeds(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        seed_number(i, 1);
        (files[i].sample[0] == '{' ? seed_text : seed_file)(files[i].sample);
        seed_end();
    }
}
