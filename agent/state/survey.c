#include "agent/state/survey.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/block/store_file.h"
#include "agent/state/remains.h"

const char *site_metadata_path(const struct mirror_site *site, const char *path)
{
    return *path ? path : site->default_metadata;
}

static int open_recorded_disk(const struct mirror_site *site, const struct mirror_record *record,
                              const char *path, struct disk **ret_disk, struct cause *cause)
{
    const struct disk_info *info;
    struct disk *disk;
    int r = disk_open(site->loops, path, &disk, cause);

    if (r < 0)
        return r;
    info = disk_info(disk);
    if (strcmp(info->identity, record->disk_id) != 0)
        r = cause_set(cause, -EMEDIUMTYPE,
                      "%s is another disk (%s) than the mirror (%s) and gets no I/O; put the "
                      "mirror back, or use this disk with `mirror init --from remote`",
                      path, info->identity, record->disk_id);
    else if (info->size < record->size)
        r = cause_set(cause, -ENOSPC,
                      "%s has shrunk to %" PRIu64 " bytes, below the volume's %" PRIu64
                      ", and gets no I/O; replace it with `mirror init --from remote`",
                      path, info->size, record->size);
    else if (info->block_size > record->block_size)
        r = cause_set(cause, -EINVAL,
                      "%s now has %u-byte blocks, larger than the volume's %u, and gets no I/O; "
                      "replace it with `mirror init --from remote`",
                      path, info->block_size, record->block_size);
    if (r < 0)
        disk_close(disk);
    else
        *ret_disk = disk;
    return r;
}

int survey_disk(const struct mirror_site *site, struct mirror_record *record,
                struct disk **ret_disk, struct cause *cause)
{
    struct cause elsewhere;
    int r;

    if (!*record->disk && !*site->disk)
        return cause_set(cause, -ENOENT,
                         "nothing says where the local disk (%s) is; name it with `mirror =`",
                         record->disk_id);
    if (!*record->disk)
        r = open_recorded_disk(site, record, site->disk, ret_disk, cause);
    else if ((r = open_recorded_disk(site, record, record->disk, ret_disk, cause)) == 0)
        return 0;
    else if (*site->disk && strcmp(site->disk, record->disk) != 0 &&
             open_recorded_disk(site, record, site->disk, ret_disk, &elsewhere) == 0)
        r = 0;
    if (r == 0)
        memcpy(record->disk, site->disk, sizeof(record->disk));
    return r;
}

static void close_store(struct survey *survey)
{
    store_file_close(survey->store);
    survey->store = NULL;
}

/* Gives -ENODEV for a store that is missing, to tell it from one that is blank. */
static int load(const struct mirror_site *site, const char *path, struct survey *survey,
                struct cause *cause)
{
    int r = store_file_open(path, 0, NULL, &survey->store, cause);

    if (r == -ENOENT)
        return cause_set(cause, -ENODEV, "the mirror's metadata %s is missing", path);
    if (r < 0)
        return r;
    r = metadata_read(survey->store, &survey->metadata, cause);
    if (r == -ENOENT)
        cause_set(cause, r, "the mirror's metadata %s is blank", path);
    else if (r < 0)
        cause_set(cause, r, "%s: %s", path, cause->text);
    else if (!namespace_id_matches(&survey->metadata.binding.remote_id, &site->remote_id))
        r = cause_set(cause, -EMEDIUMTYPE, "the metadata %s belongs to another namespace", path);
    if (r < 0)
        close_store(survey);
    return r;
}

static bool is_damage(int error)
{
    return error == -EBADMSG || error == -EILSEQ;
}

static int follow_record(const struct mirror_site *site, struct survey *survey)
{
    struct mirror_record *record = &survey->record;
    const struct mirror_binding *binding = &survey->metadata.binding;
    const char *path = site_metadata_path(site, record->metadata);
    int r = load(site, path, survey, &survey->refusal);

    /* A torn first write leaves the remote whole, if the remote was to be the source. */
    if (record->state == RECORD_STARTING &&
        (r == -ENOENT || (is_damage(r) && record->source == SIDE_REMOTE))) {
        record_undo_start(record);
        survey->record_changed = true;
        return 0;
    }
    if (r < 0)
        return r;
    if (strcmp(binding->local_id, record->disk_id) != 0 || binding->size < record->size ||
        binding->block_size != record->block_size)
        return cause_set(&survey->refusal, -EMEDIUMTYPE,
                         "the metadata %s describes another mirror of this namespace", path);
    survey->record_changed = record->state != RECORD_MIRRORED || record->size != binding->size;
    record->state = RECORD_MIRRORED;
    record->size = binding->size; /* a `grow` reaches the metadata first */
    return 0;
}

static bool holds_no_mirror_of_ours(int error)
{
    return error == -ENODEV || error == -ENOENT || error == -EILSEQ || error == -EMEDIUMTYPE;
}

/* Metadata that outlived its record still knows whether the remote is complete. */
static int rebuild_record(const struct mirror_site *site, struct survey *survey)
{
    struct mirror_record *record = &survey->record;
    const struct mirror_binding *binding = &survey->metadata.binding;
    int r = *site->metadata ? load(site, site->metadata, survey, &survey->refusal) : -ENODEV;

    if (r == 0) {
        memcpy(record->metadata, site->metadata, sizeof(record->metadata));
    } else if (!holds_no_mirror_of_ours(r)) {
        return r;
    } else {
        r = load(site, site->default_metadata, survey, &survey->refusal);
        if (r < 0)
            return r == -ENODEV || r == -ENOENT ? 0 : r;
    }
    record->state = RECORD_MIRRORED;
    record->size = binding->size;
    record->block_size = binding->block_size;
    snprintf(record->disk_id, sizeof(record->disk_id), "%s", binding->local_id);
    survey->record_changed = true;
    return 0;
}

/* mirror.json may be an older one than the metadata beside it, from before the mirror was set up.
 */
static void outrank_old_record(const struct mirror_site *site, struct survey *survey)
{
    struct mirror_record old = survey->record;
    const struct metadata *metadata = &survey->metadata;

    if (rebuild_record(site, survey) == 0 && survey->store && !metadata->retired &&
        !metadata->initialising)
        return;
    close_store(survey);
    survey->record = old;
    survey->record_changed = false;
}

/* The runtime directory is in no backup, so within a boot it shows what a restore has undone. */
static int check_not_restored(const struct mirror_site *site, struct survey *survey,
                              bool has_record)
{
    const struct tracking *tracking = survey->past.tracking;
    const struct metadata *metadata = &survey->metadata;

    if (survey->store && !metadata->retired) {
        if (tracking && metadata->sequence < tracking->committed)
            return cause_set(&survey->refusal, -ESTALE,
                             "the mirror's metadata %s is older than the one last used, as if "
                             "restored from a backup",
                             site_metadata_path(site, survey->record.metadata));
        survey->past.restored =
            !tracking_matches(tracking, metadata->binding.size, metadata->sequence) &&
            store_file_was_restored(survey->store, metadata->written_at);
        return 0;
    }
    survey->left_remote_stale =
        tracking && tracking->committed && (tracking->flags & TRACKING_REMOTE_STALE);
    if (survey->left_remote_stale && (has_record || !*site->disk)) {
        return cause_set(&survey->refusal, -ESTALE,
                         "the saved state knows of no mirror, but one was last in use with newer "
                         "data than the remote, so %s was lost or restored from a backup",
                         site->record);
    }
    return 0;
}

void survey_mirror(const struct mirror_site *site, struct survey *ret_survey)
{
    struct survey *survey = memset(ret_survey, 0, sizeof(*ret_survey));
    struct mirror_record *record = &survey->record;
    char recorded[PATH_MAX];
    int r = record_read(site->record, record, &survey->refusal);
    bool has_record = r == 0;

    if (r == -ENOENT)
        r = rebuild_record(site, survey);
    else if (r == 0 && record_has_mirror(record))
        r = follow_record(site, survey);
    else if (r == 0 && record->state == RECORD_UNMIRRORED)
        outrank_old_record(site, survey);
    survey->past.tracking = remains_read_tracking(site->tracking);
    if (r == 0)
        r = check_not_restored(site, survey, has_record);
    survey->refusal.error = r;
    if (r < 0) {
        close_store(survey);
    } else if (survey->store && survey->metadata.retired) {
        close_store(survey);
        record->state = RECORD_RETIRED;
        record->exported = true;
        record->generation = survey->metadata.sequence;
        survey->record_changed = true;
    } else if (survey->store && !pair_is_named_by(record->disk_id)) {
        memcpy(recorded, record->disk, sizeof(recorded));
        survey_disk(site, record, &survey->disk, &survey->disk_problem);
        survey->record_changed |= strcmp(recorded, record->disk) != 0;
    }
}
