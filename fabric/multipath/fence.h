/*
 * The write fence: blocks that an unanswered write may still change. Every write is noted in a
 * mapped file before it is sent, so that the next process inherits what this one leaves open.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "fabric/base/extent.h"
#include "fabric/base/list.h"

#define FENCE_FILE_VERSION 1

struct fence_entry {
    struct link link;
    struct extent extent;
    bool settled; /* the remote already holds the same data, so reads may pass */
};

struct fence_image;

struct fence {
    struct fence_image *file;
    struct extent_slot *writes; /* in the file: those of this process. Each has one writer. */
    pthread_mutex_t lock;
    struct link standing;
    atomic_uint count;
    atomic_uint unsettled;
    struct extent_set expired; /* released by timer, and not yet reported */

    struct fence_entry *inherited;
    size_t inherited_count;
};

size_t fence_file_size(size_t slots);
/* See struct remote_params for the arguments. */
int fence_init(struct fence *fence, void *memory, size_t slots, const void *previous,
               size_t previous_size, bool known_quiet);
void fence_done(struct fence *fence);

/* Whether there is anything, anywhere on the disk, that could block a write or else a read. */
static inline bool fence_stands(const struct fence *fence, bool write)
{
    return atomic_load(write ? &fence->count : &fence->unsettled) > 0;
}

/* From any thread. */
bool fence_blocks(struct fence *fence, uint64_t offset, uint64_t length, bool write);
void fence_raise(struct fence *fence, struct fence_entry *entry);
void fence_lower(struct fence *fence, struct fence_entry *entry, bool by_timer);

/* The rest is for the control loop. */
uint64_t fence_hold(const struct fence *fence);
/* Remembers the longest hold, for the next process too. */
void fence_extend_hold(struct fence *fence, uint64_t hold);
void fence_release_inherited(struct fence *fence);
bool fence_is_whole(const struct fence *fence);
uint64_t fence_bytes(struct fence *fence, uint64_t disk_size);
void fence_take_expired(struct fence *fence, struct extent_set *ret_expired);
