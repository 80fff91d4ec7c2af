/*
 * What the application may find in each block, given what it was told.
 *
 * A write replaces those that had ended before it began: for readers once it is acknowledged, and
 * for good once it is flushed. Of overlapping writes either may win, until a read shows which did.
 * A write that failed replaces nothing, and may show until a later one replaces it.
 */
#pragma once

#include "tests/sim/medium.h"

void history_init(uint32_t blank);
void history_done(void);
/* Copies are checked up to here, even where nothing has been read or written. */
void history_cover(uint64_t size);

/* Orders beginnings and ends, even within one instant of the clock. Never 0. */
uint64_t history_tick(void);

/* A write is known by the tick at which it `began`. No read older than `oldest_read` is under way.
 */
void history_begin_write(uint64_t index, uint32_t stamp, uint64_t began, uint64_t oldest_read);

enum write_result {
    WRITE_DOUBTFUL, /* failed or abandoned; or a discard, which promises nothing */
    WRITE_ACKNOWLEDGED,
    WRITE_DURABLE,
};

void history_end_write(uint64_t index, uint64_t began, enum write_result result);
/* A fault beyond nvpath's promises has put this stamp on one copy. Either may show for a while. */
void history_spoil(uint64_t index, uint32_t stamp);
void history_check_read(uint64_t index, uint32_t stamp, uint64_t began);
void history_flushed(uint64_t began);

/* A cache lost its contents. Unflushed writes may be gone, but then no flush may vouch for them. */
void history_cache_lost(void);
/* The application was told, by a failed flush, that unflushed writes may be gone. */
void history_flush_failed(void);
/* The daemon ended, and its successor cannot know which writes were not flushed. */
void history_daemon_gone(void);

typedef uint32_t overlay_fn(const struct medium *medium, uint64_t block, uint32_t stamp,
                            bool durable);

/*
 * Fails unless a complete copy has all that was flushed, and if `current`, all acknowledged.
 * `overlay` is NULL, or gives what its journal has in a block's place.
 */
void history_check_copy(const struct medium *medium, const char *name, bool current,
                        overlay_fn *overlay);
