#include "agent/state/overrides.h"

#include <errno.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/saved_file.h"

static bool decode_one(json_object *object, struct override *override)
{
    return field_text(object, "path", override->path, sizeof(override->path)) &&
           field_number(object, "drained_from", &override->drained_from) &&
           field_number(object, "drained_until", &override->drained_until) &&
           field_number(object, "priority", &override->priority) &&
           field_number(object, "priority_until", &override->priority_until) &&
           override->priority <= PATH_PRIORITY_MAX;
}

static bool decode(json_object *object, void *into)
{
    struct overrides *overrides = into;
    size_t count = get_count(object, "paths");

    if (!field_of_type(object, "paths", json_type_array) || count > ARRAY_SIZE(overrides->items))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!decode_one(get_item(object, "paths", i), &overrides->items[i]))
            return false;
    }
    overrides->count = count;
    return true;
}

int overrides_read(const char *directory, struct overrides *ret_overrides, struct cause *cause)
{
    char path[PATH_MAX];
    int error = join_path(path, directory, OVERRIDES_FILE, cause);

    ret_overrides->count = 0;
    if (error == 0)
        error = file_decode_json(path, OVERRIDES_VERSION, decode, ret_overrides, cause);
    return error == -ENOENT ? 0 : error;
}

json_object *overrides_encode(const struct overrides *overrides)
{
    json_object *object = json_object_new_object();
    json_object *paths = json_object_new_array();

    for (size_t i = 0; i < overrides->count; i++) {
        const struct override *override = &overrides->items[i];
        json_object *item = json_object_new_object();

        field_add_text(item, "path", override->path);
        field_add_number(item, "drained_from", override->drained_from);
        field_add_number(item, "drained_until", override->drained_until);
        field_add_number(item, "priority", override->priority);
        field_add_number(item, "priority_until", override->priority_until);
        json_object_array_add(paths, item);
    }
    json_object_object_add(object, "paths", paths);
    return object;
}

static size_t index_of(const struct overrides *overrides, const struct endpoint *endpoint)
{
    char name[ENDPOINT_NAME_SIZE];
    size_t i = 0;

    endpoint_name(endpoint, name);
    while (i < overrides->count && strcmp(overrides->items[i].path, name) != 0)
        i++;
    return i;
}

const struct override *overrides_find(const struct overrides *overrides,
                                      const struct endpoint *endpoint)
{
    static const struct override none;
    size_t i = index_of(overrides, endpoint);

    return i < overrides->count ? &overrides->items[i] : &none;
}

static void forget_expired(struct overrides *overrides, uint64_t now)
{
    size_t kept = 0;

    for (size_t i = 0; i < overrides->count; i++) {
        if (now < max_u64(overrides->items[i].drained_until, overrides->items[i].priority_until))
            overrides->items[kept++] = overrides->items[i];
    }
    overrides->count = kept;
}

struct override *overrides_edit(struct overrides *overrides, const struct endpoint *endpoint,
                                uint64_t now)
{
    size_t i;

    forget_expired(overrides, now);
    i = index_of(overrides, endpoint);
    if (i == ARRAY_SIZE(overrides->items))
        return NULL;
    if (i == overrides->count) {
        overrides->items[overrides->count++] = (struct override){0};
        endpoint_name(endpoint, overrides->items[i].path);
    }
    return &overrides->items[i];
}

uint64_t overrides_next_change(const struct overrides *overrides, uint64_t now)
{
    uint64_t next = NEVER;

    for (size_t i = 0; i < overrides->count; i++) {
        const struct override *override = &overrides->items[i];
        const uint64_t times[] = {override->drained_from, override->drained_until,
                                  override->priority_until};

        for (size_t j = 0; j < ARRAY_SIZE(times); j++) {
            if (times[j] > now)
                next = min_u64(next, times[j]);
        }
    }
    return next;
}
