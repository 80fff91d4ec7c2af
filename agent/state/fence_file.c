#include "agent/state/fence_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/phrase.h"
#include "agent/runtime/saved_file.h"

#define FENCE_FILE_MAX (256 * MIB)
#define LOSS_MAGIC "NVPWLOST"
#define LOSS_FILE_VERSION 1
#define FLAG_IN_FENCE_FILE 32 /* where 0.1.0 kept it */

struct loss_file {
    char magic[8];
    uint64_t version;
    atomic_bool writes_lost;
};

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

int fence_file_open(struct fence_file *file, const char *runtime_dir, const char *nqn,
                    uint32_t nsid, size_t size, struct cause *cause)
{
    struct loss_file *loss;

    if (boot_file_path(file->path, runtime_dir, nqn, phrase(".%u.fences", nsid).text, cause) < 0 ||
        boot_file_path(file->draft.path, runtime_dir, nqn, phrase(".%u.fences.new", nsid).text,
                       cause) < 0 ||
        boot_file_path(file->loss.path, runtime_dir, nqn, phrase(".%u.fences.loss", nsid).text,
                       cause) < 0)
        return cause->error;
    /* Doing without is safe: the remote then fences the whole disk. */
    (void)file_read(file->path, FENCE_FILE_MAX, &file->previous, &file->previous_size, cause);
    if (boot_file_map_new(&file->draft, size, cause) < 0 ||
        boot_file_map(&file->loss, sizeof(*loss), cause) < 0)
        return cause->error;
    loss = file->loss.memory;
    loss->writes_lost = holds_loss(loss) || (file->previous_size > FLAG_IN_FENCE_FILE &&
                                             file->previous[FLAG_IN_FENCE_FILE]);
    loss->version = LOSS_FILE_VERSION;
    memcpy(loss->magic, LOSS_MAGIC, sizeof(loss->magic));
    file->writes_lost = &loss->writes_lost;
    return 0;
}

int fence_file_publish(struct fence_file *file, struct cause *cause)
{
    if (rename(file->draft.path, file->path) < 0)
        return cause_set(cause, -errno, "Cannot replace %s: %s. Check the runtime directory.",
                         file->path, strerror(errno));
    free(file->previous);
    file->previous = NULL;
    return 0;
}

void fence_file_close(struct fence_file *file)
{
    if (file->draft.path[0])
        (void)unlink(file->draft.path);
    boot_file_unmap(&file->draft);
    boot_file_unmap(&file->loss);
    free(file->previous);
    memset(file, 0, sizeof(*file));
}
