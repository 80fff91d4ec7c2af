#include "agent/runtime/directories.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/runtime/files.h"

int join_path(char path[PATH_MAX], const char *directory, const char *name, struct cause *cause)
{
    if (snprintf(path, PATH_MAX, "%s/%s", directory, name) >= PATH_MAX)
        return cause_set(cause, -ENAMETOOLONG, "A file name is too long under %s", directory);
    return 0;
}

static int make_one(const char *path, mode_t mode, struct cause *cause)
{
    struct stat status;
    int error;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return 0;
    if (mkdir(path, mode) < 0)
        return cause_set(cause, -errno,
                         "Cannot make the directory %s: %s. Run as root, or choose another with "
                         "--state-dir or --runtime-dir.",
                         path, strerror(errno));
    error = sync_parent_directory(path);
    if (error < 0)
        return cause_set(cause, error, "Cannot save the directory %s: %s. Check its filesystem.",
                         path, strerror(-error));
    return 0;
}

int make_directory(const char *path, struct cause *cause)
{
    char parent[PATH_MAX];
    size_t length = strnlen(path, sizeof(parent) - 1);

    for (size_t i = 1; i + 1 < length; i++) {
        if (path[i] != '/')
            continue;
        memcpy(parent, path, i);
        parent[i] = '\0';
        if (make_one(parent, 0755, cause) < 0)
            return cause->error;
    }
    return make_one(path, 0700, cause);
}

int lock_directory(const char *directory, const char *name, struct cause *cause)
{
    /* Owned by the process, so it goes even while the kernel still holds a dead daemon's files. */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    char path[PATH_MAX];
    int fd;

    if (join_path(path, directory, name, cause) < 0)
        return cause->error;
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return cause_set(cause, -errno,
                         "Cannot open %s: %s. Run as root, or choose another directory.", path,
                         strerror(errno));
    if (fcntl(fd, F_SETLK, &lock) == 0)
        return fd;
    if (errno != EAGAIN && errno != EACCES) {
        cause_set(cause, -errno, "Cannot lock %s: %s. Use a local filesystem.", path,
                  strerror(errno));
    } else {
        (void)fcntl(fd, F_GETLK, &lock);
        cause_set(cause, -EBUSY,
                  "Another nvpathd (process %d) uses %s. Stop it, or give this one its own "
                  "--state-dir and --runtime-dir.",
                  (int)lock.l_pid, directory);
    }
    close(fd);
    return cause->error;
}
