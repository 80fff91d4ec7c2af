#include "tests/fuzz/live_daemon.h"

#include <fcntl.h>
#include <fts.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/ctl/client.h"
#include "agent/daemon/daemon.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/saved_file.h"
#include "tests/threads/target.h"
#include "tests/unit/remove_tree.h"

#undef REQUIRE /* the rig's would keep libFuzzer from saving the input */
#include "tests/fuzz/harness.h"

static char config_file[PATH_MAX], state_dir[PATH_MAX], runtime_dir[PATH_MAX];
static pthread_t daemon_thread;

/* The state and runtime folders as the first daemon left them. */
static struct kept {
    char *path;
    char *data; /* NULL for a folder */
    size_t size;
} kept[32];
static size_t kept_count;
static struct stat kept_mirror;
static char kept_label[RIG_LABEL_SIZE];

void live_configure(enum live_config config)
{
    struct capture text;
    struct cause cause;

    capture_begin(&text);
    fputs("[agent]\nworkers = 2\nmetrics-listen = off\nhostnqn = " RIG_HOST_NQN "\n"
          "hostid = 6c1f5a0e-8f0b-4f6e-9d53-2b7a1c9e4d10\n",
          text.out);
    if (config == CONFIG_DEVICE) {
        fprintf(text.out, "[volume data]\ndevice = %s\n", scratch_path("device.img"));
    } else if (config != CONFIG_NO_VOLUME) {
        fprintf(text.out, "[volume %s]\nnqn = " RIG_NQN "\nqueue-depth = 4\nquiesce-time = %s\n",
                config == CONFIG_RENAMED ? "other" : "data",
                config == CONFIG_BROKEN ? "soon" : "10ms");
        fputs("keep-alive-tmo = 300ms\n", text.out);
        if (config == CONFIG_COPY)
            fputs("mirror = copy:second\n", text.out);
        else if (config != CONFIG_NO_MIRROR)
            fprintf(text.out, "mirror = %s\n", scratch_path("mirror.img"));
        for (unsigned i = 0; i < 2; i++)
            fprintf(text.out, "path = transport=tcp traddr=127.0.0.1 trsvcid=%u name=%c\n",
                    target_port_number(i + (config == CONFIG_OTHER_PATHS)), 'a' + i);
    }
    if (config == CONFIG_COPY)
        fprintf(text.out,
                "[copy second]\nnqn = " RIG_NQN "\nnsid = 2\nquiesce-time = 10ms\n"
                "keep-alive-tmo = 300ms\npath = transport=tcp traddr=127.0.0.1 trsvcid=%u name=c\n",
                target_port_number(0));
    capture_end(&text);
    REQUIRE_OF(file_replace(config_file, text.text, text.size, &cause) == 0, cause.text);
    free(text.text);
}

static void *run_daemon(void *context)
{
    const struct daemon_options options = {config_file, state_dir, runtime_dir};
    struct config *config;
    struct cause cause;

    REQUIRE_OF(config_load(config_file, &config, &cause) == 0, cause.text);
    REQUIRE_OF(daemon_run(&options, config, &config->agent.host, &cause) == 0, cause.text);
    return context;
}

/* Only libFuzzer's timeout ends the wait. */
static void await_status(bool (*holds)(json_object *volume))
{
    for (;; thread_sleep(2 * MSEC)) {
        struct cause cause;
        json_object *status = client_status(runtime_dir, NULL, STATUS_TIMEOUT, &cause);
        bool done = status && (!holds || holds(get_item(status, "volumes", 0)));

        json_object_put(status);
        if (done)
            return;
    }
}

static bool is_connected(json_object *volume)
{
    return member_is(json_object_object_get(volume, "mirror"), "state", "needs-init");
}

static bool is_ready(json_object *volume)
{
    return member_is(volume, "state", "ready") &&
           member_is(json_object_object_get(volume, "label"), "state", "owned") &&
           member_is(json_object_object_get(volume, "mirror"), "state", "in-sync");
}

static bool has_read_label(json_object *volume)
{
    json_object *label = json_object_object_get(volume, "label");

    return label && !member_is(label, "state", "unknown") && !member_is(label, "state", "claiming");
}

void live_await_label(void)
{
    await_status(has_read_label);
}

void live_await_ready(void)
{
    await_status(is_ready);
}

int live_send(const char *request, size_t size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    REQUIRE(snprintf(address.sun_path, sizeof(address.sun_path), "%s/" CONTROL_SOCKET,
                     runtime_dir) < (int)sizeof(address.sun_path));
    REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    REQUIRE(send(fd, request, size, MSG_NOSIGNAL) == (ssize_t)size && shutdown(fd, SHUT_WR) == 0);
    return fd;
}

static void launch(void)
{
    live_configure(CONFIG_FIRST);
    REQUIRE(thread_start(&daemon_thread, NULL, run_daemon, NULL) == 0);
    await_status(NULL);
}

void live_stop(void)
{
    await_status(NULL);
    REQUIRE(kill(getpid(), SIGTERM) == 0 && pthread_join(daemon_thread, NULL) == 0);
}

static void keep_state(void)
{
    FTS *tree =
        fts_open((char *[]){state_dir, runtime_dir, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    struct cause cause;

    REQUIRE(tree && stat(scratch_path("mirror.img"), &kept_mirror) == 0);
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        struct kept *next = &kept[kept_count];

        if (entry->fts_info == FTS_DP)
            continue;
        REQUIRE(++kept_count < ARRAY_SIZE(kept));
        next->path = strdup(entry->fts_path);
        if (entry->fts_info != FTS_D)
            REQUIRE_OF(file_read(next->path, 16 * MIB, &next->data, &next->size, &cause) == 0,
                       cause.text);
    }
    fts_close(tree);
    target_copy_label(kept_label);
}

static void restore_state(void)
{
    struct cause cause;

    target_set_label(kept_label);
    target_wipe_second();
    /* Or the last daemon's writes would count as someone else's. */
    REQUIRE(utimensat(AT_FDCWD, scratch_path("mirror.img"),
                      (struct timespec[]){kept_mirror.st_atim, kept_mirror.st_mtim}, 0) == 0);
    REQUIRE(remove_tree(state_dir) == 0 && remove_tree(runtime_dir) == 0);
    for (const struct kept *next = kept; next < kept + kept_count; next++)
        REQUIRE_OF((next->data ? file_replace(next->path, next->data, next->size, &cause)
                               : make_directory(next->path, &cause)) == 0,
                   cause.text);
}

/* No application writes, so both copies stay zeroes whatever is copied where. */
static void create_mirror(void)
{
    static const char init[] =
        "{\"command\":\"mirror-init\",\"volume\":\"data\",\"from\":\"remote\"}";
    void *zeroes = allocate(RIG_SIZE);
    struct cause cause;
    int fd;

    snprintf(config_file, sizeof(config_file), "%s", scratch_path("nvpath.conf"));
    snprintf(state_dir, sizeof(state_dir), "%s", scratch_path("state"));
    snprintf(runtime_dir, sizeof(runtime_dir), "%s", scratch_path("run"));
    REQUIRE(make_directory(scratch_path("state/" STATE_VOLUMES), &cause) == 0 &&
            make_directory(runtime_dir, &cause) == 0);
    scratch_write("mirror.img", zeroes, RIG_SIZE);
    scratch_write("device.img", zeroes, RIG_SIZE);
    free(zeroes);
    signal(SIGPIPE, SIG_IGN);
    unsetenv("NOTIFY_SOCKET");
    unsetenv("JOURNAL_STREAM");
    target_start();
    rig_write_label(RIG_LABEL_NEW);

    device_user = USED_BY_NOBODY;
    launch();
    await_status(is_connected);
    fd = live_send(init, strlen(init));
    live_await_ready();
    close(fd);
    live_stop();
    keep_state();
}

static void prepare(enum device_user user)
{
    if (!kept_count)
        create_mirror();
    restore_state();
    device_user = user;
}

void live_start(enum device_user user)
{
    prepare(user);
    launch();
}

void live_start_with_label(enum device_user user, enum rig_label label)
{
    prepare(user);
    rig_write_label(label);
    launch();
}
