#include "agent/state/tracking_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/runtime/boot_file.h"
#include "agent/runtime/saved_file.h"

#define TRACKING_FILE_MAX (64 * MIB)

struct tracking *tracking_file_read(const char *path)
{
    struct cause cause;
    char *bytes;
    size_t size;

    /* Doing without is safe: the copies are then compared. */
    if (file_read(path, TRACKING_FILE_MAX, &bytes, &size, &cause) < 0)
        return NULL;
    if (!tracking_parse(bytes, size)) {
        free(bytes);
        return NULL;
    }
    return (struct tracking *)bytes;
}

int tracking_file_map(struct tracking_file *file, size_t size, struct cause *cause)
{
    int error;

    tracking_file_unmap(file);
    error = boot_file_map_new(file->path, size, &file->memory);
    if (error < 0)
        return cause_set(cause, error, "cannot create %s: %s; make room in the runtime directory",
                         file->path, strerror(-error));
    file->size = size;
    return 0;
}

void tracking_file_unmap(struct tracking_file *file)
{
    if (file->memory)
        munmap(file->memory, file->size);
    file->memory = NULL;
}
