#include "agent/state/owner_file.h"

#include <string.h>
#include <systemd/sd-id128.h>
#include <unistd.h>
#include <uuid.h>

#include "agent/base/phrase.h"
#include "agent/runtime/files.h"

#define OWNER_MAGIC "NVPOWNER"
#define OWNER_FILE_VERSION 1

int owner_file_open(struct boot_file *file, const char *runtime_dir, const char *nqn, uint32_t nsid,
                    struct cause *cause)
{
    struct owner_file *owner;

    if (boot_file_path(file->path, runtime_dir, nqn, phrase(".%u.owner", nsid).text, cause) < 0 ||
        boot_file_map(file, sizeof(*owner), cause) < 0)
        return cause->error;
    owner = file->memory;
    if (memcmp(owner->magic, OWNER_MAGIC, sizeof(owner->magic)) != 0 ||
        owner->version != OWNER_FILE_VERSION || owner->session.sequence >= LABEL_COUNT_MOST) {
        *owner = (struct owner_file){.version = OWNER_FILE_VERSION};
        memcpy(owner->magic, OWNER_MAGIC, sizeof(owner->magic));
    }
    return 0;
}

void owner_identify_host(const struct host_identity *nvme, struct label_host *ret_host)
{
    const sd_id128_t nvpath =
        SD_ID128_MAKE(c1, 5b, 0e, 7a, 93, 44, 4d, 21, b6, 8f, 2d, 70, e5, 1c, a9, 36);
    sd_id128_t machine = SD_ID128_NULL;
    sd_id128_t boot = SD_ID128_NULL;
    char product[UUID_STR_LEN] = "";

    *ret_host = (struct label_host){0};
    /* A clone of the system disk has the machine ID too, but runs on other firmware. */
    (void)sd_id128_get_machine_app_specific(nvpath, &machine);
    (void)read_line(product, sizeof(product), "/sys/class/dmi/id/product_uuid");
    uuid_generate_sha1(ret_host->machine, machine.bytes, product, strlen(product));
    (void)sd_id128_get_boot(&boot);
    memcpy(ret_host->boot, boot.bytes, sizeof(ret_host->boot));
    memcpy(ret_host->hostid, nvme->id, sizeof(ret_host->hostid));
    (void)gethostname(ret_host->name, sizeof(ret_host->name) - 1);
}
