/* Threads for blocking jobs. A job that finds none idle gets a new one. */
#pragma once

#include "fabric/base/loop.h"

struct helpers;

/* A thread ends once the pool could have done without it for `spare_lifetime`. */
int helpers_create(uint64_t spare_lifetime, struct helpers **ret_helpers);
/* From any thread. */
void helpers_run(struct helpers *helpers, struct job *job);
/* True once every job has ended and its `done` is posted. */
bool helpers_are_idle(struct helpers *helpers);
/* Once nothing can call helpers_run(). Does not wait for running jobs, and posts no more `done`. */
void helpers_close(struct helpers *helpers);
