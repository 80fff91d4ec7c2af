#include "agent/state/mirror_record.h"

#include <errno.h>

#include "agent/base/fields.h"
#include "agent/runtime/boot_file.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/saved_file.h"

#define BLOCK_SIZE_MIN 512
#define BLOCK_SIZE_MAX (64 * KIB)

static const char *const state_names[RECORD_STATES] = {
    [RECORD_UNMIRRORED] = "unmirrored", [RECORD_STARTING] = "starting",
    [RECORD_RECOVERING] = "recovering", [RECORD_MIRRORED] = "mirrored",
    [RECORD_RETIRED] = "retired",
};

json_object *verify_record_to_json(const struct verify_record *verify)
{
    json_object *object;

    if (!verify->time)
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "time", verify->time);
    field_add_number(object, "compared_bytes", verify->compared_bytes);
    field_add_number(object, "differing_bytes", verify->differing_bytes);
    field_add_flag(object, "repaired", verify->repaired);
    return object;
}

json_object *record_to_json(const struct mirror_record *record)
{
    json_object *object = json_object_new_object();

    field_add_text(object, "state", state_names[record->state]);
    field_add_flag(object, "exported", record->exported);
    field_add_number(object, "size", record->size);
    field_add_number(object, "block_size", record->block_size);
    field_add_flag(object, "from_local", record->source == SIDE_LOCAL);
    field_add_text(object, "disk", record->disk);
    field_add_text(object, "disk_id", record->disk_id);
    field_add_text(object, "metadata", record->metadata);
    if (record->generation)
        field_add_number(object, "generation", record->generation);
    if (record->moving)
        field_add_flag(object, "moving", true);
    json_object_object_add(object, "last_verify", verify_record_to_json(&record->verify));
    return object;
}

static bool parse_state(json_object *object, struct mirror_record *record)
{
    for (unsigned state = 0; state < RECORD_STATES; state++) {
        if (member_is(object, "state", state_names[state])) {
            record->state = state;
            return true;
        }
    }
    return false;
}

static bool parse_geometry(json_object *object, struct mirror_record *record)
{
    uint64_t block;

    if (!field_number(object, "size", &record->size) || !field_number(object, "block_size", &block))
        return false;
    if (!record->size)
        return !record_has_mirror(record);
    record->block_size = (uint32_t)block;
    return block >= BLOCK_SIZE_MIN && block <= BLOCK_SIZE_MAX && !(block & (block - 1)) &&
           record->size % block == 0;
}

static bool parse_verify(json_object *object, struct verify_record *verify)
{
    return !object || (field_number(object, "time", &verify->time) &&
                       field_number(object, "compared_bytes", &verify->compared_bytes) &&
                       field_number(object, "differing_bytes", &verify->differing_bytes) &&
                       field_flag(object, "repaired", &verify->repaired));
}

static bool decode(json_object *object, void *into)
{
    struct mirror_record *record = into;
    bool from_local;

    if (!field_flag(object, "from_local", &from_local))
        return false;
    record->source = from_local ? SIDE_LOCAL : SIDE_REMOTE;
    record->moving = get_flag(object, "moving");
    return parse_state(object, record) && parse_geometry(object, record) &&
           field_flag(object, "exported", &record->exported) &&
           field_text(object, "disk", record->disk, sizeof(record->disk)) &&
           field_text(object, "disk_id", record->disk_id, sizeof(record->disk_id)) &&
           field_text(object, "metadata", record->metadata, sizeof(record->metadata)) &&
           (!get_member(object, "generation") ||
            field_number(object, "generation", &record->generation)) &&
           parse_verify(get_member(object, "last_verify"), &record->verify);
}

int record_read(const char *path, struct mirror_record *ret_record, struct cause *cause)
{
    struct mirror_record record = {0};
    int r = file_decode_json(path, RECORD_VERSION, decode, &record, cause);

    if (r == 0)
        *ret_record = record;
    return r;
}

int record_start_over(const char *directory, const char *runtime_dir,
                      const struct mirror_record *record, struct cause *cause)
{
    char path[PATH_MAX];
    json_object *object;
    const char *text;
    int error;

    if (boot_file_path(path, runtime_dir, basename(directory), TRACKING_SUFFIX, cause) < 0 ||
        boot_file_remove(path, cause) < 0 || join_path(path, directory, RECORD_FILE, cause) < 0)
        return cause->error;
    object = record_to_json(record);
    field_add_number(object, "version", RECORD_VERSION);
    text = object ? json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY) : NULL;
    error = text ? file_replace(path, text, strlen(text), cause)
                 : cause_set(cause, -ENOMEM, "Out of memory.");
    json_object_put(object);
    return error;
}

void record_undo_start(struct mirror_record *record)
{
    bool exported = record->exported && record->source == SIDE_REMOTE;

    *record = (struct mirror_record){
        .state = RECORD_UNMIRRORED,
        .exported = exported,
        .size = exported ? record->size : 0,
        .block_size = exported ? record->block_size : 0,
        .generation = record->generation,
    };
}
