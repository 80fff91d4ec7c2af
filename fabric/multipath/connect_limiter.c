#include "fabric/multipath/connect_limiter.h"

static bool ids_clash(const struct connect_slot *a, const struct connect_slot *b)
{
    return endpoint_same_path(a->endpoint, b->endpoint);
}

bool connect_slot_take(struct link *line, struct connect_slot *turn)
{
    unsigned connecting = 0;

    if (list_linked(&turn->link))
        return turn->granted;
    list_each (const struct connect_slot, other, line)
        connecting += other->granted && ids_clash(other, turn);
    list_append(line, &turn->link);
    turn->granted = connecting < CONNECTS_AT_ONCE;
    return turn->granted;
}

struct connect_slot *connect_slot_end(struct link *line, struct connect_slot *turn)
{
    struct connect_slot *next = NULL;

    list_remove(&turn->link);
    if (!turn->granted)
        return NULL;
    turn->granted = false;
    list_each (struct connect_slot, other, line) {
        if (!other->granted && ids_clash(other, turn) &&
            (!next || other->failures < next->failures))
            next = other;
    }
    if (next)
        next->granted = true;
    return next;
}
