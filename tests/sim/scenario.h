/* For scripted scenarios: cmocka tests that each create a world. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/sim/world.h"

/* SIM_TRACE=1 in the environment prints the trace, and SIM_ONLY=pattern selects scenarios. */
#define scenario(test) cmocka_unit_test_setup_teardown(test, scenario_setup, scenario_teardown)

void scenario_select(void);
int scenario_setup(void **state);
int scenario_teardown(void **state);

/* Creates the world and starts its daemon. */
void scenario_start(struct setup made);
/* Endless 4 KiB requests all over the disk, 70% of them reads, at about this rate. */
void scenario_load(unsigned per_second);
/* For a copy that is stuck for good: under load, every request must still fail in time. */
void scenario_expect_timely_errors(uint64_t limit);
/* Enough requests of every size for a late one to be retried early. */
void scenario_warm_up(void);
/* Stops the load, and waits for the last answer. */
void scenario_rest(void);
/* Writes the whole range, then rests. */
void scenario_write(uint64_t offset, uint64_t length);
/* Changes a block of the remote alone, and asks for the comparison that follows a fence. */
void scenario_land_late_write(uint64_t offset);
bool scenario_copies_agree_at(uint64_t offset);
/* Since local_disk.flushes was zeroed. */
bool scenario_local_flush_has_begun(void);
/* Only starts the repair. `failed` is set when it ends. */
void scenario_repair_from(enum side source, bool *failed);
