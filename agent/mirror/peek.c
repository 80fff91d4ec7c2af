/* Reading a namespace for the agent's own purposes, with or without a mirror. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

#define BUSY_RETRY (100 * MSEC)

struct peek {
    struct background_io bg_io;
    struct timer retry;
    uint64_t deadline;
    struct completion completion;
};

static void finish(struct peek *peek, int error)
{
    struct completion completion = peek->completion;
    struct cause cause;

    cause_set(&cause, error, "cannot read the %s: %s; see the paths in `nvpathctl status`",
              peek->bg_io.side == SIDE_REMOTE ? "remote" : "second namespace",
              error == -EBUSY ? "it is still fenced" : strerror(-error));
    peek->bg_io.volume->peeks--;
    if (!peek->bg_io.volume->mirror)
        volume_set_copy(peek->bg_io.volume, SIDE_LOCAL, NULL);
    free(peek);
    completion_run(&completion, error ? &cause : NULL);
}

static void retry(struct timer *timer)
{
    struct peek *peek = container_of(timer, struct peek, retry);
    struct volume *volume = peek->bg_io.volume;
    uint64_t now = loop_now(control_of(volume));

    if (volume->state != VOLUME_RUNNING || now >= peek->deadline) {
        finish(peek, -EBUSY);
        return;
    }
    peek->bg_io.timeout = peek->deadline - now;
    bg_io_start(volume, &peek->bg_io);
}

static void read_done(struct background_io *bg_io)
{
    struct peek *peek = container_of(bg_io, struct peek, bg_io);
    struct loop *control = control_of(bg_io->volume);

    if (bg_io->error == -EBUSY)
        loop_timer_set(control, &peek->retry, loop_now(control) + BUSY_RETRY);
    else
        finish(peek, bg_io->error);
}

int volume_peek(struct volume *volume, struct copy *copy, struct extent extent, void *data,
                uint64_t timeout, mirror_done_fn *done, void *context)
{
    struct peek *peek;

    if (volume->state != VOLUME_RUNNING)
        return -ESHUTDOWN;
    peek = calloc(1, sizeof(*peek));
    if (!peek)
        return -ENOMEM;
    if (copy) {
        assert(!volume->mirror);
        volume_set_copy(volume, SIDE_LOCAL, copy);
    }
    peek->bg_io = (struct background_io){
        .kind = BG_IO_READ,
        .side = copy ? SIDE_LOCAL : SIDE_REMOTE,
        .extent = extent,
        .timeout = timeout,
        .data = data,
        .done = read_done,
    };
    peek->deadline = time_after(loop_now(control_of(volume)), timeout);
    peek->completion = (struct completion){done, context};
    timer_init(&peek->retry, retry);
    volume->peeks++;
    bg_io_start(volume, &peek->bg_io);
    return 0;
}
