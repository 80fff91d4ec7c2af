/* From metadata to a mirror that may serve: which copies can be trusted after the last stop? */
#include <errno.h>

#include "agent/mirror/regions.h"

#define FINGERPRINT_TIMEOUT (10 * SEC)
#define FINGERPRINT_RETRY (250 * MSEC)
/* How long a complete copy that checks out waits for the other before it serves alone. */
#define OTHER_COPY_GRACE (5 * SEC)

static void fingerprint_checked(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    enum side side = bg_io->side;
    struct fingerprinter *found = &mirror->fingerprinters[side];

    if (!fingerprint_finished(bg_io) || !(mirror->wanted.fingerprinted & SIDE_BIT(side)))
        return;
    if (bg_io->error)
        found->retry_at = loop_now(mirror->loop) + FINGERPRINT_RETRY;
    else if (found->ends == mirror->saved.fingerprints[side] &&
             (found->samples.extents[0].length == 0 ||
              found->samples.checksum == mirror->saved.samples[side].checksum))
        mirror->wanted.fingerprinted &= ~SIDE_BIT(side);
    else
        doubt_note_changed(mirror, side);
}

static void check_fingerprints(struct mirror *mirror)
{
    /* The latest writes may still be fenced, and an application is waiting. */
    static const struct samples none;
    bool hurried = mirror->recovery.brief && !mirror->ready;

    for (enum side side = 0; side < SIDES; side++) {
        const struct fingerprinter *fingerprinter = &mirror->fingerprinters[side];

        if ((mirror->wanted.fingerprinted & ~mirror->wanted.changed & SIDE_BIT(side)) &&
            mirror_has(mirror, side) && !fingerprinter->bg_io.running &&
            mirror_reached(mirror, fingerprinter->retry_at))
            fingerprint_start(
                mirror, side,
                hurried && is_networked(mirror, side) ? &none : &mirror->saved.samples[side],
                mirror_timeout_for(mirror, side, FINGERPRINT_TIMEOUT), fingerprint_checked);
    }
}

static unsigned trusted_sides(const struct mirror *mirror)
{
    unsigned present = mirror_has(mirror, SIDE_LOCAL) ? BOTH_SIDES : SIDE_BIT(SIDE_REMOTE);

    return present & ~mirror->wanted.fingerprinted & ~mirror->wanted.changed;
}

/* Two complete copies of which only one checks out. A changed one is the operator's to judge. */
static void go_on_without_the_other(struct mirror *mirror)
{
    unsigned trusted = trusted_sides(mirror);

    if (mirror->wanted.complete != BOTH_SIDES || mirror->wanted.changed || trusted == 0 ||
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
        mirror->admin_op.kind == ADMIN_OP_ACCEPT)
        return;
    check_fingerprints(mirror);
    if (mirror->ready || mirror->wanted.doubt.restored || !recovery_finish(mirror))
        return;
    go_on_without_the_other(mirror);
    recovery_protect(mirror);
    if ((mirror->wanted.complete & ~trusted_sides(mirror)) || !commit_is_current(mirror))
        return;
    mirror->ready = true;
    mirror->resync.needs_probe = true;
    recovery_note_serving(mirror);
    mirror_publish(mirror);
    volume_tell(mirror->volume, VOLUME_READY, "the mirror is open; complete copies: %s",
                mirror->saved.complete == BOTH_SIDES
                    ? "both"
                    : mirror_side_name(mirror, first_side(mirror->saved.complete)));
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
    if (mirror->map_error || mirror->map_is_outdated)
        intent_spoil(mirror);
    mirror->map_busy = false;
    mirror_poke(mirror);
}

int mirror_open(struct volume *volume, struct copy *local, struct store *store,
                const struct metadata *metadata, const struct mirror_past *past,
                struct cause *cause)
{
    struct mirror *mirror;
    int error;

    if (metadata->retired)
        return cause_set(cause, -EINVAL, "the mirror has been retired");
    error = mirror_create(volume, local, store, metadata, cause);
    if (error)
        return error;
    mirror = volume->mirror;
    recheck_resume(mirror);
    recovery_begin(mirror, past);
    if (metadata->clean && !mirror->wanted.doubt.restored && regions_any(metadata->intent)) {
        mirror->map_busy = true;
        mirror->map_checksum = metadata->dirty_map_checksum;
        loop_offload(mirror->loop, &mirror->map_job, load_dirty_map, dirty_map_loaded);
    }
    return 0;
}

int mirror_attach_local(struct volume *volume, struct copy *local, enum outside_writes writes,
                        struct cause *cause)
{
    struct mirror *mirror = volume->mirror;

    if (!mirror || mirror->saved.retired || volume->state != VOLUME_RUNNING)
        return cause_set(cause, -ENOENT, "the volume has no open mirror");
    if (mirror_has(mirror, SIDE_LOCAL))
        return cause_set(cause, -EEXIST, "the mirror already has its disk");
    volume_set_copy(volume, SIDE_LOCAL, local);
    mirror->opened = loop_now(mirror->loop);
    recovery_take_local(mirror, writes);
    if (mirror->ready)
        recovery_protect(mirror);
    mirror_poke(mirror);
    return 0;
}
