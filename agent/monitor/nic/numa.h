/* Which CPUs share a NUMA node with the NICs that carry the I/O. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/config/config.h"
#include "agent/monitor/nic/nic.h"

/* How long the start may wait for routes and names. I/O is paused meanwhile in a restart. */
#define NUMA_TIMEOUT (200 * MSEC)

/* From a file that holds a list such as "0-3,8". Empty if it cannot be read. */
void read_cpus(cpu_set_t *ret_cpus, const char *path);
/* Such a list, cut short so as to leave room in a message. */
struct phrase cpus_phrase(const cpu_set_t *cpus);
/* The nodes that have CPUs. */
void numa_nodes(const char *sysfs, cpu_set_t *ret_nodes);
void numa_node_cpus(const char *sysfs, long node, cpu_set_t *ret_cpus);
bool numa_has_several_nodes(const char *sysfs);
/* Of one volume's paths, those with the lowest rank carry its I/O while all is well. */
uint64_t numa_rank(const struct path_config *path);

/*
 * The CPUs next to the NICs of the preferred paths of every volume and its copy. Empty if the
 * machine has one node, if none is known, or if finding out takes longer than `timeout`; `source`
 * may then still be in use.
 */
void numa_near_paths(const struct nic_source *source, const struct config *config, uint64_t timeout,
                     cpu_set_t *ret_near);
/* All CPUs of the nodes that `cpus` are on. */
void numa_near_cpus(const char *sysfs, const cpu_set_t *cpus, cpu_set_t *ret_near);

/* The allowed CPUs among `near`. False, with all of `allowed`, if the workers would have to share.
 */
bool numa_choose(const cpu_set_t *near, const cpu_set_t *allowed, unsigned workers,
                 cpu_set_t *ret_cpus);
