/* A mirror's state in figures and in one sentence. */
#include <stdio.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

static void explain_waiting(const struct mirror *mirror, struct cause *reason)
{
    unsigned unchecked = mirror->wanted.complete & mirror->wanted.fingerprinted;

    if (mirror->wanted.complete == SIDE_BIT(SIDE_LOCAL) && !mirror_has(mirror, SIDE_LOCAL))
        cause_set(reason, 0,
                  "the %s is missing, and it holds the only complete copy; put it back, or "
                  "give up its newer data with `nvpathctl mirror accept`",
                  mirror_medium(mirror).text);
    else if (mirror->wanted.doubt.restored)
        doubt_explain(mirror, reason);
    else if (unchecked)
        cause_set(reason, 0, "checking that the %s copy has not changed since the last stop",
                  mirror_side_name(mirror, first_side(unchecked)));
    else if (mirror->recovery.due)
        cause_set(reason, 0, "waiting a moment for the remote copy after an unclean stop");
    else
        cause_set(reason, 0, "opening the mirror");
}

static void explain_incomplete(const struct mirror *mirror, struct cause *reason)
{
    const char *behind = mirror_side_name(mirror, first_side(BOTH_SIDES & ~mirror->saved.complete));
    const char *now =
        resync_is_following(mirror) ? "it is catching up" : "it catches up once it answers";

    if (mirror->saved.rolled_back)
        cause_set(reason, 0, "rolled back; `nvpathctl rollforward` returns to the remote");
    else if (!mirror_has(mirror, SIDE_LOCAL))
        cause_set(reason, 0, "the %s is missing; it catches up once it is back",
                  mirror_medium(mirror).text);
    else if (resync_is_following(mirror) && mirror->resync.source_silent &&
             dirty_chunks(&mirror->link.dirty) > 0)
        cause_set(reason, 0, "the %s copy does not answer, so the %s copy cannot catch up",
                  mirror_side_name(mirror, first_side(mirror->saved.complete)), behind);
    else if (mirror->trouble.error)
        cause_set(reason, 0, "%s; %s", mirror->trouble.text, now);
    else if (mirror->saved.initialising)
        cause_set(reason, 0, "making the first copy to the %s disk", behind);
    else if (resync_is_following(mirror) && !resync_wants_promotion(mirror) &&
             !mirror->resync.announced)
        cause_set(reason, 0, "healthy");
    else
        cause_set(reason, 0, "the %s copy is incomplete; %s", behind, now);
}

/* Whether doubt is the first thing to say. */
static bool awaits_comparison(const struct mirror *mirror)
{
    return doubt_exists(mirror) && !mirror->saved.rolled_back &&
           (doubt_has_differences(mirror) || doubt_can_be_settled(mirror)) &&
           !(resync_is_following(mirror) && mirror->resync.announced);
}

static void explain_change(const struct mirror *mirror, struct cause *reason)
{
    unsigned changed = mirror->wanted.changed;

    if (changed == BOTH_SIDES && mirror->wanted.doubt.restored)
        doubt_explain(mirror, reason);
    else
        cause_set(
            reason, 0,
            "%s changed while nvpath was stopped; choose the copy to keep with `nvpathctl "
            "mirror accept`",
            changed == BOTH_SIDES
                ? "both copies were"
                : phrase("the %s copy was", mirror_side_name(mirror, first_side(changed))).text);
}

static void explain(const struct mirror *mirror, struct cause *reason)
{
    if (mirror->saved.retired)
        cause_set(reason, 0, "the mirror has been retired");
    else if (mirror->wanted.conflict)
        conflict_explain(mirror, reason);
    else if (mirror->wanted.changed)
        explain_change(mirror, reason);
    else if (mirror->commit_error)
        cause_set(reason, 0, "cannot write the mirror's metadata: %s; check the disk that holds it",
                  strerror(-mirror->commit_error));
    else if (labels_are_overdue(mirror))
        cause_set(reason, 0, "writes wait until the label of the %s copy can be written",
                  mirror_side_name(mirror, first_side(mirror->labels.complete)));
    else if (!mirror->ready)
        explain_waiting(mirror, reason);
    else if (awaits_comparison(mirror) && !mirror->local_failing)
        doubt_explain(mirror, reason);
    else if (mirror->saved.complete != BOTH_SIDES)
        explain_incomplete(mirror, reason);
    else
        cause_set(reason, 0, "%s", mirror->local_failing ? mirror->local_trouble.text : "healthy");
}

static uint64_t seconds_left(const struct mirror *mirror, uint64_t bytes_left)
{
    uint64_t copied = mirror->copied_bytes - mirror->resync.copied_before;
    uint64_t elapsed = loop_now(mirror->loop) - mirror->resync.started;

    if (bytes_left == 0)
        return 0;
    if (!resync_is_following(mirror) || copied == 0)
        return NEVER;
    return (uint64_t)((double)bytes_left / (double)copied * (double)elapsed / (double)SEC) + 1;
}

/* Where the local copy may lag, it can lack acknowledged writes that are not yet marked dirty. */
static bool has_writes_behind(const struct mirror *mirror)
{
    return mirror->saved.complete != BOTH_SIDES && VOLUME_COUNT(mirror->volume, trailers) > 0;
}

bool mirror_status(const struct volume *volume, struct mirror_status *ret_status)
{
    const struct mirror *mirror = volume->mirror;
    struct cause reason;
    uint64_t size;
    uint64_t left;
    bool in_doubt;

    if (!mirror)
        return false;
    in_doubt = doubt_exists(mirror);
    size = mirror->saved.binding.size;
    left = min_u64(dirty_bytes(&mirror->link.dirty) + mirror->resync.bytes_running, size);
    *ret_status = (struct mirror_status){
        .ready = mirror->ready,
        .paired = volume->pair != NULL,
        .complete = mirror->saved.complete,
        .changed = mirror->wanted.changed,
        .rolled_back = mirror->saved.rolled_back,
        .rollback_pending = mirror->rollback.done != NULL,
        .initialising = mirror->wanted.initialising,
        .in_sync = resync_is_done(mirror) && left == 0 && !has_writes_behind(mirror) && !in_doubt &&
                   !mirror->wanted.conflict,
        .in_doubt = in_doubt,
        .comparing = awaits_comparison(mirror),
        .differs = doubt_has_differences(mirror),
        .conflict = mirror->wanted.conflict || mirror->conflict_noted,
        .conflict_kind = mirror->conflict_noted ? mirror->noted_kind : mirror->wanted.conflict_kind,
        .restored = mirror->wanted.doubt.restored,
        .recorded = commit_is_current(mirror) && mirror->link.conflict == mirror->saved.conflict,
        .closed = mirror->saved.clean || mirror->saved.retired,
        .doubt_bytes = doubt_bytes_left(mirror),
        .differing_bytes = mirror->comparison.differing_bytes,
        .copying = resync_is_following(mirror) && !resync_is_done(mirror),
        .yielding = mirror->yielding,
        .local_present = mirror_has(mirror, SIDE_LOCAL),
        .local_failing = mirror->local_failing,
        .remote_faulted = mirror->remote_faulted,
        .metadata_failing = mirror->commit_error != 0,
        .size = size,
        .dirty_bytes = left,
        .copied_bytes = mirror->copied_bytes,
        .seconds_left = seconds_left(mirror, left),
        .demotions = {mirror->demotions[SIDE_REMOTE], mirror->demotions[SIDE_LOCAL]},
        .remote_faults = mirror->remote_faults,
        .metadata_writes = mirror->metadata_writes,
        .tracking_bytes = sizeof(*mirror) + mirror->link.dirty.word_count * sizeof(uint64_t),
        .verify = mirror->verification.status,
    };
    explain(mirror, &reason);
    memcpy(ret_status->reason, reason.text, sizeof(ret_status->reason));
    if (in_doubt) {
        doubt_explain(mirror, &reason);
        memcpy(ret_status->doubt, reason.text, sizeof(ret_status->doubt));
    }
    return true;
}

bool local_copy_serves(const struct volume *volume)
{
    struct mirror_status mirror;

    return mirror_status(volume, &mirror) && mirror.ready &&
           (mirror.complete & SIDE_BIT(SIDE_LOCAL)) && mirror.local_present &&
           !mirror.local_failing &&
           !((mirror.conflict || mirror.differs) && mirror.complete == BOTH_SIDES);
}
