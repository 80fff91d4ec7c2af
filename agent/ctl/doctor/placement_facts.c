#include <stdlib.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/config/value.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/ctl/doctor/placement.h"
#include "agent/monitor/nic/numa.h"
#include "agent/runtime/files.h"

#define WORKER_NAME "nvpath-io"
/* Longer than the daemon's at its start, since the daemon goes on looking afterwards. */
#define SURVEY_TIMEOUT (10 * SEC)

bool cpus_within(const cpu_set_t *cpus, const cpu_set_t *bounds)
{
    cpu_set_t both;

    CPU_AND(&both, cpus, bounds);
    return CPU_EQUAL(&both, cpus);
}

static void gather_running_workers(const char *procfs, pid_t daemon, struct machine_facts *facts)
{
    glob_t threads;

    list_paths(&threads, "%s/%d/task/*", procfs, daemon);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char text[4096];
        struct cause ignored;
        cpu_set_t cpus;

        read_line(text, sizeof(text), "%s/comm", threads.gl_pathv[i]);
        if (strncmp(text, WORKER_NAME, strlen(WORKER_NAME)) != 0 ||
            !attribute_field(text, sizeof(text),
                             "Cpus_allowed_list:", phrase("%s/status", threads.gl_pathv[i]).text) ||
            parse_cpus(text, &cpus, &ignored) < 0)
            continue;
        CPU_OR(&facts->workers, &facts->workers, &cpus);
        facts->workers_seen = true;
    }
    globfree(&threads);
}

/* Workers take the configured CPUs in turn, so the later ones may stay unused. */
static void gather_configured_workers(const struct agent_config *agent, cpu_set_t *workers)
{
    for (size_t cpu = 0; cpu < CPU_SETSIZE && (unsigned)CPU_COUNT(workers) < agent->workers;
         cpu++) {
        if (CPU_ISSET(cpu, &agent->cpus))
            CPU_SET(cpu, workers);
    }
}

static void gather_default_workers(const struct nic_source *source, const struct config *config,
                                   cpu_set_t *workers)
{
    numa_near_paths(source, config, SURVEY_TIMEOUT, workers);
    if ((unsigned)CPU_COUNT(workers) < config->agent.workers)
        CPU_ZERO(workers);
}

static void gather_irqbalance(const char *procfs, struct machine_facts *facts)
{
    glob_t processes;
    char name[32];

    /* With hidepid, other users' processes are missing, and so is the first. */
    facts->processes_visible = read_line(name, sizeof(name), "%s/1/comm", procfs) == 0;
    list_paths(&processes, "%s/[1-9]*", procfs);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        read_line(name, sizeof(name), "%s/comm", processes.gl_pathv[i]);
        if (strcmp(name, "irqbalance") == 0)
            facts->irqbalance = strtol(basename(processes.gl_pathv[i]), NULL, 10);
    }
    globfree(&processes);
}

void machine_gather(const struct doctor_source *source, const struct config *config, pid_t daemon,
                    struct machine_facts *ret_facts)
{
    cpu_set_t nodes;

    numa_nodes(source->nic->sysfs, &nodes);
    *ret_facts = (struct machine_facts){.nodes = (unsigned)CPU_COUNT(&nodes), .irqbalance = ABSENT};
    if (daemon)
        gather_running_workers(source->procfs, daemon, ret_facts);
    if (!ret_facts->workers_seen && CPU_COUNT(&config->agent.cpus) == 0)
        gather_default_workers(source->nic, config, &ret_facts->workers);
    else if (!ret_facts->workers_seen)
        gather_configured_workers(&config->agent, &ret_facts->workers);
    gather_irqbalance(source->procfs, ret_facts);
}

static void gather_interrupt(const char *procfs, long number, struct placement_facts *facts)
{
    cpu_set_t cpus;

    read_cpus(&cpus, phrase("%s/irq/%ld/effective_affinity_list", procfs, number).text);
    if (CPU_COUNT(&cpus) == 0)
        read_cpus(&cpus, phrase("%s/irq/%ld/smp_affinity_list", procfs, number).text);
    if (CPU_COUNT(&cpus) == 0)
        return;
    facts->interrupts++;
    if (!cpus_within(&cpus, &facts->node_cpus) &&
        (facts->far_interrupts++ == 0 || number < facts->first_far_interrupt))
        facts->first_far_interrupt = number;
}

void placement_gather(const struct doctor_source *source, const char *link,
                      struct placement_facts *ret_facts)
{
    const char *sysfs = source->nic->sysfs;
    glob_t interrupts;

    *ret_facts = (struct placement_facts){
        .node = attribute_number("%s/class/net/%s/device/numa_node", sysfs, link),
    };
    numa_node_cpus(sysfs, ret_facts->node, &ret_facts->node_cpus);
    list_paths(&interrupts, "%s/class/net/%s/device/msi_irqs/*", sysfs, link);
    for (size_t i = 0; i < interrupts.gl_pathc; i++)
        gather_interrupt(source->procfs, strtol(basename(interrupts.gl_pathv[i]), NULL, 10),
                         ret_facts);
    globfree(&interrupts);
}
