#include "agent/base/phrase.h"
#include "agent/monitor/metrics/series.h"

static const struct family kinds[NIC_KINDS] = {
    [NIC_ECN_MARKS] = {"nvpath_nic_ecn_marks_total", "Packets marked with ECN."},
    [NIC_CNPS] = {"nvpath_nic_cnps_total",
                  "Congestion notifications sent, or received and acted on."},
    [NIC_CNPS_IGNORED] = {"nvpath_nic_cnps_ignored_total",
                          "Congestion notifications received and ignored."},
    [NIC_RETRANSMITS] = {"nvpath_nic_retransmits_total",
                         "Retransmissions, and the timeouts and sequence errors that cause them."},
    [NIC_DROPS] = {"nvpath_nic_drops_total", "Packets dropped."},
    [NIC_ERRORS] = {"nvpath_nic_errors_total", "Link and completion errors."},
    [NIC_PAUSE_FRAMES] = {"nvpath_nic_pause_frames_total", "Pause frames."},
    [NIC_PAUSE_TIME] = {"nvpath_nic_pause_seconds_total", "Time spent paused."},
    [NIC_PAUSE_TRANSITIONS] = {"nvpath_nic_pause_transitions_total", "Times that a pause ended."},
    [NIC_PAUSE_STORMS] = {"nvpath_nic_pause_stalls_total",
                          "Times that the NIC paused the switch for so long that it gave up."},
};

static const struct family storm = {"nvpath_nic_pause_storm",
                                    "Whether the net device is in a pause storm."};
static const struct family path_nic = {"nvpath_path_nic_info",
                                       "An RDMA port or net device that the path uses."};

void series_of_location(struct page *page, const char *labels, const struct nic_location *location)
{
    struct phrase port = phrase("%s/%u", location->device, location->port);

    if (*location->device)
        page_count(page, &path_nic, labels_and(labels, "device", port.text).text, 1);
    for (unsigned i = 0; i < location->link_count; i++)
        page_count(page, &path_nic, labels_and(labels, "device", location->links[i]).text, 1);
}

static void add_reading(void *context, const struct nic_reading *reading)
{
    struct page *page = context;
    const struct labels device = labels_and("", "device", reading->name);
    bool counts_pauses = false;

    for (unsigned i = 0; i < reading->counters->count; i++) {
        const struct nic_counter *counter = &reading->counters->items[i];
        const struct family *family = &kinds[counter->kind];
        struct labels labels = labels_and(device.text, "counter", counter->name);
        const char priority[] = {(char)('0' + counter->priority), '\0'};

        labels = labels_and(labels.text, "direction", counter->direction == NIC_RX ? "rx" : "tx");
        labels = labels_and(labels.text, "priority",
                            counter->priority == NIC_NO_PRIORITY ? "all" : priority);
        if (counter->kind == NIC_PAUSE_TIME)
            page_real(page, family, labels.text, (double)counter->value * USEC / SEC);
        else
            page_count(page, family, labels.text, counter->value);
        counts_pauses |= counter->kind == NIC_PAUSE_FRAMES;
    }
    if (counts_pauses)
        page_count(page, &storm, device.text, reading->pause_storm);
}

void series_of_nics(struct page *page, const struct nic_watch *nics)
{
    nic_watch_each(nics, add_reading, page);
}
