/* Lets one thread end another's blocking system call, with EINTR. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

/* Starts as zeroes. */
struct interruptible {
    _Atomic pid_t thread;
};

/* Around the call, on a thread that otherwise blocks signals. Both keep errno. */
void interruptible_begin(struct interruptible *call);
void interruptible_end(struct interruptible *call);
/* It misses a call that has not blocked yet, so repeat it. */
void interrupt(struct interruptible *call);
