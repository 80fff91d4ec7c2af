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

int boot_file_map(const char *path, size_t size, void **ret_memory)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    int error;

    if (fd < 0)
        return -errno;
    /* Allocated now, so that a full filesystem cannot fault a worker later. */
    error = -posix_fallocate(fd, 0, (off_t)size);
    if (error == 0) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);

        if (memory == MAP_FAILED)
            error = -errno;
        else
            *ret_memory = memory;
    }
    close(fd);
    return error;
}

int boot_file_map_new(const char *path, size_t size, void **ret_memory)
{
    if (unlink(path) < 0 && errno != ENOENT)
        return -errno;
    return boot_file_map(path, size, ret_memory);
}
