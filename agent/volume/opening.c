/* From metadata to a mirror that may serve: which copies can be trusted after the last stop? */
#include <errno.h>
#include <string.h>

#include "agent/volume/regions.h"

#define FINGERPRINT_TIMEOUT (10 * SEC)
#define FINGERPRINT_RETRY (250 * MSEC)
/* How long a complete copy that checks out waits for the other before it serves alone. */
#define OTHER_COPY_GRACE (5 * SEC)

static void fingerprint_checked(struct chore *chore)
{
    struct mirror *mirror = chore->volume->mirror;
    enum side side = chore->side;

    if (!fingerprint_finished(chore) || !(mirror->wanted.fingerprinted & SIDE_BIT(side)))
        return;
    if (chore->error) {
        mirror->fingerprinters[side].retry_at = loop_now(mirror->loop) + FINGERPRINT_RETRY;
    } else if (chore->checksum == mirror->saved.fingerprints[side]) {
        mirror->wanted.fingerprinted &= ~SIDE_BIT(side);
    } else {
        mirror->changed |= SIDE_BIT(side);
        mirror_tell(
            mirror, VOLUME_COPY_CHANGED,
            "the %s copy was changed while nvpath was stopped; choose the copy to keep with "
            "`nvpathctl mirror accept`",
            side_name(side));
    }
}

static void check_fingerprints(struct mirror *mirror)
{
    for (enum side side = 0; side < SIDES; side++) {
        const struct fingerprinter *fingerprinter = &mirror->fingerprinters[side];

        if ((mirror->wanted.fingerprinted & ~mirror->changed & SIDE_BIT(side)) &&
            mirror_has(mirror, side) && !fingerprinter->chore.running &&
            mirror_reached(mirror, fingerprinter->retry_at))
            fingerprint_start(mirror, side, side == SIDE_LOCAL ? NEVER : FINGERPRINT_TIMEOUT,
                              fingerprint_checked);
    }
}

static unsigned trusted_sides(const struct mirror *mirror)
{
    unsigned present = mirror_has(mirror, SIDE_LOCAL) ? BOTH_SIDES : SIDE_BIT(SIDE_REMOTE);

    return present & ~mirror->wanted.fingerprinted;
}

/* Two complete copies of which only one checks out. A changed one is the operator's to judge. */
static void go_on_without_the_other(struct mirror *mirror)
{
    unsigned trusted = trusted_sides(mirror);

    if (mirror->wanted.complete != BOTH_SIDES || mirror->changed || trusted == 0 ||
        trusted == BOTH_SIDES)
        return;
    if (!mirror_has(mirror, SIDE_LOCAL))
        mirror_demote(mirror, SIDE_LOCAL, "is missing");
    else if (mirror_reached(mirror, mirror->opened + OTHER_COPY_GRACE))
        mirror_demote(mirror, trusted & SIDE_BIT(SIDE_LOCAL) ? SIDE_REMOTE : SIDE_LOCAL,
                      "did not answer at the start");
}

void opening_step(struct mirror *mirror)
{
    if (mirror->map_busy || mirror->volume->state != VOLUME_RUNNING ||
        mirror->order.kind == ORDER_ACCEPT)
        return;
    check_fingerprints(mirror);
    if (mirror->ready)
        return;
    go_on_without_the_other(mirror);
    if ((mirror->wanted.complete & ~trusted_sides(mirror)) || !commit_is_current(mirror))
        return;
    mirror->ready = true;
    mirror->resync.needs_probe = true;
    mirror_publish(mirror);
    mirror_tell(mirror, VOLUME_READY, "the mirror is open; complete copies: %s",
                sides_name(mirror->saved.complete));
}

static void load_dirty_map(struct job *job)
{
    struct mirror *mirror = container_of(job, struct mirror, map_job);

    mirror->map_error =
        metadata_load_dirty_map(mirror->store, &mirror->link.dirty, mirror->map_checksum);
}

static void dirty_map_loaded(struct task *task)
{
    struct mirror *mirror = container_of(task, struct mirror, map_job.done);

    /* The map only refines the intent marks. */
    if (mirror->map_error)
        intent_spoil(mirror);
    mirror->map_busy = false;
    mirror_poke(mirror);
}

int mirror_open(struct volume *volume, struct copy *local, struct store *store,
                const struct metadata *metadata, struct cause *cause)
{
    struct mirror *mirror;
    int error;

    if (metadata->retired)
        return cause_set(cause, -EINVAL, "the mirror has been retired");
    error = mirror_create(volume, local, store, metadata, cause);
    if (error)
        return error;
    mirror = volume->mirror;
    mirror->wanted.clean = false;
    if (!metadata->clean) {
        /* Writes that were under way may have reached either copy, or both. */
        intent_spoil(mirror);
        mirror_demote(mirror, local ? SIDE_REMOTE : SIDE_LOCAL,
                      local ? "may lag after an unclean stop" : "is missing");
    } else if (regions_any(metadata->intent)) {
        mirror->map_busy = true;
        mirror->map_checksum = metadata->dirty_map_checksum;
        loop_offload(mirror->loop, &mirror->map_job, load_dirty_map, dirty_map_loaded);
    }
    return 0;
}

int mirror_attach_local(struct volume *volume, struct copy *local, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;

    if (!mirror || mirror->saved.retired || volume->state != VOLUME_RUNNING)
        return cause_set(cause, -ENOENT, "the volume has no open mirror");
    if (mirror_has(mirror, SIDE_LOCAL))
        return cause_set(cause, -EEXIST, "the mirror already has its disk");
    volume->copies[SIDE_LOCAL] = local;
    mirror->opened = loop_now(mirror->loop);
    mirror_poke(mirror);
    return 0;
}
