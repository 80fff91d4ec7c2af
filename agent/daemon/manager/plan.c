#include "agent/daemon/manager/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/block/backing.h"
#include "agent/block/store_file.h"
#include "agent/state/remains.h"

#define BLANK_CHUNK MIB

/* Each place where the lost mirror's metadata may be, the likeliest first; then NULL. */
static const char *metadata_place(const struct init_plan *plan, unsigned index)
{
    const char *const places[] = {
        record_has_mirror(plan->lost) ? plan->lost->metadata : plan->site.metadata,
        plan->site.metadata,
        "",
    };

    return index < ARRAY_SIZE(places) ? site_metadata_path(&plan->site, places[index]) : NULL;
}

static bool read_own_metadata(const struct init_plan *plan, const char *path,
                              struct metadata *ret_metadata)
{
    struct metadata metadata;
    struct cause ignored;

    if (remains_read_metadata(path, &metadata, &ignored) < 0 ||
        !namespace_id_matches(&metadata.binding.remote_id, &plan->site.remote_id))
        return false;
    *ret_metadata = metadata;
    return true;
}

static void find_left(struct init_plan *plan)
{
    const char *path;

    for (unsigned i = 0; (path = metadata_place(plan, i)); i++) {
        if (read_own_metadata(plan, path, &plan->left))
            return;
    }
}

static bool names_disk(const struct init_plan *plan, const char *identity)
{
    return strcmp(disk_info(plan->disk)->identity, identity) == 0;
}

static int open_lost_disk(struct init_plan *plan, struct cause *cause)
{
    struct mirror_record lost = *plan->lost;
    int r;

    /* If the record and the metadata name different disks, `mirror =` tells which is current. */
    if (*plan->site.disk && disk_open(plan->site.loops, plan->site.disk, &plan->disk, cause) == 0) {
        if (names_disk(plan, plan->left.binding.local_id))
            return 0;
        disk_close(plan->disk);
        plan->disk = NULL;
    }
    r = survey_disk(&plan->site, &lost, &plan->disk, cause);
    memcpy(plan->site.disk, lost.disk, sizeof(plan->site.disk));
    return r;
}

static int open_disk(struct init_plan *plan, struct cause *cause)
{
    const char *path = plan->site.disk;

    if (plan->current_disk && is_open_as(path, disk_fd(plan->current_disk)))
        return cause_set(cause, -EEXIST,
                         "%s is the mirror already. To replace it, change `mirror =` and reload; "
                         "to copy everything again, use `mirror accept`",
                         path);
    if (plan->lost && record_has_mirror(plan->lost))
        return open_lost_disk(plan, cause);
    return (plan->dry_run ? disk_open_to_look : disk_open)(plan->site.loops, path, &plan->disk,
                                                           cause);
}

struct owner_search {
    struct init_plan *plan;
    const char *own_name;
};

static bool consider_owner(void *context, const struct remains *remains)
{
    const struct owner_search *search = context;
    struct former_owner *owner = &search->plan->owner;

    if (!remains->has_mirror || strcmp(remains->name, search->own_name) == 0 ||
        !names_disk(search->plan, remains->binding.local_id))
        return true;
    memcpy(owner->name, remains->name, sizeof(owner->name));
    owner->binding = remains->binding;
    owner->complete = remains->problem.error ? 0 : remains->metadata.complete;
    /* Of several, name the one that has the most to lose. */
    return owner->complete != SIDE_BIT(SIDE_LOCAL);
}

static int find_owner(struct init_plan *plan, struct cause *cause)
{
    struct owner_search search = {.plan = plan};
    char record[PATH_MAX];
    char directory[PATH_MAX];
    char *slash;

    memcpy(record, plan->site.record, sizeof(record));
    if (!realpath(dirname(record), directory))
        return cause_set(cause, -errno, "cannot find the directory of %s: %m", plan->site.record);
    slash = strrchr(directory, '/');
    *slash = '\0';
    search.own_name = slash + 1;
    return remains_each(*directory ? directory : "/", consider_owner, &search, cause);
}

static int examine_disk(struct init_plan *plan, struct cause *cause)
{
    int r = contents_examine(disk_fd(plan->disk), plan->size, &plan->holds[SIDE_LOCAL]);

    return r < 0 ? cause_set(cause, r, "cannot read %s: %s", plan->site.disk, strerror(-r)) : 0;
}

/* A mirror's volume has its source's size and block size, and both copies can take those. */
static void infer_geometry(struct init_plan *plan)
{
    const struct disk_info *info = disk_info(plan->disk);

    plan->block_size = (uint32_t)max_u64(info->block_size, plan->remote_block_size);
    plan->size = min_u64(info->size, plan->remote_size);
    plan->size -= plan->size % plan->block_size;
    plan->left_out = info->size - plan->size;
}

static void take_geometry(struct init_plan *plan, uint64_t size, uint32_t block_size)
{
    plan->size = size;
    plan->block_size = block_size;
}

static void choose_local_geometry(struct init_plan *plan)
{
    const struct disk_info *info = disk_info(plan->disk);
    const struct mirror_binding *left = &plan->left.binding;

    plan->left_names_another_disk = plan->left.complete && !names_disk(plan, left->local_id);
    if (!plan->lost)
        take_geometry(plan, info->size - info->size % info->block_size, info->block_size);
    else if (plan->lost->size && names_disk(plan, plan->lost->disk_id))
        take_geometry(plan, plan->lost->size, plan->lost->block_size);
    else if (names_disk(plan, left->local_id))
        take_geometry(plan, left->size, left->block_size);
    else if (*plan->owner.name)
        take_geometry(plan, plan->owner.binding.size, plan->owner.binding.block_size);
    else
        infer_geometry(plan);
}

static int check_fit(const struct init_plan *plan, struct cause *cause)
{
    const struct disk_info *info = disk_info(plan->disk);
    const char *path = plan->site.disk;

    if (!plan->size)
        return cause_set(cause, -EINVAL, "%s is empty, so it cannot be the source", path);
    if (info->size < plan->size)
        return cause_set(cause, -ENOSPC,
                         "%s is smaller (%" PRIu64 " bytes) than the volume (%" PRIu64
                         "); use a larger disk",
                         path, info->size, plan->size);
    if (info->block_size > plan->block_size)
        return cause_set(cause, -EINVAL,
                         "%s has a block size of %u bytes and cannot take the volume's %u-byte "
                         "blocks; use a disk with smaller ones",
                         path, info->block_size, plan->block_size);
    if (plan->source == SIDE_REMOTE)
        return 0;
    if (plan->label_offset && plan->size > plan->label_offset)
        return cause_set(cause, -ENOSPC,
                         "the remote is smaller (%" PRIu64
                         " bytes before its label) than %s (%" PRIu64
                         "); grow the namespace if need be, and run `nvpathctl label %s --remove`",
                         plan->label_offset, path, plan->size, plan->name);
    if (!plan->label_offset && plan->size > plan->remote_size)
        return cause_set(cause, -ENOSPC,
                         "the remote is smaller (%" PRIu64 " bytes) than %s (%" PRIu64
                         "); grow the namespace",
                         plan->remote_size, path, plan->size);
    if (plan->remote_block_size > plan->block_size)
        return cause_set(cause, -EINVAL,
                         "the remote has a block size of %u bytes and cannot take the %u-byte "
                         "blocks of %s; format the namespace with smaller ones",
                         plan->remote_block_size, plan->block_size, path);
    return 0;
}

static int judge_store(struct init_plan *plan, struct store *store, const char *path,
                       struct cause *cause)
{
    struct metadata metadata;
    struct contents found;
    struct cause why;
    const char *holds;
    int r = metadata_read(store, &metadata, &why);

    if (r == 0 && metadata.retired)
        return 0;
    if (r == 0 && !namespace_id_matches(&metadata.binding.remote_id, &plan->site.remote_id))
        holds = "the metadata of another namespace's mirror";
    else if (r == 0)
        holds = "the metadata of an earlier mirror";
    else if (r == -EPROTONOSUPPORT)
        holds = "metadata of a newer version";
    else if (r == -EBADMSG)
        holds = "damaged metadata";
    else if (r == -EILSEQ)
        holds = "other data";
    else if (r == -ENOENT)
        holds = "";
    else
        return cause_set(cause, r, "%s: %s", path, why.text);
    if (disk_signature(store_file_fd(store), &found) > 0)
        holds = found.text;
    snprintf(plan->store_holds, sizeof(plan->store_holds), "%s", holds);
    return 0;
}

int plan_inspect_store(struct init_plan *plan, struct cause *cause)
{
    const char *path = site_metadata_path(&plan->site, plan->site.metadata);
    struct store *store;
    int r;

    plan->reuses_store =
        plan->current_store && is_open_as(path, store_file_fd(plan->current_store));
    if (plan->reuses_store)
        return 0;
    r = store_file_open(path, 0, plan->disk ? plan->site.disk : NULL, &store, cause);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = judge_store(plan, store, path, cause);
    store_file_close(store);
    return r;
}

int plan_inspect(struct init_plan *plan, struct cause *cause)
{
    if (plan->lost)
        find_left(plan);
    if (open_disk(plan, cause) < 0 || find_owner(plan, cause) < 0)
        return cause->error;
    if (plan->source == SIDE_LOCAL)
        choose_local_geometry(plan);
    if (check_fit(plan, cause) < 0) {
        if (!plan->lost && !plan->current_store)
            text_append(cause->text, sizeof(cause->text),
                        ". If this disk was the volume's mirror, and the state was lost or the "
                        "volume bound anew, use `nvpathctl mirror accept %s %s`",
                        plan->name, side_name(plan->source));
        return cause->error;
    }
    if ((plan->source == SIDE_REMOTE || plan->lost) && examine_disk(plan, cause) < 0)
        return cause->error;
    memcpy(plan->identity, disk_info(plan->disk)->identity, sizeof(plan->identity));
    plan->has_look = plan->source == SIDE_LOCAL;
    return plan_inspect_store(plan, cause);
}

int plan_create_store(struct init_plan *plan, struct cause *cause)
{
    if (plan->disk)
        disk_count_writes(plan->disk, plan->site.runtime_dir, NULL);
    if (plan->reuses_store)
        return 0;
    return store_file_open(site_metadata_path(&plan->site, plan->site.metadata),
                           metadata_size(plan->size), plan->disk ? plan->site.disk : NULL,
                           &plan->store, cause);
}

int plan_blank_store(struct init_plan *plan, struct cause *cause)
{
    uint64_t size = metadata_size(plan->size);
    void *zeroes = aligned_alloc(METADATA_BLOCK, BLANK_CHUNK);
    int r = zeroes ? 0 : -ENOMEM;

    if (zeroes)
        memset(zeroes, 0, BLANK_CHUNK);
    for (uint64_t offset = 0; r == 0 && offset < size; offset += BLANK_CHUNK)
        r = plan->store->write(plan->store, zeroes, min_u64(BLANK_CHUNK, size - offset), offset);
    free(zeroes);
    if (r < 0)
        return cause_set(cause, r, "cannot write the metadata %s: %s",
                         site_metadata_path(&plan->site, plan->site.metadata), strerror(-r));
    return 0;
}

/* A label knows the size of the remote's data better than anything here. */
static int follow_label(struct init_plan *plan)
{
    if (plan->label_offset && plan->size != plan->remote_size)
        take_geometry(plan, plan->remote_size, plan->remote_block_size);
    return 0;
}

int plan_inspect_abandoned(struct init_plan *plan, struct cause *cause)
{
    int r;

    find_left(plan);
    if (plan->lost->size)
        return follow_label(plan);
    take_geometry(plan, plan->remote_size, plan->remote_block_size);
    if (plan->left.complete) {
        take_geometry(plan, plan->left.binding.size, plan->left.binding.block_size);
        return follow_label(plan);
    }
    r = *plan->site.disk && !mirror_copy_name(plan->site.disk) ? open_disk(plan, cause) : -ENOENT;
    /* A disk that is broken or gone must not keep the remote from being used. */
    if (r < 0)
        return r == -EBUSY ? r : 0;
    infer_geometry(plan);
    if (plan->size &&
        (plan->size != plan->remote_size || plan->block_size != plan->remote_block_size) &&
        examine_disk(plan, cause) == 0 && *plan->holds[SIDE_LOCAL].text) {
        plan->has_look = true;
        return 0;
    }
    take_geometry(plan, plan->remote_size, plan->remote_block_size);
    disk_close(plan->disk);
    plan->disk = NULL;
    return 0;
}

int plan_compare_copies(struct init_plan *plan, struct cause *cause)
{
    const struct contents *local = &plan->holds[SIDE_LOCAL];
    const struct contents *remote = &plan->holds[SIDE_REMOTE];

    (void)cause;
    /* A disk that never was this volume's mirror must not cut it short. */
    if (!*remote->text || strcmp(local->uuid, remote->uuid) != 0)
        take_geometry(plan, plan->remote_size, plan->remote_block_size);
    return follow_label(plan);
}

int plan_retire_left(struct init_plan *plan, struct cause *cause)
{
    const char *path;

    for (unsigned i = 0; (path = metadata_place(plan, i)); i++) {
        struct metadata left;
        struct store *store;
        int r;

        if (!read_own_metadata(plan, path, &left) || left.retired)
            continue;
        if (store_file_open(path, 0, NULL, &store, cause) < 0)
            return cause->error;
        r = metadata_write(store, &(struct metadata){.binding = left.binding,
                                                     .sequence = left.sequence + 1,
                                                     .complete = SIDE_BIT(SIDE_REMOTE),
                                                     .retired = true});
        store_file_close(store);
        if (r < 0)
            return cause_set(cause, r, "cannot write the metadata %s: %s", path, strerror(-r));
    }
    return 0;
}
