/* The model target's properties and admin commands. */
#include <string.h>

#include "tests/sim/association.h"
#include "tests/sim/report.h"

#define NAMESPACES_MAX 32
#define CQT_OFFSET 386
#define RETAIN_EVENT (1U << 15)
#define GROUPS_ONLY (1U << 8)
#define NOTICE_NAMESPACE (1U << 8)

void admin_property(struct association *association, struct exchange *exchange)
{
    const struct target *node = target_of(exchange);
    uint32_t type = le32toh(exchange->sqe.nsid) & 0xff;
    uint32_t offset = le32toh(exchange->sqe.cdw11);
    bool wide = le32toh(exchange->sqe.cdw10) & 1;
    const struct port_quirks *quirks = &node->quirks[association->port];
    uint32_t configuration = association->configuration;
    uint64_t value = 0;

    if (wide != (offset == NVME_REG_CAP))
        sim_fail("the host used the wrong size for property %#x", offset);
    if (!(configuration & 1))
        association->ready_at = time_after(sim_now(), quirks->ready_after);
    if (type == nvme_fabrics_type_property_set && offset == NVME_REG_CC)
        association->configuration = le32toh(exchange->sqe.cdw12);
    else if (type != nvme_fabrics_type_property_get)
        sim_fail("the host sent the unexpected Fabrics command %#x", type);
    else if (offset == NVME_REG_CAP) /* the NVM command set, ready within 7.5 s */
        value = UINT64_C(1) << 37 | 15U << 24 | (setup.target.queue_entries - 1U);
    else if (offset == NVME_REG_VS)
        value = 0x10300;
    else if (offset == NVME_REG_CC)
        value = configuration;
    else if (offset == NVME_REG_CSTS) /* a shutdown is reported done without draining */
        value = (configuration & (sim_now() >= association->ready_at)) | (quirks->fatal ? 2U : 0) |
                (configuration >> 14 & 3 ? 2U << 2 : 0);
    exchange_answer(exchange, 0, value);
}

static uint32_t supported_notices(void)
{
    return NOTICE_NAMESPACE | (setup.target.ana ? NOTICE_ANA : 0);
}

static uint32_t our_ana_group(const struct target *node)
{
    return node->dialect.neighbours + 1;
}

static void identify_maker(const struct target *node, struct nvme_id_ctrl *id)
{
    const char *model = node->dialect.ignores_fua ? "SPDK bdev Controller" : "Linux";

    id->vid = htole16(node->dialect.ignores_fua ? 0x8086 : 0);
    memset(id->mn, ' ', sizeof(id->mn));
    memcpy(id->mn, model, strnlen(model, sizeof(id->mn)));
}

static void identify_controller(const struct association *association, struct nvme_id_ctrl *id)
{
    const struct target *node = target_at(association->port);
    uint16_t quiesce_time = htole16((uint16_t)(setup.target.quiesce_time / MSEC));
    const struct port_quirks *quirks = &node->quirks[association->port];

    identify_maker(node, id);
    id->cmic = (setup.target.ana ? 0x9 : 0x1) | (quirks->alone ? 0 : 0x2);
    id->mdts = setup.target.mdts;
    id->cntlid = htole16(association->cntlid);
    id->ver = htole32(0x10300);
    id->oaes = htole32(supported_notices());
    id->ctratt = htole32(setup.target.traffic_keeps_alive ? 0x41 : 0x1);
    id->cntrltype = 1;
    id->aerl = 3;
    id->kas = htole16((uint16_t)(setup.target.keep_alive_step / (100 * MSEC)));
    id->sqes = 0x66;
    id->cqes = 0x44;
    id->maxcmd = htole16(setup.target.queue_entries);
    id->nn = htole32(NAMESPACES_MAX);
    id->mnan = htole32(NAMESPACES_MAX);
    id->oncs = htole16(NVME_CTRL_ONCS_RESERVATIONS |
                       (node->dialect.discards == SUPPORT_ABSENT ? 0 : NVME_CTRL_ONCS_DSM) |
                       (node->dialect.zeroes == SUPPORT_ABSENT ? 0 : NVME_CTRL_ONCS_WRITE_ZEROES));
    id->vwc = setup.target.volatile_cache;
    id->sgls = htole32(1U << 0 | 1U << 2 | 1U << 20);
    id->ioccsz = htole32((64 + setup.target.in_capsule) / 16);
    id->iorcsz = htole32(1);
    id->msdbd = 1;
    memcpy(id->subnqn, node->subsystem, strlen(node->subsystem) + 1);
    memcpy((char *)id + CQT_OFFSET, &quiesce_time, sizeof(quiesce_time));
    if (setup.target.ana) {
        id->anatt = 10;
        id->anacap = 0x1f;
        id->anagrpmax = htole32(NAMESPACES_MAX);
        id->nanagrpid = htole32(NAMESPACES_MAX);
    }
    if (setup.target.retry_delays) {
        id->crdt1 = htole16(1);
        id->crdt2 = htole16(2);
        id->crdt3 = htole16(quirks->always_busy ? UINT16_MAX : 5);
    }
}

static void identify_namespace(const struct association *association, struct nvme_id_ns *id)
{
    const struct target *node = target_at(association->port);
    enum ana_state ana = node->ana[association->port];

    if (setup.target.hides_namespace && (ana == ANA_INACCESSIBLE || ana == ANA_PERSISTENT_LOSS))
        return;
    id->nsze = htole64(node->size / setup.block_size);
    id->ncap = id->nsze;
    id->nsattr = node->write_protected;
    id->rescap = setup.target.reservations ? NVME_NS_RESCAP_WE : 0;
    id->nmic = !node->quirks[association->port].unshared;
    id->anagrpid = htole32(setup.target.ana ? our_ana_group(node) : 0);
    id->dlfeat =
        node->dialect.deallocates ? NVME_NS_DLFEAT_WRITE_ZEROES | NVME_NS_DLFEAT_RB_ALL_0S : 0;
    id->lbaf[0].ds = (uint8_t)__builtin_ctz(setup.block_size);
}

static uint16_t identify(const struct association *association, struct exchange *exchange)
{
    const struct target *node = target_of(exchange);
    uint8_t *data = exchange->payload;

    if (exchange->length != NVME_IDENTIFY_DATA_SIZE)
        sim_fail("the host sent Identify with the wrong length");
    switch (le32toh(exchange->sqe.cdw10) & 0xff) {
    case NVME_IDENTIFY_CNS_CTRL:
        identify_controller(association, exchange->payload);
        return 0;
    case NVME_IDENTIFY_CNS_NS:
        identify_namespace(association, exchange->payload);
        return 0;
    case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
        data[0] = le32toh(exchange->sqe.nsid) < SIM_NSID ? SIM_NSID : 0;
        return 0;
    case NVME_IDENTIFY_CNS_NS_DESC_LIST:
        data[0] = NVME_NIDT_UUID;
        data[1] = sizeof(node->id.uuid);
        memcpy(data + 4, node->id.uuid, sizeof(node->id.uuid));
        data[4] ^= node->cloned;
        return 0;
    case NVME_IDENTIFY_CNS_CSI_CTRL:
        *(struct nvme_id_ctrl_nvm *)exchange->payload = (struct nvme_id_ctrl_nvm){
            .wzsl = node->dialect.wzsl, .dmrsl = htole32(node->dialect.dmrsl)};
        return 0;
    default:
        return STATUS_INVALID_FIELD;
    }
}

static void send_notice(struct association *association)
{
    struct link *request;

    if (association->size_pending && (request = list_pop(&association->event_requests))) {
        association->size_pending = false;
        exchange_answer(container_of(request, struct exchange, at_target), 0,
                        NVME_LOG_LID_CHANGED_NS << 16 | NVME_AER_NOTICE_NS_CHANGED << 8 |
                            NVME_AER_NOTICE);
    }
    if (!association->ana_pending || !(request = list_pop(&association->event_requests)))
        return;
    association->ana_pending = false;
    tallies[TALLY_ANA_NOTICE]++;
    exchange_answer(container_of(request, struct exchange, at_target), 0,
                    NVME_LOG_LID_ANA << 16 | NVME_AER_NOTICE_ANA << 8 | NVME_AER_NOTICE);
}

void admin_size_changed(struct association *association)
{
    if (!(association->notices & NOTICE_NAMESPACE))
        return;
    association->size_pending = true;
    send_notice(association);
}

void admin_ana_changed(struct association *association)
{
    if (!(association->notices & NOTICE_ANA) || association->ana_masked)
        return;
    association->ana_masked = true;
    association->ana_pending = true;
    send_notice(association);
}

/* What does not fit is left out, and that is no error. */
static void append(struct exchange *exchange, size_t *at, const void *bytes, size_t size)
{
    if (*at < exchange->length)
        memcpy((char *)exchange->payload + *at, bytes, min_u64(size, exchange->length - *at));
    *at += size;
}

static void write_ana_log(const struct association *association, struct exchange *exchange,
                          bool with_namespaces)
{
    const struct target *node = target_of(exchange);
    struct nvme_ana_log header = {.chgcnt = htole64(node->ana_changes),
                                  .ngrps = htole16((uint16_t)our_ana_group(node))};
    size_t at = 0;

    append(exchange, &at, &header, sizeof(header));
    for (uint32_t group = 1; group <= our_ana_group(node); group++) {
        bool ours = group == our_ana_group(node);
        uint32_t nsid = htole32(ours ? SIM_NSID : SIM_NSID + group);
        struct nvme_ana_group_desc descriptor = {
            .grpid = htole32(group),
            .nnsids = htole32(with_namespaces),
            .chgcnt = header.chgcnt,
            .state = (uint8_t)(ours ? node->ana[association->port] : ANA_INACCESSIBLE),
        };

        append(exchange, &at, &descriptor, sizeof(descriptor));
        if (with_namespaces)
            append(exchange, &at, &nsid, sizeof(nsid));
    }
}

static uint16_t get_log(struct association *association, struct exchange *exchange)
{
    uint32_t request = le32toh(exchange->sqe.cdw10);

    if (((request >> 16) + 1) * 4 != exchange->length)
        sim_fail("the host sent Get Log Page with the wrong length");
    if ((request & 0xff) == NVME_LOG_LID_CHANGED_NS)
        return exchange->length == 4096 ? 0 : STATUS_INVALID_FIELD;
    if ((request & 0xff) != NVME_LOG_LID_ANA || !setup.target.ana)
        return STATUS_INVALID_FIELD;
    write_ana_log(association, exchange,
                  !(request & GROUPS_ONLY) || target_of(exchange)->dialect.lists_namespaces);
    if (!(request & RETAIN_EVENT))
        association->ana_masked = false;
    return 0;
}

static uint16_t feature(struct association *association, const struct sqe *sqe, uint64_t *result)
{
    bool set = sqe->opcode == nvme_admin_set_features;
    uint32_t value = le32toh(sqe->cdw11);

    switch (le32toh(sqe->cdw10) & 0xff) {
    case NVME_FEAT_FID_NUM_QUEUES:
        *result = (setup.target.queues - 1U) << 16 | (setup.target.queues - 1U);
        return 0;
    case NVME_FEAT_FID_KATO:
        *result = association->keep_alive / MSEC;
        return set ? STATUS_INVALID_FIELD : 0;
    case NVME_FEAT_FID_ASYNC_EVENT:
        if (set && (value & ~(supported_notices() | 0xffU)))
            return STATUS_INVALID_FIELD;
        if (set)
            association->notices = value;
        *result = association->notices;
        return 0;
    case NVME_FEAT_FID_VOLATILE_WC:
        *result = setup.target.volatile_cache;
        return set ? STATUS_INVALID_FIELD : 0;
    case NVME_FEAT_FID_HOST_BEHAVIOR:
        return setup.target.retry_delays ? 0 : STATUS_INVALID_FIELD;
    default:
        return STATUS_INVALID_FIELD;
    }
}

void admin_execute(struct association *association, struct exchange *exchange)
{
    uint16_t status = 0;
    uint64_t result = 0;

    switch (exchange->sqe.opcode) {
    case nvme_admin_keep_alive:
        association->heard = true;
        break;
    case nvme_admin_identify:
        status = identify(association, exchange);
        break;
    case nvme_admin_get_log_page:
        status = get_log(association, exchange);
        break;
    case nvme_admin_get_features:
    case nvme_admin_set_features:
        status = feature(association, &exchange->sqe, &result);
        break;
    case nvme_admin_async_event:
        list_append(&association->event_requests, &exchange->at_target);
        send_notice(association);
        return;
    default:
        status = STATUS_INVALID_OPCODE;
    }
    exchange_answer(exchange, status, result);
}
