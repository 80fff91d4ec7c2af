/* The target's commands and its disk. */
#include "tests/threads/session.h"

#include <nvme/types.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define ANA_GROUP 1
#define QUEUE_ENTRIES 32
#define QUEUES 8
#define IN_CAPSULE_MAX 8192U

static pthread_mutex_t disk_lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t memory_disk[RIG_NAMESPACE_SIZE];
static uint8_t second_disk[RIG_NAMESPACE_SIZE];
static uint8_t *disk = memory_disk;
static const char *disk_file;
static const char *subsystem = RIG_NQN;
static uint32_t block = RIG_BLOCK;
static uint64_t identifier;
static _Atomic uint8_t ana_states[LISTENERS];
static atomic_uint controllers;

void target_use_file(const char *nqn, const char *path, uint32_t block_size)
{
    disk = rig_map(path, RIG_FILE_MAX);
    disk_file = path;
    subsystem = nqn;
    block = block_size;
    identifier = random_seed();
}

static uint64_t namespace_size(void)
{
    struct stat status = {.st_size = RIG_NAMESPACE_SIZE};

    REQUIRE(!disk_file || stat(disk_file, &status) == 0);
    return (uint64_t)status.st_size;
}

void target_set_ana(unsigned port, uint8_t state)
{
    ana_states[port] = state;
}

void target_wipe_second(void)
{
    pthread_mutex_lock(&disk_lock);
    memset(second_disk, 0, sizeof(second_disk));
    pthread_mutex_unlock(&disk_lock);
}

static bool is_for_second(const struct sqe *sqe)
{
    return !disk_file && le32toh(sqe->nsid) == 2;
}

void target_copy_disk(void *data)
{
    pthread_mutex_lock(&disk_lock);
    memcpy(data, disk, RIG_SIZE);
    pthread_mutex_unlock(&disk_lock);
}

void target_copy_label(void *bytes)
{
    pthread_mutex_lock(&disk_lock);
    memcpy(bytes, disk + RIG_SIZE, RIG_LABEL_SIZE);
    pthread_mutex_unlock(&disk_lock);
}

void target_set_label(const void *bytes)
{
    pthread_mutex_lock(&disk_lock);
    memcpy(disk + RIG_SIZE, bytes, RIG_LABEL_SIZE);
    pthread_mutex_unlock(&disk_lock);
}

static uint16_t queues_of(const struct session *session)
{
    return session->traits->queues ? session->traits->queues : QUEUES;
}

static uint16_t assign_cntlid(const struct session *session)
{
    if (session->traits->misdeed == MISDEED_REPEATED_CONTROLLER_ID)
        return 1;
    return (uint16_t)(1 + controllers++ % 0xf000);
}

static uint64_t run_fabrics(struct session *session, const struct sqe *sqe)
{
    switch (le32toh(sqe->nsid) & 0xff) {
    case nvme_fabrics_type_connect:
        session->qid = (uint16_t)(le32toh(sqe->cdw10) >> 16);
        session->size_told = namespace_size();
        session->keep_alive_ms = le32toh(sqe->cdw12);
        REQUIRE(session->qid <= queues_of(session));
        if (session->qid == 0)
            session->cntlid = assign_cntlid(session);
        return session->cntlid;
    case nvme_fabrics_type_property_set:
        session->configuration = le32toh(sqe->cdw12);
        return 0;
    default:
        if (le32toh(sqe->cdw11) == NVME_REG_CAP)
            return UINT64_C(1) << 37 | 15U << 24 | (QUEUE_ENTRIES - 1);
        return (session->configuration & 1) | (NVME_CC_SHN(session->configuration) ? 2U << 2 : 0);
    }
}

static uint16_t identify(const struct session *session, uint8_t selector, bool second, void *data)
{
    const struct traits *traits = session->traits;
    uint64_t patched = htole64(traits->patch.value);

    if (selector == NVME_IDENTIFY_CNS_CTRL) {
        *(struct nvme_id_ctrl *)data = (struct nvme_id_ctrl){
            .cntlid = htole16(session->cntlid),
            .cmic = traits->no_ana ? 0x3 : 0xb,
            .mdts = (uint8_t)__builtin_ctz(TRANSFER_MAX / 4096),
            .oaes = htole32((traits->no_ana ? 0 : NVME_CTRL_OAES_ANA) |
                            (disk_file ? NVME_CTRL_OAES_NA : 0)),
            .kas = htole16(1),
            .anatt = 10,
            .nanagrpid = htole32(1),
            .oncs = htole16(NVME_CTRL_ONCS_WRITE_ZEROES),
            .vwc = 1,
            .ioccsz = htole32((64 + (traits->no_in_capsule_data ? 0 : IN_CAPSULE_MAX)) / 16),
            .sgls = htole32(1U << 0 | 1U << 20),
        };
        snprintf(((struct nvme_id_ctrl *)data)->subnqn, NVME_NQN_LENGTH, "%s", subsystem);
    } else if (selector == NVME_IDENTIFY_CNS_NS) {
        *(struct nvme_id_ns *)data = (struct nvme_id_ns){
            .nsze = htole64(namespace_size() / block),
            .nmic = 1,
            .anagrpid = htole32(traits->no_ana ? 0 : ANA_GROUP),
            .nguid = {second ? 2 : 1},
            .lbaf = {{.ds = (uint8_t)__builtin_ctz(block)}},
        };
        memcpy(((struct nvme_id_ns *)data)->nguid + 1, &identifier, sizeof(identifier));
    } else if (selector != NVME_IDENTIFY_CNS_NS_DESC_LIST) {
        return NVME_SC_INVALID_FIELD | STATUS_DO_NOT_RETRY;
    }
    if (selector == traits->patch.page)
        memcpy((char *)data + traits->patch.offset, &patched, traits->patch.size);
    return 0;
}

uint64_t session_in_capsule_max(const struct session *session)
{
    struct nvme_id_ctrl id;

    identify(session, NVME_IDENTIFY_CNS_CTRL, false, &id);
    return UINT64_C(16) * le32toh(id.ioccsz) - sizeof(struct sqe);
}

/* Two entries: the subsystem, and a referral to the next listener. */
static void read_discovery_log(const struct session *session, const struct sqe *sqe, void *data)
{
    struct nvmf_disc_log_entry *entries = data;
    const unsigned ports[] = {session->port % RIG_PORTS, (session->port + 1) % LISTENERS};

    if (sqe->cdw12 == 0) {
        ((struct nvmf_discovery_log *)data)->numrec =
            htole64(session->traits->misdeed == MISDEED_ENDLESS_LOG ? UINT64_MAX : 2);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        entries[i] = (struct nvmf_disc_log_entry){
            .trtype = NVMF_TRTYPE_TCP,
            .adrfam = NVMF_ADDR_FAMILY_IP4,
            .subtype = i == 0 ? NVME_NQN_NVME : NVME_NQN_DISC,
            .subnqn = RIG_NQN,
            .traddr = "127.0.0.1",
        };
        snprintf(entries[i].trsvcid, sizeof(entries[i].trsvcid), "%u",
                 target_port_number(ports[i]));
    }
}

static uint16_t run_admin(struct session *session, const struct sqe *sqe, uint8_t *data,
                          uint64_t *result)
{
    uint8_t selector = (uint8_t)le32toh(sqe->cdw10);

    if (sqe->opcode == nvme_admin_identify)
        return identify(session, selector, is_for_second(sqe), data);
    if (sqe->opcode == nvme_admin_get_log_page && selector == NVME_LOG_LID_ANA) {
        REQUIRE(!session->traits->no_ana);
        session->ana_told = ana_states[session->port];
        data[8] = 1;
        data[16] = ANA_GROUP;
        data[32] = session->ana_told;
    } else if (sqe->opcode == nvme_admin_get_log_page && selector == NVME_LOG_LID_DISCOVER) {
        read_discovery_log(session, sqe, data);
    } else if (selector == NVME_FEAT_FID_KATO) {
        *result = session->traits->keep_alive_ms ? session->traits->keep_alive_ms
                                                 : session->keep_alive_ms;
    } else if (selector == NVME_FEAT_FID_NUM_QUEUES) {
        *result = (queues_of(session) - 1U) * UINT64_C(0x10001);
    } else if (selector == NVME_FEAT_FID_VOLATILE_WC) {
        *result = 1;
    }
    return 0;
}

static uint16_t ana_status(const struct session *session)
{
    uint8_t state = ana_states[session->port];

    if (state == NVME_ANA_STATE_INACCESSIBLE)
        return NVME_SCT_PATH << 8 | NVME_SC_ANA_INACCESSIBLE;
    return state == NVME_ANA_STATE_CHANGE ? NVME_SCT_PATH << 8 | NVME_SC_ANA_TRANSITION : 0;
}

/*
 * On a busy machine this thread can stall for longer than any fence lasts, which a target must not.
 * So it looks, under the lock, whether the host has left, and then does nothing.
 */
static bool access_disk(const struct session *session, const struct sqe *sqe, uint8_t *data,
                        uint32_t length)
{
    struct pollfd host = {.fd = session->fd, .events = POLLRDHUP};
    size_t offset = (size_t)le32toh(sqe->cdw10) * block;
    size_t size = ((size_t)(le32toh(sqe->cdw12) & 0xffff) + 1) * block;
    uint8_t *bytes = is_for_second(sqe) ? second_disk : disk;
    bool connected;

    REQUIRE(offset + size <= namespace_size());
    REQUIRE(sqe->opcode == nvme_cmd_write_zeroes || size == length);
    pthread_mutex_lock(&disk_lock);
    connected = poll(&host, 1, 0) == 0;
    if (connected && sqe->opcode == nvme_cmd_read)
        memcpy(data, bytes + offset, size);
    else if (connected && sqe->opcode == nvme_cmd_write)
        memcpy(bytes + offset, data, size);
    else if (connected)
        memset(bytes + offset, 0, size);
    pthread_mutex_unlock(&disk_lock);
    return connected;
}

enum verdict session_execute(struct session *session, const struct sqe *sqe, uint8_t *data,
                             uint32_t length, struct cqe *cqe)
{
    uint64_t result = 0;
    uint16_t status = 0;

    if (sqe->opcode == OPCODE_FABRICS) {
        result = run_fabrics(session, sqe);
    } else if (session->qid == 0 && sqe->opcode == nvme_admin_async_event) {
        session->event_requested = true;
        session->event_cid = sqe->cid;
        return VERDICT_KEEP;
    } else if (session->qid == 0) {
        status = run_admin(session, sqe, data, &result);
    } else {
        status = ana_status(session);
        if (!status && sqe->opcode != nvme_cmd_flush && !access_disk(session, sqe, data, length))
            return VERDICT_HANG_UP;
    }
    *cqe = (struct cqe){
        .result = htole64(result),
        .sqid = htole16(session->qid),
        .cid = sqe->cid,
        .status = htole16((uint16_t)(status << 1)),
    };
    return VERDICT_ANSWER;
}

bool session_take_notice(struct session *session, struct cqe *cqe)
{
    uint8_t state = ana_states[session->port];
    uint64_t notice;

    if (!session->event_requested)
        return false;
    if (session->ana_told != state) {
        session->ana_told = state;
        notice = NVME_LOG_LID_ANA << 16 | NVME_AER_NOTICE_ANA << 8;
    } else if (session->size_told != namespace_size()) {
        session->size_told = namespace_size();
        notice = NVME_LOG_LID_CHANGED_NS << 16 | NVME_AER_NOTICE_NS_CHANGED << 8;
    } else {
        return false;
    }
    session->event_requested = false;
    *cqe = (struct cqe){.result = htole64(notice | NVME_AER_NOTICE), .cid = session->event_cid};
    return true;
}
