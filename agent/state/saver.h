/* Saves one file of state from the control loop without blocking it. Saves happen in order. */
#pragma once

#include <json-c/json.h>

#include "fabric/base/cause.h"
#include "fabric/base/loop.h"

struct saver;

/* `cause` is NULL once these contents, or later ones, are durable. */
typedef void saved_fn(void *context, const struct cause *cause);

struct saver *saver_create(struct loop *control, const char *path);
/* Takes `data`, for free(). `done` may be NULL; a failure is logged either way. */
void saver_save(struct saver *saver, void *data, size_t size, saved_fn *done, void *context);
/* Takes `object`, and stamps it with `version`. */
void saver_save_json(struct saver *saver, json_object *object, int version, saved_fn *done,
                     void *context);
/* Finishes what is queued, frees the saver, then posts `closed` to the control loop. */
void saver_close(struct saver *saver, struct task *closed);
