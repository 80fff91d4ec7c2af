/* Telling nvpath's ublk devices from others, by a tag that the driver keeps for each. */
#pragma once

#include "agent/ublk/driver.h"
#include "agent/ublk/export.h"

uint64_t device_tag(const char *key);
bool device_is_ours(const struct ublksrv_ctrl_dev_info *info);

/* These two block. -ENOENT if no device has the tag. */
int device_find(uint64_t tag, struct ublksrv_ctrl_dev_info *ret_info, struct cause *cause);
int device_describe(const struct ublksrv_ctrl_dev_info *found, struct export_info *ret_info,
                    struct cause *cause);
