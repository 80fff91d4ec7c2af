/* nvpath-members: keeps the list of member disks, and gives one back to the system. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/block/sysfs.h"
#include "agent/config/config.h"
#include "agent/runtime/files.h"
#include "agent/state/remains.h"
#include "agent/udev/members.h"

#define EXIT_USAGE 2
/* Nothing announces that the daemon has taken a released disk, or that a save would work now. */
#define RECHECK_MILLISECONDS 1000

static const struct member_files *const files = &system_member_files;

static const char usage[] =
    "Usage: nvpath-members list|update|watch\n"
    "       nvpath-members release DISK [--force]\n"
    "\n"
    "A mirror's disk, or a volume's device, is hidden from LVM, md, cryptsetup and mount.\n"
    "\n"
    "  list     Print the disks that are hidden\n"
    "  release  Stop hiding DISK, until nvpathd next takes it; --force: even if it is stale\n"
    "  update   Bring " MEMBERS_FILE " up to date\n"
    "  watch    Keep doing so\n";

static int complain(const struct cause *cause)
{
    char text[2 * CAUSE_TEXT_MAX];

    fprintf(stderr, "nvpath-members: %s\n", text_printable(text, sizeof(text), cause->text));
    return EXIT_FAILURE;
}

/* Visits the block devices that one list hides and the other, which may be NULL, does not. */
static void each_difference(json_object *one, json_object *other, void (*visit)(const char *path))
{
    glob_t devices;

    list_paths(&devices, "/sys/class/block/*");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        const char *name = basename(devices.gl_pathv[i]);
        char path[PATH_MAX], id[LOCAL_ID_SIZE];

        snprintf(path, sizeof(path), "/dev/%s", name);
        /* A volume is no member, and reading one could wait for the daemon. */
        if (strncmp(name, "ublkb", strlen("ublkb")) != 0 && disk_id_at(path, id) &&
            members_hide(one, id) != (other && members_hide(other, id)))
            visit(path);
    }
    globfree(&devices);
}

static void print_path(const char *path)
{
    puts(path);
}

static int list(void)
{
    json_object *members = members_current(files);

    each_difference(members, NULL, print_path);
    json_object_put(members);
    return EXIT_SUCCESS;
}

/* `released`, if not NULL, names a disk to release. */
static int update(const char *released, struct cause *cause)
{
    char directory[] = MEMBERS_FILE;
    int lock = open(dirname(directory), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_object *saved, *members;
    int error = 0;

    if (lock >= 0)
        flock(lock, LOCK_EX);
    saved = members_saved(files);
    members = members_current(files);
    if (released && members_find(members, released))
        field_add_flag(members_find(members, released), "released", true);
    if (!json_object_equal(saved, members)) {
        error = members_save(files, members, cause);
        if (!error)
            each_difference(saved, members, uevent_send_change);
    }
    json_object_put(members);
    json_object_put(saved);
    if (lock >= 0)
        close(lock);
    return error;
}

static bool any_released(void)
{
    json_object *members = members_saved(files);
    bool found = false;

    for (size_t i = 0; i < json_object_array_length(members); i++)
        found |= get_flag(json_object_array_get_idx(members, i), "released");
    json_object_put(members);
    return found;
}

/* From the top down, so that a folder which appears meanwhile is either found or announced. */
static void watch_folders(int notices)
{
    static const char *const levels[] = {"", "/" STATE_VOLUMES, "/" STATE_VOLUMES "/*"};
    const uint32_t changes = IN_CREATE | IN_MOVED_TO | IN_DELETE_SELF | IN_MOVE_SELF;
    char list_directory[] = MEMBERS_FILE;

    inotify_add_watch(notices, dirname(list_directory), changes);
    for (size_t level = 0; level < ARRAY_SIZE(levels); level++) {
        glob_t folders;

        list_paths(&folders, "%s%s", files->state_dir, levels[level]);
        for (size_t i = 0; i < folders.gl_pathc; i++)
            inotify_add_watch(notices, folders.gl_pathv[i], changes);
        globfree(&folders);
    }
}

static int watch(void)
{
    struct pollfd notices = {inotify_init1(IN_CLOEXEC | IN_NONBLOCK), POLLIN, 0};
    struct cause cause;
    int last_error = 0;

    if (notices.fd < 0) {
        cause_set(&cause, -errno, "cannot watch %s: %m. Raise fs.inotify.max_user_instances",
                  files->state_dir);
        return complain(&cause);
    }
    for (;;) {
        char events[4096];
        int error;

        watch_folders(notices.fd);
        error = update(NULL, &cause);
        if (error && error != last_error)
            complain(&cause);
        last_error = error;
        /* A save that fails may itself leave a notice. */
        poll(&notices, error ? 0 : 1, error || any_released() ? RECHECK_MILLISECONDS : -1);
        while (read(notices.fd, events, sizeof(events)) > 0)
            continue;
    }
}

/* Of the volume in that folder, as SIDE_BITs. Without a mirror, its own storage is complete. */
static int complete_sides(const char *volume, bool may_be_unmirrored, struct cause *cause)
{
    struct mirror_record record;
    struct metadata metadata;
    char path[PATH_MAX], fallback[PATH_MAX];
    int error;

    snprintf(path, sizeof(path), "%s/" STATE_VOLUMES "/%s/" RECORD_FILE, files->state_dir, volume);
    snprintf(fallback, sizeof(fallback), "%s/" STATE_VOLUMES "/%s/" DEFAULT_METADATA_FILE,
             files->state_dir, volume);
    error = record_read(path, &record, cause);
    if (error == -ENOENT && may_be_unmirrored && access(fallback, F_OK) < 0 &&
        access(dirname(path), F_OK) == 0)
        return SIDE_BIT(SIDE_REMOTE);
    if (error < 0)
        return error;
    if (!record_has_mirror(&record))
        return SIDE_BIT(SIDE_REMOTE);
    error = remains_read_metadata(*record.metadata ? record.metadata : fallback, &metadata, cause);
    return error < 0 ? error : (int)metadata.complete;
}

static int require_complete(const char *path, json_object *member, struct cause *cause)
{
    bool device = get_flag(member, "device");
    struct cause why;
    int complete = complete_sides(get_text(member, "volume"), device, &why);

    if (complete < 0)
        return cause_set(cause, -ENODATA,
                         "nothing says whether %s has every write (%.400s). Add --force to release "
                         "it all the same",
                         path, why.text);
    if (!((unsigned)complete & SIDE_BIT(device ? SIDE_REMOTE : SIDE_LOCAL)))
        return cause_set(cause, -ESTALE,
                         "%s is stale and may be inconsistent: only the %s has every write. Use "
                         "the %s instead, or add --force",
                         path, device ? "mirror" : "remote", device ? "mirror" : "namespace");
    return 0;
}

static int release(const char *path, bool force, struct cause *cause)
{
    json_object *members = members_current(files);
    char id[LOCAL_ID_SIZE];
    int error = 0;

    if (!disk_id_at(path, id))
        error = cause_set(cause, -errno, "cannot examine %s: %m", path);
    else if (!members_find(members, id))
        error = cause_set(cause, -ENOENT,
                          "%s holds no mirror, and is no volume's device. `nvpath-members list` "
                          "names the members",
                          path);
    else if (daemon_holds_disk(files, id))
        error =
            cause_set(cause, -EBUSY, "nvpathd is using %s. Stop it, or run `nvpathctl %s`", path,
                      get_flag(members_find(members, id), "device") ? "detach" : "mirror retire");
    else if (!force)
        error = require_complete(path, members_find(members, id), cause);
    json_object_put(members);
    return error ? error : update(id, cause);
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    bool force = argc == 4 && strcmp(argv[3], "--force") == 0;
    struct cause cause;
    int error;

    if (argc == 2 && strcmp(command, "--help") == 0) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    if (geteuid() != 0) {
        cause_set(&cause, -EPERM, "only root can read the disks and the state. Use sudo");
        return complain(&cause);
    }
    if (argc == 2 && strcmp(command, "list") == 0)
        return list();
    if (argc == 2 && strcmp(command, "watch") == 0)
        return watch();
    if (argc == 2 && strcmp(command, "update") == 0) {
        error = update(NULL, &cause);
    } else if ((argc == 3 || force) && strcmp(command, "release") == 0) {
        error = release(argv[2], force, &cause);
    } else {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    return error < 0 ? complain(&cause) : EXIT_SUCCESS;
}
