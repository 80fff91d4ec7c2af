#include "agent/base/copies.h"

#include "agent/base/fields.h"

const char *mirror_side(json_object *object)
{
    return *get_text(object, "copy") ? get_text(object, "copy") : "local";
}

json_object *find_copy(json_object *volume, const char *name)
{
    for (size_t i = 0; i < get_count(volume, "copies"); i++)
        if (member_is(get_item(volume, "copies", i), "name", name))
            return get_item(volume, "copies", i);
    return NULL;
}

json_object *down_path(json_object *storage)
{
    for (size_t i = 0; i < get_count(storage, "paths"); i++)
        if (member_is(get_item(storage, "paths", i), "use", "down"))
            return get_item(storage, "paths", i);
    return NULL;
}
