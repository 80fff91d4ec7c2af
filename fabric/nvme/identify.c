#include "fabric/nvme/identify.h"

#include <nvme/types.h>
#include <string.h>

/* Linux's TCP target reports no limit, yet fails anything larger. */
#define TRANSFER_MAX (4 * MIB)
#define RANGE_MAX GIB
#define ZERO_BLOCKS_MAX UINT64_C(65536)
#define BLOCK_SHIFT_MIN 9
#define BLOCK_SHIFT_MAX 12
/* Not yet named by libnvme 1.3. */
#define QUIESCE_TIME_OFFSET 386

static_assert(sizeof(struct nvme_id_ctrl) == IDENTIFY_SIZE, "Identify Controller");
static_assert(sizeof(struct nvme_id_ctrl_nvm) == IDENTIFY_SIZE, "Identify Controller, NVM");
static_assert(sizeof(struct nvme_id_ns) == IDENTIFY_SIZE, "Identify Namespace");

static uint64_t pages(uint32_t page_size, uint8_t shift, uint64_t most)
{
    return shift < 32 ? min_u64((uint64_t)page_size << shift, most) : most;
}

static void copy_nqn(char nqn[NQN_SIZE], const char *field)
{
    size_t length = strnlen(field, NQN_MAX);

    for (size_t i = 0; i < length; i++)
        nqn[i] = (char)((unsigned char)field[i] < ' ' || field[i] == 0x7f ? '?' : field[i]);
    while (length > 0 && nqn[length - 1] == ' ')
        length--;
    nqn[length] = '\0';
}

/* Its default model, and no vendor. Other targets can be given that model, but have a vendor. */
static bool is_linux(const struct nvme_id_ctrl *id)
{
    static const char model[] = "Linux                                   ";

    static_assert(sizeof(model) - 1 == sizeof(id->mn), "padded to the field");
    return id->vid == 0 && memcmp(id->mn, model, sizeof(id->mn)) == 0;
}

void identify_controller(const void *data, uint64_t capabilities,
                         struct identified_controller *ret_controller)
{
    uint32_t page_size = 4096U << NVME_CAP_MPSMIN(capabilities);
    uint32_t entries = (uint32_t)NVME_CAP_MQES(capabilities) + 1;
    struct nvme_id_ctrl id;
    uint16_t quiesce_time;
    uint32_t max_transfer;

    memcpy(&id, data, sizeof(id));
    memcpy(&quiesce_time, (const uint8_t *)&id + QUIESCE_TIME_OFFSET, sizeof(quiesce_time));
    max_transfer = (uint32_t)(id.mdts ? pages(page_size, id.mdts, TRANSFER_MAX) : TRANSFER_MAX);
    *ret_controller = (struct identified_controller){
        .cntlid = le16toh(id.cntlid),
        .type = id.cntrltype,
        .page_size = page_size,
        .max_transfer = max_transfer,
        .max_queue_entries = id.maxcmd ? (uint32_t)min_u64(entries, le16toh(id.maxcmd)) : entries,
        .atomic_blocks = le16toh(id.awupf) + 1U,
        .events = le32toh(id.oaes),
        .keep_alive_granularity = 100 * MSEC * le16toh(id.kas),
        .quiesce_time = MSEC * le16toh(quiesce_time),
        .retry_delays = {0, 100 * MSEC * le16toh(id.crdt1), 100 * MSEC * le16toh(id.crdt2),
                         100 * MSEC * le16toh(id.crdt3)},
        .has_siblings = id.cmic & NVME_CTRL_CMIC_MULTI_CTRL,
        .is_linux = is_linux(&id),
        .volatile_cache = id.vwc & NVME_CTRL_VWC_PRESENT,
        .can_zero = le16toh(id.oncs) & NVME_CTRL_ONCS_WRITE_ZEROES,
        .can_discard = le16toh(id.oncs) & NVME_CTRL_ONCS_DSM,
        .can_reserve = le16toh(id.oncs) & NVME_CTRL_ONCS_RESERVATIONS,
        /* Not MDTS, which binds only commands that move data and differs between transports. */
        .max_zero = RANGE_MAX,
        .max_discard_blocks = UINT32_MAX,
        .has_ana = id.cmic & NVME_CTRL_CMIC_MULTI_ANA_REPORTING,
        .ana_groups = le32toh(id.nanagrpid),
        .max_namespaces = le32toh(id.mnan ? id.mnan : id.nn),
        .ana_transition_time = SEC * id.anatt,
        .sgl_support = le32toh(id.sgls),
        .capsule_size = UINT64_C(16) * le32toh(id.ioccsz),
        .in_capsule_offset = le16toh(id.icdoff),
    };
    copy_nqn(ret_controller->subsystem, id.subnqn);
}

void identify_command_limits(const void *data, struct identified_controller *controller)
{
    struct nvme_id_ctrl_nvm id;

    memcpy(&id, data, sizeof(id));
    if (id.wzsl)
        controller->max_zero = pages(controller->page_size, id.wzsl, RANGE_MAX);
    if (id.dmrsl)
        controller->max_discard_blocks = le32toh(id.dmrsl);
    if (id.dmsl)
        controller->max_discard_blocks = min_u64(controller->max_discard_blocks, le64toh(id.dmsl));
}

static int unsupported(struct failure *failure, const char *problem)
{
    return failure_set(failure, FAILURE_PROTOCOL,
                       "the controller %s; use another port, transport or target", problem);
}

int identify_check_controller(const struct identified_controller *controller, const char *subsystem,
                              enum transport_kind transport, struct failure *failure)
{
    if (strcmp(controller->subsystem, subsystem) != 0)
        return failure_set(failure, FAILURE_IDENTITY,
                           "the target answered as subsystem \"%s\", not %s; check `nqn` and the "
                           "path's address",
                           controller->subsystem, subsystem);
    if (controller->type > NVME_CTRL_CNTRLTYPE_IO)
        return failure_set(failure, FAILURE_IDENTITY,
                           "%s is a discovery or management service and has no disks; pick a "
                           "subsystem from `nvpathctl discover`",
                           subsystem);
    if (controller->keep_alive_granularity == 0)
        return unsupported(failure, "has no keep-alive timer, so nothing limits how late an "
                                    "abandoned write could land");
    if (controller->max_queue_entries < 2)
        return unsupported(failure, "allows no room for commands in its queues");
    if (controller->capsule_size < sizeof(struct sqe))
        return unsupported(failure, "reports capsules too small for a command");
    if (transport == TRANSPORT_RDMA && !(controller->sgl_support & NVME_CTRL_SGLS_KEYED))
        return unsupported(failure, "lacks the keyed data descriptors that RDMA needs");
    if (transport == TRANSPORT_TCP && !(controller->sgl_support & NVME_CTRL_SGLS_SUPPORTED))
        return unsupported(failure, "lacks the data descriptors that TCP needs");
    if (transport == TRANSPORT_TCP && controller->in_capsule_offset != 0)
        return unsupported(failure, "wants in-capsule data at an offset, which TCP forbids");
    return 0;
}

uint32_t identify_in_capsule_max(const struct identified_controller *controller,
                                 enum transport_kind transport)
{
    if (controller->in_capsule_offset != 0 || controller->capsule_size < sizeof(struct sqe) ||
        (transport == TRANSPORT_RDMA && !(controller->sgl_support & NVME_CTRL_SGLS_OFFSET)))
        return 0;
    return (uint32_t)min_u64(controller->capsule_size - sizeof(struct sqe),
                             controller->max_transfer);
}

static int check_format(const struct nvme_id_ns *id, unsigned index, struct failure *failure)
{
    const struct nvme_lbaf *format = &id->lbaf[index];

    if (index > id->nlbaf)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace uses a block format that it does not list; format it "
                           "again on the target");
    if (id->dps & NVME_NS_DPS_PI_MASK)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace has protection information, which is not supported; "
                           "export one formatted without it");
    if (format->ms)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace has %u bytes of metadata a block, which is not "
                           "supported; export one formatted without metadata",
                           le16toh(format->ms));
    if (format->ds < BLOCK_SHIFT_MIN || format->ds > BLOCK_SHIFT_MAX)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace has a block size of 2^%u bytes; export one with blocks "
                           "of 512 to 4096 bytes",
                           format->ds);
    if (le64toh(id->nsze) > (uint64_t)INT64_MAX >> format->ds)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace claims a size of 8 EiB or more; check the target");
    return 0;
}

static void read_preferences(const struct nvme_id_ns *id, struct identified_namespace *namespace)
{
    if (id->nabo)
    namespace->atomic_blocks = 1; /* its atomic units do not start at block 0 */
    else if ((id->nsfeat & NVME_NS_FEAT_NATOMIC) && id->nawupf) namespace->atomic_blocks =
        le16toh(id->nawupf) + 1U;
    if (!(id->nsfeat & NVME_NS_FEAT_IO_OPT))
        return;
    namespace->io_min_blocks = le16toh(id->npwg) + 1U;
    namespace->io_opt_blocks = id->nows ? le16toh(id->nows) + 1U : 0;
}

int identify_namespace(const void *data, struct identified_namespace *ret_namespace,
                       struct failure *failure)
{
    struct identified_namespace namespace = {0};
    struct nvme_id_ns id;

    memcpy(&id, data, sizeof(id));
    namespace.ana_group = le32toh(id.anagrpid);
    if (id.nsze) {
        unsigned index = id.flbas & NVME_NS_FLBAS_LOWER_MASK;
        int error;

        if (id.nlbaf >= 16)
            index |= (unsigned)(id.flbas & NVME_NS_FLBAS_HIGHER_MASK) >> 1;
        error = check_format(&id, index, failure);
        if (error)
            return error;
        namespace.present = true;
        namespace.block_size = 1U << id.lbaf[index].ds;
        namespace.size = le64toh(id.nsze) * namespace.block_size;
        namespace.read_only = id.nsattr & NVME_NS_NSATTR_WRITE_PROTECTED;
        namespace.shareable = id.nmic & NVME_NS_NMIC_SHARED;
        namespace.reservable = id.rescap & NVME_NS_RESCAP_WE;
        namespace.takes_deallocate = (id.dlfeat & NVME_NS_DLFEAT_WRITE_ZEROES) &&
                                     (id.dlfeat & NVME_NS_DLFEAT_RB) == NVME_NS_DLFEAT_RB_ALL_0S;
        read_preferences(&id, &namespace);
        memcpy(namespace.id.nguid, id.nguid, sizeof(id.nguid));
        memcpy(namespace.id.eui64, id.eui64, sizeof(id.eui64));
    }
    *ret_namespace = namespace;
    return 0;
}

/* An identifier of zeroes is no identifier, and must not erase one from Identify Namespace. */
static bool take_value(uint8_t *field, size_t size, const uint8_t *value, size_t length)
{
    static const uint8_t zeroes[16];

    if (length != size)
        return false;
    if (memcmp(value, zeroes, size) != 0)
        memcpy(field, value, size);
    return true;
}

static bool read_descriptors(const uint8_t *list, struct namespace_id *id, uint8_t *command_set)
{
    const size_t header = sizeof(struct nvme_ns_id_desc);

    for (size_t at = 0; at + header <= IDENTIFY_SIZE;) {
        uint8_t type = list[at];
        size_t length = list[at + 1];
        const uint8_t *value = list + at + header;

        if (length == 0)
            break;
        at += header + length;
        if (at > IDENTIFY_SIZE ||
            (type == NVME_NIDT_EUI64 && !take_value(id->eui64, sizeof(id->eui64), value, length)) ||
            (type == NVME_NIDT_NGUID && !take_value(id->nguid, sizeof(id->nguid), value, length)) ||
            (type == NVME_NIDT_UUID && !take_value(id->uuid, sizeof(id->uuid), value, length)) ||
            (type == NVME_NIDT_CSI && !take_value(command_set, 1, value, length)))
            return false;
    }
    return true;
}

int identify_descriptors(const void *data, struct identified_namespace *namespace,
                         struct failure *failure)
{
    struct namespace_id id = namespace->id;
    uint8_t command_set = NVME_CSI_NVM;

    if (data && !read_descriptors(data, &id, &command_set))
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace's list of identifiers is malformed; check the target");
    if (command_set != NVME_CSI_NVM)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace is %s, which is not supported; export an ordinary one",
                           command_set == NVME_CSI_ZNS ? "zoned" : "not a block device");
    if (namespace_id_is_empty(&id))
        return failure_set(failure, FAILURE_IDENTITY,
                           "the namespace has no UUID, NGUID or EUI-64, so it cannot be told from "
                           "another disk; give it one on the target");
    namespace->id = id;
    return 0;
}

/* Filesystems take a physical block to be written whole or not at all. */
static struct topology topology_of(const struct identified_controller *controller,
                                   const struct identified_namespace *namespace)
{
    uint64_t block_size = namespace->block_size;
    uint32_t io_min = topology_size(namespace->io_min_blocks * block_size);
    uint32_t atomic = topology_size(
        (namespace->atomic_blocks ? namespace->atomic_blocks : controller->atomic_blocks) *
        block_size);

    return (struct topology){
        .physical_block = (uint32_t)min_u64(io_min, atomic),
        .io_min = io_min,
        .io_opt = topology_size(namespace->io_opt_blocks * block_size),
    };
}

void identify_describe(const struct identified_controller *controller,
                       const struct identified_namespace *namespace, struct controller_info *info)
{
    uint64_t block_size = namespace->block_size;

    *info = (struct controller_info){
        .cntlid = controller->cntlid,
        .quiesce_time = controller->quiesce_time,
        .max_transfer = controller->max_transfer,
        .volatile_cache = controller->volatile_cache,
        .honours_fua = controller->is_linux,
    };
    memcpy(info->retry_delays, controller->retry_delays, sizeof(info->retry_delays));
    memcpy(info->others, namespace->others, sizeof(info->others));
    if (!namespace->present)
        return;
    info->namespace_known = true;
    info->id = namespace->id;
    info->size = namespace->size;
    info->block_size = namespace->block_size;
    info->topology = topology_of(controller, namespace);
    info->read_only = namespace->read_only;
    info->shareable = namespace->shareable && controller->has_siblings;
    info->reservable = namespace->reservable && controller->can_reserve;
    info->takes_deallocate = namespace->takes_deallocate;
    /* Linux leaves that to its backend, and most versions do not announce it. */
    info->zeroes_cheaply =
        controller->can_zero && (namespace->takes_deallocate || controller->is_linux);
    if (controller->can_zero)
        info->max_zero = (uint32_t)min_u64(controller->max_zero, ZERO_BLOCKS_MAX * block_size);
    if (controller->can_discard)
        info->max_discard =
            (uint32_t)min_u64(controller->max_discard_blocks * block_size, RANGE_MAX);
}
