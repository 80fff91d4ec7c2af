#include "fabric/tcp/pdu.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <string.h>

#include "fabric/nvme/queue.h"

#define MAX_DATA_MIN 4096U

uint32_t pdu_digest(const void *data, uint32_t size)
{
    return ~crc32_iscsi((unsigned char *)data, (int)size, UINT32_MAX);
}

static uint8_t digest_flags(const struct pdu_format *format, bool has_data)
{
    return (uint8_t)((format->header_digest ? PDU_HEADER_DIGEST : 0) |
                     (format->data_digest && has_data ? PDU_DATA_DIGEST : 0));
}

void pdu_build_greeting(const struct pdu_format *wanted, struct pdu_greeting *greeting)
{
    *greeting = (struct pdu_greeting){
        .common = {.type = PDU_IC_REQUEST,
                   .hlen = sizeof(*greeting),
                   .plen = htole32(sizeof(*greeting))},
        .digests = digest_flags(wanted, true),
    };
}

static int explain_termination(uint16_t fes, struct cause *cause)
{
    static const char *const faults[] = {
        [FAULT_HEADER_FIELD] = "an invalid header field",
        [FAULT_SEQUENCE] = "a PDU out of sequence",
        [FAULT_HEADER_DIGEST] = "a bad header digest; check cables and NICs",
        [FAULT_OUT_OF_RANGE] = "data out of range",
        [FAULT_LIMIT_EXCEEDED] = "more data than its limit",
        [FAULT_UNSUPPORTED] = "an unsupported parameter",
    };

    if (fes == 0 || fes > FAULT_UNSUPPORTED)
        return cause_set(cause, -EPROTO,
                         "the target terminated the connection with status %#x; see its log", fes);
    return cause_set(cause, -EPROTO, "the target terminated the connection over %s", faults[fes]);
}

int pdu_parse_greeting(const struct pdu_greeting *greeting, size_t size, struct pdu_format *format,
                       struct cause *cause)
{
    const struct pdu_common *common = &greeting->common;
    uint32_t max_data;

    if (size < sizeof(*common))
        return -EAGAIN;
    /* A termination's status lies where the greeting has its version. */
    if (common->type == PDU_C2H_TERMINATE)
        return size < sizeof(struct pdu_header)
                   ? -EAGAIN
                   : explain_termination(le16toh(greeting->pfv), cause);
    if (common->type != PDU_IC_RESPONSE || common->hlen != sizeof(*greeting) ||
        le32toh(common->plen) != sizeof(*greeting))
        return cause_set(cause, -EPROTO,
                         "what answered is not an NVMe/TCP target; check traddr and trsvcid");
    if (size < sizeof(*greeting))
        return -EAGAIN;
    if (greeting->pfv != 0)
        return cause_set(cause, -EPROTO, "the target wants PDU format %u; only 0 is supported",
                         le16toh(greeting->pfv));
    if ((greeting->digests & (PDU_HEADER_DIGEST | PDU_DATA_DIGEST)) != digest_flags(format, true))
        return cause_set(cause, -EPROTO,
                         "the target wants header digests %s and data digests %s; set hdr-digest "
                         "and data-digest to match",
                         greeting->digests & PDU_HEADER_DIGEST ? "on" : "off",
                         greeting->digests & PDU_DATA_DIGEST ? "on" : "off");
    max_data = le32toh(greeting->limit);
    if ((greeting->pda + 1U) * 4 > PDU_ALIGNMENT_MAX || max_data < MAX_DATA_MIN || max_data % 4)
        return cause_set(cause, -EPROTO,
                         "the target's limits are invalid (cpda %u, maxh2cdata %u)" BREACH_REMEDY,
                         greeting->pda, max_data);
    format->alignment = (greeting->pda + 1U) * 4;
    format->max_data = max_data;
    return 0;
}

static void put_digest(uint8_t *place, const void *data, uint32_t size)
{
    uint32_t digest = htole32(pdu_digest(data, size));

    memcpy(place, &digest, sizeof(digest));
}

/* Completes a PDU whose type-specific fields and data are in place. */
static void seal(const struct pdu_format *format, struct pdu_common common, struct pdu_out *out)
{
    uint32_t size = common.hlen + (format->header_digest ? PDU_DIGEST_SIZE : 0);

    out->head_size = size;
    out->tail_size = 0;
    if (out->data_size) {
        out->head_size = (size + format->alignment - 1) / format->alignment * format->alignment;
        memset(out->head + size, 0, out->head_size - size);
        common.pdo = (uint8_t)out->head_size;
    }
    if (out->data_size && format->data_digest) {
        put_digest(out->tail, out->data, out->data_size);
        out->tail_size = PDU_DIGEST_SIZE;
    }
    common.flags |= digest_flags(format, out->data_size > 0);
    common.plen = htole32(out->head_size + out->data_size + out->tail_size);
    memcpy(out->head, &common, sizeof(common));
    if (format->header_digest)
        put_digest(out->head + common.hlen, out->head, common.hlen);
}

void pdu_build_command(const struct pdu_format *format, const struct sqe *sqe, void *data,
                       uint32_t size, struct pdu_out *out)
{
    struct pdu_common common = {.type = PDU_COMMAND, .hlen = sizeof(common) + sizeof(*sqe)};

    memcpy(out->head + sizeof(common), sqe, sizeof(*sqe));
    out->data = data;
    out->data_size = size;
    seal(format, common, out);
}

void pdu_build_data(const struct pdu_format *format, const struct pdu_header *header, void *data,
                    struct pdu_out *out)
{
    struct pdu_common common = {
        .type = PDU_H2C_DATA, .flags = header->common.flags, .hlen = sizeof(*header)};

    memcpy(out->head, header, sizeof(*header));
    out->data = (char *)data + le32toh(header->transfer.offset);
    out->data_size = le32toh(header->transfer.length);
    seal(format, common, out);
}

void pdu_build_termination(enum pdu_fault fault, const struct pdu_header *culprit,
                           struct pdu_out *out)
{
    struct pdu_header header = {
        .common = {.type = PDU_H2C_TERMINATE,
                   .hlen = sizeof(header),
                   .plen = htole32(2 * sizeof(header))},
        .cqe = {0},
    };

    header.fes = htole16((uint16_t)fault);
    *out = (struct pdu_out){.head_size = 2 * sizeof(header)};
    memcpy(out->head, &header, sizeof(header));
    memcpy(out->head + sizeof(header), culprit, sizeof(*culprit));
}

static uint32_t header_size(const struct pdu_reader *reader)
{
    return (uint32_t)sizeof(reader->header) + (reader->format.header_digest ? PDU_DIGEST_SIZE : 0);
}

static bool lengths_agree(const struct pdu_reader *reader)
{
    const struct pdu_header *header = &reader->header;
    uint64_t length = le32toh(header->transfer.length);

    if (header->common.type != PDU_C2H_DATA)
        return le32toh(header->common.plen) == header_size(reader);
    return length > 0 && header->common.pdo >= header_size(reader) &&
           le32toh(header->common.plen) ==
               header->common.pdo + length + (reader->format.data_digest ? PDU_DIGEST_SIZE : 0);
}

static enum pdu_event check_header(struct pdu_reader *reader)
{
    const struct pdu_common *common = &reader->header.common;
    bool has_data = common->type == PDU_C2H_DATA;
    unsigned digests = common->flags & (PDU_HEADER_DIGEST | (has_data ? PDU_DATA_DIGEST : 0U));

    if (reader->format.header_digest &&
        le32toh(reader->digest) != pdu_digest(&reader->header, sizeof(reader->header))) {
        reader->fault = FAULT_HEADER_DIGEST;
        cause_set(&reader->cause, -EBADMSG,
                  "a header from the target failed its digest; check cables and NICs");
        return PDU_ENDED;
    }
    if ((has_data || common->type == PDU_RESPONSE || common->type == PDU_R2T) &&
        common->hlen == sizeof(reader->header) &&
        digests == digest_flags(&reader->format, has_data) && lengths_agree(reader) &&
        (!has_data || (common->flags & (PDU_SUCCESS | PDU_LAST)) != PDU_SUCCESS))
        return PDU_HAS_HEADER;
    reader->fault = FAULT_HEADER_FIELD;
    cause_set(&reader->cause, -EPROTO,
              "the target sent a malformed PDU (type %u, flags %#x, hlen %u, pdo %u, plen "
              "%u)" BREACH_REMEDY,
              common->type, common->flags, common->hlen, common->pdo, le32toh(common->plen));
    return PDU_ENDED;
}

/* The current part's size, and where its bytes go: nowhere, for padding. */
static uint32_t locate_part(struct pdu_reader *reader, uint8_t **ret_place)
{
    *ret_place = (uint8_t *)&reader->digest;
    switch (reader->part) {
    case PART_HEADER:
        *ret_place = (uint8_t *)&reader->header;
        return sizeof(reader->header);
    case PART_HEADER_DIGEST:
        return reader->format.header_digest ? PDU_DIGEST_SIZE : 0;
    case PART_PADDING:
        *ret_place = NULL;
        return reader->header.common.pdo - header_size(reader);
    case PART_DATA:
        *ret_place = reader->destination;
        return le32toh(reader->header.transfer.length);
    case PART_DATA_DIGEST:
        break;
    }
    return reader->format.data_digest ? PDU_DIGEST_SIZE : 0;
}

static enum pdu_event finish_part(struct pdu_reader *reader)
{
    const struct pdu_header *header = &reader->header;

    reader->have = 0;
    switch (reader->part) {
    case PART_HEADER:
        reader->part = PART_HEADER_DIGEST;
        if (header->common.type != PDU_C2H_TERMINATE) /* which never has a digest */
            return PDU_NEEDS_MORE;
        explain_termination(le16toh(header->fes), &reader->cause);
        return PDU_ENDED;
    case PART_HEADER_DIGEST:
        reader->part = header->common.type == PDU_C2H_DATA ? PART_PADDING : PART_HEADER;
        return check_header(reader);
    case PART_PADDING:
        reader->part = PART_DATA;
        return PDU_NEEDS_MORE;
    case PART_DATA:
        reader->part = PART_DATA_DIGEST;
        return PDU_NEEDS_MORE;
    case PART_DATA_DIGEST:
        break;
    }
    reader->part = PART_HEADER;
    reader->data_intact = !reader->format.data_digest ||
                          le32toh(reader->digest) ==
                              pdu_digest(reader->destination, le32toh(header->transfer.length));
    return PDU_HAS_DATA;
}

enum pdu_event pdu_read(struct pdu_reader *reader, const uint8_t **bytes, size_t *size)
{
    enum pdu_event event = PDU_NEEDS_MORE;

    while (event == PDU_NEEDS_MORE) {
        uint8_t *place;
        uint32_t missing = locate_part(reader, &place) - reader->have;
        uint32_t taken = *size < missing ? (uint32_t)*size : missing;

        if (place)
            memcpy(place + reader->have, *bytes, taken);
        *bytes += taken;
        *size -= taken;
        reader->have += taken;
        if (taken < missing)
            break;
        event = finish_part(reader);
    }
    return event;
}

size_t pdu_data_wanted(const struct pdu_reader *reader, void **ret_place)
{
    if (reader->part != PART_DATA)
        return 0;
    *ret_place = reader->destination + reader->have;
    return le32toh(reader->header.transfer.length) - reader->have;
}

void pdu_data_placed(struct pdu_reader *reader, size_t size)
{
    reader->have += (uint32_t)size;
}
