#include "policy/baseline.h"

#include <string.h>

/* One burst says little, however many samples it has: a class must span this part of the time. */
#define ACTIVE_SHARE 10

unsigned baseline_missing(const struct baseline *baseline)
{
    unsigned missing = 0;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        if (!baseline->classes[kind].p99)
            missing |= 1U << kind;
    return missing;
}

struct baseline baseline_in_force(const struct baseline *learned, uint64_t set_read,
                                  uint64_t set_write)
{
    struct baseline baseline = *learned;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        struct class_baseline *entry = &baseline.classes[kind];
        uint64_t set = io_class_is_write(kind) ? set_write : set_read;

        if (set && !io_class_is_large(kind))
            *entry = (struct class_baseline){.p99 = set};
        else if (entry->p99)
            entry->p99 = max_u64(entry->p99, set);
    }
    return baseline;
}

void learner_start(struct learner *learner, unsigned wanted, uint64_t duration, bool requested)
{
    memset(learner, 0, sizeof(*learner));
    learner->wanted = wanted;
    learner->duration = duration;
    learner->requested = requested;
}

static bool has_enough(const struct learner *learner, unsigned kind)
{
    return learner->samples[kind].count >= BASELINE_SAMPLES_MIN &&
           learner->active[kind] >= learner->duration / ACTIVE_SHARE;
}

static bool finish(struct learner *learner, struct baseline *baseline)
{
    struct load load = {
        .iops = max_u64(per_second(learner->requests, learner->elapsed), 1),
        .bytes_per_second = per_second(learner->bytes, learner->elapsed),
    };
    bool learned = false;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        if (!has_enough(learner, kind))
            continue;
        baseline->classes[kind].p99 =
            max_u64(histogram_quantile(&learner->samples[kind], TAIL_QUANTILE), 1);
        baseline->classes[kind].load = load;
        learned = true;
    }
    if (learned)
        learner_start(learner, 0, 0, false);
    return learned;
}

bool learner_feed(struct learner *learner, const struct traffic *traffic, struct baseline *baseline)
{
    bool active = false;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        if (!(learner->wanted & 1U << kind) || !traffic->remote[kind].count)
            continue;
        histogram_add(&learner->samples[kind], &traffic->remote[kind]);
        learner->active[kind] += traffic->elapsed;
        active = true;
    }
    if (!active)
        return false;
    learner->elapsed += traffic->elapsed;
    learner->requests += traffic->requests;
    learner->bytes += traffic->bytes;
    return learner->elapsed >= learner->duration && finish(learner, baseline);
}
