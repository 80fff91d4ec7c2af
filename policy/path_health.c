#include "policy/path_health.h"

#define SLOW_FACTOR 4
#define RECOVERED_FACTOR 2
#define ANSWERS_TO_RECOVER 3

#define HOLD_DOWN_FIRST (500 * MSEC)
#define HOLD_DOWN_MOST (30 * SEC)
#define FORGET_AFTER (30 * SEC)

static void set_state(struct path_health *health, enum health_state state)
{
    health->state = state;
    health->timely_answers = 0;
    if (state == HEALTH_GOOD)
        health->blamed = false;
}

void health_late(struct path_health *health)
{
    set_state(health, health->state == HEALTH_SLOW ? HEALTH_SLOW : HEALTH_SUSPECT);
}

void health_blame(struct path_health *health, uint64_t now)
{
    if (health->blamed || health->state == HEALTH_GOOD)
        return;
    health->blamed = true;
    flap_note(&health->flaps, now, FORGET_AFTER);
    health->distrusted_until =
        now + flap_hold_down(&health->flaps, HOLD_DOWN_FIRST, HOLD_DOWN_MOST);
}

static bool slower_by(const struct path_health *health, unsigned factor, uint64_t best_other,
                      uint64_t floor)
{
    return best_other && health->quiet_latency > time_after(factor * best_other, floor);
}

void health_review(struct path_health *health, bool has_overdue, uint64_t best_other,
                   uint64_t floor, uint64_t now)
{
    if (slower_by(health, SLOW_FACTOR, best_other, floor)) {
        set_state(health, HEALTH_SLOW);
        return;
    }
    if (health->state != HEALTH_GOOD && !has_overdue && now >= health->distrusted_until &&
        health->timely_answers >= ANSWERS_TO_RECOVER &&
        !slower_by(health, RECOVERED_FACTOR, best_other, floor))
        set_state(health, HEALTH_GOOD);
}

uint64_t health_probe_interval(const struct path_health *health)
{
    static const uint64_t intervals[] = {
        [HEALTH_GOOD] = SEC,
        [HEALTH_SUSPECT] = 50 * MSEC,
        [HEALTH_SLOW] = 200 * MSEC,
    };

    return intervals[health->state];
}
