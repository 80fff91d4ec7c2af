/* Why an association ends. */
#pragma once

#include "fabric/nvme/controller.h"

struct failure {
    enum failure_kind kind;
    struct cause cause;
};

/* Returns the negative errno that goes with `kind`. */
int failure_set(struct failure *failure, enum failure_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
