#include "agent/ublk/find.h"

#include <dirent.h>
#include <errno.h>

#include "agent/runtime/files.h"

int device_find(uint64_t tag, struct ublksrv_ctrl_dev_info *ret_info, struct cause *cause)
{
    const struct dirent *entry;
    DIR *directory;
    unsigned number;
    int error = driver_check(cause);

    if (error)
        return error;
    directory = opendir("/sys/class/ublk-char");
    if (!directory)
        return cause_set(cause, -EIO, "cannot list /sys/class/ublk-char: %m. Mount sysfs");
    error = cause_set(cause, -ENOENT, "the volume has no device");
    while (error == -ENOENT && (entry = readdir(directory))) {
        int result;

        if (!parse_numbered(entry->d_name, "ublkc", &number))
            continue;
        result = driver_get_info(number, ret_info);
        if (result == 0 && device_is_ours(ret_info) && ret_info->ublksrv_flags == tag)
            error = cause_set(cause, 0, "%s", "");
        /* Overlooking ours would export the data twice. The rest are gone or unprivileged. */
        else if (result == -ETIMEDOUT || result == -ENOMEM || result == -EMFILE ||
                 result == -ENFILE || result == -EAGAIN || result == -ECANCELED)
            error = driver_explain(cause, result, "query", number);
    }
    closedir(directory);
    return error;
}

int device_describe(const struct ublksrv_ctrl_dev_info *found, struct export_info *ret_info,
                    struct cause *cause)
{
    struct ublk_params params;
    int error = driver_get_params(found->dev_id, &params);

    if (error)
        return driver_explain(cause, error, "query", found->dev_id);
    *ret_info = (struct export_info){
        .resizable = found->flags & FLAG_UPDATE_SIZE,
        .number = found->dev_id,
        .queues = found->nr_hw_queues,
        .depth = found->queue_depth,
        .max_transfer = params.basic.max_sectors << SECTOR_SHIFT,
        .geometry.size = params.basic.dev_sectors << SECTOR_SHIFT,
        .geometry.block_size = 1U << params.basic.logical_bs_shift,
        .geometry.read_only = params.basic.attrs & UBLK_ATTR_READ_ONLY,
        .geometry.max_discard = params.discard.max_discard_sectors << SECTOR_SHIFT,
        .geometry.max_zero = params.discard.max_write_zeroes_sectors << SECTOR_SHIFT,
    };
    return 0;
}

int export_find(const char *key, struct export_info *ret_info, struct cause *cause)
{
    struct ublksrv_ctrl_dev_info found = {0};
    int error = device_find(device_tag(key), &found, cause);

    if (error)
        return error;
    if (found.state == UBLK_S_DEV_DEAD)
        return cause_set(cause, -ENOENT, "the volume has no device that was started");
    return device_describe(&found, ret_info, cause);
}
