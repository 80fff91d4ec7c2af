#include "agent/base/phrase.h"
#include "agent/config/value.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/ctl/doctor/placement.h"

static struct phrase cpus_phrase(const cpu_set_t *cpus)
{
    struct phrase list = {""};
    FILE *out = fmemopen(list.text, sizeof(list.text) / 2, "w");

    if (out) {
        print_cpus(cpus, out);
        (void)fclose(out);
    }
    return list;
}

void machine_judge(const struct machine_facts *machine, const struct findings *findings)
{
    if (machine->irqbalance != ABSENT)
        find(findings, "irqbalance", RESULT_WARN,
             "it moves the NICs' interrupts while I/O runs. Stop it, or exempt them with --banirq, "
             "and pin them",
             "running as process %ld", machine->irqbalance);
    else if (machine->processes_visible)
        find(findings, "irqbalance", RESULT_PASS, NULL, "not running");
    else
        find(findings, "irqbalance", RESULT_UNKNOWN, "run the doctor as root",
             "other users' processes are hidden");
}

static void judge_workers(const struct machine_facts *machine, const struct placement_facts *facts,
                          const struct findings *findings)
{
    bool pinned = CPU_COUNT(&machine->workers) > 0;
    struct phrase near = cpus_phrase(&facts->node_cpus);

    find(findings, "numa-workers",
         pinned && cpus_within(&machine->workers, &facts->node_cpus) ? RESULT_PASS : RESULT_WARN,
         phrase("set `cpus` under [agent] to some of %s, and restart nvpathd. With NICs on several "
                "nodes, choose that of the preferred paths",
                near.text)
             .text,
         "the NIC is on node %ld (CPUs %s); workers %s on %s", facts->node, near.text,
         machine->workers_seen ? "run" : "will run",
         pinned ? cpus_phrase(&machine->workers).text : "any CPU");
}

static void judge_interrupts(const struct placement_facts *facts, const struct findings *findings)
{
    if (facts->interrupts == 0)
        find(findings, "numa-interrupts", RESULT_UNKNOWN, "see /proc/interrupts",
             "the NIC's interrupts cannot be listed");
    else if (facts->far_interrupts == 0)
        find(findings, "numa-interrupts", RESULT_PASS, NULL, "all %u are on node %ld",
             facts->interrupts, facts->node);
    else
        find(findings, "numa-interrupts", RESULT_WARN,
             phrase("write CPUs among %s to /proc/irq/%ld/smp_affinity_list and the others'",
                    cpus_phrase(&facts->node_cpus).text, facts->first_far_interrupt)
                 .text,
             "%u of %u go to CPUs outside node %ld", facts->far_interrupts, facts->interrupts,
             facts->node);
}

void placement_judge(const struct machine_facts *machine, const struct placement_facts *facts,
                     const struct findings *findings)
{
    static const char *const checks[] = {"numa-workers", "numa-interrupts"};

    if (machine->nodes != 1 && CPU_COUNT(&facts->node_cpus) > 0) {
        judge_workers(machine, facts, findings);
        judge_interrupts(facts, findings);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        find(findings, checks[i], machine->nodes == 1 ? RESULT_PASS : RESULT_UNKNOWN,
             "see `lstopo`, or the server's manual for the slot's socket", "%s",
             machine->nodes == 1 ? "the machine has one node"
                                 : "the CPUs near the NIC are not reported");
}
