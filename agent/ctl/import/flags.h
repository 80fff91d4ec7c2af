#pragma once

#include "agent/ctl/import/internal.h"
#include "agent/ctl/import/shell.h"

/* Imports the flags of one `nvme connect`, `nvme connect-all` or line of discovery.conf. */
void import_flags(struct import *import, const char *place, bool discovery,
                  const struct shell_word *words, size_t count);
