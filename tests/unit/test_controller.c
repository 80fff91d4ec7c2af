#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "fabric/nvme/controller.h"
#include "tests/unit/scripted_target.h"

#define KEEP_ALIVE (2 * SEC)

static struct {
    struct controller *controller; /* NULL once stopped */
    struct controller_info info;
    unsigned updates;
    unsigned queues_up;
    struct queue *queue;
    unsigned answers;
    bool stop_on_update;
    bool stop_requested;
    enum failure_kind failure;
    struct cause cause;
} seen;

static struct credentials credentials;

static void stop(bool graceful)
{
    seen.stop_requested = true;
    controller_stop(seen.controller, graceful);
}

static void updated(void *context, const struct controller_info *info)
{
    (void)context;
    assert_false(seen.stop_requested || seen.failure);
    seen.info = *info;
    seen.updates++;
    if (seen.stop_on_update)
        stop(true);
}

static void queue_up(void *context, unsigned worker, struct queue *queue)
{
    (void)context;
    assert_true(seen.updates > 0 && !seen.stop_on_update);
    assert_ptr_equal(queue->params.owner, scripted_loops.workers[worker]);
    seen.queue = queue;
    seen.queues_up |= 1U << worker;
}

static void queue_down(void *context, unsigned worker)
{
    (void)context;
    assert_true(seen.queues_up & 1U << worker);
    assert_false(target.shut_down);
    seen.queues_up &= ~(1U << worker);
}

static void failed(void *context, enum failure_kind kind, const struct cause *cause)
{
    (void)context;
    assert_false(seen.stop_requested || seen.failure);
    seen.failure = kind;
    seen.cause = *cause;
}

static void stopped(void *context)
{
    (void)context;
    assert_int_equal(seen.queues_up, 0);
    assert_int_equal(target.connections, 0);
    seen.controller = NULL;
}

static int reset(void **state)
{
    (void)state;
    scripted_reset();
    memset(&seen, 0, sizeof(seen));
    memset(&credentials, 0, sizeof(credentials));
    return 0;
}

static int finish(void **state)
{
    (void)state;
    if (seen.controller)
        stop(false);
    scripted_run(2 * SEC);
    assert_null(seen.controller);
    assert_true(scripted_is_quiet());
    return 0;
}

static void start(void)
{
    static const struct controller_events events = {updated, queue_up, queue_down, failed, stopped};
    struct controller_params params = {
        .loops = &scripted_loops,
        .transport = &scripted_transport,
        .endpoint = {.transport = TRANSPORT_TCP, .traddr = "192.0.2.6", .trsvcid = "4420"},
        .host = {.nqn = "nqn.host"},
        .credentials = credentials,
        .subsystem = SCRIPTED_NQN,
        .nsid = 1,
        .keep_alive = KEEP_ALIVE,
        .connect_timeout = 3 * SEC,
        .reach_timeout = SEC,
        .queue_depth = 64,
        .events = &events,
    };

    assert_int_equal(controller_start(&params, &seen.controller), 0);
}

static void bring_up(void)
{
    start();
    scripted_run(50 * MSEC);
    assert_int_equal(seen.queues_up, 3);
}

static void expect_failure(uint64_t within, enum failure_kind kind, const char *words)
{
    scripted_run(within);
    assert_int_equal(seen.failure, kind);
    if (!strstr(seen.cause.text, words))
        fail_msg("\"%s\" lacks \"%s\"", seen.cause.text, words);
    assert_null(seen.controller);
    assert_true(scripted_is_quiet());
}

static void expect_refusal(enum failure_kind kind, const char *words)
{
    start();
    expect_failure(4 * SEC, kind, words);
    assert_int_equal(seen.updates, 0);
    reset(NULL);
}

static void notice(uint8_t kind)
{
    scripted_notice(kind);
    scripted_run(50 * MSEC);
}

static void a_healthy_controller_only_gets_keep_alives(void **state)
{
    (void)state;
    bring_up();
    assert_int_equal(seen.info.keep_alive, 10 * SEC);
    assert_int_equal(seen.info.size, MIB);
    assert_int_equal(seen.info.ana, ANA_OPTIMIZED);
    assert_int_equal(seen.queue->params.depth, 32);
    scripted_run(MINUTE);
    assert_int_equal(seen.updates, 1);
    assert_int_equal(target.received[nvme_admin_keep_alive], 120);
    stop(true);
    scripted_run(50 * MSEC);
    assert_true(target.shut_down);
}

static void an_unreported_keep_alive_is_rounded_up(void **state)
{
    (void)state;
    target.statuses[nvme_admin_get_features] = NVME_SC_INVALID_FIELD;
    bring_up();
    assert_int_equal(seen.info.keep_alive, 3 * SEC);
}

static void each_refusal_is_explained(void **state)
{
    (void)state;
    target.unreachable = true;
    expect_refusal(FAILURE_NETWORK, "port 4420 within 1 s");
    target.ignores[OPCODE_FABRICS] = true;
    expect_refusal(FAILURE_NETWORK, "answer Connect within 3 s");
    target.ignores[nvme_admin_identify] = true;
    expect_refusal(FAILURE_NETWORK, "answer Identify Controller");
    target.connect_status = 0x4184;
    expect_refusal(FAILURE_REFUSED, "does not allow host NQN nqn.host");
    target.connect_status = 0x4182;
    target.connect_result = 0x10100;
    expect_refusal(FAILURE_REFUSED, "not exported yet");
    target.connect_result |= 1U << 18;
    expect_refusal(FAILURE_AUTH, "secure channel");
    credentials.tls.length = 32; /* the scripted transport has none */
    expect_refusal(FAILURE_AUTH, "has no TLS");
    target.wants_authentication = true;
    expect_refusal(FAILURE_AUTH, "no secret is set");
    credentials.host.length = credentials.controller.length = 32;
    expect_refusal(FAILURE_AUTH, "offers no authentication");
    credentials.host.length = credentials.controller.length = 32;
    target.wants_authentication = true;
    expect_refusal(FAILURE_AUTH, "failed to prove");
    target.controller.subnqn[0] = 'x';
    expect_refusal(FAILURE_IDENTITY, "answered as subsystem");
    target.keep_alive_ms = 0;
    expect_refusal(FAILURE_PROTOCOL, "keep-alive timer off");
    target.keep_alive_ms = UINT32_MAX;
    expect_refusal(FAILURE_PROTOCOL, "raised the keep-alive");
    target.statuses[nvme_admin_get_log_page] = NVME_SC_INTERNAL;
    expect_refusal(FAILURE_PROTOCOL, "(ANA): internal error");
}

static void only_the_granted_queues_are_opened(void **state)
{
    (void)state;
    target.queues = 1;
    start();
    scripted_run(50 * MSEC);
    assert_int_equal(seen.info.queues, 1);
    assert_int_equal(seen.queues_up, 1);
    assert_int_equal(target.connections, 2);
}

static void count_answer(struct command *command)
{
    seen.answers += command->outcome == COMMAND_ANSWERED;
}

static void a_short_read_that_the_transport_cannot_see_is_caught(void **state)
{
    uint8_t data[4096] = {0};
    struct command read = {.sqe.opcode = nvme_cmd_read,
                           .direction = DATA_FROM_TARGET,
                           .data = data,
                           .length = sizeof(data),
                           .done = count_answer};

    (void)state;
    bring_up();
    queue_submit(seen.queue, &read);
    scripted_run(50 * MSEC);
    assert_int_equal(seen.answers, 1);

    target.statuses[nvme_cmd_read] = NVME_SC_INTERNAL; /* an error owes no data */
    queue_submit(seen.queue, &read);
    scripted_run(50 * MSEC);
    assert_int_equal(seen.answers, 2);

    target.statuses[nvme_cmd_read] = 0;
    target.read_shortfall = 512;
    queue_submit(seen.queue, &read);
    expect_failure(50 * MSEC, FAILURE_NETWORK, "short transfer");
    assert_int_equal(read.outcome, COMMAND_LOST);
    assert_int_equal(seen.answers, 2);
}

static void silence_ends_the_association(void **state)
{
    (void)state;
    bring_up();
    target.ignores[nvme_admin_keep_alive] = true;
    scripted_run(seen.info.keep_alive);
    assert_int_equal(seen.failure, FAILURE_NONE);
    expect_failure(KEEP_ALIVE / 4, FAILURE_NETWORK, "keep-alive");
}

static void our_own_stall_is_not_blamed_on_the_target(void **state)
{
    (void)state;
    bring_up();
    target.ignores[nvme_admin_keep_alive] = true;
    while (target.received[nvme_admin_keep_alive] == 0)
        scripted_step(SEC);
    scripted_stall(MINUTE);
    scripted_run(KEEP_ALIVE / 2);
    assert_int_equal(seen.failure, FAILURE_NONE);
}

static void a_live_controller_may_be_slow_to_identify(void **state)
{
    (void)state;
    bring_up();
    target.ignores[nvme_admin_identify] = true;
    controller_refresh(seen.controller);
    scripted_run(50 * SEC);
    assert_int_equal(seen.failure, FAILURE_NONE);
    expect_failure(15 * SEC, FAILURE_NETWORK, "Identify Namespace");
}

static void the_namespace_is_followed(void **state)
{
    (void)state;
    bring_up();
    target.namespace.anagrpid = htole32(2);
    notice(NVME_AER_NOTICE_ANA);
    assert_int_equal(seen.info.ana, ANA_INACCESSIBLE);

    target.ana_states[1] = ANA_NON_OPTIMIZED; /* with no event, and another disk behind it */
    target.namespace.nguid[0] = 2;
    scripted_run(2 * SEC);
    assert_int_equal(seen.info.ana, ANA_NON_OPTIMIZED);
    assert_int_equal(seen.info.id.nguid[0], 2);

    memset(&target.namespace, 0, sizeof(target.namespace));
    notice(NVME_AER_NOTICE_NS_CHANGED);
    assert_false(seen.info.namespace_known);
    assert_int_equal(seen.info.ana, ANA_UNKNOWN);
    assert_int_equal(seen.queues_up, 3);
}

static void an_endless_transition_ends_the_association(void **state)
{
    (void)state;
    target.ana_states[0] = ANA_CHANGE;
    bring_up();
    scripted_run(15 * SEC);
    assert_int_equal(seen.failure, FAILURE_NONE);
    expect_failure(7 * SEC, FAILURE_PROTOCOL, "\"change\"");
}

static void failing_event_requests_become_a_slow_poll(void **state)
{
    (void)state;
    target.statuses[nvme_admin_async_event] = NVME_SC_INTERNAL;
    bring_up();
    scripted_run(MINUTE);
    assert_in_range(target.received[nvme_admin_async_event], 2, 12);
    target.ana_states[0] = ANA_NON_OPTIMIZED;
    scripted_run(31 * SEC);
    assert_int_equal(seen.info.ana, ANA_NON_OPTIMIZED);
}

static void a_storm_of_events_is_paced_and_still_reported(void **state)
{
    (void)state;
    bring_up();
    target.namespace.nsze = htole64(4096);
    for (unsigned i = 0; i < 10000; i++) {
        scripted_notice(NVME_AER_NOTICE_NS_CHANGED);
        controller_refresh(seen.controller);
        scripted_run(100 * USEC);
    }
    assert_in_range(target.received[nvme_admin_async_event], 2, 100);
    assert_in_range(seen.updates, 2, 101);
    assert_int_equal(seen.info.size, 2 * MIB);
}

static void it_may_be_stopped_from_the_first_update(void **state)
{
    (void)state;
    seen.stop_on_update = true;
    start();
    scripted_run(SEC);
    assert_int_equal(seen.updates, 1);
    assert_null(seen.controller);
}

static void a_shutdown_is_not_awaited_for_long(void **state)
{
    (void)state;
    bring_up();
    target.ignores[OPCODE_FABRICS] = true;
    stop(true);
    scripted_run(1100 * MSEC);
    assert_null(seen.controller);
}

/* Returns whether bring-up had finished. */
static bool interrupt_after(unsigned steps, bool graceful, int broken_qid, unsigned gap)
{
    bool was_up;

    reset(NULL);
    target.wants_authentication = true;
    credentials.host.length = 32;
    start();
    for (unsigned i = 0; i < steps; i++)
        scripted_step(MSEC);
    was_up = seen.queues_up == 3;
    if (broken_qid >= 0)
        scripted_break((uint16_t)broken_qid);
    for (unsigned i = 0; i < gap; i++)
        scripted_step(MSEC);
    if (seen.controller)
        stop(graceful);
    finish(NULL);
    return was_up;
}

static void it_stops_cleanly_at_every_moment(void **state)
{
    bool was_up = false;

    (void)state;
    for (unsigned steps = 0; !was_up; steps++) {
        assert_true(steps < 1000);
        for (int qid = -1; qid <= 2; qid++)
            for (unsigned variant = 0; variant < 6; variant++)
                was_up = interrupt_after(steps, variant % 2, qid, variant / 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_healthy_controller_only_gets_keep_alives, reset, finish),
        cmocka_unit_test_setup_teardown(an_unreported_keep_alive_is_rounded_up, reset, finish),
        cmocka_unit_test_setup_teardown(each_refusal_is_explained, reset, finish),
        cmocka_unit_test_setup_teardown(only_the_granted_queues_are_opened, reset, finish),
        cmocka_unit_test_setup_teardown(a_short_read_that_the_transport_cannot_see_is_caught, reset,
                                        finish),
        cmocka_unit_test_setup_teardown(silence_ends_the_association, reset, finish),
        cmocka_unit_test_setup_teardown(our_own_stall_is_not_blamed_on_the_target, reset, finish),
        cmocka_unit_test_setup_teardown(a_live_controller_may_be_slow_to_identify, reset, finish),
        cmocka_unit_test_setup_teardown(the_namespace_is_followed, reset, finish),
        cmocka_unit_test_setup_teardown(an_endless_transition_ends_the_association, reset, finish),
        cmocka_unit_test_setup_teardown(failing_event_requests_become_a_slow_poll, reset, finish),
        cmocka_unit_test_setup_teardown(a_storm_of_events_is_paced_and_still_reported, reset,
                                        finish),
        cmocka_unit_test_setup_teardown(it_may_be_stopped_from_the_first_update, reset, finish),
        cmocka_unit_test_setup_teardown(a_shutdown_is_not_awaited_for_long, reset, finish),
        cmocka_unit_test_setup_teardown(it_stops_cleanly_at_every_moment, reset, finish),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
