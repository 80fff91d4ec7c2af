#include "fabric/nvme/discovery_log.h"

#include <nvme/types.h>
#include <stdio.h>
#include <string.h>

#include "fabric/nvme/address.h"

#define TREQ_SECURE_CHANNEL 3U

static_assert(sizeof(struct nvmf_discovery_log) == DISCOVERY_RECORD_SIZE, "discovery header");
static_assert(sizeof(struct nvmf_disc_log_entry) == DISCOVERY_RECORD_SIZE, "discovery entry");

int discovery_log_header(const void *data, struct discovery_header *ret_header,
                         struct failure *failure)
{
    struct nvmf_discovery_log header;

    memcpy(&header, data, sizeof(header));
    if (header.recfmt != 0)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the discovery log is in unknown format %u; list the paths by hand",
                           le16toh(header.recfmt));
    if (le64toh(header.numrec) > DISCOVERY_RECORDS_MAX)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the discovery log has more than %d entries; show this host fewer "
                           "subsystems, or list the paths by hand",
                           DISCOVERY_RECORDS_MAX);
    *ret_header = (struct discovery_header){
        .generation = le64toh(header.genctr),
        .count = (uint32_t)le64toh(header.numrec),
    };
    return 0;
}

/* Fields are padded with spaces or zeroes, and need not be terminated. False if it is too long. */
static bool copy_field(char *text, size_t size, const char *field, size_t field_size)
{
    size_t length = strnlen(field, field_size);

    while (length > 0 && field[length - 1] == ' ')
        length--;
    if (length >= size)
        return false;
    memcpy(text, field, length);
    text[length] = '\0';
    return true;
}

static enum record_kind kind_of(const struct nvmf_disc_log_entry *record)
{
    switch (record->subtype) {
    case NVME_NQN_NVME:
        return RECORD_SUBSYSTEM;
    case NVME_NQN_DISC:
        return RECORD_REFERRAL;
    case NVME_NQN_CURR:
        /* Another port of the same service may list other things, unless it says not. */
        return le16toh(record->eflags) & NVMF_DISC_EFLAGS_DUPRETINFO ? RECORD_IGNORED
                                                                     : RECORD_REFERRAL;
    default:
        return RECORD_IGNORED;
    }
}

static bool is_ipv6(const char *address)
{
    return strchr(address, ':') != NULL;
}

static const char *link_of(const struct endpoint *endpoint)
{
    const char *scope = strchr(endpoint->traddr, '%');

    if (!scope)
        scope = strchr(endpoint->host_traddr, '%');
    return scope ? scope + 1 : endpoint->host_iface;
}

static bool take_address(const struct nvmf_disc_log_entry *record, const struct endpoint *via,
                         struct endpoint *endpoint)
{
    char text[TRADDR_SIZE];
    union address address;
    const char *scope;

    if ((record->adrfam != NVMF_ADDR_FAMILY_IP4 && record->adrfam != NVMF_ADDR_FAMILY_IP6) ||
        !copy_field(text, sizeof(text), record->traddr, sizeof(record->traddr)))
        return false;
    text[strcspn(text, "%")] = '\0'; /* names one of the target's interfaces, not ours */
    if (text[0] && !address_parse(text, &address, &scope))
        return false;
    /* A port that listens everywhere is at the address that answered, if it has that family. */
    if (!text[0] || address_is_wildcard(&address))
        return record->adrfam == NVMF_ADDR_FAMILY_IP6 || !is_ipv6(via->traddr);

    address_format_scoped(&address, link_of(via), endpoint->traddr, sizeof(endpoint->traddr));
    if (is_ipv6(endpoint->traddr) != is_ipv6(endpoint->host_traddr))
        memset(endpoint->host_traddr, 0, sizeof(endpoint->host_traddr));
    return true;
}

static bool take_endpoint(const struct nvmf_disc_log_entry *record, const struct endpoint *via,
                          struct endpoint *endpoint)
{
    struct cause ignored;

    *endpoint = *via;
    if (record->trtype == NVMF_TRTYPE_TCP) {
        endpoint->transport = TRANSPORT_TCP;
    } else if (record->trtype == NVMF_TRTYPE_RDMA) {
        endpoint->transport = TRANSPORT_RDMA;
        endpoint->header_digest = false;
        endpoint->data_digest = false;
    } else {
        return false;
    }
    endpoint->requires_tls = endpoint->transport == TRANSPORT_TCP &&
                             (record->treq & TREQ_SECURE_CHANNEL) == NVMF_TREQ_REQUIRED;
    if (!copy_field(endpoint->trsvcid, sizeof(endpoint->trsvcid), record->trsvcid,
                    sizeof(record->trsvcid)))
        return false;
    if (!endpoint->trsvcid[0] && endpoint->transport == TRANSPORT_TCP &&
        record->subtype != NVME_NQN_NVME)
        (void)snprintf(endpoint->trsvcid, sizeof(endpoint->trsvcid), "%d", NVME_DISC_IP_PORT);
    return take_address(record, via, endpoint) && endpoint_normalize(endpoint, &ignored) == 0;
}

enum record_kind discovery_log_entry(const void *data, const struct endpoint *via,
                                     struct discovery_entry *ret_entry)
{
    struct nvmf_disc_log_entry record;
    struct discovery_entry entry = {0};
    enum record_kind kind;

    memcpy(&record, data, sizeof(record));
    kind = kind_of(&record);
    if (kind == RECORD_IGNORED || !take_endpoint(&record, via, &entry.endpoint) ||
        !copy_field(entry.subsystem, sizeof(entry.subsystem), record.subnqn,
                    sizeof(record.subnqn)) ||
        (kind == RECORD_SUBSYSTEM && !entry.subsystem[0]))
        return RECORD_IGNORED;
    entry.port_id = le16toh(record.portid);
    entry.offers_tls =
        entry.endpoint.requires_tls || (entry.endpoint.transport == TRANSPORT_TCP &&
                                        record.tsas.tcp.sectype != NVMF_TCP_SECTYPE_NONE);
    *ret_entry = entry;
    return kind;
}
