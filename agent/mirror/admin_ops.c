/* The operator's commands that change what the metadata says. */
#include <errno.h>
#include <string.h>

#include "agent/mirror/regions.h"

#define QUIET_TIMEOUT (10 * SEC)
#define QUIET_POLL (10 * MSEC)

static int check_open(const struct volume *volume, struct cause *cause)
{
    if (volume->state != VOLUME_RUNNING)
        return cause_set(cause, -ESHUTDOWN, "the volume is stopping");
    if (!volume->mirror)
        return cause_set(cause, -ENOENT, "the volume has no mirror; see `nvpathctl mirror init`");
    if (volume->mirror->labels.moved)
        return cause_set(cause, -EBUSY, "the volume is finishing a move");
    if (volume->mirror->admin_op.kind != ADMIN_OP_NONE)
        return cause_set(cause, -EBUSY, "another mirror command is under way; try again");
    return 0;
}

int admin_ops_check_serving(const struct volume *volume, struct cause *cause)
{
    struct mirror_status status;
    int error = check_open(volume, cause);

    if (error || (volume->mirror->ready && !volume->mirror->saved.retired))
        return error;
    mirror_status(volume, &status);
    return cause_set(cause, -EAGAIN, "%s", status.reason);
}

void admin_ops_place(struct mirror *mirror, enum admin_op_kind kind, enum side side,
                     mirror_done_fn *done, void *context)
{
    mirror->admin_op = (struct admin_op){
        .kind = kind,
        .side = side,
        .deadline = loop_now(mirror->loop) + QUIET_TIMEOUT,
        .commit_failures = mirror->link.commit_failures,
        .completion = {done, context},
    };
    mirror->commit_at = 0;
    mirror_poke(mirror);
}

static void finish(struct mirror *mirror, const struct cause *cause)
{
    mirror->admin_op.kind = ADMIN_OP_NONE;
    mirror_poke(mirror);
    completion_run(&mirror->admin_op.completion, cause);
}

static const struct cause *commit_failure(const struct mirror *mirror, struct cause *cause)
{
    int error = mirror->commit_error ? mirror->commit_error : -EIO;

    cause_set(cause, error, "cannot write the mirror's metadata: %s; check the disk that holds it",
              strerror(-error));
    return cause;
}

int mirror_init(struct volume *volume, struct copy *local, struct store *store,
                const struct mirror_binding *binding, enum side source, mirror_done_fn *done,
                void *context, struct cause *cause)
{
    struct metadata metadata = {
        .binding = *binding,
        .complete = SIDE_BIT(source),
        .initialising = true,
    };
    int error = mirror_create(volume, local, store, &metadata, cause);

    if (error)
        return error;
    volume->mirror->link.reads_show_medium = true;
    intent_mark_missed(volume->mirror, (struct extent){0, binding->size});
    recovery_take_local(volume->mirror, OUTSIDE_WRITES_NONE);
    admin_ops_place(volume->mirror, ADMIN_OP_INIT, source, done, context);
    volume->mirror->admin_op.staged = true;
    return 0;
}

int mirror_accept(struct volume *volume, enum side side, mirror_done_fn *done, void *context,
                  struct cause *cause)
{
    int error = check_open(volume, cause);

    if (error)
        return error;
    if (volume->mirror->saved.retired)
        return cause_set(cause, -ENOENT, "the mirror has been retired");
    if (!mirror_has(volume->mirror, side))
        return cause_set(cause, -ENODEV, "the %s is missing; put it back first",
                         mirror_medium(volume->mirror).text);
    admin_ops_place(volume->mirror, ADMIN_OP_ACCEPT, side, done, context);
    return 0;
}

/* A disk that is gone, failing or known to be wrong settles nothing, and must be replaceable. */
static int check_settled(const struct mirror *mirror, struct cause *cause)
{
    struct cause doubt;

    if (!doubt_exists(mirror) || mirror->saved.retired || !mirror_has(mirror, SIDE_LOCAL) ||
        mirror->local_failing || mirror->wanted.changed || mirror->wanted.conflict)
        return 0;
    doubt_explain(mirror, &doubt);
    return cause_set(cause, -EBUSY, "the remote copy is %.400s%s", doubt.text,
                     doubt_has_differences(mirror) ? "" : "; wait until it is in sync");
}

int mirror_retire(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;
    int error = check_open(volume, cause);

    if (!error && !mirror->saved.retired)
        error = admin_ops_check_serving(volume, cause);
    if (error)
        return error;
    if (!(mirror->saved.complete & mirror->wanted.complete & SIDE_BIT(SIDE_REMOTE)))
        return cause_set(cause, -EBUSY, "the remote copy is not complete; %s",
                         mirror->saved.rolled_back ? "roll forward and wait until it is in sync"
                                                   : "wait until it is in sync");
    if (check_settled(mirror, cause) < 0)
        return cause->error;
    admin_ops_place(mirror, ADMIN_OP_RETIRE, SIDE_REMOTE, done, context);
    return 0;
}

int mirror_rollforward(struct volume *volume, mirror_done_fn *done, void *context,
                       struct cause *cause)
{
    int error = admin_ops_check_serving(volume, cause);

    if (error)
        return error;
    if (!volume->mirror->saved.rolled_back && !volume->mirror->rollback.done)
        return cause_set(cause, -EALREADY, "the volume is not rolled back");
    admin_ops_place(volume->mirror, ADMIN_OP_ROLLFORWARD, SIDE_REMOTE, done, context);
    return 0;
}

static int check_local_copy(const struct mirror *mirror, struct cause *cause)
{
    struct cause doubt;

    if (!mirror_has(mirror, SIDE_LOCAL))
        return cause_set(cause, -ENODEV, "the %s is missing", mirror_medium(mirror).text);
    if (mirror->local_failing)
        return cause_set(cause, -EIO, "%s", mirror->local_trouble.text);
    if (mirror->commit_error)
        return commit_failure(mirror, cause)->error;
    if (mirror->wanted.conflict) {
        conflict_explain(mirror, cause);
        return cause->error = -EBADE;
    }
    if (mirror->wanted.complete == SIDE_BIT(SIDE_LOCAL))
        return 0;
    if (!mirror->wanted.changed &&
        (doubt_has_differences(mirror) || mirror->wanted.doubt.compare_first)) {
        doubt_explain(mirror, &doubt);
        return cause_set(cause, -ESTALE, "the %s copy is %.400s",
                         mirror_side_name(mirror, SIDE_LOCAL), doubt.text);
    }
    if (mirror->wanted.complete == BOTH_SIDES)
        return 0;
    if (mirror->wanted.changed & SIDE_BIT(SIDE_LOCAL))
        return cause_set(cause, -ESTALE, "the %s copy was changed while nvpath was stopped",
                         mirror_side_name(mirror, SIDE_LOCAL));
    if (mirror->wanted.initialising)
        return cause_set(cause, -EAGAIN, "the first copy to the %s is not finished",
                         mirror_medium(mirror).text);
    if (mirror->resync.needs_probe && mirror->trouble.error)
        return cause_set(cause, -EIO, "%s, and is not catching up", mirror->trouble.text);
    return 0;
}

int mirror_check_rollback(const struct volume *volume, struct cause *cause)
{
    int error = admin_ops_check_serving(volume, cause);

    if (error)
        return error;
    if (volume->mirror->saved.rolled_back)
        return cause_set(cause, -EALREADY, "the volume is already rolled back");
    if (volume->mirror->rollback.done)
        return cause_set(cause, -EINPROGRESS, "a rollback is under way");
    return check_local_copy(volume->mirror, cause);
}

int mirror_rollback(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;
    int error = mirror_check_rollback(volume, cause);

    if (error)
        return error;
    mirror->rollback = (struct completion){done, context};
    mirror->resync.promote_at = 0;
    mirror->resync.resume_at = 0;
    mirror_poke(mirror);
    return 0;
}

static void rollback_step(struct mirror *mirror)
{
    struct cause cause;

    if (mirror->saved.rolled_back) {
        mirror->remote_faulted = false;
        mirror_publish(mirror);
        volume_tell(mirror->volume, VOLUME_ROLLED_BACK, "the %s copy serves alone",
                    mirror_side_name(mirror, SIDE_LOCAL));
        completion_run(&mirror->rollback, NULL);
    } else if (mirror->wanted.rolled_back && !labels_yield_to_accept(mirror)) {
        return;
    } else if (check_local_copy(mirror, &cause) < 0) {
        completion_run(&mirror->rollback, &cause);
    } else if (mirror->admin_op.kind != ADMIN_OP_NONE) {
        cause_set(&cause, -ECANCELED, "another command called the rollback off");
        completion_run(&mirror->rollback, &cause);
    } else if ((mirror->saved.complete & SIDE_BIT(SIDE_LOCAL)) && commit_is_current(mirror)) {
        mirror_demote(mirror, SIDE_REMOTE, NULL);
        mirror->wanted.rolled_back = true;
    }
}

static bool is_quiet(const struct mirror *mirror)
{
    return mirror->resync.state == SYNC_IDLE && mirror->resync.copies_running == 0 &&
           !mirror->resync.repair.bg_io.running && !mirror->checkpoint.running &&
           !mirror->verification.bg_io.running && !mirror->verification.recheck.running &&
           !mirror->comparison.bg_io.running && VOLUME_COUNT(mirror->volume, trailers) == 0;
}

/* Returns whether the operation is now in `wanted`. */
static bool stage(struct mirror *mirror, struct cause *cause)
{
    struct metadata *wanted = &mirror->wanted;
    enum side side = mirror->admin_op.side;

    if (mirror->committing || mirror->map_busy || mirror->resync.state == SYNC_COMMITTING ||
        mirror->rollback.done)
        return false;
    if (mirror->admin_op.kind == ADMIN_OP_ROLLFORWARD) {
        wanted->rolled_back = false;
    } else if (mirror->admin_op.kind == ADMIN_OP_RETIRE) {
        if (!(wanted->complete & mirror->saved.complete & SIDE_BIT(SIDE_REMOTE))) {
            cause_set(cause, -EBUSY, "the remote copy has just been demoted");
            return false;
        }
        if (check_settled(mirror, cause) < 0)
            return false;
        mirror_demote(mirror, SIDE_LOCAL, NULL);
        wanted->retired = true;
    } else {
        /* No copy in the old direction may still be on its way. */
        if (!is_quiet(mirror))
            return false;
        mirror->trouble.error = 0;
        mirror->before_accept = *wanted;
        mirror->accepting = true;
        wanted->complete = SIDE_BIT(side);
        wanted->rolled_back = wanted->rolled_back && side == SIDE_LOCAL;
        wanted->fingerprinted = 0;
        wanted->changed = 0;
        wanted->conflict = false;
        wanted->conflict_kind = CONFLICT_RESERVED;
        wanted->accepted = true;
        doubt_forget(mirror);
        /* The dirty map follows once this is on record: it could not be taken back. */
        mirror->link.tracking->flags &= ~(uint64_t)TRACKING_EXACT;
        regions_set(mirror, wanted->intent, (struct extent){0, wanted->binding.size}, true);
    }
    mirror->must_commit = true;
    mirror->admin_op.commit_failures = mirror->link.commit_failures;
    return true;
}

static void tell_workers(struct each_worker *call, unsigned worker)
{
    struct mirror *mirror = container_of(call, struct mirror, each_worker);

    volume_channel_abort_bg_ios(&mirror->volume->channels[worker], true);
}

static void workers_told(struct each_worker *call)
{
    struct mirror *mirror = container_of(call, struct mirror, each_worker);

    mirror->release = RELEASE_WAITING;
    mirror_poke(mirror);
}

static void start_release(struct mirror *mirror)
{
    mirror->release = RELEASE_ASKING;
    verify_abandon(mirror, "the mirror was retired");
    grow_abandon(mirror, "the mirror was retired");
    for_each_worker(&mirror->each_worker, mirror->volume->params.loops, tell_workers, workers_told);
}

bool admin_ops_release(struct mirror *mirror)
{
    struct completion completion = mirror->admin_op.completion;
    struct cause cause;
    bool failed = !mirror->saved.retired;

    if (mirror->release == RELEASE_NOT)
        start_release(mirror);
    if (mirror->release != RELEASE_WAITING)
        return false;
    if (mirror->volume->mirror_bg_ios > 0 || VOLUME_COUNT(mirror->volume, mirror_users) > 0) {
        if (mirror->admin_op.kind == ADMIN_OP_NONE)
            return false;
        mirror_reached(mirror, loop_now(mirror->loop) + QUIET_POLL);
        if (loop_now(mirror->loop) >= mirror->admin_op.deadline) {
            cause_set(&cause, -EBUSY,
                      "the mirror is retired, but its disk has not answered some I/O and cannot "
                      "be let go; repeat the command once it has");
            finish(mirror, &cause);
        }
        return false;
    }
    /* Only a command may take the mirror away: its owner has a disk to close afterwards. */
    if (mirror->admin_op.kind == ADMIN_OP_NONE)
        return false;
    if (failed)
        commit_failure(mirror, &cause);
    mirror_free(mirror);
    completion_run(&completion, failed ? &cause : NULL);
    return true;
}

static void admin_op_recorded(struct mirror *mirror)
{
    if (mirror->admin_op.kind == ADMIN_OP_ACCEPT) {
        mirror->remote_faulted = false;
        mirror_publish(mirror);
        mirror->link.conflict = mirror->conflict_noted;
    } else if (mirror->admin_op.kind == ADMIN_OP_ROLLFORWARD) {
        mirror->resync.resume_at = 0;
        volume_tell(mirror->volume, VOLUME_ROLLED_FORWARD,
                    "the remote copy is catching up, and serves again once it has");
    }
    finish(mirror, NULL);
}

void admin_ops_end_accept(struct mirror *mirror, bool recorded)
{
    const struct metadata *before = &mirror->before_accept;
    struct metadata *wanted = &mirror->wanted;

    mirror->accepting = false;
    if (recorded) {
        intent_spoil(mirror);
        recheck_forget(mirror);
        mirror->recovery.due = false;
        if (mirror->ready)
            recovery_note_serving(mirror);
        return;
    }
    wanted->fingerprinted = before->fingerprinted;
    wanted->changed = before->changed;
    wanted->conflict = before->conflict;
    wanted->conflict_kind = before->conflict_kind;
    wanted->doubt = before->doubt;
    memcpy(wanted->intent, before->intent, sizeof(wanted->intent));
}

static void admin_op_step(struct mirror *mirror)
{
    struct admin_op *admin_op = &mirror->admin_op;
    struct cause cause = {0};

    if (admin_op->kind == ADMIN_OP_MOVE) {
        if (move_is_recorded(mirror))
            finish(mirror, NULL);
    } else if (!admin_op->staged) {
        admin_op->staged = stage(mirror, &cause);
        if (admin_op->staged)
            return;
        if (loop_now(mirror->loop) >= admin_op->deadline)
            cause_set(&cause, -EBUSY, "a copy still has I/O that it does not answer; try again");
        if (cause.error)
            finish(mirror, &cause);
        else
            mirror_reached(mirror, loop_now(mirror->loop) + QUIET_POLL);
    } else if (mirror->link.commit_failures != admin_op->commit_failures) {
        if (admin_op->kind == ADMIN_OP_INIT)
            start_release(mirror);
        else
            finish(mirror, commit_failure(mirror, &cause));
    } else if (commit_is_current(mirror) && admin_op->kind != ADMIN_OP_RETIRE) {
        admin_op_recorded(mirror);
    } else if (admin_op->kind == ADMIN_OP_ROLLFORWARD && labels_are_overdue(mirror)) {
        /* It must not keep `mirror accept` out. */
        cause_set(&cause, -ETIMEDOUT,
                  "the label of the %s cannot be written; the remote copy catches up once it can",
                  mirror_medium(mirror).text);
        finish(mirror, &cause);
    }
}

void admin_ops_step(struct mirror *mirror)
{
    if (mirror->rollback.done)
        rollback_step(mirror);
    if (mirror->admin_op.kind != ADMIN_OP_NONE && mirror->release == RELEASE_NOT)
        admin_op_step(mirror);
}

void admin_ops_abandon(struct mirror *mirror)
{
    struct cause cause;

    cause_set(&cause, -ESHUTDOWN, "the volume is stopping; see its status after the next start");
    completion_run(&mirror->rollback, &cause);
    verify_abandon(mirror, "the volume is stopping");
    grow_abandon(mirror, "the volume is stopping");
    finish(mirror, &cause);
}
