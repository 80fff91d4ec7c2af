#include "agent/ctl/trend.h"

#include "agent/base/fields.h"
#include "policy/units.h"

static json_object *namesake(json_object *holder, const char *list, const char *name)
{
    for (size_t i = 0; i < get_count(holder, list); i++)
        if (member_is(get_item(holder, list, i), "name", name))
            return get_item(holder, list, i);
    return NULL;
}

/* A volume that is not in the status gets a gap. */
static void extend_history(struct trend *trend)
{
    for (size_t i = 0; i < get_count(trend->status, "volumes"); i++) {
        const char *name = get_text(get_item(trend->status, "volumes", i), "name");

        if (!get_member(trend->history, name))
            json_object_object_add(trend->history, name, json_object_new_array());
    }
    json_object_object_foreach (trend->history, name, series) {
        json_object *io = get_member(namesake(trend->status, "volumes", name), "io");

        if (get_count(trend->history, name) == TREND_LENGTH)
            json_object_array_del_idx(series, 0, 1);
        if (series)
            json_object_array_add(series, json_object_new_uint64(get_number(io, "p99_us")));
    }
}

void trend_add(struct trend *trend, json_object *status, uint64_t now)
{
    json_object_put(trend->before);
    trend->before = trend->status;
    trend->status = status;
    trend->elapsed = now - trend->time;
    trend->time = now;
    if (!trend->history)
        trend->history = json_object_new_object();
    if (trend->history)
        extend_history(trend);
}

void trend_done(struct trend *trend)
{
    json_object_put(trend->status);
    json_object_put(trend->before);
    json_object_put(trend->history);
}

void trend_history(const struct trend *trend, json_object *volume, uint64_t *ret_p99, size_t count)
{
    const char *name = get_text(volume, "name");
    size_t known = get_count(trend->history, name);

    for (size_t age = 1; age <= count; age++)
        ret_p99[count - age] =
            age > known ? 0 : json_object_get_uint64(get_item(trend->history, name, known - age));
}

bool trend_path_rate(const struct trend *trend, json_object *volume, json_object *copy,
                     json_object *path, uint64_t *ret_rate)
{
    json_object *before = namesake(trend->before, "volumes", get_text(volume, "name"));
    json_object *storage = copy ? namesake(before, "copies", get_text(copy, "name")) : before;
    json_object *earlier = namesake(storage, "paths", get_text(path, "name"));
    uint64_t then = get_number(earlier, "commands");
    uint64_t now = get_number(path, "commands");

    if (!earlier || now < then || trend->elapsed == 0 ||
        get_number(trend->before, "pid") != get_number(trend->status, "pid"))
        return false;
    *ret_rate = (uint64_t)((unsigned __int128)(now - then) * SEC / trend->elapsed);
    return true;
}
