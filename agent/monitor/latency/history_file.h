/* history.bin, as docs/formats.md lays it out. */
#pragma once

#include <stddef.h>

#include "fabric/base/cause.h"
#include "policy/history.h"

#define HISTORY_VERSION 2
#define HISTORY_FILE_MAX (2 * MIB) /* more than every bucket of every period takes */

/* Free the data. */
int history_encode(const struct history *history, char **ret_data, size_t *ret_size);
/* `history` starts empty, and is left so on failure. */
int history_decode(const void *data, size_t size, struct history *history, struct cause *cause);
