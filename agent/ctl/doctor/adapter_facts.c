#include <linux/ethtool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/ctl/doctor/adapter.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/runtime/files.h"

static void gather_driver(const struct doctor_source *source, struct adapter_facts *facts)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};

    if (source->ethtool(facts->link, &info) == 0) {
        (void)snprintf(facts->driver, sizeof(facts->driver), "%.31s", info.driver);
        (void)snprintf(facts->driver_version, sizeof(facts->driver_version), "%.31s", info.version);
        (void)snprintf(facts->firmware, sizeof(facts->firmware), "%.31s", info.fw_version);
    }
    if (!facts->firmware[0] && facts->device[0])
        read_line(facts->firmware, sizeof(facts->firmware), "%s/class/infiniband/%s/fw_ver",
                  source->nic->sysfs, facts->device);
}

static void gather_tuning(const struct doctor_source *source, struct adapter_facts *facts)
{
    static const struct ethtool_value questions[OFFLOADS] = {
        /* The command, and the bits of its answer that matter. */
        [OFFLOAD_RX_CHECKSUM] = {ETHTOOL_GRXCSUM, UINT32_MAX},
        [OFFLOAD_TX_CHECKSUM] = {ETHTOOL_GTXCSUM, UINT32_MAX},
        [OFFLOAD_TSO] = {ETHTOOL_GTSO, UINT32_MAX},
        [OFFLOAD_GRO] = {ETHTOOL_GGRO, UINT32_MAX},
        [OFFLOAD_LRO] = {ETHTOOL_GFLAGS, ETH_FLAG_LRO},
    };
    struct ethtool_pauseparam pause = {.cmd = ETHTOOL_GPAUSEPARAM};
    struct ethtool_coalesce coalesce = {.cmd = ETHTOOL_GCOALESCE};

    for (size_t i = 0; i < OFFLOADS; i++) {
        struct ethtool_value value = {.cmd = questions[i].cmd};

        facts->offloads[i] = source->ethtool(facts->link, &value) < 0
                                 ? ABSENT
                                 : (value.data & questions[i].data) != 0;
    }
    facts->global_pause =
        source->ethtool(facts->link, &pause) < 0 ? ABSENT : pause.rx_pause || pause.tx_pause;
    facts->rx_usecs =
        source->ethtool(facts->link, &coalesce) < 0 ? ABSENT : (long)coalesce.rx_coalesce_usecs;
    facts->rx_frames = coalesce.rx_max_coalesced_frames;
    facts->adaptive = coalesce.use_adaptive_rx_coalesce;
}

/* Only NVIDIA's own mlx5 driver has the ecn and tc folders. */
static void gather_marking(const char *sysfs, struct adapter_facts *facts)
{
    struct phrase forced =
        phrase("%s/class/infiniband/%s/tc/%u/traffic_class", sysfs, facts->device, facts->port);
    char tos[16];

    facts->forced_tos = attribute_field(tos, sizeof(tos), "Global tclass=", forced.text)
                            ? strtol(tos, NULL, 10)
                            : ABSENT;
    facts->default_tos = attribute_number("%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos",
                                          sysfs, facts->device, facts->port);
    for (unsigned i = 0; i < PRIORITIES; i++) {
        facts->ecn_notifies[i] =
            attribute_number("%s/class/net/%s/ecn/roce_np/enable/%u", sysfs, facts->link, i);
        facts->ecn_reacts[i] =
            attribute_number("%s/class/net/%s/ecn/roce_rp/enable/%u", sysfs, facts->link, i);
    }
}

static void read_counters(const struct doctor_source *source, struct adapter_facts *facts)
{
    nic_read_link(source->nic, facts->link, &facts->totals.link);
    if (facts->device[0])
        nic_read_port(source->nic, facts->device, facts->port, &facts->totals.port);
    facts->counted_at = source->now();
}

void adapter_gather(const struct doctor_source *source, struct adapter_facts *facts)
{
    gather_driver(source, facts);
    gather_tuning(source, facts);
    if (facts->carries_roce) {
        dcb_gather(source, facts->link, &facts->dcb);
        gather_marking(source->nic->sysfs, facts);
    }
    read_counters(source, facts);
}

void adapter_sample(const struct doctor_source *source, struct adapter_facts *facts)
{
    struct adapter_counters before = facts->totals;
    uint64_t began = facts->counted_at;

    read_counters(source, facts);
    nic_growth(&before.link, &facts->totals.link, &facts->growth.link);
    nic_growth(&before.port, &facts->totals.port, &facts->growth.port);
    facts->sample_time = facts->counted_at - began;
}

const struct nic_counter *adapter_leader(const struct adapter_counters *counters,
                                         enum nic_kind kind)
{
    const struct nic_counters *const both[] = {&counters->link, &counters->port};
    const struct nic_counter *leader = NULL;

    for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
        for (unsigned k = 0; k < both[i]->count; k++) {
            const struct nic_counter *counter = &both[i]->items[k];

            if (counter->kind == kind && (!leader || counter->value > leader->value))
                leader = counter;
        }
    }
    return leader;
}
