#include <stdio.h>

#include "agent/monitor/metrics/series.h"

static const struct family kinds[NIC_KINDS] = {
    [NIC_ECN_MARKS] = {"nvpath_nic_ecn_marks_total", "counter", "Packets marked with ECN."},
    [NIC_CNPS] = {"nvpath_nic_cnps_total", "counter",
                  "Congestion notifications sent, or received and acted on."},
    [NIC_CNPS_IGNORED] = {"nvpath_nic_cnps_ignored_total", "counter",
                          "Congestion notifications received and ignored."},
    [NIC_RETRANSMITS] = {"nvpath_nic_retransmits_total", "counter",
                         "Retransmissions, and the timeouts and sequence errors that cause them."},
    [NIC_DROPS] = {"nvpath_nic_drops_total", "counter", "Packets dropped."},
    [NIC_ERRORS] = {"nvpath_nic_errors_total", "counter", "Link and completion errors."},
    [NIC_PAUSE_FRAMES] = {"nvpath_nic_pause_frames_total", "counter", "Pause frames."},
    [NIC_PAUSE_TIME] = {"nvpath_nic_pause_seconds_total", "counter", "Time spent paused."},
    [NIC_PAUSE_TRANSITIONS] = {"nvpath_nic_pause_transitions_total", "counter",
                               "Times that a pause ended."},
    [NIC_PAUSE_STORMS] = {"nvpath_nic_pause_stalls_total", "counter",
                          "Times that the NIC paused the switch for so long that it gave up."},
};

static const struct family storm = {"nvpath_nic_pause_storm", "gauge",
                                    "Whether the net device is in a pause storm."};
static const struct family path_nic = {"nvpath_path_nic_info", "gauge",
                                       "An RDMA port or net device that the path uses."};

static void add_device(struct labels *labels, const char *device, unsigned port)
{
    char name[RDMA_NAME_SIZE + 16];

    snprintf(name, sizeof(name), port ? "%s/%u" : "%s", device, port);
    labels_add(labels, "device", name);
}

static void add_use(struct page *page, struct labels *labels, const char *device, unsigned port)
{
    size_t before = labels->length;

    add_device(labels, device, port);
    page_count(page, &path_nic, "", labels, 1);
    labels_cut(labels, before);
}

void series_of_location(struct page *page, struct labels *labels,
                        const struct nic_location *location)
{
    if (*location->device)
        add_use(page, labels, location->device, location->port);
    for (unsigned i = 0; i < location->link_count; i++)
        add_use(page, labels, location->links[i], 0);
}

static void add_reading(void *context, const struct nic_reading *reading)
{
    struct page *page = context;
    struct labels labels = {0};
    bool counts_pauses = false;

    add_device(&labels, reading->device, reading->port);
    for (unsigned i = 0; i < reading->counters->count; i++) {
        const struct nic_counter *counter = &reading->counters->items[i];
        const struct family *family = &kinds[counter->kind];
        size_t before = labels_add(&labels, "counter", counter->name);
        const char priority[] = {(char)('0' + counter->priority), '\0'};

        labels_add(&labels, "direction", counter->direction == NIC_RX ? "rx" : "tx");
        labels_add(&labels, "priority", counter->priority == NIC_NO_PRIORITY ? "all" : priority);
        if (counter->kind == NIC_PAUSE_TIME)
            page_real(page, family, "", &labels, (double)counter->value * USEC / SEC);
        else
            page_count(page, family, "", &labels, counter->value);
        labels_cut(&labels, before);
        counts_pauses |= counter->kind == NIC_PAUSE_FRAMES;
    }
    if (counts_pauses)
        page_count(page, &storm, "", &labels, reading->pause_storm);
}

void series_of_nics(struct page *page, const struct nic_watch *nics)
{
    nic_watch_each(nics, add_reading, page);
}
