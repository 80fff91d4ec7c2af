#include "agent/runtime/uevent.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/runtime/files.h"

static void send_change(const char *directory, size_t length)
{
    static const char action[] = "change";
    char file[256];
    int fd;

    snprintf(file, sizeof(file), "%.*s/uevent", (int)length, directory);
    fd = open(file, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    (void)write_all_at(fd, action, strlen(action), 0);
    close(fd);
}

void uevent_send_change(const char *path)
{
    char disk[64];
    struct stat status;
    glob_t found;

    if (stat(path, &status) < 0 || !S_ISBLK(status.st_mode))
        return;
    snprintf(disk, sizeof(disk), "/sys/dev/block/%u:%u", major(status.st_rdev),
             minor(status.st_rdev));
    send_change(disk, strlen(disk));
    if (!list_paths(&found, "%s/*/partition", disk))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        send_change(found.gl_pathv[i], strlen(found.gl_pathv[i]) - strlen("/partition"));
    globfree(&found);
}
