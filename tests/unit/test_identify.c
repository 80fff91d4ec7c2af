#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <nvme/types.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/ana_log.h"
#include "fabric/nvme/identify.h"

#define NQN "nqn.2025-09.example:disk"
#define CAPABILITIES 127 /* 128 entries, pages of 4 KiB */

static struct nvme_id_ctrl good_controller(void)
{
    return (struct nvme_id_ctrl){
        .subnqn = NQN,
        .kas = htole16(10),
        .ioccsz = htole32(4 + 256),
        .sgls = htole32(1 | NVME_CTRL_SGLS_KEYED | NVME_CTRL_SGLS_OFFSET),
        .oncs = htole16(NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES),
    };
}

static struct nvme_id_ns good_namespace(void)
{
    return (struct nvme_id_ns){.nsze = htole64(100), .lbaf = {{.ds = 9}}};
}

static void expect_words(int error, const struct failure *failure, const char *words)
{
    assert_true(error < 0);
    if (!strstr(failure->cause.text, words))
        fail_msg("\"%s\" lacks \"%s\"", failure->cause.text, words);
}

static void expect_bad_controller(const struct nvme_id_ctrl *id, enum transport_kind transport,
                                  const char *words)
{
    struct identified_controller controller;
    struct failure failure;

    identify_controller(id, CAPABILITIES, &controller);
    expect_words(identify_check_controller(&controller, NQN, transport, &failure), &failure, words);
}

static void expect_bad_namespace(const struct nvme_id_ns *id, const char *words)
{
    struct identified_namespace namespace;
    struct failure failure;

    expect_words(identify_namespace(id, &namespace, &failure), &failure, words);
}

static void limits_are_worked_out(void **state)
{
    struct nvme_id_ctrl id = good_controller();
    struct nvme_id_ctrl_nvm limits = {.wzsl = 8, .dmrsl = htole32(1000)};
    struct identified_namespace namespace = {.present = true, .block_size = 512};
    struct identified_controller controller;
    struct controller_info info;

    (void)state;
    id.mdts = 5;
    id.maxcmd = htole16(64);
    id.crdt2 = htole16(3);
    ((uint8_t *)&id)[386] = 250;
    identify_controller(&id, CAPABILITIES, &controller);
    identify_describe(&controller, &namespace, &info);
    assert_int_equal(controller.max_queue_entries, 64);
    assert_int_equal(info.max_transfer, 128 * KIB);
    assert_int_equal(info.max_zero, 65536 * 512); /* or ports of one target would disagree */
    assert_int_equal(info.quiesce_time, 250 * MSEC);
    assert_int_equal(info.retry_delays[2], 300 * MSEC);
    assert_int_equal(identify_in_capsule_max(&controller, TRANSPORT_RDMA), 4096);
    controller.in_capsule_offset = 1;
    assert_int_equal(identify_in_capsule_max(&controller, TRANSPORT_RDMA), 0);

    identify_command_limits(&limits, &controller);
    identify_describe(&controller, &namespace, &info);
    assert_int_equal(info.max_zero, MIB);
    assert_int_equal(info.max_discard, 512000);
}

static bool is_trusted_with_fua(const char *model, uint16_t vendor)
{
    struct nvme_id_ctrl id = good_controller();
    struct identified_controller controller;
    struct controller_info info;

    id.vid = htole16(vendor);
    memset(id.mn, ' ', sizeof(id.mn));
    memcpy(id.mn, model, strnlen(model, sizeof(id.mn)));
    identify_controller(&id, CAPABILITIES, &controller);
    identify_describe(&controller, &(struct identified_namespace){0}, &info);
    return info.honours_fua;
}

static void only_linux_is_trusted_with_fua(void **state)
{
    (void)state;
    assert_true(is_trusted_with_fua("Linux", 0));
    assert_false(is_trusted_with_fua("Linux", 0x8086));
    assert_false(is_trusted_with_fua("Linux-like", 0));
    assert_false(is_trusted_with_fua("", 0));
}

static void absurd_limits_are_capped(void **state)
{
    struct identified_namespace namespace = {.present = true, .block_size = 512};
    struct identified_controller controller;
    struct controller_info info;
    uint8_t ones[IDENTIFY_SIZE];

    (void)state;
    memset(ones, 0xff, sizeof(ones));
    identify_controller(ones, UINT64_MAX, &controller);
    identify_command_limits(ones, &controller);
    identify_describe(&controller, &namespace, &info);
    assert_int_equal(strlen(controller.subsystem), NQN_MAX);
    assert_int_equal(info.max_transfer, 4 * MIB);
    assert_int_equal(info.max_zero, 65536 * 512);
    assert_int_equal(info.max_discard, GIB);
}

static void unfit_controllers_are_refused(void **state)
{
    struct nvme_id_ctrl id = good_controller();

    (void)state;
    id.icdoff = htole16(1);
    expect_bad_controller(&id, TRANSPORT_TCP, "offset");
    id.sgls = htole32(1);
    expect_bad_controller(&id, TRANSPORT_RDMA, "keyed");
    id.ioccsz = 0;
    expect_bad_controller(&id, TRANSPORT_TCP, "capsules");
    id.maxcmd = htole16(1);
    expect_bad_controller(&id, TRANSPORT_TCP, "no room");
    id.kas = 0;
    expect_bad_controller(&id, TRANSPORT_TCP, "keep-alive");
    id.cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
    expect_bad_controller(&id, TRANSPORT_TCP, "discovery");
    id.subnqn[0] = '\033';
    expect_bad_controller(&id, TRANSPORT_TCP, "\"?qn.");
}

static void the_block_format_in_use_is_found(void **state)
{
    struct nvme_id_ns id = good_namespace();
    struct identified_namespace namespace;
    struct failure failure;

    (void)state;
    id.nlbaf = 20;
    id.flbas = 0x21;
    id.lbaf[17].ds = 12;
    assert_int_equal(identify_namespace(&id, &namespace, &failure), 0);
    assert_int_equal(namespace.size, 100 * 4096);
    memset(&id, 0, sizeof(id));
    assert_int_equal(identify_namespace(&id, &namespace, &failure), 0);
    assert_false(namespace.present);
}

static struct topology topology_from(const struct nvme_id_ns *id, uint32_t controller_atomic_blocks)
{
    const struct identified_controller controller = {.atomic_blocks = controller_atomic_blocks};
    struct identified_namespace namespace;
    struct controller_info info;
    struct failure failure;

    assert_int_equal(identify_namespace(id, &namespace, &failure), 0);
    identify_describe(&controller, &namespace, &info);
    return info.topology;
}

static void a_physical_block_is_the_preferred_write_that_cannot_tear(void **state)
{
    struct nvme_id_ns id = good_namespace();

    (void)state;
    id.lbaf[0].ds = 9;
    id.npwg = htole16(31);
    id.nows = htole16(3 * 128 - 1);
    id.nawupf = htole16(7);
    assert_true(topology_equals(topology_from(&id, 8), (struct topology){0}));
    id.nsfeat = NVME_NS_FEAT_IO_OPT;
    assert_true(topology_equals(topology_from(&id, 1), (struct topology){512, 16384, 65536}));
    assert_int_equal(topology_from(&id, 256).physical_block, 16384);
    id.nsfeat |= NVME_NS_FEAT_NATOMIC;
    assert_int_equal(topology_from(&id, 256).physical_block, 4096);
    id.nabo = htole16(1);
    assert_int_equal(topology_from(&id, 256).physical_block, 512);
}

static void unfit_namespaces_are_refused(void **state)
{
    struct nvme_id_ns id = good_namespace();

    (void)state;
    id.nsze = htole64(UINT64_C(1) << 55);
    expect_bad_namespace(&id, "EiB");
    id.lbaf[0].ds = 200;
    expect_bad_namespace(&id, "block size");
    id.lbaf[0].ms = htole16(8);
    expect_bad_namespace(&id, "metadata");
    id.dps = 1;
    expect_bad_namespace(&id, "protection");
    id.flbas = 1;
    expect_bad_namespace(&id, "does not list");
}

static void descriptors_are_checked(void **state)
{
    uint8_t list[IDENTIFY_SIZE] = {0x77, 2,    [6] = NVME_NIDT_UUID, 16, 0,
                                   0,    0xaa, [26] = NVME_NIDT_CSI, 1};
    struct identified_namespace namespace = {0};
    struct failure failure;

    (void)state;
    expect_words(identify_descriptors(NULL, &namespace, &failure), &failure, "no UUID");
    assert_int_equal(identify_descriptors(list, &namespace, &failure), 0);
    assert_int_equal(namespace.id.uuid[0], 0xaa);
    list[30] = NVME_CSI_ZNS;
    expect_words(identify_descriptors(list, &namespace, &failure), &failure, "zoned");
    list[7] = 200;
    expect_words(identify_descriptors(list, &namespace, &failure), &failure, "malformed");
    memset(list, 0xff, sizeof(list));
    expect_words(identify_descriptors(list, &namespace, &failure), &failure, "malformed");
}

static void the_ana_log_is_read_within_its_bounds(void **state)
{
    /* Group 1, with two namespaces although none were asked for, then group 7. */
    uint8_t log[88] = {[8] = 2, [16] = 1, [20] = 2, [32] = ANA_CHANGE, [56] = 7, [72] = 0x12};
    struct failure failure;
    enum ana_state found;

    (void)state;
    assert_int_equal(ana_log_find(log, sizeof(log), 1, &found, &failure), 0);
    assert_int_equal(found, ANA_CHANGE);
    assert_int_equal(ana_log_find(log, sizeof(log), 7, &found, &failure), 0);
    assert_int_equal(found, ANA_NON_OPTIMIZED);
    assert_int_equal(ana_log_find(log, sizeof(log), 3, &found, &failure), 0);
    assert_int_equal(found, ANA_UNKNOWN);
    for (size_t size = 1; size < sizeof(log); size++) {
        void *cut = memcpy(malloc(size), log, size);

        expect_words(ana_log_find(cut, size, 7, &found, &failure), &failure, "runs past");
        free(cut);
    }
    log[72] = 5;
    expect_words(ana_log_find(log, sizeof(log), 7, &found, &failure), &failure, "undefined");
    memset(log + 20, 0xff, 4);
    expect_words(ana_log_find(log, sizeof(log), 7, &found, &failure), &failure, "runs past");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_are_worked_out),
        cmocka_unit_test(only_linux_is_trusted_with_fua),
        cmocka_unit_test(absurd_limits_are_capped),
        cmocka_unit_test(unfit_controllers_are_refused),
        cmocka_unit_test(the_block_format_in_use_is_found),
        cmocka_unit_test(a_physical_block_is_the_preferred_write_that_cannot_tear),
        cmocka_unit_test(unfit_namespaces_are_refused),
        cmocka_unit_test(descriptors_are_checked),
        cmocka_unit_test(the_ana_log_is_read_within_its_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
