/* NVMe/TCP's protocol data units: building the host's and parsing the target's. No I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "fabric/base/cause.h"
#include "fabric/nvme/wire.h"

enum pdu_type {
    PDU_IC_REQUEST = 0,
    PDU_IC_RESPONSE = 1,
    PDU_H2C_TERMINATE = 2,
    PDU_C2H_TERMINATE = 3,
    PDU_COMMAND = 4,
    PDU_RESPONSE = 5,
    PDU_H2C_DATA = 6,
    PDU_C2H_DATA = 7,
    PDU_R2T = 9,
};

enum pdu_flag {
    PDU_HEADER_DIGEST = 1 << 0,
    PDU_DATA_DIGEST = 1 << 1,
    PDU_LAST = 1 << 2,
    PDU_SUCCESS = 1 << 3,
};

/* Why a connection is terminated. */
enum pdu_fault {
    FAULT_HEADER_FIELD = 1,
    FAULT_SEQUENCE = 2,
    FAULT_HEADER_DIGEST = 3,
    FAULT_OUT_OF_RANGE = 4,
    FAULT_LIMIT_EXCEEDED = 5,
    FAULT_UNSUPPORTED = 6,
};

struct pdu_common {
    uint8_t type;
    uint8_t flags;
    uint8_t hlen;
    uint8_t pdo;
    uint32_t plen;
};

/* Every header but the command's and the greetings'. */
struct pdu_header {
    struct pdu_common common;
    union {
        struct cqe cqe;
        struct {
            uint16_t cid;
            uint16_t ttag;
            uint32_t offset;
            uint32_t length;
        } transfer;
        uint16_t fes;
    };
};
static_assert(sizeof(struct pdu_header) == 24, "PDU header");

/* ICReq and ICResp. */
struct pdu_greeting {
    struct pdu_common common;
    uint16_t pfv;
    uint8_t pda;
    uint8_t digests;
    uint32_t limit; /* maxr2t or maxh2cdata */
    uint8_t reserved[112];
};
static_assert(sizeof(struct pdu_greeting) == 128, "ICReq and ICResp");

/* What the greetings agreed. */
struct pdu_format {
    bool header_digest;
    bool data_digest;
    uint32_t alignment; /* of data that the host sends */
    uint32_t max_data;  /* in one H2CData */
};

#define PDU_DIGEST_SIZE 4U
#define PDU_ALIGNMENT_MAX 128U
#define PDU_HEAD_MAX                                                                               \
    (sizeof(struct pdu_common) + sizeof(struct sqe) + PDU_DIGEST_SIZE + PDU_ALIGNMENT_MAX)

/* A PDU on its way out. The data stays where it is. */
struct pdu_out {
    void *data;
    uint32_t data_size;
    uint32_t head_size; /* header, digest and padding */
    uint32_t tail_size;
    uint8_t tail[PDU_DIGEST_SIZE];
    uint8_t head[PDU_HEAD_MAX];
};

uint32_t pdu_digest(const void *data, uint32_t size);

void pdu_build_greeting(const struct pdu_format *wanted, struct pdu_greeting *greeting);
/* Judges the first `size` bytes of an ICResp. Completes `format`, or returns -EAGAIN for more. */
int pdu_parse_greeting(const struct pdu_greeting *greeting, size_t size, struct pdu_format *format,
                       struct cause *cause);
void pdu_build_command(const struct pdu_format *format, const struct sqe *sqe, void *data,
                       uint32_t size, struct pdu_out *out);
/* `header` gives the transfer and the LAST flag; `data` is the command's whole buffer. */
void pdu_build_data(const struct pdu_format *format, const struct pdu_header *header, void *data,
                    struct pdu_out *out);
void pdu_build_termination(enum pdu_fault fault, const struct pdu_header *culprit,
                           struct pdu_out *out);

enum pdu_event {
    PDU_NEEDS_MORE, /* every byte was taken */
    PDU_HAS_HEADER, /* a response, an R2T or C2HData; for the last, set `destination` */
    PDU_HAS_DATA,   /* C2HData is complete; see `data_intact` */
    PDU_ENDED,      /* see `cause` and `fault`; the reader is of no further use */
};

enum pdu_part {
    PART_HEADER,
    PART_HEADER_DIGEST,
    PART_PADDING,
    PART_DATA,
    PART_DATA_DIGEST,
};

/* Parses the stream after the greeting, however it is cut up. Starts zeroed but for `format`. */
struct pdu_reader {
    struct pdu_format format;
    enum pdu_part part;
    uint32_t have; /* bytes of that part */
    struct pdu_header header;
    uint32_t digest;
    uint8_t *destination; /* room for header.transfer.length bytes */
    bool data_intact;
    enum pdu_fault fault; /* 0 if it was the target that terminated */
    struct cause cause;
};

/* Takes bytes up to the next event, and moves `bytes` and `size` past them. */
enum pdu_event pdu_read(struct pdu_reader *reader, const uint8_t **bytes, size_t *size);
/* How many of the stream's next bytes are data that may be put straight at `ret_place`. */
size_t pdu_data_wanted(const struct pdu_reader *reader, void **ret_place);
/* Accounts for such bytes. Call pdu_read() next, even with nothing. */
void pdu_data_placed(struct pdu_reader *reader, size_t size);
