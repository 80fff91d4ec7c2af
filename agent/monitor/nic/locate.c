/* From a net device to its physical links and its RDMA port, through sysfs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/nic/nic.h"
#include "agent/runtime/files.h"

#define STACK_DEPTH_MAX 4 /* a VLAN on a bridge on a bond */
#define GID_GAP_MAX 64    /* unused entries in a row, after which a table is taken to be empty */

static void find_links(const char *root, const char *netdev, unsigned depth,
                       struct nic_location *location)
{
    glob_t lowers;

    if (depth < STACK_DEPTH_MAX && list_paths(&lowers, "%s/class/net/%s/lower_*", root, netdev)) {
        for (size_t i = 0; i < lowers.gl_pathc; i++)
            find_links(root, basename(lowers.gl_pathv[i]) + strlen("lower_"), depth + 1, location);
        globfree(&lowers);
    } else if (location->link_count < NIC_LINKS_MAX) {
        snprintf(location->links[location->link_count++], IF_NAMESIZE, "%s", netdev);
    }
}

static void take_port(const char *root, const char *port, struct nic_location *location)
{
    const char *device = port + strlen(root) + strlen("/class/infiniband/");

    snprintf(location->device, RDMA_NAME_SIZE, "%.*s", (int)strcspn(device, "/"), device);
    location->port = (unsigned)strtoul(basename(device), NULL, 10);
}

/*
 * RoCE: a port has a GID for each net device that it serves, VLANs and bonds included. The tables
 * have hundreds of entries, a file each, and fill from the start: so they are read side by side.
 */
static void find_port_by_gid(const char *root, struct nic_location *location)
{
    unsigned end = GID_GAP_MAX;
    glob_t ports;

    if (!list_paths(&ports, "%s/class/infiniband/*/ports/*", root))
        return;
    for (unsigned gid = 0; gid < end && !*location->device; gid++) {
        for (size_t i = 0; i < ports.gl_pathc && !*location->device; i++) {
            const char *port = ports.gl_pathv[i];
            char name[2 * IF_NAMESIZE];

            if (read_line(name, sizeof(name), "%s/gid_attrs/ndevs/%u", port, gid) < 0)
                continue;
            end = gid + 1 + GID_GAP_MAX;
            if (strcmp(name, location->netdev) == 0)
                take_port(root, port, location);
        }
    }
    globfree(&ports);
}

/* InfiniBand, iWARP, and a RoCE port that is down: the two devices share a PCI function. */
static void find_port_by_parent(const char *root, struct nic_location *location)
{
    const char *link = location->links[0];
    long index = read_number("%s/class/net/%s/dev_port", root, link);
    glob_t devices;

    if (!list_paths(&devices, "%s/class/net/%s/device/infiniband/*", root, link))
        return;
    snprintf(location->device, RDMA_NAME_SIZE, "%s", basename(devices.gl_pathv[0]));
    globfree(&devices);
    location->port = index == ABSENT ? 1 : (unsigned)index + 1;
}

int nic_locate(const struct nic_source *source, const struct endpoint *endpoint,
               struct nic_location *ret_location, struct cause *cause)
{
    struct nic_location location = {0};
    int error = source->route(endpoint, &location.local, location.netdev, cause);

    if (error < 0)
        return error;
    find_links(source->sysfs, location.netdev, 0, &location);
    if (endpoint->transport == TRANSPORT_RDMA) {
        find_port_by_gid(source->sysfs, &location);
        if (!*location.device)
            find_port_by_parent(source->sysfs, &location);
    }
    /* RDMA cannot take a route without a port, such as the default one while a link is down. */
    if (endpoint->transport != TRANSPORT_RDMA || *location.device) {
        for (unsigned i = 0; i < location.link_count; i++)
            nic_add_near_cpus(source->sysfs, "net", location.links[i], &location.near);
    }
    *ret_location = location;
    return 0;
}
