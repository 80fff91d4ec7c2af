#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

#include "agent/ctl/doctor/probe.h"
#include "tests/unit/scripted_target.h"

/* On an I/O queue. Get Log Page has the same number, so these targets have no ANA log to read. */
#define READ nvme_cmd_read

static struct probe probe;
static struct task done;
static unsigned endings;

static void on_done(struct task *task)
{
    (void)task;
    endings++;
}

static int set_up(void **state)
{
    (void)state;
    scripted_reset();
    target.controller.cmic = 0;
    return 0;
}

static void start(void)
{
    static const struct host_identity host = {"nqn.2025-09.example:host", {1}};
    static const struct remote_settings settings = {.keep_alive = 10 * SEC, .connect_timeout = SEC};
    const struct probe_target where = {
        .endpoint = {.transport = TRANSPORT_TCP, .traddr = "192.0.2.6", .trsvcid = "4420"},
        .host = &host,
        .settings = &settings,
        .subsystem = SCRIPTED_NQN,
        .nsid = 1,
    };

    endings = 0;
    task_init(&done, on_done);
    assert_int_equal(
        probe_start(&probe, &where, scripted_loops.control, &scripted_transport, &done), 0);
}

static void run_until(enum probe_state state)
{
    for (unsigned steps = 0; probe.state < state; steps++) {
        assert_true(steps < 10000);
        scripted_step(MSEC);
    }
}

static void finish(void)
{
    scripted_run(5 * SEC);
    assert_int_equal(endings, 1);
    assert_true(scripted_is_quiet());
    assert_int_equal(target.received[nvme_cmd_write], 0);
}

static void reads_and_leaves_politely(void **state)
{
    (void)state;
    start();
    finish();
    assert_true(probe.facts.connected && target.shut_down);
    assert_int_equal(probe.facts.small.count, PROBE_SMALL_READS);
    assert_int_equal(probe.facts.small.size, 4 * KIB);
    assert_int_equal(probe.facts.small.median, 100 * USEC);
    assert_int_equal(probe.facts.large.count, 1);
    assert_int_equal(probe.facts.large.size, 128 * KIB);
}

static void stays_within_a_tiny_disk(void **state)
{
    (void)state;
    target.namespace.nsze = htole64(3);
    start();
    finish();
    assert_int_equal(probe.facts.small.size, 1536);
    assert_int_equal(probe.facts.large.size, 1536);
    assert_int_equal(probe.command.sqe.cdw10, 0);
}

static void a_silent_read_meets_its_deadline(void **state)
{
    (void)state;
    start();
    run_until(PROBE_READING_SMALL);
    target.ignores[READ] = true;
    finish();
    assert_int_equal(probe.facts.small.trouble.error, -ETIMEDOUT);
    assert_int_equal(probe.facts.large.count, 0);
}

static void a_failed_read_is_quoted(void **state)
{
    (void)state;
    start();
    run_until(PROBE_READING_LARGE);
    target.statuses[READ] = NVME_SC_RESERVATION_CONFLICT;
    finish();
    assert_non_null(strstr(probe.facts.large.trouble.text, "reservation conflict"));
}

static void a_broken_connection_is_blamed_on_the_read(void **state)
{
    (void)state;
    start();
    run_until(PROBE_READING_SMALL);
    scripted_break(1);
    finish();
    assert_true(probe.facts.connected);
    assert_int_equal(probe.facts.small.trouble.error, -ECONNRESET);
}

static void an_unreachable_target_is_given_up(void **state)
{
    (void)state;
    target.unreachable = true;
    start();
    finish();
    assert_false(probe.facts.connected);
    assert_int_equal(probe.facts.failure.kind, FAILURE_NETWORK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(reads_and_leaves_politely, set_up),
        cmocka_unit_test_setup(stays_within_a_tiny_disk, set_up),
        cmocka_unit_test_setup(a_silent_read_meets_its_deadline, set_up),
        cmocka_unit_test_setup(a_failed_read_is_quoted, set_up),
        cmocka_unit_test_setup(a_broken_connection_is_blamed_on_the_read, set_up),
        cmocka_unit_test_setup(an_unreachable_target_is_given_up, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
