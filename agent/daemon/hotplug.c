#include "agent/daemon/hotplug.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/block/sysfs.h"
#include "agent/monitor/nic/nic.h"
#include "agent/runtime/log.h"

/* A link's carrier, addresses and routes arrive together, and RDMA's address table just after. */
#define RECONNECT_SETTLE (20 * MSEC)
/* Other interfaces may come and go all day. */
#define RECONNECT_GAP (250 * MSEC)
/* Looking at a disk can make udev reread its partitions, which is news again. */
#define LOOK_GAP (2 * SEC)

struct locating {
    struct job job;
    struct site *site;
    struct endpoint endpoint;
    struct origin origin;
};

struct announcement {
    struct job job;
    char disk[];
};

struct loss {
    unsigned interface;
    const union address *address; /* NULL for the whole link */
};

static void each_member(struct site *site,
                        void (*visit)(struct member *member, const void *context),
                        const void *context)
{
    list_each (struct service, service, &site->services) {
        each_running_storage (storage, service) {
            list_each (struct member, member, &storage->paths.members)
                visit(member, context);
        }
    }
}

static void fail_if_lost(struct member *member, const void *context)
{
    const struct loss *loss = context;
    const struct origin *origin = &member->origin;
    char why[CAUSE_TEXT_MAX], text[ADDRESS_TEXT_SIZE];

    if (!origin->interface || origin->interface != loss->interface ||
        (loss->address && !address_equal(loss->address, &origin->address)) ||
        member_status(member).state != PATH_LIVE)
        return;
    if (loss->address)
        snprintf(why, sizeof(why), "The address %s was removed from %s. Add it again.",
                 address_format(loss->address, text), origin->interface_name);
    else
        snprintf(why, sizeof(why),
                 "%s is down or has no carrier. Check its cable, the switch port and `ip link`.",
                 origin->interface_name);
    path_fail(member->path, why);
}

static void on_lost(void *context, unsigned interface, const union address *address)
{
    each_member(((struct hotplug *)context)->site, fail_if_lost,
                &(struct loss){interface, address});
}

/* A target that has refused this host would only refuse it again. */
static void reconnect_if_unreachable(struct member *member, const void *context)
{
    struct path_status status = member_status(member);

    (void)context;
    if (status.state != PATH_LIVE && status.last_failure == FAILURE_NETWORK)
        path_reconnect_now(member->path);
}

static void on_reconnect(struct timer *timer)
{
    struct hotplug *hotplug = container_of(timer, struct hotplug, reconnect);

    hotplug->reconnected_at = loop_now(hotplug->netlink.loop);
    each_member(hotplug->site, reconnect_if_unreachable, NULL);
}

static void on_network_gained(void *context)
{
    struct hotplug *hotplug = context;
    struct loop *loop = hotplug->netlink.loop;

    loop_timer_by(
        loop, &hotplug->reconnect,
        max_u64(loop_now(loop) + RECONNECT_SETTLE, hotplug->reconnected_at + RECONNECT_GAP));
}

static void on_look(struct timer *timer)
{
    struct hotplug *hotplug = container_of(timer, struct hotplug, look);

    hotplug->looked_at = loop_now(hotplug->netlink.loop);
    list_each (struct service, service, &hotplug->site->services)
        if (service_is_running(service))
            manager_look_again(service->manager);
}

static void on_disk_gained(void *context)
{
    struct hotplug *hotplug = context;

    loop_timer_by(hotplug->netlink.loop, &hotplug->look, hotplug->looked_at + LOOK_GAP);
}

void hotplug_start(struct hotplug *hotplug, struct site *site)
{
    static const struct netlink_events events = {on_lost, on_network_gained, on_disk_gained};
    int error;

    *hotplug = (struct hotplug){
        .site = site,
        .netlink = {.loop = site->fabric.loops->control, .events = &events, .context = hotplug},
    };
    timer_init(&hotplug->reconnect, on_reconnect);
    timer_init(&hotplug->look, on_look);
    error = netlink_start(&hotplug->netlink);
    if (error < 0)
        log_event(LOG_EVENT_PROBLEM, NULL, NULL,
                  "Only timers will notice a lost link. Cannot listen for link and device events: "
                  "%s. Let nvpathd use AF_NETLINK sockets.",
                  strerror(-error));
}

void hotplug_stop(struct hotplug *hotplug)
{
    timer_stop(&hotplug->reconnect);
    timer_stop(&hotplug->look);
    netlink_stop(&hotplug->netlink);
}

static void locate_work(struct job *job)
{
    struct locating *locating = container_of(job, struct locating, job);
    struct origin *origin = &locating->origin;
    struct cause ignored; /* the path is then left to its timers */

    if (nic_this_host.route(&locating->endpoint, &origin->address, origin->interface_name,
                            &ignored) == 0)
        origin->interface = if_nametoindex(origin->interface_name);
}

static void set_origin(struct member *member, const void *context)
{
    const struct locating *locating = context;

    if (endpoint_same_path(&member->config.endpoint, &locating->endpoint))
        member->origin = locating->origin;
}

/* The member that asked may be gone by now. */
static void on_located(struct task *task)
{
    struct locating *locating = container_of(task, struct locating, job.done);

    each_member(locating->site, set_origin, locating);
    free(locating);
}

void hotplug_locate(struct site *site, struct member *member)
{
    struct locating *locating = malloc(sizeof(*locating));

    member->origin.interface = 0;
    if (!locating)
        return;
    *locating = (struct locating){.site = site, .endpoint = member->config.endpoint};
    loop_offload(site->fabric.loops->control, &locating->job, locate_work, on_located);
}

static void announce_work(struct job *job)
{
    uevent_send_change(container_of(job, struct announcement, job)->disk);
}

static void on_announced(struct task *task)
{
    free(container_of(task, struct announcement, job.done));
}

static void announce(struct site *site, const char *disk)
{
    size_t size = strlen(disk) + 1;
    struct announcement *announcement = malloc(sizeof(*announcement) + size);

    if (!announcement)
        return;
    memcpy(announcement->disk, disk, size);
    loop_offload(site->fabric.loops->control, &announcement->job, announce_work, on_announced);
}

void hotplug_announce_disks(const struct service *service)
{
    if (service->config.mirror && !mirror_copy_name(service->config.mirror))
        announce(service->site, service->config.mirror);
    if (storage_is_disk(service->storage))
        announce(service->site, service->storage->config.device);
}
