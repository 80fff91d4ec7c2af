/*
 * Stands in for the volume, the remote, its label and the log under a mirror manager and a latency
 * monitor, on one loop with a virtual clock. Files and disks are real, and live in a temporary
 * working directory.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/mirror/mirror.h"
#include "agent/monitor/latency/monitor.h"
#include "agent/runtime/log.h"
#include "fabric/label/label.h"

#define FAKE_REMOTE_FILE "remote"

struct fake_engine {
    struct loops loops;
    bool mirrored;
    bool has_local;
    enum outside_writes local_writes;
    bool verifying;
    bool yielding;
    bool stop_overtakes_init;
    struct store *store;
    struct metadata metadata;
    struct volume_stats stats;
    struct volume_incidents incidents;
    uint64_t demotions[SIDES];
    bool in_doubt;
    bool differs;
    bool conflict;
    enum conflict_kind conflict_kind;
    bool restored;
    bool superseded;
    bool unrecorded; /* the engine has yet to write its conclusions */
    bool unclean;    /* its stop was */
    bool failing;
    uint64_t generation;
    uint64_t least_sequence;
    bool makes_labels;         /* otherwise, the namespace's end is not blank */
    struct label_status label; /* the namespace's, so a test carries it over a restart */
    void (*label_settled)(void);
    char last_logged[CAUSE_TEXT_MAX];
    unsigned logged[LOG_EVENTS];
    unsigned crash_countdown; /* if set, the process exits after this many blocking jobs */
};

#define FAKE_CRASH_STATUS 42

extern struct fake_engine fake;

/* cmocka fixtures for the directory. */
int fake_setup(void **state);
int fake_teardown(void **state);

/* Forgets everything that a new process would not know. */
void fake_start(void);
/* Runs the loop until it is idle, with the clock moving on by `duration`. */
void fake_run(uint64_t duration);
/* Changes the complete copies, on record. */
void fake_set_complete(unsigned sides);

/* Makes a call of a JSON object's members. Its answer lasts until the next one. */
struct call *fake_call(const char *arguments);
/* Runs the loop, and checks the answer's outcome and that it contains `text`. */
json_object *fake_expect(bool ok, const char *text);

void write_file(const char *path, const char *text, uint64_t size);
