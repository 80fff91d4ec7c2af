/* Where log entries end up. Writing may block. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "agent/runtime/log.h"

#define LOG_NAME_SIZE 192
#define LOG_TEXT_SIZE 1536

/* The strings are already escaped, and empty if absent. */
struct log_entry {
    enum log_event event;
    struct timespec time;
    unsigned suppressed; /* earlier repeats that this one stands for */
    char volume[LOG_NAME_SIZE];
    char path[LOG_NAME_SIZE];
    char text[LOG_TEXT_SIZE];
};

bool log_stderr_is_journal(void);
void log_output(const struct log_entry *entry, bool journal);
