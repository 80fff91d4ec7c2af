/* The driver's description of a request. */
#pragma once

#include "agent/block/ublk_driver.h"
#include "agent/ublk/export.h"

/* Fills in what the driver asked for, or returns the error to answer it with. It ends by `limit`.
 */
int request_from_descriptor(const struct ublksrv_io_desc *descriptor,
                            const struct export_info *info, uint64_t limit,
                            struct request *request);
