/*
 * Ends nvpathd at a chosen step. While the file fuse.KILL or fuse.TERM exists, each write of a
 * state file, the metadata or a label first shortens it by a byte. The last byte sends that signal.
 */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/runtime/files.h"
#include "agent/state/owner_file.h"
#include "fabric/label/format.h"
#include "tests/threads/rig.h"

static void burn(const char *fuse, int signal)
{
    struct stat status;

    if (stat(fuse, &status) == 0 && status.st_size > 0 && truncate(fuse, status.st_size - 1) == 0 &&
        status.st_size == 1)
        kill(getpid(), signal);
}

static void take_step(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    burn("fuse.KILL", SIGKILL);
    burn("fuse.TERM", SIGTERM);
    pthread_mutex_unlock(&lock);
}

__typeof__(write_all_at) __real_write_all_at;
__typeof__(label_encode) __real_label_encode;
__typeof__(owner_identify_host) __real_owner_identify_host;

int __wrap_write_all_at(int fd, const void *data, size_t size, uint64_t offset)
{
    take_step();
    return __real_write_all_at(fd, data, size, offset);
}

size_t __wrap_label_encode(const struct label_record *record, const struct journal_map *journal,
                           void *bytes)
{
    take_step();
    return __real_label_encode(record, journal, bytes);
}

/* A daemon with another host ID stands for another machine. */
void __wrap_owner_identify_host(const struct host_identity *nvme, struct label_host *ret_host)
{
    __real_owner_identify_host(nvme, ret_host);
    ret_host->machine[0] ^= nvme->id[0];
    ret_host->boot[0] ^= nvme->id[0];
}
