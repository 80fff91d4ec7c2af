#include "agent/ublk/descriptor.h"

#include <errno.h>

int request_from_descriptor(const struct ublksrv_io_desc *descriptor,
                            const struct export_info *info, uint64_t limit, struct request *request)
{
    const struct export_geometry *geometry = &info->geometry;
    uint64_t sectors = limit >> SECTOR_SHIFT;
    uint64_t length = (uint64_t)descriptor->nr_sectors << SECTOR_SHIFT;
    unsigned fua = descriptor->op_flags & UBLK_IO_F_FUA ? IO_FUA : 0;
    uint64_t longest = VOLUME_ZERO_MAX;

    request->flags = 0;
    request->offset = 0;
    request->length = 0;
    switch (ublksrv_get_op(descriptor)) {
    case UBLK_IO_OP_READ:
        request->op = IO_READ;
        longest = info->max_transfer;
        break;
    case UBLK_IO_OP_WRITE:
        request->op = IO_WRITE;
        request->flags = fua;
        longest = info->max_transfer;
        break;
    case UBLK_IO_OP_FLUSH:
        request->op = IO_FLUSH;
        return 0; /* its sectors mean nothing */
    case UBLK_IO_OP_DISCARD:
        request->op = IO_DISCARD;
        break;
    case UBLK_IO_OP_WRITE_ZEROES:
        request->op = IO_ZERO;
        request->flags = fua | (descriptor->op_flags & UBLK_IO_F_NOUNMAP ? 0 : IO_MAY_UNMAP);
        break;
    default:
        return -EOPNOTSUPP;
    }
    if (geometry->read_only && io_changes_data(request->op))
        return -EROFS;
    if (length == 0 || length > longest || descriptor->start_sector > sectors ||
        descriptor->nr_sectors > sectors - descriptor->start_sector)
        return -EINVAL;
    request->offset = descriptor->start_sector << SECTOR_SHIFT;
    request->length = (uint32_t)length;
    return (request->offset | length) & (geometry->block_size - 1) ? -EINVAL : 0;
}
