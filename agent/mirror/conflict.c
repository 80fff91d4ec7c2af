/*
 * Another host has reserved the namespace, so the volume is no longer ours. Carrying on with the
 * local copy would fork the data, and a resync would then overwrite the holder's.
 */
#include "agent/mirror/mirror_state.h"

void conflict_explain(struct cause *reason)
{
    cause_set(reason, 0,
              "reservation conflict: another host has reserved the namespace, so writes fail and "
              "nothing is copied; once it has let go, choose the copy to keep with `nvpathctl "
              "mirror accept`");
}

void mirror_note_conflict(struct volume *volume)
{
    if (!volume->mirror || volume->state != VOLUME_RUNNING)
        return;
    volume->mirror->link.conflict = true;
    mirror_poke(volume->mirror);
}

void conflict_step(struct mirror *mirror)
{
    struct cause reason;

    if (!mirror->link.conflict || mirror->wanted.conflict ||
        mirror->admin_op.kind == ADMIN_OP_ACCEPT)
        return;
    mirror->wanted.conflict = true;
    conflict_explain(&reason);
    volume_tell(mirror->volume, VOLUME_RESERVED, "%s", reason.text);
    verify_abandon(mirror, "another host has reserved the namespace");
    if (mirror->volume->state < VOLUME_CLOSING)
        volume_wake_channels(mirror->volume);
}
