/* Where log entries end up. Writing may block. */
#pragma once

#include <stdbool.h>

#include "agent/runtime/log.h"

bool log_stderr_is_journal(void);
void log_output(const struct log_entry *entry, bool journal);
