#include "agent/monitor/latency/baseline_file.h"

#include <string.h>

#include "agent/base/fields.h"

#define P99_MAX HOUR

/* Index, count, index, count and so on. */
static json_object *buckets_to_json(const struct histogram *histogram)
{
    json_object *array = json_object_new_array();

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (histogram->buckets[i]) {
            json_object_array_add(array, json_object_new_uint64(i));
            json_object_array_add(array, json_object_new_uint64(histogram->buckets[i]));
        }
    }
    return array;
}

static bool buckets_from_json(json_object *array, struct histogram *histogram)
{
    for (size_t i = 0; array && i < json_object_array_length(array); i += 2) {
        uint64_t bucket;
        uint64_t count;

        if (!json_to_number(json_object_array_get_idx(array, i), &bucket) ||
            !json_to_number(json_object_array_get_idx(array, i + 1), &count) ||
            bucket >= HISTOGRAM_BUCKETS)
            return false;
        histogram->buckets[bucket] += count;
        histogram->count += count;
    }
    return array != NULL;
}

static json_object *learner_to_json(const struct learner *learner)
{
    json_object *object = json_object_new_object();

    field_add_flag(object, "requested", learner->requested);
    field_add_flag(object, "forced", learner->forced);
    field_add_number(object, "duration_ns", learner->duration);
    field_add_number(object, "elapsed_ns", learner->elapsed);
    field_add_number(object, "requests", learner->requests);
    field_add_number(object, "bytes", learner->bytes);
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        json_object *entry;

        if (!(learner->wanted & 1U << kind))
            continue;
        entry = json_object_new_object();
        field_add_number(entry, "active_ns", learner->active[kind]);
        json_object_object_add(entry, "buckets", buckets_to_json(&learner->samples[kind]));
        json_object_object_add(object, io_class_key(kind), entry);
    }
    return object;
}

static bool learner_from_json(json_object *object, struct learner *learner)
{
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        json_object *entry = field_of_type(object, io_class_key(kind), json_type_object);

        if (!entry)
            continue;
        learner->wanted |= 1U << kind;
        if (!field_number(entry, "active_ns", &learner->active[kind]) ||
            !buckets_from_json(field_of_type(entry, "buckets", json_type_array),
                               &learner->samples[kind]))
            return false;
    }
    learner->forced = get_flag(object, "forced");
    return field_flag(object, "requested", &learner->requested) &&
           field_number(object, "duration_ns", &learner->duration) &&
           field_number(object, "elapsed_ns", &learner->elapsed) &&
           field_number(object, "requests", &learner->requests) &&
           field_number(object, "bytes", &learner->bytes);
}

json_object *baseline_to_json(const struct baseline *learned, const struct learner *learner)
{
    json_object *object = json_object_new_object();

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        const struct class_baseline *baseline = &learned->classes[kind];
        json_object *entry = json_object_new_object();

        field_add_number(entry, "p99_ns", baseline->p99);
        field_add_number(entry, "iops", baseline->load.iops);
        field_add_number(entry, "bytes_per_second", baseline->load.bytes_per_second);
        json_object_object_add(object, io_class_key(kind), entry);
    }
    json_object_object_add(object, "learning", learner_to_json(learner));
    return object;
}

bool baseline_from_json(json_object *object, struct baseline *learned, struct learner *learner)
{
    bool valid = learner_from_json(field_of_type(object, "learning", json_type_object), learner);

    for (unsigned kind = 0; valid && kind < IO_CLASSES; kind++) {
        struct class_baseline *baseline = &learned->classes[kind];
        json_object *entry = field_of_type(object, io_class_key(kind), json_type_object);

        valid = field_number(entry, "p99_ns", &baseline->p99) && baseline->p99 <= P99_MAX &&
                field_number(entry, "iops", &baseline->load.iops) &&
                field_number(entry, "bytes_per_second", &baseline->load.bytes_per_second);
    }
    if (!valid) {
        memset(learned, 0, sizeof(*learned));
        memset(learner, 0, sizeof(*learner));
    }
    return valid;
}
