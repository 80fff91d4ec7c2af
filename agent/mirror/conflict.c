/*
 * The namespace is not, or has not always been, as this mirror left it. Carrying on with the local
 * copy would fork the data, and a resync would then overwrite what is newer.
 */
#include "agent/mirror/regions.h"

void conflict_explain(const struct mirror *mirror, struct cause *reason)
{
    static const char *const texts[] = {
        [CONFLICT_RESERVED] = "reservation conflict: another host has reserved the namespace, so "
                              "writes fail and nothing is copied; once it has let go,",
        [CONFLICT_TAKEN] = "another host has taken the volume over, and the local copy may have "
                           "writes that the namespace never got, so writes fail and both copies "
                           "stay as they are; once this host has the volume,",
        [CONFLICT_RESTORED] = "the label shows that the mirror's metadata was restored from an "
                              "older state, so writes fail and both copies stay as they are;",
    };

    cause_set(reason, 0, "%s choose the copy to keep with `nvpathctl mirror accept`",
              texts[mirror->wanted.conflict_kind]);
}

static struct mirror *running_mirror(const struct volume *volume)
{
    return volume->state == VOLUME_RUNNING ? volume->mirror : NULL;
}

void mirror_note_conflict(struct volume *volume, enum conflict_kind kind)
{
    struct mirror *mirror = running_mirror(volume);

    if (!mirror)
        return;
    mirror->link.conflict = true;
    mirror->conflict_noted = true;
    mirror->noted_kind = kind;
    /* At once: changes that wait for the namespace are about to be let through. */
    volume_wake_channels(volume);
    mirror_poke(mirror);
}

void mirror_note_restored(struct volume *volume)
{
    struct mirror *mirror = running_mirror(volume);

    if (!mirror || mirror->wanted.doubt.restored)
        return;
    /* A comparison skips dirty chunks, and cannot take back what has been served. */
    if (mirror->ready || mirror->map_busy || dirty_chunks(&mirror->link.dirty) > 0 ||
        mirror->admin_op.kind != ADMIN_OP_NONE) {
        mirror_note_conflict(volume, CONFLICT_RESTORED);
        return;
    }
    mirror->wanted.doubt.restored = true;
    mirror->wanted.fingerprinted = 0;
    doubt_everything(mirror);
    mirror_poke(mirror);
}

static bool local_copy_is_dispensable(const struct mirror *mirror)
{
    const struct metadata *wanted = &mirror->wanted;

    if (!(wanted->complete & mirror->saved.complete & SIDE_BIT(SIDE_REMOTE)) ||
        mirror->link.conflict || wanted->changed || wanted->doubt.restored ||
        doubt_has_differences(mirror) || mirror->admin_op.kind == ADMIN_OP_ACCEPT)
        return false;
    return incomplete_copy_is_forfeit(mirror) || (!mirror->ready && !mirror->recovery.unclean);
}

bool mirror_note_superseded(struct volume *volume)
{
    struct mirror *mirror = running_mirror(volume);
    struct metadata *wanted;

    if (!mirror || !local_copy_is_dispensable(mirror)) {
        mirror_note_conflict(volume, CONFLICT_TAKEN);
        return false;
    }
    wanted = &mirror->wanted;
    mirror_demote(mirror, SIDE_LOCAL, NULL);
    wanted->accepted = true;
    /* The local copy's still keeps resync off what was written there outside nvpath. */
    wanted->fingerprinted &= SIDE_BIT(SIDE_LOCAL);
    doubt_forget(mirror);
    recheck_forget(mirror);
    regions_set(mirror, wanted->intent, (struct extent){0, wanted->binding.size}, true);
    mirror->map_is_outdated = true;
    if (!mirror->map_busy)
        intent_spoil(mirror);
    mirror_poke(mirror);
    return true;
}

void conflict_step(struct mirror *mirror)
{
    struct metadata *wanted = &mirror->wanted;
    enum conflict_kind kind = wanted->conflict_kind;
    struct cause reason;

    if (!mirror->link.conflict || mirror->admin_op.kind == ADMIN_OP_ACCEPT)
        return;
    /* A refused write alone does not show why, so the label's word replaces its. */
    if (mirror->conflict_noted && mirror->noted_kind != CONFLICT_RESERVED)
        kind = mirror->noted_kind;
    mirror->conflict_noted = false;
    if (wanted->conflict && kind == wanted->conflict_kind)
        return;
    wanted->conflict = true;
    wanted->conflict_kind = kind;
    conflict_explain(mirror, &reason);
    volume_tell(mirror->volume, kind == CONFLICT_RESERVED ? VOLUME_RESERVED : VOLUME_COPY_CHANGED,
                "%s", reason.text);
    verify_abandon(mirror, kind == CONFLICT_RESERVED ? "another host has reserved the namespace"
                                                     : "the copies are in conflict");
    if (mirror->volume->state < VOLUME_CLOSING)
        volume_wake_channels(mirror->volume);
}
