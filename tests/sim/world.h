/*
 * A whole simulated installation: target, network, local disk, metadata store, daemon and
 * application. There is one at a time. A scenario creates it, turns the knobs of those parts,
 * lets time pass, and ends with world_finish(). The checks run all along.
 */
#pragma once

#include "tests/sim/local_disk.h"
#include "tests/sim/operator.h"
#include "tests/sim/report.h"
#include "tests/sim/store.h"
#include "tests/sim/target.h"
#include "tests/sim/workload.h"

/* The daemon is not started yet. */
void world_create(const struct setup *wanted);
/* Starts the daemon, and waits until every path is in service and any mirror is in sync. */
void world_start(void);
void world_destroy(void);

void world_run(uint64_t duration);
/* Returns whether `condition` came true in time. It is asked after every event. */
bool world_run_until(bool (*condition)(void), uint64_t limit);
/* The same for costlier conditions, which are asked less and less often. Fails the run otherwise.
 */
void world_await(bool (*condition)(void), uint64_t limit, const char *what);

bool world_is_serving(void);
bool world_is_down(void);
bool world_paths_are_back(void);
bool world_is_rolled_back(void);
bool world_is_in_sync(void);
/* And its journal is empty. */
bool world_label_is_settled(void);
struct path_status world_path(unsigned port);
struct remote_status world_remote(void);
struct mirror_status world_mirror(void);

/* The target loses its cache and stays down until target.down is cleared. */
void world_crash_target(void);
/* One block of one copy changes, and nvpath is not told. */
void world_spoil_block(enum side side, uint64_t block);
/* Fails unless the namespace, with its journal, has what was written. */
void world_check_remote(void);
/* Fails unless each copy that is on record as complete really is. */
void world_check_copies(void);
/*
 * For when the faults have stopped. Fails unless I/O resumes, the paths return, the copies become
 * equal and hold what was written, and an orderly stop leaves nothing behind.
 */
void world_finish(void);
