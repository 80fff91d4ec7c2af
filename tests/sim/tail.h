/*
 * The namespace beyond the room for the volume's data, where a label lies. Its blocks hold any
 * bytes: each content gets a stamp, so that they are cached, lost and delayed just as the data's
 * are.
 */
#pragma once

#include "fabric/label/format.h"
#include "tests/sim/medium.h"
#include "tests/sim/setup.h"

struct target;

#define TAIL_GROWTHS 2

void tail_init(void);
void tail_done(void);

static inline bool is_in_tail(uint64_t block)
{
    return block * setup.block_size >= setup_room();
}

uint32_t tail_decode(const void *data);
void tail_encode(void *data, uint32_t stamp);

/* A label may now be at its end, too. At most TAIL_GROWTHS times. */
void tail_grown(const struct target *node);

/* Where the label is made. */
uint64_t tail_label_offset(void);
/* The last place at or before `offset` that a label may have, or 0. */
uint64_t tail_place_of(const struct target *node, uint64_t offset);
/* How many of those places have one that counts. */
unsigned tail_label_count(const struct target *node, bool durable);
/* As a new host would find it now, or after the cache was lost. Its record is empty if invalid. */
struct label_contents *tail_label_of(const struct target *node, bool durable);
/* The first node's. */
struct label_contents *tail_label(bool durable);
/* A block of the volume: the journal's, if that had it at the last tail_label_of(). */
uint32_t tail_overlay(const struct medium *medium, uint64_t block, uint32_t stamp, bool durable);
/* For scenarios: whole blocks, behind every host's back. */
void tail_read(uint64_t offset, void *data, size_t size);
void tail_write(uint64_t offset, const void *data, size_t size);
