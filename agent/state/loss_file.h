/*
 * The mapped flag that says a volume's next flush must fail. It outlives the process, since the
 * application does. Both calls block.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/state/fence_file.h"

struct loss_file {
    char magic[8];
    uint64_t version;
    atomic_bool writes_lost;
};

/* It lies beside `fences`, which must be open and not yet published. */
int loss_file_open(const struct fence_file *fences, struct loss_file **ret_file,
                   struct cause *cause);
void loss_file_close(struct loss_file *file);
