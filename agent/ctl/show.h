/* Answers, for people. Each copes with members that are missing. */
#pragma once

#include "agent/ctl/screen.h"

#define LABEL_WIDTH 13

void show_status(struct screen *screen, json_object *answer);
void show_baseline(struct screen *screen, json_object *answer);
void show_report(struct screen *screen, json_object *answer);
void show_discovery(struct screen *screen, json_object *answer);
void show_import(struct screen *screen, json_object *answer);
void show_doctor(struct screen *screen, json_object *answer);

struct path_label {
    const char *use;
    const char *text;
    enum tone tone;
};

/* Parts that several commands share. */
/* The title, what serves, and whether the data is safe. */
void show_headlines(struct screen *screen, json_object *volume);
bool is_healthy(json_object *volume);
void show_owner(struct screen *screen, json_object *volume);
/* Its `device =`, a move, and room to grow. */
void show_storage(struct screen *screen, json_object *volume);
/* An item of `copies`, without its paths. */
void show_copy(struct screen *screen, json_object *volume, json_object *copy);
void show_fence(struct screen *screen, json_object *storage, const char *name);
void show_copying(struct screen *screen, json_object *volume);
void show_load(struct screen *screen, json_object *volume);
void show_latency(struct screen *screen, json_object *volume);
struct path_label path_label(json_object *path);
/* To follow the remote's figure for this member of `classes`; empty if the mirror has none. */
struct phrase mirror_p99_phrase(json_object *volume, json_object *class);
struct phrase path_latency_phrase(json_object *path);
void show_rollback(struct screen *screen, json_object *volume);
struct phrase copy_phrase(json_object *mirror);
struct phrase move_phrase(json_object *volume);
struct phrase doubt_phrase(json_object *doubt, const char *lead);
struct phrase verify_phrase(json_object *volume);
struct phrase last_verify_phrase(json_object *last);
void show_classes(struct screen *screen, json_object *answer);
/* A member in nanoseconds, as a length of time. */
struct phrase span_member(json_object *object, const char *name);
/* A member in nanoseconds, or "-". */
struct phrase latency_member(json_object *object, const char *name);
