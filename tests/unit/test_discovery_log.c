#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <nvme/types.h>
#include <string.h>

#include "fabric/nvme/discovery_log.h"

static const struct endpoint via_ipv4 = {.transport = TRANSPORT_TCP,
                                         .traddr = "192.0.2.6",
                                         .trsvcid = "8009",
                                         .host_traddr = "192.0.2.5",
                                         .tos = 96,
                                         .data_digest = true};
static const struct endpoint via_link = {
    .transport = TRANSPORT_TCP, .traddr = "fe80::6%eth1", .trsvcid = "8009"};

static struct nvmf_disc_log_entry record_for(const char *address)
{
    struct nvmf_disc_log_entry record = {
        .trtype = NVMF_TRTYPE_TCP,
        .adrfam = strchr(address, ':') ? NVMF_ADDR_FAMILY_IP6 : NVMF_ADDR_FAMILY_IP4,
        .subtype = NVME_NQN_NVME,
        .portid = htole16(7),
        .trsvcid = "4420        ",
        .subnqn = "nqn.disk",
    };

    memset(record.traddr, ' ', sizeof(record.traddr));
    memcpy(record.traddr, address, strnlen(address, sizeof(record.traddr)));
    return record;
}

/* With `expected` NULL, the entry must be ignored. */
static void expect_path(const char *address, const struct endpoint *via, const char *expected)
{
    struct nvmf_disc_log_entry record = record_for(address);
    struct discovery_entry entry;
    char name[ENDPOINT_NAME_SIZE];

    assert_int_equal(discovery_log_entry(&record, via, &entry),
                     expected ? RECORD_SUBSYSTEM : RECORD_IGNORED);
    if (!expected)
        return;
    endpoint_name(&entry.endpoint, name);
    assert_string_equal(name, expected);
}

static void addresses_are_made_usable_from_this_host(void **state)
{
    (void)state;
    expect_path("192.0.2.10", &via_ipv4, "tcp:192.0.2.10:4420@192.0.2.5");
    expect_path("0.0.0.0", &via_ipv4, "tcp:192.0.2.6:4420@192.0.2.5");
    expect_path("", &via_ipv4, "tcp:192.0.2.6:4420@192.0.2.5");
    expect_path("2001:DB8:0::1", &via_ipv4, "tcp:[2001:db8::1]:4420");
    expect_path("::", &via_link, "tcp:[fe80::6%eth1]:4420");
    expect_path("fe80::7%theirs", &via_link, "tcp:[fe80::7%eth1]:4420");
    expect_path("0.0.0.0", &via_link, NULL);
    expect_path("fe80::7%theirs", &via_ipv4, NULL);
    expect_path("target.example", &via_ipv4, NULL);
}

static void tls_is_as_each_record_says(void **state)
{
    const struct credentials with_key = {.tls.length = 32};
    struct nvmf_disc_log_entry record = record_for("192.0.2.10");
    struct endpoint via = via_ipv4;
    struct discovery_entry entry;

    (void)state;
    via.requires_tls = true;
    discovery_log_entry(&record, &via, &entry);
    assert_false(entry.endpoint.requires_tls || discovery_entry_suits(&entry, &with_key));
    assert_true(discovery_entry_suits(&entry, &(struct credentials){0}));
    record.tsas.tcp.sectype = NVMF_TCP_SECTYPE_TLS13;
    record.treq = NVMF_TREQ_NOT_REQUIRED;
    discovery_log_entry(&record, &via, &entry);
    assert_true(!entry.endpoint.requires_tls && discovery_entry_suits(&entry, &with_key));
    record.treq = NVMF_TREQ_REQUIRED | NVMF_TREQ_DISABLE_SQFLOW;
    discovery_log_entry(&record, &via, &entry);
    assert_true(entry.endpoint.requires_tls && discovery_entry_suits(&entry, &with_key));
    record.trtype = NVMF_TRTYPE_RDMA;
    discovery_log_entry(&record, &via, &entry);
    assert_false(entry.endpoint.requires_tls || discovery_entry_suits(&entry, &with_key));
}

static void settings_are_inherited(void **state)
{
    struct nvmf_disc_log_entry record = record_for("192.0.2.10");
    struct discovery_entry entry;

    (void)state;
    assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_SUBSYSTEM);
    assert_string_equal(entry.subsystem, "nqn.disk");
    assert_int_equal(entry.port_id, 7);
    assert_true(entry.endpoint.data_digest);
    record.trtype = NVMF_TRTYPE_RDMA;
    assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_SUBSYSTEM);
    assert_int_equal(entry.endpoint.tos, 96);
    assert_false(entry.endpoint.data_digest);
}

static void subtypes_are_told_apart(void **state)
{
    struct nvmf_disc_log_entry record = record_for("192.0.2.10");
    struct discovery_entry entry;

    (void)state;
    record.subtype = NVME_NQN_DISC;
    record.trsvcid[0] = '\0';
    assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_REFERRAL);
    assert_string_equal(entry.endpoint.trsvcid, "8009");
    record.subtype = NVME_NQN_CURR;
    assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_REFERRAL);
    record.eflags = htole16(NVMF_DISC_EFLAGS_DUPRETINFO);
    assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_IGNORED);
}

static void overfull_fields_spoil_the_entry(void **state)
{
    static const size_t fields[][2] = {{0, 1}, {1, 1}, {2, 1}, {32, 32}, {256, 256}, {512, 256}};
    struct discovery_entry entry;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        struct nvmf_disc_log_entry record = record_for("192.0.2.10");

        memset((char *)&record + fields[i][0], '1', fields[i][1]);
        assert_int_equal(discovery_log_entry(&record, &via_ipv4, &entry), RECORD_IGNORED);
    }
}

static void the_header_is_bounded(void **state)
{
    struct nvmf_discovery_log log = {.numrec = htole64(DISCOVERY_RECORDS_MAX)};
    struct discovery_header header;
    struct failure failure;

    (void)state;
    assert_int_equal(discovery_log_header(&log, &header, &failure), 0);
    assert_int_equal(header.count, DISCOVERY_RECORDS_MAX);
    log.numrec = htole64(UINT64_C(1) << 32);
    assert_true(discovery_log_header(&log, &header, &failure) < 0);
    log.numrec = 0;
    log.recfmt = htole16(1);
    assert_true(discovery_log_header(&log, &header, &failure) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_made_usable_from_this_host),
        cmocka_unit_test(settings_are_inherited),
        cmocka_unit_test(tls_is_as_each_record_says),
        cmocka_unit_test(subtypes_are_told_apart),
        cmocka_unit_test(overfull_fields_spoil_the_entry),
        cmocka_unit_test(the_header_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
