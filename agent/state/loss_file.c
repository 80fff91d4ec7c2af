#include "agent/state/loss_file.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/runtime/boot_file.h"

#define LOSS_MAGIC "NVPWLOST"
#define LOSS_FILE_VERSION 1
#define LOSS_SUFFIX ".loss"
#define FLAG_IN_FENCE_FILE 32 /* where 0.1.0 kept it */

/* One flush too many fails, rather than one too few. */
static bool holds_loss(const struct loss_file *file)
{
    static const struct loss_file blank;
    unsigned char flag;

    memcpy(&flag, &file->writes_lost, sizeof(flag));
    return flag || file->version > LOSS_FILE_VERSION ||
           (memcmp(file->magic, LOSS_MAGIC, sizeof(file->magic)) != 0 &&
            memcmp(file->magic, blank.magic, sizeof(file->magic)) != 0);
}

int loss_file_open(const struct fence_file *fences, struct loss_file **ret_file,
                   struct cause *cause)
{
    char path[PATH_MAX + sizeof(LOSS_SUFFIX)];
    struct loss_file *file;
    void *memory;
    int error;

    (void)snprintf(path, sizeof(path), "%s" LOSS_SUFFIX, fences->path);
    error = boot_file_map(path, sizeof(*file), &memory);
    if (error < 0)
        return cause_set(cause, error, "Cannot create %s: %s. Make room in the runtime directory.",
                         path, strerror(-error));
    file = memory;
    file->writes_lost = holds_loss(file) || (fences->previous_size > FLAG_IN_FENCE_FILE &&
                                             fences->previous[FLAG_IN_FENCE_FILE]);
    file->version = LOSS_FILE_VERSION;
    memcpy(file->magic, LOSS_MAGIC, sizeof(file->magic));
    *ret_file = file;
    return 0;
}

void loss_file_close(struct loss_file *file)
{
    if (file)
        munmap(file, sizeof(*file));
}
