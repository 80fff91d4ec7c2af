#include "agent/block/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE_FD 3

static int spawn(const char *path, int input, pid_t *ret_child)
{
    /* The last two are for whoever finds the process with ps or fuser. */
    char *const arguments[] = {"sh", "-c", "read -r line", "nvpathd-claim", (char *)path, NULL};
    char *const environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    int error;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    /* Before the open, so that a stuck child has none of this process's locks and devices. */
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(&actions, STDIN_FILENO + 1);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, DEVICE_FD, path, O_RDONLY | O_EXCL, 0);
    if (!error)
        error = posix_spawn(ret_child, "/bin/sh", &actions, &attributes, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

int claim_take(const char *path, struct claim *ret_claim)
{
    int ends[2];
    pid_t child;
    int error;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    error = spawn(path, ends[1], &child);
    close(ends[1]);
    if (error < 0) {
        close(ends[0]);
        return error;
    }
    *ret_claim = (struct claim){.child = child, .socket = ends[0]};
    return 0;
}

void claim_await_end(const struct claim *claim)
{
    (void)TEMP_FAILURE_RETRY(waitpid(claim->child, NULL, 0));
}
