/* Acting on news of this host's links and disks at once, rather than at the next timer. */
#pragma once

#include "agent/daemon/netlink.h"
#include "agent/daemon/service.h"

struct hotplug {
    struct site *site;
    struct netlink netlink;
    struct timer reconnect;
    uint64_t reconnected_at;
    struct timer look;
    uint64_t looked_at;
};

/* A failure is only logged, since the timers still work. */
void hotplug_start(struct hotplug *hotplug, struct site *site);
void hotplug_stop(struct hotplug *hotplug);

/* A path has connected: finds out in the background which interface and address it depends on. */
void hotplug_locate(struct site *site, struct member *member);
/* A disk has become a mirror: has udev withdraw the links that name its contents. */
void hotplug_announce_disks(const struct service *service);
