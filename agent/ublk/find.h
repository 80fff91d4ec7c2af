/* Finding a volume's ublk device by its tag. */
#pragma once

#include "agent/block/ublk_driver.h"
#include "agent/ublk/export.h"

/* These two block. -ENOENT if no device has the tag. */
int device_find(uint64_t tag, struct ublksrv_ctrl_dev_info *ret_info, struct cause *cause);
int device_describe(const struct ublksrv_ctrl_dev_info *found, struct export_info *ret_info,
                    struct cause *cause);
