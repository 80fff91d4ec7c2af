/* A worker's loop without its io_uring: the same turns and the same clock, but no system call. */
#pragma once

#include <semaphore.h>

#include "fabric/base/loop.h"

struct bare_loop {
    _Alignas(64) struct loop loop;
    struct link *arrivals; /* tasks, chained by `next` alone */
    struct loop_ops ops;
    uint64_t cpu_epoch;
    uint64_t clock_reads;
    uint64_t random;
    sem_t mail;
};

void bare_loop_init(struct bare_loop *bare);
/* From now on its clock stands while its thread does, so a busy machine makes no path look late. */
void bare_loop_use_cpu_clock(struct bare_loop *bare);
void bare_loop_sleep(struct bare_loop *bare, uint64_t due);

/* Runs `task` at the start of the next turn, where a worker runs its ring's completions. */
static inline void bare_loop_arrive(struct loop *loop, struct task *task)
{
    struct bare_loop *bare = container_of(loop, struct bare_loop, loop);

    if (list_linked(&task->link))
        return;
    task->link.next = bare->arrivals;
    bare->arrivals = &task->link;
}

/* Takes one turn, having slept first if the last one left nothing to do. */
static inline void bare_loop_turn(struct bare_loop *bare, uint64_t *due)
{
    struct link *batch = bare->arrivals;

    if (!batch && *due)
        bare_loop_sleep(bare, *due);
    bare->arrivals = NULL;
    while (batch) {
        struct task *task = container_of(batch, struct task, link);

        batch = batch->next;
        task->link.next = &task->link;
        task->run(task);
    }
    *due = loop_turn(&bare->loop);
}
