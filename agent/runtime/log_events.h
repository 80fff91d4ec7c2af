/* What identifies each event to the journal and to alerting. */
#pragma once

#include "agent/runtime/log.h"

struct log_event_info {
    const char *name;
    int priority; /* as in syslog */
    const char *message_id;
};

const struct log_event_info *log_event_info(enum log_event event);
