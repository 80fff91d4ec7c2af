/* NVMe completion statuses, in words. */
#pragma once

#include "fabric/nvme/failure.h"

/* Codes with their type, as STATUS_CODE() gives them. Generic ones are libnvme's NVME_SC_*. */
enum {
    STATUS_CONNECT_FORMAT = 0x180,
    STATUS_CONNECT_BUSY = 0x181,
    STATUS_CONNECT_PARAMETER = 0x182,
    STATUS_CONNECT_REDISCOVER = 0x183,
    STATUS_COMMAND_UNSUPPORTED = 0x183, /* Linux's, for an I/O command that its backend lacks */
    STATUS_CONNECT_HOST = 0x184,
    STATUS_AUTH_REQUIRED = 0x191,
};

static inline bool status_is_path_error(uint16_t status)
{
    return STATUS_CODE(status) >> 8 == 3;
}

#define STATUS_NAME_MAX 60

struct status_text {
    char text[STATUS_NAME_MAX + sizeof(" (status 0x000)")];
};

/* Such as "internal error (status 0x006)". */
struct status_text status_describe(uint16_t status);

/* Explains a Connect that completed with an error. */
int status_explain_connect(const struct command *connect, const char *host_nqn,
                           const char *subsystem, struct failure *failure);
