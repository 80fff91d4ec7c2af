/* Reading the remote for the agent's own purposes, with or without a mirror. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

#define FENCED_RETRY (100 * MSEC)

struct peek {
    struct chore chore;
    struct timer retry;
    uint64_t deadline;
    struct completion completion;
};

static void finish(struct peek *peek, int error)
{
    struct completion completion = peek->completion;
    struct cause cause;

    cause_set(&cause, error, "cannot read the remote: %s; see the paths in `nvpathctl status`",
              error == -EBUSY ? "it is still fenced" : strerror(-error));
    peek->chore.volume->peeks--;
    free(peek);
    completion_run(&completion, error ? &cause : NULL);
}

static void retry(struct timer *timer)
{
    struct peek *peek = container_of(timer, struct peek, retry);
    struct volume *volume = peek->chore.volume;
    uint64_t now = loop_now(volume->params.loops->control);

    if (volume->state != VOLUME_RUNNING || now >= peek->deadline) {
        finish(peek, -EBUSY);
        return;
    }
    peek->chore.timeout = peek->deadline - now;
    chore_start(volume, &peek->chore);
}

static void read_done(struct chore *chore)
{
    struct peek *peek = container_of(chore, struct peek, chore);
    struct loop *control = chore->volume->params.loops->control;

    if (chore->error == -EBUSY)
        loop_timer_set(control, &peek->retry, loop_now(control) + FENCED_RETRY);
    else
        finish(peek, chore->error);
}

int volume_peek_remote(struct volume *volume, uint64_t offset, size_t length, void *data,
                       uint64_t timeout, mirror_done_fn *done, void *context)
{
    struct peek *peek;

    if (volume->state != VOLUME_RUNNING)
        return -ESHUTDOWN;
    peek = calloc(1, sizeof(*peek));
    if (!peek)
        return -ENOMEM;
    peek->chore = (struct chore){
        .kind = CHORE_READ,
        .side = SIDE_REMOTE,
        .extent = {offset, length},
        .timeout = timeout,
        .data = data,
        .done = read_done,
    };
    peek->deadline = time_after(loop_now(volume->params.loops->control), timeout);
    peek->completion = (struct completion){done, context};
    timer_init(&peek->retry, retry);
    volume->peeks++;
    chore_start(volume, &peek->chore);
    return 0;
}
