#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/discovery.h"
#include "tests/unit/scripted_target.h"

#define RECORD_SIZE 1024

/* Service N is at 192.0.2.N. It lists a shared subsystem and its own, and may refer to another. */
static struct {
    unsigned own_subsystems;
    unsigned refers_to[256];
    unsigned generation;
    unsigned changes_left; /* each adds a subsystem in the middle of a reading */
} services;

static struct {
    struct discovery *discovery; /* NULL once stopped */
    unsigned listings;
    size_t count;
    bool complete;
    unsigned failures;
    struct cause cause;
} seen;

static void write_record(unsigned service, uint64_t index, struct nvmf_disc_log_entry *record)
{
    bool referral = index > services.own_subsystems;

    record->trtype = NVMF_TRTYPE_TCP;
    record->adrfam = NVMF_ADDR_FAMILY_IP4;
    record->subtype = referral ? NVME_NQN_DISC : NVME_NQN_NVME;
    snprintf(record->traddr, sizeof(record->traddr), "192.0.2.%u",
             referral ? services.refers_to[service] : 1);
    snprintf(record->subnqn, sizeof(record->subnqn), "nqn.%u.%u", index ? service : 0,
             (unsigned)index);
}

static void read_log(const struct endpoint *endpoint, uint64_t offset, uint8_t *data,
                     uint32_t length)
{
    unsigned service = (unsigned)strtoul(strrchr(endpoint->traddr, '.') + 1, NULL, 10);
    struct nvmf_discovery_log *header = (void *)data;

    if (offset == 0) {
        header->genctr = htole64(services.generation);
        header->numrec = htole64(1 + services.own_subsystems + (services.refers_to[service] != 0));
        return;
    }
    for (uint32_t at = 0; at < length; at += RECORD_SIZE)
        write_record(service, (offset + at) / RECORD_SIZE - 1, (void *)(data + at));
    if (services.changes_left > 0) {
        services.changes_left--;
        services.own_subsystems++;
        services.generation++;
    }
}

static void listed(void *context, const struct discovery_entry *entries, size_t count,
                   bool complete)
{
    (void)context;
    if (count > 0)
        assert_string_equal(entries[0].subsystem, "nqn.0.0");
    seen.listings++;
    seen.count = count;
    seen.complete = complete;
}

static void failed(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                   const struct cause *cause)
{
    (void)context;
    (void)endpoint;
    assert_int_not_equal(kind, FAILURE_NONE);
    seen.failures++;
    seen.cause = *cause;
}

static void stopped(void *context)
{
    (void)context;
    seen.discovery = NULL;
}

static int reset(void **state)
{
    (void)state;
    scripted_reset();
    target.read_discovery_log = read_log;
    memset(&seen, 0, sizeof(seen));
    memset(&services, 0, sizeof(services));
    services.own_subsystems = 1;
    return 0;
}

static int finish(void **state)
{
    (void)state;
    if (seen.discovery)
        discovery_stop(seen.discovery);
    scripted_run(2 * SEC);
    assert_null(seen.discovery);
    assert_true(scripted_is_quiet());
    return 0;
}

static void start(bool persistent)
{
    static const struct discovery_events events = {listed, failed, stopped};
    struct discovery_params params = {
        .fabric.loops = &scripted_loops,
        .fabric.transports[TRANSPORT_TCP] = &scripted_transport,
        .endpoint = {.transport = TRANSPORT_TCP, .traddr = "192.0.2.1", .trsvcid = "8009"},
        .connect_timeout = SEC,
        .persistent = persistent,
        .events = &events,
    };

    assert_int_equal(discovery_start(&params, &seen.discovery), 0);
}

static void expect_one_listing(size_t count, const char *failure)
{
    start(false);
    scripted_run(5 * SEC);
    assert_null(seen.discovery);
    assert_int_equal(seen.listings, 1);
    assert_int_equal(seen.count, count);
    assert_int_equal(seen.complete, !failure);
    assert_int_equal(seen.failures, failure != NULL);
    if (failure)
        assert_non_null(strstr(seen.cause.text, failure));
}

static void a_long_log_that_changes_is_read_again(void **state)
{
    (void)state;
    services.own_subsystems = 100;
    services.changes_left = 6;
    expect_one_listing(107, NULL);
}

static void a_log_that_never_settles_is_given_up(void **state)
{
    (void)state;
    services.changes_left = 1000;
    expect_one_listing(0, "changes faster");
}

static void a_loop_of_referrals_is_followed_once(void **state)
{
    (void)state;
    services.refers_to[1] = 2;
    services.refers_to[2] = 3;
    services.refers_to[3] = 1;
    expect_one_listing(4, NULL);
}

static void endless_referrals_are_cut_off(void **state)
{
    (void)state;
    for (unsigned i = 1; i < 200; i++)
        services.refers_to[i] = i + 1;
    expect_one_listing(33, "at most 32");
}

static void withdrawn_referrals_are_dropped(void **state)
{
    (void)state;
    services.refers_to[1] = 2;
    services.refers_to[2] = 3;
    services.refers_to[3] = 2;
    start(true);
    scripted_run(MINUTE);
    assert_int_equal(seen.count, 4);
    assert_int_equal(target.connections, 3);
    services.refers_to[1] = 0;
    scripted_notice(NVME_AER_NOTICE_DISC_CHANGED);
    scripted_run(SEC);
    assert_int_equal(seen.count, 2);
    assert_int_equal(target.connections, 1);
}

static void a_lost_controller_keeps_its_entries_and_returns(void **state)
{
    (void)state;
    start(true);
    scripted_run(SEC);
    target.unreachable = true;
    scripted_break(0);
    scripted_run(10 * MINUTE);
    assert_int_equal(seen.count, 2);
    assert_int_equal(seen.failures, 2); /* the loss, then the first failed connect */
    target.unreachable = false;
    services.own_subsystems = 2;
    scripted_run(12 * SEC);
    assert_int_equal(seen.count, 3);
}

static void expect_polling(void)
{
    start(true);
    scripted_run(SEC);
    assert_int_equal(seen.count, 2);
    assert_int_equal(target.connections, 0);
    services.own_subsystems = 2;
    scripted_run(40 * SEC);
    assert_int_equal(seen.count, 3);
    assert_int_equal(seen.listings, 2);
    assert_int_equal(seen.failures, 0);
}

static void a_service_without_events_is_polled(void **state)
{
    (void)state;
    target.controller.oaes = 0;
    expect_polling();
}

static void a_service_without_lasting_connections_is_polled(void **state)
{
    (void)state;
    target.refuses_keep_alive = true;
    expect_polling();
}

static void it_stops_cleanly_at_every_moment(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 400; variant++) {
        reset(NULL);
        services.refers_to[1] = 2;
        start(variant % 2);
        for (unsigned i = 0; i < variant / 4; i++)
            scripted_step(MSEC);
        if (variant & 2) {
            scripted_break(0);
            scripted_step(MSEC);
        }
        finish(NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_long_log_that_changes_is_read_again, reset, finish),
        cmocka_unit_test_setup_teardown(a_log_that_never_settles_is_given_up, reset, finish),
        cmocka_unit_test_setup_teardown(a_loop_of_referrals_is_followed_once, reset, finish),
        cmocka_unit_test_setup_teardown(endless_referrals_are_cut_off, reset, finish),
        cmocka_unit_test_setup_teardown(withdrawn_referrals_are_dropped, reset, finish),
        cmocka_unit_test_setup_teardown(a_lost_controller_keeps_its_entries_and_returns, reset,
                                        finish),
        cmocka_unit_test_setup_teardown(a_service_without_events_is_polled, reset, finish),
        cmocka_unit_test_setup_teardown(a_service_without_lasting_connections_is_polled, reset,
                                        finish),
        cmocka_unit_test_setup_teardown(it_stops_cleanly_at_every_moment, reset, finish),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
