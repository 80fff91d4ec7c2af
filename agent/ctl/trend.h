/* What `top` remembers between status answers: each volume's recent p99, and each path's rate. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

#define TREND_LENGTH 240

/* All zeroes is a valid start. */
struct trend {
    json_object *status; /* the latest answer; NULL while the daemon is away */
    json_object *before;
    uint64_t time;
    uint64_t elapsed;     /* between those two */
    json_object *history; /* an array of p99s for each volume's name */
};

/* Takes over `status`. NULL, for no answer, leaves a gap in the history. */
void trend_add(struct trend *trend, json_object *status, uint64_t now);
void trend_done(struct trend *trend);

/* The last `count` p99s in microseconds, oldest first; 0 where there was no I/O or no answer. */
void trend_history(const struct trend *trend, json_object *volume, uint64_t *ret_p99, size_t count);
/*
 * Commands a second. False until the path was in two answers in a row from one daemon. `copy` is
 * NULL for one of the volume's own.
 */
bool trend_path_rate(const struct trend *trend, json_object *volume, json_object *copy,
                     json_object *path, uint64_t *ret_rate);
