/* A volume's paths taken together, and whether the kernel has its namespace too. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/ownership.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

/* A path that is a standby only warns, but some path has to serve. */
static void check_readable(const struct examination *exam)
{
    size_t working = 0;

    for (size_t i = 0; i < exam->path_count; i++)
        working += exam->paths[i].probe.large.count > 0;
    if (!exam->has_identity)
        find(exam, "readable", RESULT_UNKNOWN, "see the host-nqn check", "no path was tried");
    else
        find(exam, "readable", working ? RESULT_PASS : RESULT_FAIL, "see each path's checks",
             "over %zu of %zu path%s", working, exam->path_count, exam->path_count == 1 ? "" : "s");
}

/* The ports of one card are functions of one PCI device: 0000:3b:00.0 and 0000:3b:00.1. */
static struct phrase card_of(const char *sysfs, const char *link)
{
    struct phrase uevent = phrase("%s/class/net/%s/device/uevent", sysfs, link);
    char slot[32] = "";

    read_field(slot, sizeof(slot), "PCI_SLOT_NAME=", uevent.text);
    return phrase("%.*s", (int)strcspn(slot, "."), slot);
}

/* Empty if they share nothing. */
static struct phrase shared_part(const char *sysfs, const struct nic_location *a,
                                 const struct nic_location *b)
{
    struct phrase shared = {""};

    for (unsigned i = 0; i < a->link_count; i++) {
        struct phrase card = card_of(sysfs, a->links[i]);

        for (unsigned k = 0; k < b->link_count; k++) {
            if (strcmp(a->links[i], b->links[k]) == 0)
                return phrase("port %s", a->links[i]);
            if (card.text[0] && strcmp(card.text, card_of(sysfs, b->links[k]).text) == 0)
                shared = phrase("the card at %s", card.text);
        }
    }
    return shared;
}

static void check_separation(const struct examination *exam)
{
    const struct path_facts *paths = exam->paths;
    size_t count = exam->path_count;
    size_t located = 0;

    for (size_t i = 0; i < count; i++) {
        located += paths[i].location.link_count > 0;
        for (size_t k = 0; k < i; k++) {
            struct phrase shared = shared_part(exam->sysfs, &paths[k].location, &paths[i].location);

            if (!shared.text[0])
                continue;
            find(exam, "separate-nics", RESULT_WARN,
                 "one fault takes both. Give each path its own NIC, and name that NIC's address "
                 "with host-traddr=",
                 "%s and %s share %s", paths[k].config.name, paths[i].config.name, shared.text);
            return;
        }
    }
    if (count < 2)
        find(exam, "separate-nics", RESULT_WARN, "add a path over another NIC and switch",
             "there is %s path", count ? "only one" : "no");
    else if (located < count)
        find(exam, "separate-nics", RESULT_UNKNOWN, "see the interface checks",
             "%zu of %zu paths have no interface", count - located, count);
    else
        find(exam, "separate-nics", RESULT_PASS, NULL, "each of %zu paths has its own", count);
}

static bool has_identifier(const char *disk, const char *name, const uint8_t wanted[16])
{
    char text[64];
    uuid_t found;

    return read_line(text, sizeof(text), "%s/%s", disk, name) == 0 &&
           uuid_parse(text, found) == 0 && !uuid_is_null(found) && uuid_compare(found, wanted) == 0;
}

static bool is_same_namespace(const char *disk, const struct storage_config *storage,
                              const struct namespace_id *id)
{
    char nqn[NQN_SIZE + 1];
    char nsid[16];

    if (has_identifier(disk, "uuid", id->uuid) || has_identifier(disk, "nguid", id->nguid))
        return true;
    read_line(nqn, sizeof(nqn), "%s/device/subsysnqn", disk);
    read_line(nsid, sizeof(nsid), "%s/nsid", disk);
    return strcmp(nqn, storage->nqn) == 0 && strtoul(nsid, NULL, 10) == storage->nsid;
}

static void check_initiator(const struct examination *exam)
{
    static const char remedy[] =
        "writes through it bypass the mirror and the write fence. Unmount it, run `nvme "
        "disconnect`, and take it out of /etc/nvme/discovery.conf and config.json";
    json_object *status = exam->storage_status;
    size_t known = get_count(status, "kernel_devices");
    const char *device = NULL;
    glob_t disks;

    /* Only the daemon can say whether it holds them. */
    for (size_t i = 0; i < known; i++)
        find(exam, "kernel-initiator", RESULT_FAIL, remedy, "the kernel has this namespace as %s",
             kernel_device_phrase(get_item(status, "kernel_devices", i)).text);
    if (known > 0)
        return;
    list_paths(&disks, "%s/block/nvme*", exam->sysfs);
    for (size_t i = 0; i < disks.gl_pathc; i++) {
        const char *disk = disks.gl_pathv[i];

        /* Each path of a multipath device is a hidden disk. */
        if (read_number("%s/hidden", disk) != 1 &&
            is_same_namespace(disk, exam->storage, &exam->expected.id))
            device = basename(disk);
    }
    if (device)
        find(exam, "kernel-initiator", RESULT_FAIL, remedy,
             "the kernel has this namespace as /dev/%s", device);
    else if (access(phrase("%s/block", exam->sysfs).text, F_OK) == 0)
        find(exam, "kernel-initiator", RESULT_PASS, NULL, "not attached to this namespace");
    else
        find(exam, "kernel-initiator", RESULT_UNKNOWN, "mount sysfs, or see `nvme list`",
             "the block devices cannot be listed");
    globfree(&disks);
}

void check_volume(const struct examination *exam)
{
    check_readable(exam);
    check_separation(exam);
    check_initiator(exam);
}

void check_nodes(const struct examination *exam, const struct endpoint *own, size_t count)
{
    for (size_t i = 0; i < exam->path_count; i++) {
        for (size_t k = 0; k < count; k++) {
            if (strcasecmp(exam->paths[i].config.endpoint.traddr, own[k].traddr) != 0)
                continue;
            find(exam, "separate-nodes", RESULT_WARN,
                 "losing that node takes both. Put the copy on another storage node",
                 "both copies are on the target at %s", own[k].traddr);
            return;
        }
    }
    if (count == 0 || exam->path_count == 0)
        find(exam, "separate-nodes", RESULT_UNKNOWN, "see the discovery checks",
             "one of the copies has no path");
    else
        find(exam, "separate-nodes", RESULT_PASS, NULL, "the copies share no target address");
}
