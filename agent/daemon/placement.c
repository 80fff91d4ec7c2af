#include "agent/daemon/placement.h"

#include <string.h>

#include "agent/monitor/nic/numa.h"
#include "agent/monitor/nic/watch.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

static void move_near(struct placement *placement, const cpu_set_t *near, const char *remark)
{
    const char *anchor = placement->follows_nics ? "its NICs" : "`cpus`";
    cpu_set_t cpus;
    bool fits;
    int error;

    if (CPU_COUNT(near) == 0 || CPU_EQUAL(near, &placement->near))
        return;
    placement->near = *near;
    fits = numa_choose(near, &placement->allowed, placement->workers, &cpus);
    if (!fits && placement->follows_nics)
        log_event(LOG_EVENT_NOTE, NULL, NULL,
                  "nvpathd is not kept next to its NICs: it may use fewer of CPUs %s than it has "
                  "workers. Lower `workers`, or widen CPUAffinity= and AllowedCPUs= in the unit.",
                  cpus_phrase(near).text);
    if (CPU_EQUAL(&cpus, &placement->chosen))
        return;
    error = threads_confine(&cpus);
    if (error < 0) {
        log_event(LOG_EVENT_NOTE, NULL, NULL,
                  "nvpathd cannot move to CPUs %s, next to %s: %s. Check AllowedCPUs= and "
                  "SystemCallFilter= in the unit.",
                  cpus_phrase(&cpus).text, anchor, strerror(-error));
        return;
    }
    placement->chosen = cpus;
    if (fits)
        log_event(LOG_EVENT_NOTE, NULL, NULL, "nvpathd runs on CPUs %s, next to %s.%s",
                  cpus_phrase(&cpus).text, anchor, remark);
}

void placement_start(struct placement *placement, const struct config *config, unsigned workers)
{
    cpu_set_t near;

    *placement = (struct placement){.workers = workers};
    if (!numa_has_several_nodes(nic_this_host.sysfs))
        return;
    if (sched_getaffinity(0, sizeof(placement->allowed), &placement->allowed) < 0)
        return; /* there are more CPUs than the set can hold */
    placement->chosen = placement->allowed;
    placement->follows_nics = CPU_COUNT(&config->agent.cpus) == 0;
    if (placement->follows_nics)
        numa_near_paths(&nic_this_host, config, NUMA_TIMEOUT, &near);
    else
        numa_near_cpus(nic_this_host.sysfs, &config->agent.cpus, &near);
    move_near(placement, &near, "");
}

static void add_preferred_paths(const struct service *service, cpu_set_t *near)
{
    uint64_t best = UINT64_MAX;

    list_each (struct member, member, &service->storage->paths.members)
        best = min_u64(best, numa_rank(&member->config));
    list_each (struct member, member, &service->storage->paths.members) {
        const struct path_config *path = &member->config;
        const struct nic_location *location =
            nic_watch_location(service->site->nics, &path->endpoint);

        if (location && numa_rank(path) == best)
            CPU_OR(near, near, &location->near);
    }
}

void placement_review(struct placement *placement, const struct site *site)
{
    cpu_set_t near;

    if (!placement->follows_nics)
        return;
    CPU_ZERO(&near);
    list_each (const struct service, service, &site->services)
        if (service_is_running(service))
            add_preferred_paths(service, &near);
    move_near(placement, &near,
              " The buffers of running volumes stay where they are until it restarts.");
}
