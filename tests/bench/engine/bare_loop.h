/* A worker's loop without its io_uring: the same turns and the same clock, but no system call. */
#pragma once

#include <semaphore.h>

#include "fabric/base/loop.h"

struct bare_loop {
    _Alignas(64) struct loop loop;
    struct link arrivals;
    uint64_t clock_reads;
    uint64_t random;
    sem_t mail;
};

void bare_loop_init(struct bare_loop *bare);
/* Runs `task` at the start of the next turn, where a worker runs its ring's completions. */
void bare_loop_arrive(struct loop *loop, struct task *task);
/* Takes one turn, having slept first if the last one left nothing to do. */
void bare_loop_turn(struct bare_loop *bare, uint64_t *due);
