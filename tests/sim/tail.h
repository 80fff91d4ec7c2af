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

void tail_init(void);
void tail_done(void);

static inline bool is_in_tail(uint64_t block)
{
    return block * setup.block_size >= setup_room();
}

uint32_t tail_decode(const void *data);
void tail_encode(void *data, uint32_t stamp);

/* Where the label is, or would be made. */
uint64_t tail_label_offset(void);
/* As a new host would find it now, or after the cache was lost. Its record is empty if invalid. */
struct label_contents *tail_label_of(const struct target *node, bool durable);
/* The first node's. */
struct label_contents *tail_label(bool durable);
/* A block of the volume: the journal's, if that had it at the last tail_label_of(). */
uint32_t tail_overlay(const struct medium *medium, uint64_t block, uint32_t stamp, bool durable);
/* For scenarios: whole blocks, behind every host's back. */
void tail_read(uint64_t offset, void *data, size_t size);
void tail_write(uint64_t offset, const void *data, size_t size);
