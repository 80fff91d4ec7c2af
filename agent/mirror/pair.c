#include "agent/mirror/pair.h"

#include <string.h>

static struct label_note note_of(const struct pair *pair, enum side side)
{
    return pair->labels[side] ? label_note(pair->labels[side]) : (struct label_note){0};
}

static bool is_read(struct label_note note)
{
    return note.data_size && (note.state == LABEL_OWNED || note.state == LABEL_UNCLAIMED ||
                              note.state == LABEL_FOREIGN);
}

struct namespace_id pair_id(const struct pair *pair, enum side side)
{
    return namespace_id_is_empty(&pair->ids[side]) ? note_of(pair, other_side(side)).mirror.peer
                                                   : pair->ids[side];
}

void pair_identify(const struct pair *pair, char local_id[LOCAL_ID_SIZE])
{
    struct namespace_id id = pair_id(pair, SIDE_LOCAL);

    namespace_id_format(&id, stpcpy(local_id, PAIR_ID_PREFIX));
}

enum label_role pair_role(const struct pair *pair, enum side side)
{
    const struct namespace_id *other = &pair->ids[other_side(side)];
    struct label_note note = note_of(pair, side);

    if (!is_read(note) ||
        (!namespace_id_is_empty(other) && !namespace_id_matches(&note.mirror.peer, other)))
        return LABEL_ROLE_NONE;
    return note.mirror.role;
}

static unsigned sides_in_role(const struct pair *pair, enum label_role role)
{
    return (pair_role(pair, SIDE_REMOTE) == role ? SIDE_BIT(SIDE_REMOTE) : 0) |
           (pair_role(pair, SIDE_LOCAL) == role ? SIDE_BIT(SIDE_LOCAL) : 0);
}

static unsigned read_sides(const struct pair *pair)
{
    return (is_read(note_of(pair, SIDE_REMOTE)) ? SIDE_BIT(SIDE_REMOTE) : 0) |
           (is_read(note_of(pair, SIDE_LOCAL)) ? SIDE_BIT(SIDE_LOCAL) : 0);
}

static struct pair_ruling rule(enum pair_verdict verdict, unsigned sides)
{
    return (struct pair_ruling){verdict, first_side(sides), sides};
}

/* `needed` must be this host's, or their owner could still be changing what they say. */
static struct pair_ruling serve(const struct pair *pair, enum pair_verdict verdict,
                                unsigned complete, unsigned needed)
{
    for (enum side side = 0; side < SIDES; side++)
        if ((needed & SIDE_BIT(side)) && note_of(pair, side).state != LABEL_OWNED)
            return rule(PAIR_TAKEN, SIDE_BIT(side));
    return rule(verdict, complete);
}

/* Whoever claimed it in between may have served the other copy alone, and left this note as it was.
 */
static bool may_be_outrun(const struct pair *pair, enum side side)
{
    struct label_status status;

    label_status(pair->labels[side], &status);
    return !status.mirror_is_ours && status.record.mirror.role != LABEL_ROLE_ALONE;
}

/* The operator may have chosen the other copy while this one was away. Only its label can tell. */
static bool may_be_overruled(const struct metadata *metadata, enum side side,
                             struct label_note note, unsigned witnesses)
{
    bool would_serve = note.mirror.role != LABEL_ROLE_BOTH && note.mirror.role != LABEL_ROLE_STALE;

    return !(metadata->complete & SIDE_BIT(side)) &&
           (metadata->accepted || (!witnesses && would_serve));
}

/* A host that serves writes its own note first, so another's shows that the metadata is old. */
static bool labels_vouch_for(const struct pair *pair, const struct metadata *metadata)
{
    unsigned witnesses = read_sides(pair) & metadata->complete;

    for (enum side side = 0; side < SIDES; side++) {
        struct label_note note = note_of(pair, side);

        if (!is_read(note) || may_be_overruled(metadata, side, note, witnesses))
            continue;
        if (note.ours ? note.mirror.generation > metadata->sequence
                      : witnesses != SIDE_BIT(other_side(side)))
            return false;
        if ((metadata->complete & SIDE_BIT(side)) && (!note.ours || may_be_outrun(pair, side)))
            return false;
    }
    return true;
}

static struct pair_ruling judge_metadata(const struct pair *pair, const struct metadata *metadata,
                                         bool in_use)
{
    unsigned at_hand = read_sides(pair) & metadata->complete;
    unsigned forks = sides_in_role(pair, LABEL_ROLE_ALONE) & ~metadata->complete;

    if (at_hand & sides_in_role(pair, LABEL_ROLE_MOVED_HERE) & SIDE_BIT(SIDE_LOCAL))
        return serve(pair, PAIR_MOVED, SIDE_BIT(SIDE_LOCAL), SIDE_BIT(SIDE_LOCAL));
    if (!at_hand)
        return rule(read_sides(pair) ? PAIR_STALE : PAIR_UNSEEN, BOTH_SIDES & ~metadata->complete);
    if ((forks & ~metadata->changed) && !in_use && !metadata->accepted && !metadata->initialising)
        return rule(PAIR_FORKED, BOTH_SIDES);
    return serve(pair, PAIR_RESUME, at_hand, at_hand);
}

static struct pair_ruling judge_labels(const struct pair *pair)
{
    unsigned read = read_sides(pair);
    unsigned strangers = read & sides_in_role(pair, LABEL_ROLE_NONE);
    unsigned alone = sides_in_role(pair, LABEL_ROLE_ALONE);
    unsigned both = sides_in_role(pair, LABEL_ROLE_BOTH);
    unsigned stale = sides_in_role(pair, LABEL_ROLE_STALE);
    enum label_role own = note_of(pair, SIDE_REMOTE).mirror.role;

    if (pair_role(pair, SIDE_LOCAL) == LABEL_ROLE_MOVED_HERE)
        return alone ? rule(PAIR_FORKED, BOTH_SIDES)
                     : serve(pair, PAIR_MOVED, SIDE_BIT(SIDE_LOCAL), SIDE_BIT(SIDE_LOCAL));
    if (alone == BOTH_SIDES || (alone && strangers))
        return rule(PAIR_FORKED, BOTH_SIDES);
    if ((read & SIDE_BIT(SIDE_REMOTE)) && (own == LABEL_ROLE_NONE || own == LABEL_ROLE_MOVED_HERE))
        return rule(PAIR_UNPAIRED, SIDE_BIT(SIDE_REMOTE));
    if (alone)
        return serve(pair, PAIR_REBUILD, alone, alone);
    if (read == BOTH_SIDES && strangers)
        return rule(PAIR_STRANGER, strangers);
    if (read == BOTH_SIDES && both) {
        bool equal =
            note_of(pair, SIDE_REMOTE).mirror.clean && note_of(pair, SIDE_LOCAL).mirror.clean;

        /* Otherwise writes were under way, and nothing here says where. */
        return serve(pair, PAIR_REBUILD, equal ? both : SIDE_BIT(first_side(both)), BOTH_SIDES);
    }
    if (strangers & SIDE_BIT(SIDE_REMOTE))
        return rule(PAIR_STRANGER, strangers);
    if (both | stale)
        return serve(pair, both ? PAIR_UNPROVEN : PAIR_STALE, both | stale, both | stale);
    return rule(PAIR_UNSEEN, BOTH_SIDES);
}

struct pair_ruling pair_judge(const struct pair *pair, const struct metadata *metadata, bool in_use)
{
    if (metadata && !metadata->doubt.restored && labels_vouch_for(pair, metadata))
        return judge_metadata(pair, metadata, in_use);
    return judge_labels(pair);
}

void pair_metadata(const struct pair *pair, struct pair_ruling ruling, uint32_t block_size,
                   struct metadata *metadata)
{
    struct mirror_binding *binding = &metadata->binding;

    if (ruling.verdict == PAIR_RESUME) {
        metadata->complete = ruling.complete;
        return;
    }
    *metadata = (struct metadata){
        .binding = {.remote_id = pair_id(pair, SIDE_REMOTE),
                    .size = NEVER,
                    .block_size = block_size},
        .complete = ruling.complete,
        .clean = ruling.complete == BOTH_SIDES,
        .rolled_back =
            ruling.complete == SIDE_BIT(SIDE_LOCAL) && note_of(pair, SIDE_LOCAL).mirror.rolled_back,
    };
    pair_identify(pair, binding->local_id);
    for (enum side side = 0; side < SIDES; side++) {
        struct label_note note = note_of(pair, side);

        metadata->sequence = max_u64(metadata->sequence, note.mirror.generation);
        /* A device grows only once both labels have. */
        if (ruling.complete & SIDE_BIT(side))
            binding->size = min_u64(binding->size, note.data_size);
    }
    if (metadata->clean)
        return;
    for (uint64_t region = 0; region <= (binding->size - 1) >> intent_region_shift(binding->size);
         region++)
        metadata->intent[region / 64] |= UINT64_C(1) << (region % 64);
}

bool pair_may_take(const struct pair *pair, enum side side)
{
    enum label_role role = pair_role(pair, side);

    return (role == LABEL_ROLE_BOTH || role == LABEL_ROLE_STALE) &&
           note_of(pair, other_side(side)).state == LABEL_OWNED &&
           pair_role(pair, other_side(side)) == LABEL_ROLE_ALONE;
}
