/*
 * Member disks: those that hold a mirror or are a volume's `device =`, and that the rest of the
 * system must leave alone. The volumes' records and bindings decide. A list of them is kept beside
 * the configuration, for the initramfs and for whenever the records cannot be read. Everything here
 * blocks.
 */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "agent/mirror/metadata.h"

#define MEMBERS_FILE SYSCONFDIR "/nvpath/members.json"
#define MEMBERS_VERSION 1

struct member_files {
    const char *list;
    const char *state_dir;
    const char *runtime_dir;
};

extern const struct member_files system_member_files;

/*
 * Both give an array of objects with `volume` (its folder's name), `disk_id`, `released` and,
 * for a volume's own disk, `device`. The first is the list as it was saved; a missing or damaged
 * one is empty.
 */
json_object *members_saved(const struct member_files *files);
json_object *members_current(const struct member_files *files);
int members_save(const struct member_files *files, json_object *members, struct cause *cause);

/* NULL if there is no such entry. */
json_object *members_find(json_object *members, const char *disk_id);
/* Whether it is among them, and not released. */
bool members_hide(json_object *members, const char *disk_id);

/* What `disk_id` is for the disk or file at `path`. */
bool disk_id_at(const char *path, char ret_id[LOCAL_ID_SIZE]);
bool daemon_holds_disk(const struct member_files *files, const char *disk_id);
