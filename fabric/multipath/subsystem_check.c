/*
 * Two targets that were set up alike show the same identifiers for different disks. This looks for
 * signs of that among a volume's paths.
 */
#include <errno.h>

#include "fabric/multipath/internal.h"

static bool may_be_same_disk(const struct controller_info *a, const struct controller_info *b)
{
    return !a->namespace_known || !b->namespace_known || namespace_id_matches(&a->id, &b->id);
}

static bool has_clashing_id(const struct path *path, const struct path *other)
{
    return path->id_clash.path == path_bit(other) &&
           path->id_clash.connected == other->connect_started;
}

/* The next connect may get another ID, so the clash is remembered. */
static int check_controller_id(struct path *path, struct path *other,
                               const struct controller_info *info, struct cause *cause)
{
    struct id_clash *id_clash = &path->id_clash;

    if (!has_clashing_id(path, other)) {
        if (other->info.cntlid != info->cntlid)
            return 0;
        *id_clash = (struct id_clash){.path = path_bit(other),
                                      .connected = other->connect_started,
                                      .scans = other->info.scans};
        cause_set(&id_clash->cause, -EEXIST,
                  "controller ID %u is already that of path %s, so this may be another target with "
                  "a disk of its own; if both do serve one disk, give them separate ranges of "
                  "controller IDs and restart nvpathd",
                  info->cntlid, other->name);
        /* These may be the late answers of a controller that was gone before the other came. */
        if (info->alive_at < other->info.connected_at)
            id_clash->path = 0;
    }
    loop_post(path->remote->params.loops->control, &other->refresh);
    *cause = id_clash->cause;
    return cause->error;
}

/*
 * A clash proves nothing if the target had dropped `path` unnoticed. One scan may have been under
 * way at the time, so it takes two.
 */
static void prove_clashes_with(struct path *path, const struct controller_info *info)
{
    list_each (struct path, other, &path->remote->paths) {
        if (other->id_clash.proven || !has_clashing_id(other, path))
            continue;
        other->id_clash.proven = info->scans - other->id_clash.scans >= 2;
        if (!other->id_clash.proven && info->scans != path->info.scans)
            loop_post(path->remote->params.loops->control, &path->refresh);
    }
}

static int check_sharing(const struct path *other, const struct controller_info *info,
                         struct cause *cause)
{
    if (!info->namespace_known || !other->info.namespace_known ||
        (info->shareable && other->info.shareable))
        return 0;
    return cause_set(cause, -EEXIST,
                     "the namespace is not shareable, yet path %s shows it too, so this may be "
                     "another disk; if it is not, make it shareable on the target",
                     other->name);
}

/* Before `info` becomes the path's. A disk that is plainly another is left to remote_admit(). */
int subsystem_check(struct path *path, const struct controller_info *info, struct cause *cause)
{
    if (path->id_clash.proven) {
        *cause = path->id_clash.cause;
        return cause->error;
    }
    prove_clashes_with(path, info);
    list_each (struct path, other, &path->remote->paths) {
        if (other == path || !path_is_connected(other) || !other->informed ||
            !may_be_same_disk(info, &other->info))
            continue;
        if ((!path->informed && check_controller_id(path, other, info, cause) < 0) ||
            (!path->info.namespace_known && check_sharing(other, info, cause) < 0))
            return cause->error;
    }
    return 0;
}
