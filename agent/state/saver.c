#include "agent/state/saver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/runtime/log.h"
#include "agent/runtime/saved_file.h"

struct waiter {
    struct link link;
    saved_fn *done;
    void *context;
};

/* Contents to save, and all who wait for them or for earlier ones that they replaced. */
struct batch {
    bool wanted;
    void *data; /* NULL if there was no memory for it */
    size_t size;
    struct link waiters;
};

struct saver {
    struct loop *control;
    struct job job;
    struct batch writing;
    struct batch next;
    struct cause cause;
    struct task *closed; /* set once it is closing */
    char path[];
};

struct saver *saver_create(struct loop *control, const char *path)
{
    size_t size = strlen(path) + 1;
    struct saver *saver = calloc(1, sizeof(*saver) + size);

    if (!saver)
        return NULL;
    saver->control = control;
    list_init(&saver->next.waiters);
    memcpy(saver->path, path, size);
    return saver;
}

static void write_batch(struct job *job)
{
    struct saver *saver = container_of(job, struct saver, job);

    saver->cause.error = 0;
    if (saver->writing.data)
        file_replace(saver->path, saver->writing.data, saver->writing.size, &saver->cause);
    else
        cause_set(&saver->cause, -ENOMEM, "cannot save %s: out of memory", saver->path);
}

static void batch_written(struct task *task);

static void advance(struct saver *saver)
{
    if (saver->writing.wanted)
        return;
    if (saver->next.wanted) {
        saver->writing = saver->next;
        list_take_all(&saver->writing.waiters, &saver->next.waiters);
        saver->next.wanted = false;
        saver->next.data = NULL;
        loop_offload(saver->control, &saver->job, write_batch, batch_written);
    } else if (saver->closed) {
        loop_post(saver->control, saver->closed);
        free(saver);
    }
}

static void batch_written(struct task *task)
{
    struct saver *saver = container_of(task, struct saver, job.done);

    if (saver->cause.error)
        log_event(LOG_EVENT_STATE_UNWRITABLE, NULL, NULL, "%s", saver->cause.text);
    list_each_safe (struct waiter, waiter, &saver->writing.waiters) {
        waiter->done(waiter->context, saver->cause.error ? &saver->cause : NULL);
        free(waiter);
    }
    free(saver->writing.data);
    saver->writing.wanted = false;
    advance(saver);
}

void saver_save(struct saver *saver, void *data, size_t size, saved_fn *done, void *context)
{
    struct waiter *waiter = done ? malloc(sizeof(*waiter)) : NULL;
    struct cause cause;

    free(saver->next.data);
    saver->next.wanted = true;
    saver->next.data = data;
    saver->next.size = size;
    if (waiter) {
        *waiter = (struct waiter){.done = done, .context = context};
        list_append(&saver->next.waiters, &waiter->link);
    }
    advance(saver);
    if (done && !waiter) {
        cause_set(&cause, -ENOMEM, "cannot confirm that a file was saved: out of memory");
        done(context, &cause);
    }
}

void saver_save_json(struct saver *saver, json_object *object, int version, saved_fn *done,
                     void *context)
{
    json_object *stamp = json_object_new_int(version);
    const char *text = NULL;
    char *line = NULL;
    size_t size = 0;

    if (object && stamp && json_object_object_add(object, "version", stamp) == 0)
        text = json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY |
                                                          JSON_C_TO_STRING_SPACED |
                                                          JSON_C_TO_STRING_NOSLASHESCAPE);
    else
        json_object_put(stamp);
    if (text) {
        size = strlen(text) + 1;
        line = malloc(size); /* at once, where asprintf() would grow it in steps */
    }
    if (line)
        *(char *)mempcpy(line, text, size - 1) = '\n';
    json_object_put(object);
    saver_save(saver, line, size, done, context);
}

void saver_close(struct saver *saver, struct task *closed)
{
    saver->closed = closed;
    advance(saver);
}
