/* The counters that tell of congestion and loss, by the names that mlx5 and Soft-RoCE give them. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/config/value.h"
#include "agent/monitor/nic/nic.h"
#include "agent/runtime/files.h"
#include "policy/units.h"

struct known {
    const char *name; /* a shell pattern, among the ethtool counters */
    enum nic_kind kind;
    enum nic_direction direction;
};

static const struct known hardware_counters[] = {
    {"np_ecn_marked_roce_packets", NIC_ECN_MARKS, NIC_RX},
    {"np_cnp_sent", NIC_CNPS, NIC_TX},
    {"rp_cnp_handled", NIC_CNPS, NIC_RX},
    {"rp_cnp_ignored", NIC_CNPS_IGNORED, NIC_RX},
    {"out_of_sequence", NIC_RETRANSMITS, NIC_RX},
    {"duplicate_request", NIC_RETRANSMITS, NIC_RX},
    {"packet_seq_err", NIC_RETRANSMITS, NIC_TX},
    {"implied_nak_seq_err", NIC_RETRANSMITS, NIC_TX},
    {"local_ack_timeout_err", NIC_RETRANSMITS, NIC_TX},
    {"rnr_nak_retry_err", NIC_RETRANSMITS, NIC_TX},
    {"roce_adp_retrans", NIC_RETRANSMITS, NIC_TX},
    {"out_of_buffer", NIC_DROPS, NIC_RX},
    {"req_cqe_error", NIC_ERRORS, NIC_TX},
    {"resp_cqe_error", NIC_ERRORS, NIC_RX},
    /* Soft-RoCE */
    {"out_of_seq_request", NIC_RETRANSMITS, NIC_RX},
    {"rcvd_seq_err", NIC_RETRANSMITS, NIC_TX},
    {"rcvd_rnr_err", NIC_RETRANSMITS, NIC_TX},
    {"completer_retry_err", NIC_RETRANSMITS, NIC_TX},
    {"send_rnr_err", NIC_DROPS, NIC_RX},
    {"retry_exceeded_err", NIC_ERRORS, NIC_TX},
    {"retry_rnr_exceeded_err", NIC_ERRORS, NIC_TX},
    {"send_err", NIC_ERRORS, NIC_TX},
    {"link_downed", NIC_ERRORS, NIC_RX},
};

static const struct known port_counters[] = {
    {"port_xmit_discards", NIC_DROPS, NIC_TX},
    {"port_rcv_errors", NIC_ERRORS, NIC_RX},
    {"symbol_error", NIC_ERRORS, NIC_RX},
    {"link_downed", NIC_ERRORS, NIC_RX},
};

static const struct known ethtool_counters[] = {
    {"rx_prio[0-7]_pause", NIC_PAUSE_FRAMES, NIC_RX},
    {"tx_prio[0-7]_pause", NIC_PAUSE_FRAMES, NIC_TX},
    {"rx_pause_ctrl_phy", NIC_PAUSE_FRAMES, NIC_RX},
    {"tx_pause_ctrl_phy", NIC_PAUSE_FRAMES, NIC_TX},
    {"rx_prio[0-7]_pause_duration", NIC_PAUSE_TIME, NIC_RX},
    {"tx_prio[0-7]_pause_duration", NIC_PAUSE_TIME, NIC_TX},
    {"rx_global_pause_duration", NIC_PAUSE_TIME, NIC_RX},
    {"tx_global_pause_duration", NIC_PAUSE_TIME, NIC_TX},
    {"rx_prio[0-7]_pause_transition", NIC_PAUSE_TRANSITIONS, NIC_RX},
    {"tx_pause_storm_error_events", NIC_PAUSE_STORMS, NIC_TX},
    {"rx_prio[0-7]_marked", NIC_ECN_MARKS, NIC_RX},
    {"rx_prio[0-7]_discards", NIC_DROPS, NIC_RX},
    {"rx_out_of_buffer", NIC_DROPS, NIC_RX},
    {"rx_discards_phy", NIC_DROPS, NIC_RX},
    {"tx_discards_phy", NIC_DROPS, NIC_TX},
    {"rx_crc_errors_phy", NIC_ERRORS, NIC_RX},
};

static const struct known kernel_counters[] = {
    {"rx_dropped", NIC_DROPS, NIC_RX},
    {"tx_dropped", NIC_DROPS, NIC_TX},
};

const struct nic_counter *nic_find(const struct nic_counters *counters, const char *name)
{
    for (unsigned i = 0; i < counters->count; i++) {
        if (strcmp(counters->items[i].name, name) == 0)
            return &counters->items[i];
    }
    return NULL;
}

static void add(struct nic_counters *counters, const struct known *known, const char *name,
                uint64_t value)
{
    const char *digit = strpbrk(name, "01234567"); /* only a priority puts one in these names */
    int priority = digit ? *digit - '0' : NIC_NO_PRIORITY;
    struct nic_counter *counter = &counters->items[counters->count];

    if (counters->count == NIC_COUNTERS_MAX || nic_find(counters, name))
        return;
    *counter = (struct nic_counter){"", known->kind, known->direction, priority, value};
    snprintf(counter->name, sizeof(counter->name), "%s", name);
    counters->count++;
}

static void read_folder(const char *root, const char *folder, const struct known *known,
                        size_t count, struct nic_counters *counters)
{
    for (size_t i = 0; i < count; i++) {
        struct cause ignored;
        char text[32];
        uint64_t value;

        if (read_line(text, sizeof(text), "%s/class/%s/%s", root, folder, known[i].name) == 0 &&
            parse_number(text, 0, UINT64_MAX, &value, &ignored) == 0)
            add(counters, &known[i], known[i].name, value);
    }
}

void nic_read_port(const struct nic_source *source, const char *device, unsigned port,
                   struct nic_counters *counters)
{
    read_folder(source->sysfs, phrase("infiniband/%s/ports/%u/hw_counters", device, port).text,
                hardware_counters, ARRAY_SIZE(hardware_counters), counters);
    read_folder(source->sysfs, phrase("infiniband/%s/ports/%u/counters", device, port).text,
                port_counters, ARRAY_SIZE(port_counters), counters);
}

static void on_statistic(void *context, const char *name, uint64_t value)
{
    for (size_t i = 0; i < ARRAY_SIZE(ethtool_counters); i++) {
        if (fnmatch(ethtool_counters[i].name, name, 0) == 0)
            add(context, &ethtool_counters[i], name, value);
    }
}

void nic_read_link(const struct nic_source *source, const char *netdev,
                   struct nic_counters *counters)
{
    (void)source->statistics(netdev, on_statistic, counters);
    read_folder(source->sysfs, phrase("net/%s/statistics", netdev).text, kernel_counters,
                ARRAY_SIZE(kernel_counters), counters);
}

void nic_growth(const struct nic_counters *before, const struct nic_counters *after,
                struct nic_counters *ret_growth)
{
    ret_growth->time = after->time - before->time;
    ret_growth->count = 0;
    for (unsigned i = 0; i < after->count; i++) {
        struct nic_counter counter = after->items[i];
        const struct nic_counter *earlier = nic_find(before, counter.name);

        if (!earlier || earlier->value > counter.value)
            continue;
        counter.value -= earlier->value;
        ret_growth->items[ret_growth->count++] = counter;
    }
}
