/* A volume's latency monitor over the fake engine. Its files are in the scratch folder. */
#pragma once

#include "agent/monitor/latency/monitor.h"

#define MONITORED_FILES                                                                            \
    {                                                                                              \
        "baseline.json", "decisions.json", "history.bin"                                           \
    }

/* Loads whichever of its files are there. */
void monitored_start(void);
/* One second of reads at this latency. */
void monitored_load(uint64_t latency);
/* Hands a request to its handler, and requires exactly one well-formed answer. */
void monitored_ask(const char *request, size_t size);
/* Requires that the status can be shown, and leaves no file behind. */
void monitored_stop(void);
