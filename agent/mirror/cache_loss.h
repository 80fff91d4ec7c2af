/*
 * What a volume does about a copy that may have lost unflushed writes. A copy says so itself, or
 * fails a flush. From then on it is *doubted*: it is not read, and no flush relies on it. That ends
 * in one of two ways. If the other copy is complete, a demotion on record makes the loss good.
 * Otherwise the application's next flush fails.
 */
#pragma once

#include "agent/mirror/metadata.h"
#include "fabric/base/copy.h"

struct mirror;
struct transfer;
struct volume;

struct cache_loss {
    atomic_uint doubted;          /* SIDE_BITs, while there is a mirror */
    atomic_uint count;            /* of losses that no copy made good */
    atomic_bool *unreported;      /* the next flush fails */
    _Atomic uint64_t reported_at; /* when one last did */
};

/* On the workers. */

/* The complete copies whose answer to a read cannot be older than an acknowledged write. */
unsigned cache_loss_readable(const struct transfer *transfer);
/* Whether the loss of one of these copies is neither made good nor left to a flush yet. */
bool cache_loss_is_open(const struct transfer *transfer, unsigned sides);
void cache_loss_note_failed_flush(struct transfer *transfer, enum side side);
/* Before a change is sent, and before it is acknowledged. */
void cache_loss_begin_change(struct transfer *transfer);
void cache_loss_end_change(struct transfer *transfer);
/* For a flush that every complete copy has done: whether it must fail all the same. */
bool cache_loss_fails_flush(const struct transfer *transfer, uint64_t now);

/* On the control loop. */

/* The copy says that it may have lost its cache. */
void cache_loss_hear(struct volume *volume, enum side side);
/* A stop could not flush it. */
void cache_loss_note_unflushed(struct volume *volume, enum side side);
/* Whether the copy may have lost its cache without having noticed yet. */
bool cache_loss_is_possible(const struct volume *volume, enum side side);
void cache_loss_step(struct mirror *mirror);
