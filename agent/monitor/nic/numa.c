#include "agent/monitor/nic/numa.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "agent/config/value.h"
#include "agent/runtime/files.h"
#include "agent/runtime/thread.h"
#include "policy/path_rank.h"

#define WAYS_MAX 64

/* Its own copy of everything, since a name server can keep it waiting long after its caller. */
struct survey {
    const struct nic_source *source;
    struct endpoint ways[WAYS_MAX];
    size_t count;
    cpu_set_t near;
    atomic_bool half_released;
};

void read_cpus(cpu_set_t *ret_cpus, const char *path)
{
    char text[4096];
    struct cause ignored;

    if (read_line(text, sizeof(text), "%s", path) < 0 || parse_cpus(text, ret_cpus, &ignored) < 0)
        CPU_ZERO(ret_cpus);
}

struct phrase cpus_phrase(const cpu_set_t *cpus)
{
    struct phrase list = {""};
    FILE *out = fmemopen(list.text, sizeof(list.text) / 2, "w");

    if (out) {
        print_cpus(cpus, out);
        (void)fclose(out);
    }
    return list;
}

void numa_nodes(const char *sysfs, cpu_set_t *ret_nodes)
{
    read_cpus(ret_nodes, phrase("%s/devices/system/node/has_cpu", sysfs).text);
}

void numa_node_cpus(const char *sysfs, long node, cpu_set_t *ret_cpus)
{
    read_cpus(ret_cpus, phrase("%s/devices/system/node/node%ld/cpulist", sysfs, node).text);
}

void nic_add_near_cpus(const char *sysfs, const char *class, const char *name, cpu_set_t *near)
{
    long node = read_number("%s/class/%s/%s/device/numa_node", sysfs, class, name);
    cpu_set_t cpus;

    /* A virtio NIC is a child of the PCI function that has the node. */
    if (node == ABSENT)
        node = read_number("%s/class/%s/%s/device/../numa_node", sysfs, class, name);
    numa_node_cpus(sysfs, node, &cpus);
    CPU_OR(near, near, &cpus);
}

bool numa_has_several_nodes(const char *sysfs)
{
    cpu_set_t nodes;

    numa_nodes(sysfs, &nodes);
    return CPU_COUNT(&nodes) > 1;
}

uint64_t numa_rank(const struct path_config *path)
{
    return path_rank(true, path->priority, path->endpoint.transport != TRANSPORT_RDMA);
}

static const struct path_config *line_of(const struct storage_config *storage, size_t index)
{
    return index < storage->path_count ? &storage->paths[index]
                                       : &storage->discover[index - storage->path_count];
}

static void add_way(struct survey *survey, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (endpoint_same_path(&survey->ways[i], endpoint))
            return;
    }
    if (survey->count < WAYS_MAX)
        survey->ways[survey->count++] = *endpoint;
}

static void add_preferred_ways(struct survey *survey, const struct storage_config *storage)
{
    size_t count = storage->path_count + storage->discover_count;
    uint64_t best = UINT64_MAX;

    for (size_t i = 0; i < count; i++)
        best = min_u64(best, numa_rank(line_of(storage, i)));
    for (size_t i = 0; i < count; i++) {
        if (numa_rank(line_of(storage, i)) == best)
            add_way(survey, &line_of(storage, i)->endpoint);
    }
}

static void add_every_rdma_device(const char *sysfs, cpu_set_t *near)
{
    glob_t devices;

    list_paths(&devices, "%s/class/infiniband/*", sysfs);
    for (size_t i = 0; i < devices.gl_pathc; i++)
        nic_add_near_cpus(sysfs, "infiniband", basename(devices.gl_pathv[i]), near);
    globfree(&devices);
}

static void release(struct survey *survey)
{
    if (atomic_exchange(&survey->half_released, true))
        free(survey);
}

static void *run_survey(void *context)
{
    struct survey *survey = context;
    bool uses_rdma = false;

    for (size_t i = 0; i < survey->count; i++) {
        struct nic_location location;
        struct cause ignored;

        uses_rdma |= survey->ways[i].transport == TRANSPORT_RDMA;
        if (nic_locate(survey->source, &survey->ways[i], &location, &ignored) == 0)
            CPU_OR(&survey->near, &survey->near, &location.near);
    }
    /* At boot the devices are there before their addresses. */
    if (uses_rdma && CPU_COUNT(&survey->near) == 0)
        add_every_rdma_device(survey->source->sysfs, &survey->near);
    release(survey);
    return NULL;
}

void numa_near_paths(const struct nic_source *source, const struct config *config, uint64_t timeout,
                     cpu_set_t *ret_near)
{
    struct survey *survey;
    pthread_t thread;

    CPU_ZERO(ret_near);
    survey = numa_has_several_nodes(source->sysfs) ? calloc(1, sizeof(*survey)) : NULL;
    if (!survey)
        return;
    survey->source = source;
    for (size_t i = 0; i < config->volume_count; i++) {
        const struct storage_config *copy = volume_mirror_copy(&config->volumes[i]);

        add_preferred_ways(survey, &config->volumes[i].storage);
        if (copy)
            add_preferred_ways(survey, copy);
    }
    if (thread_start(&thread, NULL, run_survey, survey) < 0) {
        free(survey);
        return;
    }
    if (thread_join_within(thread, timeout))
        *ret_near = survey->near;
    release(survey);
}

void numa_near_cpus(const char *sysfs, const cpu_set_t *cpus, cpu_set_t *ret_near)
{
    cpu_set_t nodes, of_node, shared;

    CPU_ZERO(ret_near);
    numa_nodes(sysfs, &nodes);
    for (size_t node = 0; node < CPU_SETSIZE; node++) {
        if (!CPU_ISSET(node, &nodes))
            continue;
        numa_node_cpus(sysfs, (long)node, &of_node);
        CPU_AND(&shared, &of_node, cpus);
        if (CPU_COUNT(&shared) > 0)
            CPU_OR(ret_near, ret_near, &of_node);
    }
}

bool numa_choose(const cpu_set_t *near, const cpu_set_t *allowed, unsigned workers,
                 cpu_set_t *ret_cpus)
{
    CPU_AND(ret_cpus, near, allowed);
    if (CPU_EQUAL(ret_cpus, allowed) || (unsigned)CPU_COUNT(ret_cpus) >= workers)
        return true;
    *ret_cpus = *allowed;
    return false;
}
