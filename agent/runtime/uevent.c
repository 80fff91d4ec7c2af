#include "agent/runtime/uevent.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/base/phrase.h"
#include "agent/runtime/files.h"

static void send_change(const char *directory)
{
    int fd = open(phrase("%s/uevent", directory).text, O_WRONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    (void)write_all_at(fd, "change", strlen("change"), 0);
    close(fd);
}

void uevent_send_change(const char *path)
{
    struct phrase disk;
    struct stat status;
    glob_t found;

    if (stat(path, &status) < 0 || !S_ISBLK(status.st_mode))
        return;
    disk = phrase("/sys/dev/block/%u:%u", major(status.st_rdev), minor(status.st_rdev));
    send_change(disk.text);
    list_paths(&found, "%s/*/partition", disk.text);
    for (size_t i = 0; i < found.gl_pathc; i++)
        send_change(dirname(found.gl_pathv[i]));
    globfree(&found);
}
