/* Whether the local disk can be trusted with a rollback. */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

#define LOCAL_PROBE_EVERY SEC
#define PROBES_TO_TRUST_AGAIN 3

void local_watch_distrust(struct mirror *mirror, int error)
{
    cause_set(&mirror->local_trouble, error, "the %s %s", mirror_medium(mirror).text,
              mirror_describe_error(mirror, error).text);
    mirror->good_local_probes = 0;
    if (mirror->local_failing)
        return;
    mirror->local_failing = true;
    volume_tell(mirror->volume, VOLUME_LOCAL_FAILING,
                "%s; rollback is unavailable until it recovers", mirror->local_trouble.text);
}

static void local_probe_done(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    uint64_t now = loop_now(mirror->loop);

    mirror->local_probe_at = now + LOCAL_PROBE_EVERY;
    if (bg_io->error == 0 && now - bg_io->started <= bg_io->volume->mirror_timeout)
        mirror->good_local_probes++;
    else if (bg_io->error && bg_io->error != -EBUSY && bg_io->error != -ECANCELED)
        local_watch_distrust(mirror, bg_io->error);
    mirror_poke(mirror);
}

static bool can_probe(const struct mirror *mirror)
{
    return mirror->ready && mirror_has(mirror, SIDE_LOCAL) &&
           mirror->volume->state == VOLUME_RUNNING;
}

static void start_probe(struct mirror *mirror)
{
    struct background_io *probe = &mirror->local_probe;
    const struct mirror_binding *binding = &mirror->saved.binding;
    uint64_t block = loop_random(mirror->loop) % (binding->size / binding->block_size);

    probe->probe = true;
    probe->done = local_probe_done;
    mirror_start_bg_io(mirror, probe, BG_IO_READ, SIDE_LOCAL,
                       (struct extent){block * binding->block_size, binding->block_size}, NEVER);
}

/*
 * A failed probe only rules out a rollback. Demoting takes a request that the remote has served:
 * otherwise an idle volume might give up its one reachable copy.
 */
void local_watch_step(struct mirror *mirror)
{
    struct volume *volume = mirror->volume;
    const struct background_io *probe = &mirror->local_probe;

    if (!can_probe(mirror))
        return;
    if (mirror->good_local_probes >= PROBES_TO_TRUST_AGAIN &&
        ((mirror->wanted.complete & SIDE_BIT(SIDE_LOCAL)) || resync_is_done(mirror)))
        mirror->local_failing = false;
    if (probe->running) {
        if (mirror_reached(mirror, probe->started + max_u64(volume->mirror_timeout, SEC)))
            local_watch_distrust(mirror, -ETIMEDOUT);
    } else if (mirror_reached(mirror, mirror->local_probe_at)) {
        start_probe(mirror);
        mirror_reached(mirror, probe->started + max_u64(volume->mirror_timeout, SEC));
    }
}
