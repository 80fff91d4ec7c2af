/*
 * The record of complete copies, in the labels of two namespaces. A label may call its copy the
 * only complete one just while the metadata does: so a demotion goes to the metadata first, and a
 * promotion to the labels first. Neither takes effect until both have it.
 */
#include <errno.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

void mirror_set_pair(struct volume *volume, const struct pair *pair)
{
    assert(!volume->mirror);
    volume->pair = pair;
}

void mirror_labels_changed(struct volume *volume)
{
    if (volume->mirror && volume->pair && volume->mirror->closing != CLOSING_DONE)
        mirror_poke(volume->mirror);
}

static struct label_note note_of(const struct mirror *mirror, enum side side)
{
    const struct label *label = mirror->volume->pair->labels[side];

    return mirror_has(mirror, side) && label ? label_note(label) : (struct label_note){0};
}

static enum label_role role_of(const struct mirror *mirror, enum side side)
{
    const struct labelling *labels = &mirror->labels;

    if (!(labels->complete & SIDE_BIT(side)))
        return LABEL_ROLE_STALE;
    if (labels->moved)
        return LABEL_ROLE_MOVED_HERE;
    return labels->complete == BOTH_SIDES ? LABEL_ROLE_BOTH : LABEL_ROLE_ALONE;
}

static void write_note(struct mirror *mirror, enum side side)
{
    const struct pair *pair = mirror->volume->pair;
    const struct labelling *labels = &mirror->labels;
    struct label_mirror note = {
        .present = !labels->moved || side == SIDE_REMOTE,
        .generation = min_u64(labels->generation, LABEL_COUNT_MOST - 1),
        .role = role_of(mirror, side),
        .peer = pair_id(pair, other_side(side)),
        .max_transfer = mirror->volume->max_transfer,
        .clean = labels->clean,
        .rolled_back = labels->rolled_back && !labels->moved,
    };

    note.remote_stale = note.role == LABEL_ROLE_STALE;
    memcpy(note.where, pair->where[other_side(side)], sizeof(note.where));
    if (note_of(mirror, side).state == LABEL_OWNED)
        label_set_mirror(pair->labels[side], &note);
}

bool labels_have_recorded(const struct mirror *mirror, enum side side)
{
    struct label_note note = note_of(mirror, side);

    return note.state == LABEL_OWNED && note.ours && note.recorded &&
           note.mirror.role == role_of(mirror, side) && (mirror->labels.vetted & SIDE_BIT(side));
}

static unsigned unrecorded_sides(const struct mirror *mirror)
{
    unsigned sides = 0;

    for (enum side side = 0; side < SIDES; side++)
        if ((mirror->labels.complete & SIDE_BIT(side)) && !labels_have_recorded(mirror, side))
            sides |= SIDE_BIT(side);
    return sides;
}

static void write_complete_notes(struct mirror *mirror)
{
    mirror->labels.vetted |= mirror->labels.complete;
    for (enum side side = 0; side < SIDES; side++)
        if (mirror->labels.complete & SIDE_BIT(side))
            write_note(mirror, side);
}

/* What another host did with an incomplete copy shows only until its note is replaced. */
static void vet(struct mirror *mirror, enum side side)
{
    enum label_role role = pair_role(mirror->volume->pair, side);
    struct label_note note = note_of(mirror, side);

    if (role != LABEL_ROLE_BOTH && role != LABEL_ROLE_STALE &&
        !incomplete_copy_is_forfeit(mirror)) {
        doubt_note_changed(mirror, side);
        return;
    }
    if (!note.ours || note.mirror.generation > mirror->wanted.sequence) {
        mirror->wanted.fingerprinted &= ~SIDE_BIT(side);
        intent_mark_missed(mirror, (struct extent){0, mirror->saved.binding.size});
    }
    mirror->labels.vetted |= SIDE_BIT(side);
}

static void mark_stale(struct mirror *mirror, enum side side)
{
    if (note_of(mirror, side).state != LABEL_OWNED || mirror->wanted.changed ||
        mirror->link.conflict || mirror->map_busy)
        return;
    if (!(mirror->labels.vetted & SIDE_BIT(side)))
        vet(mirror, side);
    /* Not sooner, or a crash could leave both labels calling their copies stale. */
    if ((mirror->labels.vetted & SIDE_BIT(side)) && commit_is_done(mirror))
        write_note(mirror, side);
}

void labels_step(struct mirror *mirror)
{
    unsigned unclaimed = 0;

    if (!mirror->volume->pair)
        return;
    for (enum side side = 0; side < SIDES; side++) {
        enum label_state state = note_of(mirror, side).state;

        if (state != LABEL_OWNED && state != LABEL_LOST)
            unclaimed |= SIDE_BIT(side);
    }
    mirror->link.unclaimed = unclaimed;
    if (!mirror->labels.complete)
        return;
    write_complete_notes(mirror);
    if (mirror->labels.complete != BOTH_SIDES)
        mark_stale(mirror, other_side(first_side(mirror->labels.complete)));
}

bool labels_allow_resync(const struct mirror *mirror)
{
    enum side behind = other_side(first_side(mirror->saved.complete));

    return !mirror->volume->pair ||
           (mirror->labels.complete == mirror->saved.complete &&
            labels_have_recorded(mirror, behind) &&
            note_of(mirror, behind).data_size >= mirror->saved.binding.size);
}

static void begin_waiting(struct mirror *mirror, enum label_wait wait, uint64_t timeout)
{
    mirror->labels.wait = wait;
    mirror->labels.unsettled = true;
    mirror->labels.deadline = loop_now(mirror->loop) + timeout;
    write_complete_notes(mirror);
    mirror_poke(mirror);
}

bool labels_precede_commit(struct mirror *mirror)
{
    if (!mirror->volume->pair || mirror->staged.complete != BOTH_SIDES ||
        mirror->saved.complete == BOTH_SIDES)
        return false;
    mirror->labels.complete = BOTH_SIDES;
    begin_waiting(mirror, LABEL_WAIT_BEFORE, mirror->volume->mirror_timeout);
    return true;
}

static bool copies_are_settled(const struct metadata *metadata)
{
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        if (metadata->doubt.differing[i])
            return false;
    return !metadata->changed && !metadata->conflict;
}

bool labels_follow_commit(struct mirror *mirror, uint64_t generation)
{
    const struct metadata *staged = &mirror->staged;
    struct labelling *labels = &mirror->labels;
    bool clean = staged->clean && copies_are_settled(staged);

    if (!mirror->volume->pair)
        return false;
    labels->generation = generation;
    if (!labels->unsettled && labels->complete == staged->complete && labels->clean == clean &&
        labels->rolled_back == staged->rolled_back)
        return false;
    labels->complete = staged->complete;
    labels->clean = clean;
    labels->rolled_back = staged->rolled_back;
    begin_waiting(mirror, LABEL_WAIT_AFTER, max_u64(4 * mirror->volume->mirror_timeout, SEC));
    return true;
}

bool labels_yield_to_accept(const struct mirror *mirror)
{
    return mirror->labels.unsettled && mirror->admin_op.kind == ADMIN_OP_ACCEPT &&
           !mirror->admin_op.staged;
}

bool labels_are_overdue(const struct mirror *mirror)
{
    return mirror->labels.wait == LABEL_WAIT_AFTER &&
           loop_now(mirror->loop) >= mirror->labels.deadline;
}

int labels_outcome(struct mirror *mirror)
{
    struct labelling *labels = &mirror->labels;
    unsigned unrecorded = unrecorded_sides(mirror);

    if (!unrecorded) {
        labels->unsettled = labels->wait == LABEL_WAIT_BEFORE;
        return 0;
    }
    if (mirror->wanted.complete != mirror->staged.complete || labels_yield_to_accept(mirror))
        return -ECANCELED;
    if (!mirror_reached(mirror, labels->deadline))
        return -EINPROGRESS;
    if (labels->wait == LABEL_WAIT_BEFORE ||
        (unrecorded != labels->complete &&
         mirror_demote(mirror, first_side(unrecorded), "did not take the update of its label")))
        return -ECANCELED;
    return mirror->closing == CLOSING_NOT ? -EINPROGRESS : -ETIMEDOUT;
}
