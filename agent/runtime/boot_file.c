#include "agent/runtime/boot_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <systemd/sd-id128.h>
#include <unistd.h>
#include <uuid/uuid.h>

int boot_file_path(char path[PATH_MAX], const char *runtime_dir, const char *key,
                   const char *suffix, struct cause *cause)
{
    char digest_text[UUID_STR_LEN];
    uuid_t digest;
    sd_id128_t boot;
    int error = sd_id128_get_boot(&boot);

    if (error < 0)
        return cause_set(cause, error, "Cannot read the boot ID: %s. Mount /proc.",
                         strerror(-error));
    /* The file is never synced: after a power cut, one on a real disk proves nothing. */
    uuid_generate_sha1(digest, boot.bytes, key, strlen(key));
    uuid_unparse_lower(digest, digest_text);
    if (snprintf(path, PATH_MAX, "%s/%s%s", runtime_dir, digest_text, suffix) >= PATH_MAX)
        return cause_set(cause, -ENAMETOOLONG, "A file name is too long under %s", runtime_dir);
    return 0;
}

int boot_file_map(struct boot_file *file, size_t size, struct cause *cause)
{
    int fd = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    /* Allocated now, so that a full filesystem cannot fault a worker later. */
    int error = fd < 0 ? -errno : -posix_fallocate(fd, 0, (off_t)size);

    if (error == 0) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);

        if (memory == MAP_FAILED)
            error = -errno;
        else
            file->memory = memory;
    }
    if (fd >= 0)
        close(fd);
    if (error < 0)
        return cause_set(cause, error, "cannot create %s: %s; make room in the runtime directory",
                         file->path, strerror(-error));
    file->size = size;
    return 0;
}

int boot_file_map_new(struct boot_file *file, size_t size, struct cause *cause)
{
    boot_file_unmap(file); /* first, so that its space is free */
    return boot_file_remove(file->path, cause) < 0 ? cause->error
                                                   : boot_file_map(file, size, cause);
}

void boot_file_unmap(struct boot_file *file)
{
    if (file->memory)
        munmap(file->memory, file->size);
    file->memory = NULL;
}

int boot_file_remove(const char *path, struct cause *cause)
{
    if (unlink(path) < 0 && errno != ENOENT)
        return cause_set(cause, -errno, "cannot remove %s: %m; check the runtime directory", path);
    return 0;
}
