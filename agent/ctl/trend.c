#include "agent/ctl/trend.h"

#include "agent/base/fields.h"
#include "policy/units.h"

static json_object *namesake(json_object *holder, const char *list, json_object *item)
{
    for (size_t i = 0; i < get_count(holder, list); i++)
        if (member_is(get_item(holder, list, i), "name", get_text(item, "name")))
            return get_item(holder, list, i);
    return NULL;
}

static void append(json_object *series, uint64_t p99)
{
    if (json_object_array_length(series) == TREND_LENGTH)
        json_object_array_del_idx(series, 0, 1);
    json_object_array_add(series, json_object_new_uint64(p99));
}

/* Made anew, so that a volume that has gone is forgotten. */
static void extend_history(struct trend *trend)
{
    json_object *history = json_object_new_object();

    for (size_t i = 0; history && i < get_count(trend->status, "volumes"); i++) {
        json_object *volume = get_item(trend->status, "volumes", i);
        json_object *series = json_object_get(get_member(trend->history, get_text(volume, "name")));

        if (!series)
            series = json_object_new_array();
        if (!series)
            continue;
        append(series, get_number(get_member(volume, "io"), "p99_us"));
        json_object_object_add(history, get_text(volume, "name"), series);
    }
    json_object_put(trend->history);
    trend->history = history;
}

void trend_add(struct trend *trend, json_object *status, uint64_t now)
{
    json_object_put(trend->before);
    trend->before = trend->status;
    trend->status = status;
    trend->elapsed = now - trend->time;
    trend->time = now;
    if (status) {
        extend_history(trend);
    } else if (trend->history) {
        json_object_object_foreach (trend->history, name, series) {
            (void)name;
            append(series, 0);
        }
    }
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

bool trend_path_rate(const struct trend *trend, json_object *volume, json_object *path,
                     uint64_t *ret_rate)
{
    json_object *earlier = namesake(namesake(trend->before, "volumes", volume), "paths", path);
    uint64_t then = get_number(earlier, "commands");
    uint64_t now = get_number(path, "commands");

    if (!earlier || now < then || trend->elapsed == 0 ||
        get_number(trend->before, "pid") != get_number(trend->status, "pid"))
        return false;
    *ret_rate = (uint64_t)((unsigned __int128)(now - then) * SEC / trend->elapsed);
    return true;
}
