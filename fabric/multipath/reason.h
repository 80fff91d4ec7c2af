/* Why a remote I/O failed or waits, in words. */
#pragma once

#include "fabric/base/copy.h"

struct reason_text {
    char text[128];
};

/* A word for JSON and the journal, such as "no-path". */
const char *io_reason_name(struct io_reason reason);
/* A clause, such as "the target answered: write fault (status 0x280)". */
struct reason_text io_reason_describe(struct io_reason reason);
