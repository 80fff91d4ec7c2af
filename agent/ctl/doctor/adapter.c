/* A physical port's driver, counters and settings. */
#include <inttypes.h>
#include <linux/ethtool.h>

#include "agent/base/text.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

#define BUSY_PAUSES_PER_SECOND 100
/* Fewer since boot say nothing about how congestion is handled. */
#define TELLING_PAUSES 1000
#define LONG_COALESCING_USECS 50
#define ASK_THE_SWITCH "see the switch port's counters"
#define NOT_FOR_RDMA "; RDMA does not depend on it"

static void read_counters(const struct doctor_source *source, struct adapter_facts *facts)
{
    struct nic_counters latest = {0};

    nic_read_link(source->nic, facts->link, &latest);
    if (facts->device[0])
        nic_read_port(source->nic, facts->device, facts->port, &latest);
    latest.time = source->now();
    nic_growth(&facts->totals, &latest, &facts->growth);
    facts->totals = latest;
}

const struct nic_counter *adapter_leader(const struct nic_counters *counters, enum nic_kind kind)
{
    const struct nic_counter *leader = NULL;

    for (unsigned i = 0; i < counters->count; i++) {
        const struct nic_counter *counter = &counters->items[i];

        if (counter->kind == kind && (!leader || counter->value > leader->value))
            leader = counter;
    }
    return leader;
}

static void check_driver(const struct examination *exam, struct adapter_facts *facts)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};

    if (exam->source->ethtool(facts->link, &info) < 0 || !info.driver[0]) {
        find(exam, "driver", RESULT_UNKNOWN, "see `ethtool -i`", "not reported");
        return;
    }
    text_append(facts->driver, sizeof(facts->driver), "%.31s", info.driver);
    if (!info.fw_version[0] && facts->device[0])
        read_line(info.fw_version, sizeof(info.fw_version), "%s/class/infiniband/%s/fw_ver",
                  exam->sysfs, facts->device);
    find(exam, "driver", RESULT_PASS, NULL, "%s %.31s, firmware %.31s", facts->driver, info.version,
         info.fw_version[0] ? info.fw_version : "not reported");
}

/* Pause frames a second during the sample. */
static double pause_rate(const struct adapter_facts *facts)
{
    const struct nic_counter *pauses = adapter_leader(&facts->growth, NIC_PAUSE_FRAMES);

    return pauses ? (double)pauses->value * SEC / (double)max_u64(facts->growth.time, 1) : 0;
}

static void check_pause_rate(const struct examination *exam, const struct adapter_facts *facts)
{
    const struct nic_counter *pauses = adapter_leader(&facts->growth, NIC_PAUSE_FRAMES);
    double rate = pause_rate(facts);
    enum result result = RESULT_PASS;

    if (!pauses) {
        find(exam, "pause-rate", RESULT_UNKNOWN, ASK_THE_SWITCH,
             "the driver has no pause counter that nvpath knows, or it was just reset");
        return;
    }
    if (rate >= BUSY_PAUSES_PER_SECOND)
        result = rate >= NIC_STORM_FRAMES_PER_SECOND ? RESULT_FAIL : RESULT_WARN;
    find(exam, "pause-rate", result,
         pauses->direction == NIC_RX
             ? "the switch is holding this host back. Follow the pauses from its port to the "
               "congested one, and check ECN there"
             : "this host cannot take what arrives. Check the NIC's PCIe width and speed, its NUMA "
               "node and the load on memory",
         "%.0f frames a second over %.1f s%s", rate, (double)facts->growth.time / SEC,
         pauses->value ? phrase(" (%s)", pauses->name).text : "");
}

/* ECN marks or CNPs, whichever are more; NULL if neither is counted. */
static const struct nic_counter *ecn_signs(const struct nic_counters *counters)
{
    const struct nic_counter *marks = adapter_leader(counters, NIC_ECN_MARKS);
    const struct nic_counter *cnps = adapter_leader(counters, NIC_CNPS);

    return marks && (!cnps || marks->value >= cnps->value) ? marks : cnps;
}

static void check_pause_without_ecn(const struct examination *exam,
                                    const struct adapter_facts *facts)
{
    bool now = pause_rate(facts) >= BUSY_PAUSES_PER_SECOND;
    const struct nic_counters *counters = now ? &facts->growth : &facts->totals;
    const struct nic_counter *pauses = adapter_leader(counters, NIC_PAUSE_FRAMES);
    const struct nic_counter *signs = ecn_signs(counters);

    if (!pauses || !signs) {
        find(exam, "pause-without-ecn", RESULT_UNKNOWN, ASK_THE_SWITCH,
             "the driver has no %s counter that nvpath knows", pauses ? "ECN" : "pause");
        return;
    }
    find(exam, "pause-without-ecn",
         signs->value == 0 && (now || pauses->value >= TELLING_PAUSES) ? RESULT_WARN : RESULT_PASS,
         "ECN should slow senders before PFC stops them. See that the switch trusts DSCP, and "
         "marks the RoCE queue well below its pause threshold",
         "%" PRIu64 " pause frames and %" PRIu64 " ECN marks or CNPs %s", pauses->value,
         signs->value, now ? "in the sample" : "in all");
}

static void check_offloads(const struct examination *exam, const struct adapter_facts *facts)
{
    static const struct {
        const char *name;
        uint32_t command;
        uint32_t bits; /* of its answer */
        bool wanted;
    } offloads[] = {
        {"rx", ETHTOOL_GRXCSUM, UINT32_MAX, true},    {"tx", ETHTOOL_GTXCSUM, UINT32_MAX, true},
        {"tso", ETHTOOL_GTSO, UINT32_MAX, true},      {"gro", ETHTOOL_GGRO, UINT32_MAX, true},
        {"lro", ETHTOOL_GFLAGS, ETH_FLAG_LRO, false}, /* it holds packets back to merge them */
    };
    char seen[128] = "";
    char changes[128] = "";
    bool complete = true;

    for (size_t i = 0; i < ARRAY_SIZE(offloads); i++) {
        struct ethtool_value value = {.cmd = offloads[i].command};
        bool known = exam->source->ethtool(facts->link, &value) >= 0;
        bool on = value.data & offloads[i].bits;

        complete &= known;
        text_append(seen, sizeof(seen), "%s%s %s", i ? ", " : "", offloads[i].name,
                    !known ? "unknown" : (on ? "on" : "off"));
        if (known && on != offloads[i].wanted)
            text_append(changes, sizeof(changes), " %s %s", offloads[i].name, on ? "off" : "on");
    }
    if (changes[0] && facts->carries_tcp)
        find(exam, "offloads", RESULT_WARN,
             phrase("for the TCP paths, run `ethtool -K %s%s`", facts->link, changes).text, "%s",
             seen);
    else
        find(exam, "offloads", complete ? RESULT_PASS : RESULT_UNKNOWN, "see `ethtool -k`", "%s%s",
             seen, changes[0] ? NOT_FOR_RDMA : "");
}

static void check_coalescing(const struct examination *exam, const struct adapter_facts *facts)
{
    struct ethtool_coalesce coalesce = {.cmd = ETHTOOL_GCOALESCE};
    int error = exam->source->ethtool(facts->link, &coalesce);
    bool adaptive = coalesce.use_adaptive_rx_coalesce;
    bool delays = adaptive || coalesce.rx_coalesce_usecs > LONG_COALESCING_USECS;

    if (error < 0) {
        find(exam, "coalescing", RESULT_UNKNOWN, "see the adapter's own tools",
             "the driver does not report it");
        return;
    }
    find(exam, "coalescing", delays && facts->carries_tcp ? RESULT_WARN : RESULT_PASS,
         phrase("interrupts that wait add to the TCP paths' tail latency. Run `ethtool -C %s "
                "adaptive-rx off rx-usecs 8`",
                facts->link)
             .text,
         "adaptive-rx %s, rx-usecs %u, rx-frames %u%s", adaptive ? "on" : "off",
         coalesce.rx_coalesce_usecs, coalesce.rx_max_coalesced_frames,
         delays && !facts->carries_tcp ? NOT_FOR_RDMA : "");
}

void check_adapters(struct examination *exam)
{
    bool counts_pauses = false;

    for (size_t i = 0; i < exam->adapter_count; i++) {
        read_counters(exam->source, &exam->adapters[i]);
        counts_pauses |= adapter_leader(&exam->adapters[i].totals, NIC_PAUSE_FRAMES) != NULL;
    }
    if (counts_pauses)
        exam->source->sleep(exam->request->sample);
    for (size_t i = 0; i < exam->adapter_count; i++) {
        struct adapter_facts *facts = &exam->adapters[i];

        exam->subject = facts->link;
        read_counters(exam->source, facts);
        check_driver(exam, facts);
        if (facts->carries_roce)
            check_lossless(exam, facts);
        check_pause_rate(exam, facts);
        if (facts->carries_roce)
            check_pause_without_ecn(exam, facts);
        check_offloads(exam, facts);
        check_coalescing(exam, facts);
    }
}
