/* Identify data and the ANA log, each in memory of its exact size. */
#include "fabric/nvme/identify.h"

#include <nvme/types.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/ana_log.h"
#include "tests/fuzz/harness.h"

#define SUBSYSTEM "nqn.2025-09.example:disk"

/* One byte off any alignment. It lasts until the next call. */
static const void *take_page(struct input *input, const void *valid, size_t size)
{
    static uint8_t memory[1 + IDENTIFY_SIZE];

    memset(memory, 0, sizeof(memory));
    memcpy(memory + 1, valid, size);
    take_patches(input, memory + 1, IDENTIFY_SIZE);
    return memory + 1;
}

static bool refused_with_kind(int result, const struct failure *failure)
{
    REQUIRE(result == 0 || failure->kind != FAILURE_NONE);
    return refused(result, &failure->cause);
}

static bool take_controller(struct input *input, struct identified_controller *controller)
{
    const struct nvme_id_ctrl valid = {
        .subnqn = SUBSYSTEM,
        .mdts = 5,
        .kas = htole16(10),
        .oncs = htole16(NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES),
        .ioccsz = htole32(260),
        .sgls = htole32(1 | NVME_CTRL_SGLS_KEYED | NVME_CTRL_SGLS_OFFSET),
    };
    enum transport_kind transport = take_u8(input) % TRANSPORT_KINDS;
    uint64_t capabilities = take_u64(input);
    struct failure failure = {0};

    identify_controller(take_page(input, &valid, sizeof(valid)), capabilities, controller);
    identify_command_limits(take_page(input, "", 0), controller);
    REQUIRE(strnlen(controller->subsystem, NQN_SIZE) <= NQN_MAX);
    REQUIRE(identify_in_capsule_max(controller, transport) <= controller->max_transfer);
    if (refused_with_kind(identify_check_controller(controller, SUBSYSTEM, transport, &failure),
                          &failure))
        return false;
    REQUIRE(controller->keep_alive_granularity > 0 && controller->max_queue_entries >= 2);
    return true;
}

static bool take_namespace(struct input *input, struct identified_namespace *namespace)
{
    static const uint8_t descriptors[] = {
        NVME_NIDT_CSI, 1, 0, 0, NVME_CSI_NVM, NVME_NIDT_UUID, 16, 0, 0, 1,
    };
    const struct nvme_id_ns valid = {.nsze = htole64(2048), .lbaf = {{.ds = 9}, {.ds = 12}}};
    struct failure failure = {0};
    int result = identify_namespace(take_page(input, &valid, sizeof(valid)), namespace, &failure);

    if (result == 0 && namespace->present) {
        const void *list = take_page(input, descriptors, sizeof(descriptors));

        result = identify_descriptors(take_u8(input) == 1 ? NULL : list, namespace, &failure);
    }
    return !refused_with_kind(result, &failure);
}

/* The engine divides by the block size, and cuts requests into pieces of these limits. */
static void require_usable(const struct controller_info *info)
{
    uint32_t block = info->block_size;

    REQUIRE(!namespace_id_is_empty(&info->id));
    REQUIRE(block >= 512 && block <= 4096 && (block & (block - 1)) == 0);
    REQUIRE(info->size > 0 && info->size <= INT64_MAX && info->size % block == 0);
    REQUIRE(info->max_transfer >= block && info->max_transfer % block == 0);
    REQUIRE(info->max_transfer / block <= 65536 && info->max_zero / block <= 65536);
    REQUIRE(info->max_zero % block == 0 && info->max_discard % block == 0);
}

static void read_ana_log(struct input *input, uint32_t group)
{
    size_t size;
    void *log = take_rest(input, &size);
    struct failure failure = {0};
    enum ana_state state, shorter;

    if (!refused_with_kind(ana_log_find(log, size, group, &state, &failure), &failure)) {
        REQUIRE(state == ANA_UNKNOWN || strcmp(ana_state_name(state), "unknown") != 0);
        /* A log that is cut short may be refused, but never says something else. */
        REQUIRE(ana_log_find(log, size / 2, group, &shorter, &failure) < 0 || shorter == state);
    }
    free(log);
}

void fuzz(struct input *input)
{
    struct identified_controller controller;
    struct identified_namespace namespace = {0};
    struct controller_info info;
    bool usable = take_controller(input, &controller);

    if (take_namespace(input, &namespace) && usable) {
        identify_describe(&controller, &namespace, &info);
        if (info.namespace_known)
            require_usable(&info);
    }
    read_ana_log(input, namespace.ana_group);
}

static void seed_patch(size_t offset, uint32_t value)
{
    SEED_BYTES(1);
    seed_number(offset, 2);
    SEED_BYTES(sizeof(value));
    seed_number(value, sizeof(value));
}

static void seed_ana_group(uint32_t group, uint32_t namespaces, enum ana_state state)
{
    seed_number(group, 4);
    seed_number(namespaces, 4);
    seed_number(0, 8);
    seed_number(state, 8);
    seed_number(0, 8);
    for (uint32_t nsid = 1; nsid <= namespaces; nsid++)
        seed_number(nsid, 4);
}

void write_seeds(void)
{
    static const size_t fields[] = {
        offsetof(struct nvme_id_ctrl, mdts),   offsetof(struct nvme_id_ctrl, cntrltype),
        offsetof(struct nvme_id_ctrl, kas),    offsetof(struct nvme_id_ctrl, maxcmd),
        offsetof(struct nvme_id_ctrl, sgls),   offsetof(struct nvme_id_ctrl, subnqn),
        offsetof(struct nvme_id_ctrl, ioccsz), offsetof(struct nvme_id_ctrl, icdoff),
    };

    for (uint32_t i = 0; i < ARRAY_SIZE(fields); i++) {
        seed_number(i, 1);
        seed_number(127, 8);
        seed_patch(fields[i], 5);
        seed_patch(i, 0x01010101);
        seed_patch(offsetof(struct nvme_id_ns, anagrpid), 2);
        seed_patch(12, 1);
        SEED_BYTES(0);
        seed_number(0, 8);
        seed_number(2, 8);
        seed_ana_group(1, 2, ANA_CHANGE);
        seed_ana_group(2, 0, ANA_OPTIMIZED);
        seed_end();
    }
}
