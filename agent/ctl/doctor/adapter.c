#include <inttypes.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/ctl/doctor/adapter.h"
#include "agent/ctl/doctor/attribute.h"

#define BUSY_PAUSES_PER_SECOND 100
/* Fewer since boot say nothing about how congestion is handled. */
#define TELLING_PAUSES 1000
#define LONG_COALESCING_USECS 50
#define ASK_THE_SWITCH "see the switch port's counters"
#define NOT_FOR_RDMA "; RDMA does not depend on it"

void adapter_judge_driver(const struct adapter_facts *facts, const struct findings *findings)
{
    if (facts->driver[0])
        find(findings, "driver", RESULT_PASS, NULL, "%s %s, firmware %s", facts->driver,
             facts->driver_version, facts->firmware[0] ? facts->firmware : "not reported");
    else
        find(findings, "driver", RESULT_UNKNOWN, "see `ethtool -i`", "not reported");
}

/* Pause frames a second during the sample. */
static double pause_rate(const struct adapter_facts *facts)
{
    const struct nic_counter *pauses = adapter_leader(&facts->growth, NIC_PAUSE_FRAMES);

    return pauses ? (double)pauses->value * SEC / (double)max_u64(facts->sample_time, 1) : 0;
}

static void judge_pause_rate(const struct adapter_facts *facts, const struct findings *findings)
{
    const struct nic_counter *pauses = adapter_leader(&facts->growth, NIC_PAUSE_FRAMES);
    double rate = pause_rate(facts);
    enum result result = RESULT_PASS;

    if (!pauses) {
        find(findings, "pause-rate", RESULT_UNKNOWN, ASK_THE_SWITCH,
             "the driver has no pause counter that nvpath knows, or it was just reset");
        return;
    }
    if (rate >= BUSY_PAUSES_PER_SECOND)
        result = rate >= NIC_STORM_FRAMES_PER_SECOND ? RESULT_FAIL : RESULT_WARN;
    find(findings, "pause-rate", result,
         pauses->direction == NIC_RX
             ? "the switch is holding this host back. Follow the pauses from its port to the "
               "congested one, and check ECN there"
             : "this host cannot take what arrives. Check the NIC's PCIe width and speed, its NUMA "
               "node and the load on memory",
         "%.0f frames a second over %.1f s%s", rate, (double)facts->sample_time / SEC,
         pauses->value ? phrase(" (%s)", pauses->name).text : "");
}

/* ECN marks or CNPs, whichever are more; NULL if neither is counted. */
static const struct nic_counter *ecn_signs(const struct adapter_counters *counters)
{
    const struct nic_counter *marks = adapter_leader(counters, NIC_ECN_MARKS);
    const struct nic_counter *cnps = adapter_leader(counters, NIC_CNPS);

    return marks && (!cnps || marks->value >= cnps->value) ? marks : cnps;
}

static void judge_pause_without_ecn(const struct adapter_facts *facts,
                                    const struct findings *findings)
{
    bool now = pause_rate(facts) >= BUSY_PAUSES_PER_SECOND;
    const struct adapter_counters *counters = now ? &facts->growth : &facts->totals;
    const struct nic_counter *pauses = adapter_leader(counters, NIC_PAUSE_FRAMES);
    const struct nic_counter *signs = ecn_signs(counters);

    if (!pauses || !signs) {
        find(findings, "pause-without-ecn", RESULT_UNKNOWN, ASK_THE_SWITCH,
             "the driver has no %s counter that nvpath knows", pauses ? "ECN" : "pause");
        return;
    }
    find(findings, "pause-without-ecn",
         signs->value == 0 && (now || pauses->value >= TELLING_PAUSES) ? RESULT_WARN : RESULT_PASS,
         "ECN should slow senders before PFC stops them. See that the switch trusts DSCP, and "
         "marks the RoCE queue well below its pause threshold",
         "%" PRIu64 " pause frames and %" PRIu64 " ECN marks or CNPs %s", pauses->value,
         signs->value, now ? "in the sample" : "in all");
}

static void judge_offloads(const struct adapter_facts *facts, const struct findings *findings)
{
    static const char *const names[OFFLOADS] = {"rx", "tx", "tso", "gro", "lro"};
    char seen[128] = "";
    char changes[128] = "";
    bool complete = true;

    for (size_t i = 0; i < OFFLOADS; i++) {
        long state = facts->offloads[i];
        bool wanted = i != OFFLOAD_LRO; /* which holds packets back in order to merge them */

        complete &= state != ABSENT;
        text_append(seen, sizeof(seen), "%s%s %s", i ? ", " : "", names[i],
                    state == ABSENT ? "unknown" : (state ? "on" : "off"));
        if (state != ABSENT && state != wanted)
            text_append(changes, sizeof(changes), " %s %s", names[i], wanted ? "on" : "off");
    }
    if (changes[0] && facts->carries_tcp)
        find(findings, "offloads", RESULT_WARN,
             phrase("for the TCP paths, run `ethtool -K %s%s`", facts->link, changes).text, "%s",
             seen);
    else
        find(findings, "offloads", complete ? RESULT_PASS : RESULT_UNKNOWN, "see `ethtool -k`",
             "%s%s", seen, changes[0] ? NOT_FOR_RDMA : "");
}

static void judge_coalescing(const struct adapter_facts *facts, const struct findings *findings)
{
    bool delays = facts->adaptive || facts->rx_usecs > LONG_COALESCING_USECS;

    if (facts->rx_usecs == ABSENT) {
        find(findings, "coalescing", RESULT_UNKNOWN, "see the adapter's own tools",
             "the driver does not report it");
        return;
    }
    find(findings, "coalescing", delays && facts->carries_tcp ? RESULT_WARN : RESULT_PASS,
         phrase("interrupts that wait add to the TCP paths' tail latency. Run `ethtool -C %s "
                "adaptive-rx off rx-usecs 8`",
                facts->link)
             .text,
         "adaptive-rx %s, rx-usecs %ld, rx-frames %ld%s", facts->adaptive ? "on" : "off",
         facts->rx_usecs, facts->rx_frames, delays && !facts->carries_tcp ? NOT_FOR_RDMA : "");
}

void adapter_judge_traffic(const struct adapter_facts *facts, const struct findings *findings)
{
    judge_pause_rate(facts, findings);
    if (facts->carries_roce)
        judge_pause_without_ecn(facts, findings);
    judge_offloads(facts, findings);
    judge_coalescing(facts, findings);
}
