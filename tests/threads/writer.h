/*
 * An application that outlives the daemon. Each worker reads and writes its own stripes, one
 * request at a time. The file expected.img has every acknowledged write, and every read must agree
 * with it.
 *
 * Once the file check.WORKER appears, that worker reads all its stripes, renames the file to
 * idle.WORKER, and does nothing while that exists.
 */
#pragma once

#include "agent/ublk/export.h"

/* It first repeats the writes that an earlier daemon left unanswered, as ublk does. */
void writer_start(const struct export_params *params, uint64_t size);
/* These two are for the worker itself. */
void writer_resize(unsigned worker, uint64_t size);
void writer_halt(unsigned worker);
bool writer_is_idle(void);
