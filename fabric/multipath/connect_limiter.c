#include "fabric/multipath/connect_limiter.h"

static bool are_rivals(const struct turn *a, const struct turn *b)
{
    return endpoint_same_path(a->endpoint, b->endpoint);
}

bool turn_take(struct link *line, struct turn *turn)
{
    unsigned connecting = 0;

    if (list_linked(&turn->link))
        return turn->granted;
    list_each (link, line) {
        const struct turn *other = container_of(link, struct turn, link);

        connecting += other->granted && are_rivals(other, turn);
    }
    list_append(line, &turn->link);
    turn->granted = connecting < TURNS_AT_ONCE;
    return turn->granted;
}

struct turn *turn_end(struct link *line, struct turn *turn)
{
    struct turn *next = NULL;

    list_remove(&turn->link);
    if (!turn->granted)
        return NULL;
    turn->granted = false;
    list_each (link, line) {
        struct turn *other = container_of(link, struct turn, link);

        if (!other->granted && are_rivals(other, turn) &&
            (!next || other->failures < next->failures))
            next = other;
    }
    if (next)
        next->granted = true;
    return next;
}
