#include <ctype.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/config/preflight.h"
#include "agent/ctl/doctor/attribute.h"
#include "agent/ctl/doctor/host.h"
#include "agent/runtime/files.h"

/* As a state directory, this has no identity to read and none can be generated in it. */
#define NOWHERE "/dev/null"

static void gather_limits(const char *process, struct host_facts *facts)
{
    char limits[128];
    char capabilities[32];
    char hard[32];

    if (!attribute_field(limits, sizeof(limits), "Max locked memory",
                         phrase("%s/limits", process).text) ||
        !attribute_field(capabilities, sizeof(capabilities),
                         "CapEff:", phrase("%s/status", process).text) ||
        sscanf(limits, "%*s %31s", hard) != 1)
        return;
    facts->limits_known = isdigit((unsigned char)hard[0]) || strcmp(hard, "unlimited") == 0;
    facts->memlock = isdigit((unsigned char)hard[0]) ? strtoull(hard, NULL, 10) : NEVER;
    facts->may_lock_any_amount = strtoull(capabilities, NULL, 16) >> CAP_IPC_LOCK & 1;
}

static void gather_identity(const struct doctor_source *source, struct host_identity configured,
                            const char *state_dir, struct host_facts *facts)
{
    struct cause *trouble = &facts->identity_trouble;
    char line[8];
    bool kept = read_line(line, sizeof(line), "%s/host.json", state_dir) != -ENOENT;
    int error = config_host_identity(&configured, source->nvme_dir, kept ? state_dir : NOWHERE,
                                     &facts->identity, trouble);

    if (error == -ENOTDIR && !kept) {
        char stand_in[UUID_STR_LEN];

        uuid_generate_random(configured.id);
        uuid_unparse_lower(configured.id, stand_in);
        error =
            config_host_identity(&configured, source->nvme_dir, NOWHERE, &facts->identity, trouble);
        if (strstr(facts->identity.nqn, stand_in))
            facts->identity_state = IDENTITY_TEMPORARY;
    }
    if (error < 0)
        facts->identity_state = IDENTITY_UNREADABLE;
}

void host_gather(const struct doctor_source *source, const struct config *config,
                 const char *state_dir, pid_t daemon, struct host_facts *ret_facts)
{
    struct host_facts facts = {.daemon = daemon};
    struct phrase process =
        daemon ? phrase("%s/%d", source->procfs, daemon) : phrase("%s/self", source->procfs);

    read_line(facts.kernel, sizeof(facts.kernel), "%s/sys/kernel/osrelease", source->procfs);
    source->check_io_uring(&facts.io_uring);
    source->check_ublk(&facts.ublk);
    gather_limits(process.text, &facts);
    facts.memlock_needed = config ? preflight_locked_memory(config) : 0;
    gather_identity(source, config ? config->agent.host : (struct host_identity){0}, state_dir,
                    &facts);
    *ret_facts = facts;
}

static bool has_identifier(const char *disk, const char *name, const uint8_t wanted[16])
{
    char text[64];
    uuid_t found;

    return read_line(text, sizeof(text), "%s/%s", disk, name) == 0 &&
           uuid_parse(text, found) == 0 && !uuid_is_null(found) && uuid_compare(found, wanted) == 0;
}

static bool is_same_namespace(const char *disk, const struct volume_config *volume,
                              const struct namespace_id *id)
{
    char nqn[NQN_SIZE + 1];
    char nsid[16];

    if (has_identifier(disk, "uuid", id->uuid) || has_identifier(disk, "nguid", id->nguid))
        return true;
    read_line(nqn, sizeof(nqn), "%s/device/subsysnqn", disk);
    read_line(nsid, sizeof(nsid), "%s/nsid", disk);
    return strcmp(nqn, volume->nqn) == 0 && strtoul(nsid, NULL, 10) == volume->nsid;
}

void initiator_gather(const struct doctor_source *source, const struct volume_config *volume,
                      const struct namespace_id *id, struct initiator_facts *ret_facts)
{
    glob_t paths;

    list_paths(&paths, "%s/block", source->nic->sysfs);
    *ret_facts = (struct initiator_facts){.readable = paths.gl_pathc > 0};
    globfree(&paths);
    list_paths(&paths, "%s/block/nvme*", source->nic->sysfs);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        const char *disk = paths.gl_pathv[i];

        /* Each path of a multipath device is a hidden disk. */
        if (attribute_number("%s/hidden", disk) != 1 && is_same_namespace(disk, volume, id))
            text_copy(ret_facts->device, sizeof(ret_facts->device), basename(disk));
    }
    globfree(&paths);
}
