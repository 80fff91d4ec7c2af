/* Submission and completion entries as they travel. Every field is little-endian. */
#pragma once

#include <assert.h>
#include <endian.h>
#include <stdint.h>

struct sgl {
    uint64_t address;
    uint8_t length_and_key[7]; /* plain: length:4; keyed: length:3, key:4 */
    uint8_t type;
};

enum sgl_type {
    SGL_IN_CAPSULE = 0x01,
    SGL_KEYED = 0x40,
    SGL_TRANSPORT = 0x5a,
};

struct sqe {
    uint8_t opcode;
    uint8_t flags;
    uint16_t cid;
    uint32_t nsid; /* Fabrics commands: the command type in the low byte */
    uint32_t reserved[4];
    struct sgl sgl;
    uint32_t cdw10;
    uint32_t cdw11;
    uint32_t cdw12;
    uint32_t cdw13;
    uint32_t cdw14;
    uint32_t cdw15;
};
static_assert(sizeof(struct sqe) == 64, "submission entry");

#define SQE_USES_SGL 0x40
#define OPCODE_FABRICS 0x7f

struct cqe {
    uint64_t result;
    uint16_t sqhd;
    uint16_t sqid;
    uint16_t cid;
    uint16_t status; /* with the phase bit */
};
static_assert(sizeof(struct cqe) == 16, "completion entry");

/* Parts of a status once the phase bit is shifted out. */
#define STATUS_CODE(status) ((status)&0x7ffU)
#define STATUS_RETRY_DELAY(status) (((status) >> 11) & 3U)
#define STATUS_DO_NOT_RETRY 0x4000U
