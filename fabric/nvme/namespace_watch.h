/* Follows one namespace through one controller: its identity, size and ANA state. Control loop. */
#pragma once

#include "fabric/nvme/aen.h"

enum scan_state {
    SCAN_NOT_STARTED,
    SCAN_IDLE,
    SCAN_READING,
    SCAN_OUTDATED, /* reading, and asked to read again */
    SCAN_STOPPED,
};

/* Starts as zeroes. */
struct namespace_watch {
    struct admin *admin;
    /* After each scan, with all but the count of queues. Runs inside a command's `done`. */
    void (*updated)(struct namespace_watch *watch, struct controller_info *info);

    enum scan_state state;
    struct aen aen;
    struct admin_request request;
    struct timer next_scan;
    uint64_t timeout;        /* of each command */
    uint64_t last_scan;      /* when it ended */
    bool change_log_unread;  /* the controller reports no further change until it is read */
    bool long_ana_log;       /* with room for namespaces */
    bool changed_in_scan;    /* so its commands may have described two different disks */
    unsigned wasted_scans;   /* in a row */
    uint64_t changing_since; /* in ANA_CHANGE; or 0 */
    struct identified_namespace namespace;
};

void namespace_watch_start(struct namespace_watch *watch, struct admin *admin,
                           void (*updated)(struct namespace_watch *watch,
                                           struct controller_info *info));
void namespace_watch_refresh(struct namespace_watch *watch);
/* `updated` does not run again. */
void namespace_watch_stop(struct namespace_watch *watch);
