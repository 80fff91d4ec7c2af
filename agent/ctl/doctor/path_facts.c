#include <errno.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/ctl/doctor/path.h"
#include "agent/runtime/files.h"

#define GIDS_MAX 4096
#define NODE_TYPE_IWARP 4

/* From "4: ACTIVE". */
static void read_state(char state[32], const char *port, const char *name)
{
    char line[32];
    const char *space;

    read_line(line, sizeof(line), "%s/%s", port, name);
    space = strchr(line, ' ');
    text_copy(state, sizeof(line), space ? space + 1 : line);
}

static void gather_gids(const char *port, const struct nic_location *location,
                        struct port_facts *facts)
{
    for (long i = 0; i < GIDS_MAX; i++) {
        char gid[64];
        char type[32];
        char netdev[32];
        union address address;
        const char *scope;

        if (read_line(gid, sizeof(gid), "%s/gids/%ld", port, i) == -ENOENT)
            return;
        /* An unused entry has no type. */
        if (read_line(type, sizeof(type), "%s/gid_attrs/types/%ld", port, i) < 0)
            continue;
        facts->gids++;
        read_line(netdev, sizeof(netdev), "%s/gid_attrs/ndevs/%ld", port, i);
        if (!address_parse(gid, &address, &scope) || !address_equal(&address, &location->local) ||
            strcmp(netdev, location->netdev) != 0)
            continue;
        if (strcmp(type, "RoCE v2") == 0)
            facts->gid_v2 = i;
        else
            facts->gid_v1 = i;
    }
}

static void gather_port(const struct doctor_source *source, const struct nic_location *location,
                        struct port_facts *facts)
{
    const char *sysfs = source->nic->sysfs;
    struct phrase device = phrase("%s/class/infiniband/%s", sysfs, location->device);
    struct phrase port = phrase("%s/ports/%u", device.text, location->port);

    *facts = (struct port_facts){.gid_v1 = ABSENT, .gid_v2 = ABSENT};
    read_state(facts->state, port.text, "state");
    read_state(facts->physical_state, port.text, "phys_state");
    read_line(facts->rate, sizeof(facts->rate), "%s/rate", port.text);
    read_line(facts->link_layer, sizeof(facts->link_layer), "%s/link_layer", port.text);
    facts->iwarp = attribute_number("%s/node_type", device.text) == NODE_TYPE_IWARP;
    gather_gids(port.text, location, facts);
    read_line(facts->cm_mode, sizeof(facts->cm_mode),
              "%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_mode", sysfs, location->device,
              location->port);
    facts->mtu_error =
        source->rdma_mtu(location->device, location->port, &facts->mtu, &facts->mtu_most);
}

/* The ports of one card are functions of one PCI device: 0000:3b:00.0 and 0000:3b:00.1. */
static void gather_card(const char *sysfs, const char *link, char card[32])
{
    struct phrase uevent = phrase("%s/class/net/%s/device/uevent", sysfs, link);

    if (attribute_field(card, 32, "PCI_SLOT_NAME=", uevent.text))
        card[strcspn(card, ".")] = '\0';
}

void path_gather(const struct doctor_source *source, struct path_facts *facts)
{
    const struct endpoint *endpoint = &facts->config.endpoint;
    struct nic_location *location = &facts->location;
    const char *sysfs = source->nic->sysfs;
    struct cause cause = {0};

    if (nic_locate(source->nic, endpoint, location, &cause) < 0) {
        facts->no_route = cause;
        return;
    }
    read_line(facts->operstate, sizeof(facts->operstate), "%s/class/net/%s/operstate", sysfs,
              location->netdev);
    facts->speed = attribute_number("%s/class/net/%s/speed", sysfs, location->netdev);
    facts->mtu = attribute_number("%s/class/net/%s/mtu", sysfs, location->netdev);
    for (unsigned i = 0; i < location->link_count; i++)
        gather_card(sysfs, location->links[i], facts->cards[i]);
    if (location->device[0])
        gather_port(source, location, &facts->port);
    if (facts->mtu == ABSENT)
        facts->echo.error = -ENODATA;
    else
        source->echo(&location->local, endpoint->traddr, (unsigned)facts->mtu, &facts->echo);
}

bool path_is_roce(const struct path_facts *facts)
{
    return strcmp(facts->port.link_layer, "Ethernet") == 0 && !facts->port.iwarp;
}
