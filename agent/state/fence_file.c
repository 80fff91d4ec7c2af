#include "agent/state/fence_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/runtime/boot_file.h"
#include "agent/runtime/saved_file.h"
#include "policy/units.h"

#define FENCE_FILE_MAX (256 * MIB)
#define DRAFT_SUFFIX ".new"
#define DRAFT_PATH_SIZE (PATH_MAX + sizeof(DRAFT_SUFFIX))

static void draft_path(const struct fence_file *file, char path[DRAFT_PATH_SIZE])
{
    (void)snprintf(path, DRAFT_PATH_SIZE, "%s" DRAFT_SUFFIX, file->path);
}

int fence_file_open(struct fence_file *file, const char *runtime_dir, const char *nqn,
                    uint32_t nsid, size_t size, struct cause *cause)
{
    char draft[DRAFT_PATH_SIZE];
    char suffix[32];
    int error;

    (void)snprintf(suffix, sizeof(suffix), ".%" PRIu32 ".fences", nsid);
    error = boot_file_path(file->path, runtime_dir, nqn, suffix, cause);
    if (error < 0)
        return error;
    /* Doing without is safe: the remote then fences the whole disk. */
    if (file_read(file->path, FENCE_FILE_MAX, &file->previous, &file->previous_size, cause) < 0) {
        file->previous = NULL;
        file->previous_size = 0;
    }
    draft_path(file, draft);
    error = boot_file_map_new(draft, size, &file->memory);
    if (error < 0)
        return cause_set(cause, error, "Cannot create %s: %s. Make room in the runtime directory.",
                         draft, strerror(-error));
    file->size = size;
    return 0;
}

int fence_file_publish(struct fence_file *file, struct cause *cause)
{
    char draft[DRAFT_PATH_SIZE];

    draft_path(file, draft);
    if (rename(draft, file->path) < 0)
        return cause_set(cause, -errno, "Cannot replace %s: %s. Check the runtime directory.",
                         file->path, strerror(errno));
    free(file->previous);
    file->previous = NULL;
    return 0;
}

int fence_file_discard(const struct fence_file *file, struct cause *cause)
{
    if (unlink(file->path) < 0 && errno != ENOENT)
        return cause_set(cause, -errno, "Cannot remove %s: %s. Check the runtime directory.",
                         file->path, strerror(errno));
    return 0;
}

void fence_file_close(struct fence_file *file)
{
    char draft[DRAFT_PATH_SIZE];

    if (file->path[0]) {
        draft_path(file, draft);
        (void)unlink(draft);
    }
    if (file->memory)
        munmap(file->memory, file->size);
    free(file->previous);
    memset(file, 0, sizeof(*file));
}
