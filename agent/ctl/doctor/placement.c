/* Whether a NIC, its interrupts and nvpathd's workers are near each other. */
#include <stdlib.h>
#include <string.h>

#include "agent/config/value.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/monitor/nic/numa.h"
#include "agent/runtime/files.h"

#define WORKER_NAME "nvpath-io"
/* Longer than the daemon's at its start, since the daemon goes on looking afterwards. */
#define SURVEY_TIMEOUT (10 * SEC)

struct workers {
    cpu_set_t cpus; /* where they may run; empty for anywhere */
    bool seen;      /* in a running daemon, rather than in the configuration */
};

static bool cpus_within(const cpu_set_t *cpus, const cpu_set_t *bounds)
{
    cpu_set_t both;

    CPU_AND(&both, cpus, bounds);
    return CPU_EQUAL(&both, cpus);
}

static void find_running_workers(const char *procfs, pid_t daemon, struct workers *workers)
{
    glob_t threads;

    list_paths(&threads, "%s/%d/task/*", procfs, daemon);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char text[4096];
        struct cause ignored;
        cpu_set_t cpus;

        read_line(text, sizeof(text), "%s/comm", threads.gl_pathv[i]);
        if (strncmp(text, WORKER_NAME, strlen(WORKER_NAME)) != 0 ||
            !read_field(text, sizeof(text),
                        "Cpus_allowed_list:", phrase("%s/status", threads.gl_pathv[i]).text) ||
            parse_cpus(text, &cpus, &ignored) < 0)
            continue;
        CPU_OR(&workers->cpus, &workers->cpus, &cpus);
        workers->seen = true;
    }
    globfree(&threads);
}

static void predict_workers(const struct examination *exam, cpu_set_t *cpus)
{
    const struct agent_config *agent = &exam->config->agent;

    if (CPU_COUNT(&agent->cpus) == 0) {
        numa_near_paths(exam->source->nic, exam->config, SURVEY_TIMEOUT, cpus);
        if ((unsigned)CPU_COUNT(cpus) < agent->workers)
            CPU_ZERO(cpus);
        return;
    }
    /* Workers take the configured CPUs in turn, so the later ones may stay unused. */
    for (size_t cpu = 0; cpu < CPU_SETSIZE && (unsigned)CPU_COUNT(cpus) < agent->workers; cpu++) {
        if (CPU_ISSET(cpu, &agent->cpus))
            CPU_SET(cpu, cpus);
    }
}

static void check_irqbalance(const struct examination *exam)
{
    const char *process = NULL;
    glob_t processes;
    char name[32];

    list_paths(&processes, "%s/[1-9]*", exam->source->procfs);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        read_line(name, sizeof(name), "%s/comm", processes.gl_pathv[i]);
        if (strcmp(name, "irqbalance") == 0)
            process = basename(processes.gl_pathv[i]);
    }
    /* With hidepid, other users' processes are missing, and so is the first. */
    if (process)
        find(exam, "irqbalance", RESULT_WARN,
             "it moves the NICs' interrupts while I/O runs. Stop it, or exempt them with --banirq, "
             "and pin them",
             "running as process %s", process);
    else if (read_line(name, sizeof(name), "%s/1/comm", exam->source->procfs) == 0)
        find(exam, "irqbalance", RESULT_PASS, NULL, "not running");
    else
        find(exam, "irqbalance", RESULT_UNKNOWN, AS_ROOT, "other users' processes are hidden");
    globfree(&processes);
}

static void check_workers(const struct examination *exam, const struct workers *workers, long node,
                          const cpu_set_t *near)
{
    bool pinned = CPU_COUNT(&workers->cpus) > 0;

    find(exam, "numa-workers",
         pinned && cpus_within(&workers->cpus, near) ? RESULT_PASS : RESULT_WARN,
         phrase("set `cpus` under [agent] to some of %s, and restart nvpathd. With NICs on several "
                "nodes, choose that of the preferred paths",
                cpus_phrase(near).text)
             .text,
         "the NIC is on node %ld (CPUs %s); workers %s on %s", node, cpus_phrase(near).text,
         workers->seen ? "run" : "will run", pinned ? cpus_phrase(&workers->cpus).text : "any CPU");
}

static void check_interrupts(const struct examination *exam, const char *link, long node,
                             const cpu_set_t *near)
{
    unsigned known = 0;
    unsigned far = 0;
    long first_far = 0;
    glob_t interrupts;

    list_paths(&interrupts, "%s/class/net/%s/device/msi_irqs/*", exam->sysfs, link);
    for (size_t i = 0; i < interrupts.gl_pathc; i++) {
        long number = strtol(basename(interrupts.gl_pathv[i]), NULL, 10);
        cpu_set_t cpus;

        read_cpus(&cpus,
                  phrase("%s/irq/%ld/effective_affinity_list", exam->source->procfs, number).text);
        if (CPU_COUNT(&cpus) == 0)
            read_cpus(&cpus,
                      phrase("%s/irq/%ld/smp_affinity_list", exam->source->procfs, number).text);
        known += CPU_COUNT(&cpus) > 0;
        if (!cpus_within(&cpus, near) && (far++ == 0 || number < first_far))
            first_far = number;
    }
    globfree(&interrupts);
    if (known == 0)
        find(exam, "numa-interrupts", RESULT_UNKNOWN, "see /proc/interrupts",
             "the NIC's interrupts cannot be listed");
    else if (far == 0)
        find(exam, "numa-interrupts", RESULT_PASS, NULL, "all %u are on node %ld", known, node);
    else
        find(exam, "numa-interrupts", RESULT_WARN,
             phrase("write CPUs among %s to /proc/irq/%ld/smp_affinity_list and the others'",
                    cpus_phrase(near).text, first_far)
                 .text,
             "%u of %u go to CPUs outside node %ld", far, known, node);
}

static void check_nic(const struct examination *exam, const char *link,
                      const struct workers *workers)
{
    static const char *const checks[] = {"numa-workers", "numa-interrupts"};
    long node = read_number("%s/class/net/%s/device/numa_node", exam->sysfs, link);
    cpu_set_t nodes;
    cpu_set_t near;

    numa_nodes(exam->sysfs, &nodes);
    numa_node_cpus(exam->sysfs, node, &near);

    bool one_node = CPU_COUNT(&nodes) == 1;

    if (!one_node && CPU_COUNT(&near) > 0) {
        check_workers(exam, workers, node, &near);
        check_interrupts(exam, link, node, &near);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        find(exam, checks[i], one_node ? RESULT_PASS : RESULT_UNKNOWN,
             "see `lstopo`, or the server's manual for the slot's socket", "%s",
             one_node ? "the machine has one node" : "the CPUs near the NIC are not reported");
}

void check_placement(struct examination *exam)
{
    struct workers workers = {0};

    check_irqbalance(exam);
    if (exam->daemon)
        find_running_workers(exam->source->procfs, exam->daemon, &workers);
    if (!workers.seen)
        predict_workers(exam, &workers.cpus);
    for (size_t i = 0; i < exam->adapter_count; i++) {
        exam->subject = exam->adapters[i].link;
        check_nic(exam, exam->adapters[i].link, &workers);
    }
}
