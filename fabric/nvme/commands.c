#include "fabric/nvme/commands.h"

#include <nvme/types.h>

/* Security protocol 0xe9, with both protocol-specific bytes 1. */
#define AUTH_PROTOCOL 0xe9010100U

static struct command build(uint8_t opcode, uint32_t nsid, uint32_t cdw10, uint32_t cdw11,
                            uint32_t cdw12)
{
    return (struct command){.sqe = {
                                .opcode = opcode,
                                .nsid = htole32(nsid),
                                .cdw10 = htole32(cdw10),
                                .cdw11 = htole32(cdw11),
                                .cdw12 = htole32(cdw12),
                            }};
}

static struct command with_data(struct command command, enum data_direction direction, void *data,
                                uint32_t length)
{
    command.direction = direction;
    command.data = data;
    command.length = length;
    return command;
}

struct command command_connect(uint16_t qid, uint16_t depth, uint64_t keep_alive, void *data)
{
    uint32_t kato = (uint32_t)min_u64(time_after(keep_alive, MSEC - 1) / MSEC, UINT32_MAX);

    return with_data(
        build(OPCODE_FABRICS, nvme_fabrics_type_connect, (uint32_t)qid << 16, depth - 1U, kato),
        DATA_TO_TARGET, data, sizeof(struct nvmf_connect_data));
}

struct command command_auth_send(void *data, uint32_t length)
{
    return with_data(build(OPCODE_FABRICS, nvme_fabrics_type_auth_send, AUTH_PROTOCOL, length, 0),
                     DATA_TO_TARGET, data, length);
}

struct command command_auth_receive(void *data, uint32_t length)
{
    return with_data(
        build(OPCODE_FABRICS, nvme_fabrics_type_auth_receive, AUTH_PROTOCOL, length, 0),
        DATA_FROM_TARGET, data, length);
}

struct command command_get_property(uint32_t offset)
{
    bool eight_bytes = offset == NVME_REG_CAP;

    return build(OPCODE_FABRICS, nvme_fabrics_type_property_get, eight_bytes, offset, 0);
}

struct command command_set_property(uint32_t offset, uint32_t value)
{
    return build(OPCODE_FABRICS, nvme_fabrics_type_property_set, 0, offset, value);
}

struct command command_identify(uint8_t cns, uint32_t nsid, void *data)
{
    return with_data(build(nvme_admin_identify, nsid, cns, 0, 0), DATA_FROM_TARGET, data,
                     NVME_IDENTIFY_DATA_SIZE);
}

struct command command_get_feature(uint8_t feature)
{
    return build(nvme_admin_get_features, 0, feature, 0, 0);
}

struct command command_set_feature(uint8_t feature, uint32_t value, void *data, uint32_t length)
{
    return with_data(build(nvme_admin_set_features, 0, feature, value, 0),
                     data ? DATA_TO_TARGET : DATA_NONE, data, length);
}

struct command command_get_log(uint8_t log, uint8_t specific, uint64_t offset, void *data,
                               uint32_t length)
{
    uint32_t last_dword = length / 4 - 1;
    struct command command =
        build(nvme_admin_get_log_page, log == NVME_LOG_LID_DISCOVER ? 0 : NVME_NSID_ALL,
              log | (uint32_t)specific << 8 | last_dword << 16, last_dword >> 16, (uint32_t)offset);

    command.sqe.cdw13 = htole32((uint32_t)(offset >> 32));
    return with_data(command, DATA_FROM_TARGET, data, length);
}

struct command command_keep_alive(void)
{
    return build(nvme_admin_keep_alive, 0, 0, 0, 0);
}

struct command command_async_event(void)
{
    return build(nvme_admin_async_event, 0, 0, 0, 0);
}
