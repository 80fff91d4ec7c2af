#include "agent/udev/members.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/block/identify.h"
#include "agent/config/config.h"
#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/binding.h"
#include "agent/state/mirror_record.h"

const struct member_files system_member_files = {MEMBERS_FILE, DEFAULT_STATE_DIR,
                                                 DEFAULT_RUNTIME_DIR};

bool disk_id_at(const char *path, char ret_id[LOCAL_ID_SIZE])
{
    struct disk_info info = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool known = fd >= 0 && disk_identify(fd, &info) == 0;

    if (fd >= 0)
        close(fd);
    memcpy(ret_id, info.identity, LOCAL_ID_SIZE);
    return known;
}

/* 0 if none runs. */
static pid_t daemon_pid(const struct member_files *files)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return 0;
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" CONTROL_SOCKET, files->runtime_dir);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    close(fd);
    return peer.pid;
}

/* An exclusive open would tell too, but could make the daemon's own fail. */
bool daemon_holds_disk(const struct member_files *files, const char *disk_id)
{
    pid_t pid = daemon_pid(files);
    bool found = false;
    glob_t open_files;

    if (!pid || !list_paths(&open_files, "/proc/%d/fd/*", pid))
        return false;
    for (size_t i = 0; i < open_files.gl_pathc && !found; i++) {
        const char *path = open_files.gl_pathv[i];
        char id[LOCAL_ID_SIZE];
        struct stat status;

        found = stat(path, &status) == 0 && (S_ISBLK(status.st_mode) || S_ISREG(status.st_mode)) &&
                disk_id_at(path, id) && strcmp(id, disk_id) == 0;
    }
    globfree(&open_files);
    return found;
}

static json_object *find(json_object *members, const char *name, const char *text)
{
    for (size_t i = 0; *text && i < json_object_array_length(members); i++)
        if (member_is(json_object_array_get_idx(members, i), name, text))
            return json_object_array_get_idx(members, i);
    return NULL;
}

json_object *members_find(json_object *members, const char *disk_id)
{
    return find(members, "disk_id", disk_id);
}

bool members_hide(json_object *members, const char *disk_id)
{
    json_object *member = members_find(members, disk_id);

    return member && !get_flag(member, "released");
}

static json_object *add(json_object *members, const char *volume, const char *disk_id,
                        bool released)
{
    json_object *member = json_object_new_object();

    field_add_text(member, "volume", volume);
    field_add_text(member, "disk_id", disk_id);
    field_add_flag(member, "released", released);
    json_object_array_add(members, member);
    return member;
}

json_object *members_saved(const struct member_files *files)
{
    json_object *file = NULL, *members;
    struct cause ignored; /* the records will replace it */

    (void)file_read_json(files->list, MEMBERS_VERSION, &file, &ignored);
    members = json_object_get(field_of_type(file, "members", json_type_array));
    json_object_put(file);
    return members ? members : json_object_new_array();
}

/* A release lasts until the daemon has the disk again. */
static json_object *carry_over(const struct member_files *files, json_object *saved,
                               json_object *members, const char *volume, const char *disk_id)
{
    return add(members, volume, disk_id,
               get_flag(members_find(saved, disk_id), "released") &&
                   !daemon_holds_disk(files, disk_id));
}

static void add_mirrors(const struct member_files *files, json_object *saved, json_object *members)
{
    json_object *recorded = json_object_new_array();
    glob_t paths;

    list_paths(&paths, "%s/" STATE_VOLUMES "/*/" RECORD_FILE, files->state_dir);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        struct mirror_record record;
        struct cause ignored; /* nvpathd reports a damaged record */
        char *path = paths.gl_pathv[i];

        if (record_read(path, &record, &ignored) < 0)
            continue;
        *strrchr(path, '/') = '\0';
        if (mirror_copy_name(record.disk))
            record.disk_id[0] = '\0'; /* a namespace, and no disk of this host's */
        add(recorded, basename(path), record.disk_id, false);
        if (record_has_mirror(&record) && record.disk_id[0])
            carry_over(files, saved, members, basename(path), record.disk_id);
    }
    /* A disk does not stop being a mirror because its record is lost, or not mounted yet. */
    for (size_t i = 0; i < json_object_array_length(saved); i++) {
        const char *volume = get_text(json_object_array_get_idx(saved, i), "volume");
        const char *disk_id = get_text(json_object_array_get_idx(saved, i), "disk_id");

        if (*disk_id && !get_flag(json_object_array_get_idx(saved, i), "device") &&
            !find(recorded, "volume", volume) && !members_find(recorded, disk_id))
            carry_over(files, saved, members, volume, disk_id);
    }
    globfree(&paths);
    json_object_put(recorded);
}

static void add_device(const struct member_files *files, json_object *saved, json_object *members,
                       const char *volume, const char *disk_id)
{
    if (*disk_id && !members_find(members, disk_id))
        field_add_flag(carry_over(files, saved, members, volume, disk_id), "device", true);
}

static void add_devices(const struct member_files *files, json_object *saved, json_object *members)
{
    glob_t paths;

    list_paths(&paths, "%s/" STATE_VOLUMES "/*/" BINDING_FILE, files->state_dir);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        json_object *binding = NULL;
        struct cause ignored; /* nvpathd reports a damaged binding */
        char *path = paths.gl_pathv[i];

        /* Of any version: the disk is no safer to mount for being a newer nvpath's. */
        (void)file_read_json(path, INT_MAX, &binding, &ignored);
        *strrchr(path, '/') = '\0';
        add_device(files, saved, members, basename(path), get_text(binding, "device_id"));
        json_object_put(binding);
    }
    /* A folder is its disk's for good, so only a release ends this. */
    for (size_t i = 0; i < json_object_array_length(saved); i++) {
        json_object *member = json_object_array_get_idx(saved, i);

        if (get_flag(member, "device"))
            add_device(files, saved, members, get_text(member, "volume"),
                       get_text(member, "disk_id"));
    }
    globfree(&paths);
}

json_object *members_current(const struct member_files *files)
{
    json_object *saved = members_saved(files);
    json_object *members = json_object_new_array();

    add_mirrors(files, saved, members);
    add_devices(files, saved, members);
    json_object_put(saved);
    return members;
}

int members_save(const struct member_files *files, json_object *members, struct cause *cause)
{
    json_object *file = json_object_new_object();
    const char *text;
    int error;

    field_add_number(file, "version", MEMBERS_VERSION);
    json_object_object_add(file, "members", json_object_get(members));
    text = json_object_to_json_string_ext(file, JSON_C_TO_STRING_PRETTY);
    error = text ? file_replace(files->list, text, strlen(text), cause)
                 : cause_set(cause, -ENOMEM, "cannot save %s: out of memory", files->list);
    json_object_put(file);
    return error;
}
