#include "policy/breach.h"

#include <string.h>

/* Probes alone must be able to renew the local p99 before it lapses. */
#define LOCAL_AGE_MIN (SEC * 2 * LOCAL_SAMPLES_MIN)

uint64_t breach_limit(const struct breach_rules *rules, enum io_class kind)
{
    return (uint64_t)((double)rules->baseline.classes[kind].p99 * (1 + rules->threshold) + 0.5);
}

static bool exceeds(const struct histogram *samples, uint64_t limit)
{
    return limit && samples->count && histogram_quantile(samples, TAIL_QUANTILE) > limit;
}

static void reopen(struct class_track *track)
{
    if (track->samples.count)
        memset(&track->samples, 0, sizeof(track->samples));
    track->active_time = track->slow_time = 0;
    track->grown = track->background_load = false;
}

static void clear(struct class_track *track)
{
    track->breached = track->contradicted = 0;
}

static void collect(struct breach *breach, const struct breach_rules *rules,
                    const struct traffic *traffic, const struct remote_condition *condition)
{
    breach->open.elapsed += traffic->elapsed;
    breach->open.requests += traffic->requests;
    breach->open.bytes += traffic->bytes;
    breach->open.faulted |= condition->faulted;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        struct class_track *track = &breach->classes[kind];

        if (traffic->local[kind].count)
            histogram_add(&track->local_samples, &traffic->local[kind]);
        if (!traffic->remote[kind].count)
            continue;
        breach->open.answered = true;
        histogram_add(&track->samples, &traffic->remote[kind]);
        track->active_time += traffic->elapsed;
        track->background_load |= condition->background_load;
        if (exceeds(&traffic->remote[kind], breach_limit(rules, kind))) {
            track->slow_time += traffic->elapsed;
            track->contradicted = 0;
        }
    }
}

static void close_local(struct class_track *track, uint64_t elapsed, uint64_t lifetime)
{
    track->local_age += elapsed;
    if (track->local_samples.count >= LOCAL_SAMPLES_MIN) {
        track->local_p99 = histogram_quantile(&track->local_samples, TAIL_QUANTILE);
        track->local_age = 0;
        memset(&track->local_samples, 0, sizeof(track->local_samples));
    } else if (track->local_age > lifetime) {
        track->local_p99 = 0;
    }
}

/*
 * A few slow I/Os breach a whole window, so a breach touches up to one window more than it lasts.
 * Counting the first as half centres that error, wherever the boundaries fall.
 */
static uint64_t credit(uint64_t so_far, uint64_t time)
{
    return so_far ? time : time / 2;
}

static enum window_verdict close_class(struct breach *breach, const struct breach_rules *rules,
                                       enum io_class kind, struct window_record *record)
{
    struct class_track *track = &breach->classes[kind];
    uint64_t so_far = track->breached + breach->faulted_time;
    /* A grown window can be hours long, and proves only the moments in it that were slow. */
    uint64_t proven = track->grown ? track->slow_time : credit(so_far, track->active_time);
    enum window_verdict verdict;

    if (track->samples.count < WINDOW_SAMPLES_MIN) {
        track->grown = track->samples.count > 0;
        return WINDOW_IDLE;
    }
    track->last_p99 = record->p99[kind] = histogram_quantile(&track->samples, TAIL_QUANTILE);
    record->samples[kind] = track->samples.count;

    if (!exceeds(&track->samples, breach_limit(rules, kind))) {
        verdict = WINDOW_HEALTHY;
        clear(track);
    } else if (track->background_load) {
        verdict = WINDOW_EXCUSED;
    } else {
        verdict = WINDOW_SLOW;
        track->breached += proven;
    }
    reopen(track);
    return verdict;
}

static void close_answered(struct breach *breach, const struct breach_rules *rules,
                           struct window_record *record)
{
    bool in_doubt = false;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        const struct class_track *track = &breach->classes[kind];
        enum window_verdict verdict = close_class(breach, rules, kind, record);

        if (verdict > record->verdict)
            record->verdict = verdict;
        in_doubt |= exceeds(&track->samples, breach_limit(rules, kind));
    }
    if (record->verdict == WINDOW_HEALTHY ||
        (record->verdict == WINDOW_IDLE && breach->open.answered && !in_doubt))
        breach->faulted_time = 0;
    if (record->verdict != WINDOW_HEALTHY)
        return;

    /* A class that has fallen silent must not hold its breach against a remote that is well. */
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        struct class_track *track = &breach->classes[kind];

        track->contradicted += breach->open.elapsed;
        if (track->contradicted >= rules->after)
            clear(track);
    }
}

static void close_faulted(struct breach *breach, struct window_record *record)
{
    record->verdict = WINDOW_FAULTED;
    breach->faulted_time += credit(breach_time(breach), breach->open.elapsed);
    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        reopen(&breach->classes[kind]);
}

bool breach_feed(struct breach *breach, const struct breach_rules *rules,
                 const struct traffic *traffic, const struct remote_condition *condition,
                 uint64_t now)
{
    struct open_window *open = &breach->open;
    struct window_record *record;

    collect(breach, rules, traffic, condition);
    /* End at the nearest look, so that timer jitter does not add one. */
    if (open->elapsed + traffic->elapsed / 2 < rules->window)
        return false;

    record = &breach->windows[breach->window_count++ % WINDOWS_KEPT];
    *record = (struct window_record){
        .end = now,
        .load = {per_second(open->requests, open->elapsed), per_second(open->bytes, open->elapsed)},
    };
    if (open->faulted || condition->overdue_for >= open->elapsed)
        close_faulted(breach, record);
    else
        close_answered(breach, rules, record);
    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        close_local(&breach->classes[kind], open->elapsed, max_u64(rules->after, LOCAL_AGE_MIN));
    *open = (struct open_window){0};
    return true;
}

void breach_excuse(struct breach *breach)
{
    breach->faulted_time = 0;
    breach->open.faulted = false;
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        clear(&breach->classes[kind]);
        breach->classes[kind].slow_time = 0;
    }
}

void breach_forgive(struct breach *breach)
{
    breach_excuse(breach);
    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        reopen(&breach->classes[kind]);
}

enum io_class breach_worst_class(const struct breach *breach)
{
    unsigned worst = 0;

    for (unsigned kind = 1; kind < IO_CLASSES; kind++)
        if (breach->classes[kind].breached > breach->classes[worst].breached)
            worst = kind;
    return worst;
}

uint64_t breach_time(const struct breach *breach)
{
    return breach->classes[breach_worst_class(breach)].breached + breach->faulted_time;
}

const struct window_record *breach_window(const struct breach *breach, unsigned age)
{
    if (age >= WINDOWS_KEPT || age >= breach->window_count)
        return NULL;
    return &breach->windows[(breach->window_count - 1 - age) % WINDOWS_KEPT];
}

enum window_verdict breach_verdict(const struct breach *breach)
{
    return breach->window_count ? breach_window(breach, 0)->verdict : WINDOW_IDLE;
}

const char *window_verdict_name(enum window_verdict verdict)
{
    static const char *const names[] = {
        [WINDOW_IDLE] = "idle", [WINDOW_HEALTHY] = "healthy", [WINDOW_EXCUSED] = "excused",
        [WINDOW_SLOW] = "slow", [WINDOW_FAULTED] = "faulted",
    };

    return names[verdict];
}
