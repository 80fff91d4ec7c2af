/* Acting on news of this host's links and disks at once, rather than at the next timer. */
#pragma once

#include "agent/daemon/netlink.h"
#include "agent/daemon/service.h"

struct news {
    struct site *site;
    struct monitor *monitor;
    struct timer reconnect;
    uint64_t reconnected_at;
    struct timer look;
    uint64_t looked_at;
};

/* A failure is only logged, since the timers still work. */
void news_start(struct news *news, struct site *site);
/* Also for one that is zeroed and was never started. */
void news_stop(struct news *news);

/* A path has connected: finds out in the background which interface and address it depends on. */
void news_locate(struct site *site, struct member *member);
/* A disk has become a mirror: has udev withdraw the links that name its contents. */
void news_announce_mirror(struct site *site, const char *disk);
