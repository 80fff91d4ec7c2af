/* A mirror's step function, and what its parts share. */
#include <errno.h>
#include <stdlib.h>

#include "agent/mirror/mirror_state.h"

/* How far the rate cap lets copying run ahead, so that it need not wake for every buffer. */
#define PACE_BURST (20 * MSEC)

void mirror_poke(struct mirror *mirror)
{
    loop_post(mirror->loop, &mirror->link.attention);
}

bool mirror_reached(struct mirror *mirror, uint64_t moment)
{
    if (loop_now(mirror->loop) >= moment)
        return true;
    loop_timer_by(mirror->loop, &mirror->timer, moment);
    return false;
}

bool mirror_pace(struct mirror *mirror, uint64_t bytes)
{
    uint64_t rate = mirror->volume->params.settings.resync_rate;
    uint64_t now = loop_now(mirror->loop);

    if (rate == 0)
        return true;
    if (mirror->paced_until > now + PACE_BURST)
        return mirror_reached(mirror, mirror->paced_until - PACE_BURST / 2);
    mirror->paced_until = max_u64(mirror->paced_until, now) + bytes * SEC / rate;
    return true;
}

void mirror_yield(struct volume *volume, bool yielding)
{
    struct mirror *mirror = volume->mirror;

    if (!mirror || mirror->yielding == yielding)
        return;
    mirror->yielding = yielding;
    mirror->verification.last_progress = loop_now(mirror->loop);
    mirror_poke(mirror);
}

void mirror_note_learning(struct volume *volume, unsigned classes)
{
    if (volume->mirror && volume->mirror->link.learning != classes)
        volume->mirror->link.learning = classes;
}

/* For a background I/O whose part needs no more than another step. */
static void mirror_bg_io_done(struct background_io *bg_io)
{
    mirror_poke(bg_io->volume->mirror);
}

void mirror_start_bg_io(struct mirror *mirror, struct background_io *bg_io, enum bg_io_kind kind,
                        enum side side, struct extent extent, uint64_t timeout)
{
    bg_io->kind = kind;
    bg_io->side = side;
    bg_io->extent = extent;
    bg_io->timeout = timeout;
    bg_io->of_mirror = true;
    if (!bg_io->done)
        bg_io->done = mirror_bg_io_done;
    bg_io_start(mirror->volume, bg_io);
}

void completion_run(struct completion *completion, const struct cause *cause)
{
    struct completion taken = *completion;

    completion->done = NULL;
    if (taken.done)
        taken.done(taken.context, cause);
}

static bool zeroes_cheaply(const struct copy *copy)
{
    return copy && !copy->writes_zeroes;
}

/* The record lags behind what is known, and a repair is no doubt. */
static bool copies_are_known_equal(const struct mirror *mirror)
{
    const struct verification *verification = &mirror->verification;

    return mirror->wanted.complete == BOTH_SIDES && !mirror->wanted.changed &&
           !doubt_exists(mirror) &&
           !(verification->status.running && verification->unrepaired_bytes);
}

void mirror_publish(struct mirror *mirror)
{
    struct volume *volume = mirror->volume;
    unsigned mode = mirror->saved.complete;

    if (!mirror->ready)
        return;
    mirror->link.cheap_zeroes = volume->can_zero && zeroes_cheaply(volume->copies[SIDE_REMOTE]) &&
                                zeroes_cheaply(volume->copies[SIDE_LOCAL]);
    mirror->link.differs = doubt_has_differences(mirror);
    if (!mirror->saved.retired)
        mode |= MODE_MIRRORED | stand_in_mode(mirror);
    if (volume->params.settings.faster_reads && !mirror->local_failing &&
        copies_are_known_equal(mirror))
        mode |= MODE_SHARED_READS;
    if (resync_is_following(mirror))
        mode |= MODE_FOLLOW | (resync_wants_promotion(mirror) ? MODE_AWAIT : 0U) |
                (mirror->resync.state == SYNC_COMMITTING ? MODE_PROMOTING : 0U);
    if (atomic_exchange(&volume->mode, mode) != mode)
        volume_wake_channels(volume);
}

static void step(struct task *task)
{
    struct mirror *mirror = container_of(task, struct mirror, link.attention);

    if (mirror->closing == CLOSING_DONE)
        return;
    /* Retired, or its first record could not be written. */
    if (mirror->saved.retired || mirror->release != RELEASE_NOT) {
        cache_loss_step(mirror);
        labels_step(mirror);
        resync_step(mirror);
        mirror_publish(mirror);
        if (!admin_ops_release(mirror))
            closing_step(mirror);
        return;
    }
    conflict_step(mirror);
    demotion_step(mirror);
    labels_step(mirror);
    opening_step(mirror);
    admin_ops_step(mirror);
    if (mirror->release != RELEASE_NOT)
        return;
    resync_step(mirror);
    verify_step(mirror);
    recheck_step(mirror);
    doubt_step(mirror);
    grow_step(mirror);
    local_watch_step(mirror);
    intent_step(mirror);
    closing_step(mirror);
    commit_step(mirror);
    if (mirror->closing == CLOSING_DONE)
        return;
    recovery_step(mirror);
    intent_arm(mirror);
    mirror_publish(mirror);
}

void mirror_set_host(struct volume *volume, struct mirror_host *host)
{
    volume->host = host;
}

int mirror_map_tracking(struct mirror_link *link, const struct volume *volume, uint64_t size,
                        struct cause *cause)
{
    size_t slots = (size_t)volume->params.loops->worker_count * transfers_per_channel(volume);
    void *memory = NULL;

    if (volume->host->map_tracking(volume->host, tracking_size(size, slots), &memory, cause) < 0)
        return cause->error;
    link->tracking = memory;
    link->slots = tracking_slots(tracking_init(memory, size, slots));
    link->region_shift = intent_region_shift(size);
    dirty_map_init(&link->dirty, size, tracking_words(link->tracking));
    return 0;
}

static int link_init(struct mirror_link *link, const struct volume *volume, uint64_t size,
                     struct cause *cause)
{
    if (mirror_map_tracking(link, volume, size, cause) < 0)
        return cause->error;
    link->unclaimed = volume->pair ? BOTH_SIDES : 0;
    link->recent = calloc_lines(volume->params.loops->worker_count, sizeof(*link->recent));
    return link->recent ? 0 : cause_set(cause, -ENOMEM, "out of memory for the mirror");
}

int mirror_create(struct volume *volume, struct copy *local, struct store *store,
                  const struct metadata *metadata, struct cause *cause)
{
    struct mirror *mirror;

    if (volume->state != VOLUME_RUNNING)
        return cause_set(cause, -ESHUTDOWN, "the volume is stopping");
    if (volume->mirror)
        return cause_set(cause, -EEXIST, "the volume already has a mirror; retire that first");
    mirror = calloc(1, sizeof(*mirror));
    if (!mirror)
        return cause_set(cause, -ENOMEM, "out of memory for the mirror");
    if (link_init(&mirror->link, volume, metadata->binding.size, cause) < 0) {
        free(mirror);
        return cause->error;
    }
    mirror->link.conflict = metadata->conflict;
    mirror->volume = volume;
    mirror->loop = control_of(volume);
    mirror->store = store;
    mirror->wanted = *metadata;
    mirror->saved = *metadata;
    mirror->must_commit = true;
    mirror->opened = loop_now(mirror->loop);
    task_init(&mirror->link.attention, step);
    timer_init_for(&mirror->timer, &mirror->link.attention);
    volume_set_copy(volume, SIDE_LOCAL, local);
    volume->link = &mirror->link;
    volume->mirror = mirror;
    mirror_poke(mirror);
    return 0;
}

void mirror_free(struct mirror *mirror)
{
    struct volume *volume = mirror->volume;

    volume->mirror = NULL;
    volume->link = NULL;
    volume_set_copy(volume, SIDE_LOCAL, NULL);
    volume->cache_loss.doubted = 0;
    timer_stop(&mirror->timer);
    loop_cancel(mirror->loop, &mirror->link.attention);
    free(mirror->link.recent);
    free(mirror);
}
