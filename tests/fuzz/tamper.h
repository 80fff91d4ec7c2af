/*
 * Changes the scripted target's answers on their way to the host. For each one the input has a
 * byte of these flags, and then what they call for. Link with --wrap=queue_complete.
 */
#pragma once

#include "tests/fuzz/harness.h"
#include "tests/unit/scripted_target.h"

enum tampering {
    TAMPER_STATUS = 1,
    TAMPER_RESULT = 2,
    TAMPER_DATA = 4,
    TAMPER_CORRUPT = 8,
    TAMPER_DROP = 16,
};

/* Also resets the scripted target. */
void tamper_begin(struct input *input);
/* Runs the loops with honest answers, and requires that nothing is left on them. */
void tamper_end(void);
