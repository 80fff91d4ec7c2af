#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/runtime/thread.h"
#include "fabric/rdma/rdma.h"
#include "tests/unit/rdma_rig.h"

#define LIMITS(vendor, requests, completions, pieces, reads)                                       \
    {                                                                                              \
        .vendor_id = (vendor), .max_qp_wr = (requests), .max_cqe = (completions),                  \
        .max_sge = (pieces), .max_qp_rd_atom = (reads), .max_mr_size = GIB                         \
    }

/* Shapes that adapters come in, not copies of any one. */
static const struct adapter_model models[] = {
    {IBV_TRANSPORT_IB, LIMITS(1, 32768, 1 << 22, 30, 16), .inline_max = 828, .vectors = 63,
     .resets = true},
    {IBV_TRANSPORT_IB, LIMITS(2, 4063, 1 << 20, 13, 300), .inline_max = 101, .vectors = 2},
    {IBV_TRANSPORT_IWARP, LIMITS(3, 8192, 1 << 16, 4, 128), .inline_max = 48, .vectors = 1},
    {IBV_TRANSPORT_IB, LIMITS(4, 20, 4096, 1, 1), .inline_max = 64, .vectors = 1, .resets = true},
    {IBV_TRANSPORT_IB, LIMITS(5, 4096, 5, 2, 1), .vectors = 1, .resets = true},
    {IBV_TRANSPORT_IB, LIMITS(0xffffff, 1 << 20, 32767, 32, 128), .inline_max = 512, .vectors = 2,
     .resets = true},
    {IBV_TRANSPORT_IWARP, LIMITS(0x626d74, 32768, 3276800, 6, 128), .inline_max = 80, .vectors = 2},
};
static const struct adapter_model *const roomy = &models[0];
static const struct adapter_model *const soft_roce = &models[5];
static const struct adapter_model *const soft_iwarp = &models[6];

static struct rig_queue queue;

static unsigned choose(unsigned choices)
{
    static uint64_t state;

    state = state * UINT64_C(6364136223846793005) + 1;
    return (unsigned)(state >> 33) % choices;
}

static void connect_to(const struct adapter_model *model, uint16_t depth)
{
    rig_start(model);
    if (!rig_open(&queue, 5, depth))
        fail_msg("%s", queue.failure.text);
}

static void finish(void)
{
    rig_close(&queue);
    rig_finish();
}

static void submit_any(void)
{
    static const uint32_t lengths[] = {16, 512, CAPSULE_DATA_MAX, RIG_BUFFER_SIZE};
    enum data_direction direction = choose(3);

    rig_submit(&queue, direction, direction == DATA_NONE ? 0 : lengths[choose(4)]);
}

/* Acknowledgements come late and apart from the answers, as when packets are lost. */
static void run_load(unsigned total, void (*submit)(void))
{
    unsigned submitted = 0;

    for (unsigned turn = 0; queue.answered < total; turn++) {
        unsigned depth = queue.queue->params.depth;

        assert_true(turn < 100 * total);
        assert_string_equal(queue.failure.text, "");
        for (unsigned n = choose(2 * depth);
             n > 0 && submitted < total && queue_has_room(queue.queue); n--, submitted++)
            submit();
        rig_turn();
        rig_serve(&queue, choose(2 * depth));
        if (choose(4) == 0)
            wire_acknowledge(queue.pair);
    }
}

static void mixed_load_keeps_within_every_limit(void **state)
{
    static const uint16_t depths[] = {2, 65, QUEUE_DEPTH_MAX};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(models) * ARRAY_SIZE(depths); i++) {
        connect_to(&models[i / ARRAY_SIZE(depths)], depths[i % ARRAY_SIZE(depths)]);
        run_load(queue.queue->params.depth < 8 ? 200 : 3000, submit_any);
        finish();
    }
}

static void submit_read(void)
{
    rig_submit(&queue, DATA_FROM_TARGET, 512);
}

/* Reads go inline and unsignalled. There are enough to acknowledge events in a batch too. */
static void unsignalled_sends_never_fill_the_send_queue(void **state)
{
    (void)state;
    connect_to(roomy, 2);
    run_load(1500, submit_read);
    finish();
    connect_to(&models[3], 65);
    run_load(1500, submit_read);
    finish();
}

static void await_answers(unsigned count)
{
    uint64_t deadline = monotonic_now() + 10 * SEC;

    while (queue.answered < count) {
        assert_true(monotonic_now() < deadline);
        rig_turn();
    }
}

static unsigned events_for_single_reads(unsigned count)
{
    unsigned before = adapter.completion_events;

    for (unsigned i = 0; i < count; i++) {
        submit_read();
        while (rig_serve(&queue, 1) == 0)
            rig_turn();
        await_answers(queue.answered + 1);
    }
    return adapter.completion_events - before;
}

static void a_spinning_loop_needs_no_events_until_it_stops(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    queue.queue->params.owner->spinning = true;
    assert_int_equal(events_for_single_reads(20), 1);
    queue.queue->params.owner->spinning = false;
    rig_turn();
    assert_true(events_for_single_reads(5) >= 5);
    finish();
}

static void a_spinning_loop_stops_reading_a_quiet_queue(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    queue.queue->params.owner->spinning = true;
    assert_int_equal(events_for_single_reads(5), 1);
    for (unsigned turn = 0; turn < 5000; turn++)
        rig_turn();
    assert_int_equal(events_for_single_reads(5), 1);
    queue.queue->params.owner->spinning = false;
    finish();
}

static void a_write_is_done_only_once_its_send_is_acknowledged(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    rig_submit(&queue, DATA_TO_TARGET, CAPSULE_DATA_MAX);
    while (rig_serve(&queue, 1) == 0)
        rig_turn();
    for (unsigned turn = 0; turn < 10; turn++)
        rig_turn();
    assert_int_equal(queue.answered, 0);
    wire_acknowledge(queue.pair);
    run_load(1, submit_read);
    finish();
}

static void fill_queue(void)
{
    while (queue_has_room(queue.queue))
        submit_any();
    rig_turn();
    rig_turn();
}

static void lost_commands_return_only_when_the_adapter_has_let_go(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(models); i++) {
        connect_to(&models[i], 65);
        fill_queue();
        wire_break(queue.pair, IBV_WC_RETRY_EXC_ERR);
        rig_expect_failure(&queue, "stopped acknowledging");
        rig_stop(&queue);
        assert_int_equal(queue.lost, queue.queue->params.depth - 1);
        finish();
    }
}

/* There, destroying it can block for as long as the host holds one of its packets. */
static void soft_roce_stops_without_destroying_the_pair(void **state)
{
    (void)state;
    connect_to(soft_roce, 65);
    rig_stop(&queue);
    assert_non_null(adapter.pairs[0]);
    finish();
}

static void ignore(struct command *command)
{
    (void)command;
}

/* Its socket may resend from that memory when the buffer has long had another user. */
static void soft_iwarp_is_never_given_a_writes_own_buffer(void **state)
{
    static uint8_t buffer[RIG_BUFFER_SIZE] = {42};
    struct command write = {
        .direction = DATA_TO_TARGET, .data = buffer, .length = sizeof(buffer), .done = ignore};
    struct capsule capsule;
    const uint8_t *offered;
    uint32_t key;

    (void)state;
    rig_start(soft_iwarp);
    assert_true(rig_open_with(&queue, 5, 65, (struct memory_region){0},
                              (struct memory_region){buffer, sizeof(buffer)}));
    queue_submit(queue.queue, &write);
    rig_turn();
    assert_true(wire_deliver(queue.pair, &capsule));
    buffer[0] = 0;
    memcpy(&key, &capsule.sqe.sgl.length_and_key[3], sizeof(key));
    offered = wire_reach(queue.pair, le32toh(key), le64toh(capsule.sqe.sgl.address), sizeof(buffer),
                         IBV_ACCESS_REMOTE_READ);
    assert_int_equal(offered[0], 42);
    finish();
}

static void *vanish_later(void *context)
{
    thread_sleep(50 * MSEC);
    adapter_vanish();
    return context;
}

static void removal_waits_for_the_kernel_and_leaks_no_descriptor(void **state)
{
    pthread_t thread;

    (void)state;
    connect_to(roomy, 65);
    fill_queue();
    adapter_raise_cm(NULL, RDMA_CM_EVENT_DEVICE_REMOVAL);
    rig_expect_failure(&queue, "was removed");
    adapter_revoke();
    assert_int_equal(pthread_create(&thread, NULL, vanish_later, NULL), 0);
    rig_stop(&queue);
    pthread_join(thread, NULL);
    assert_int_equal(queue.lost, 64);
    finish();
}

static unsigned times_overdue;

static void count_overdue(const struct cause *cause)
{
    assert_non_null(strstr(cause->text, "does not let go of a connection to 127.0.0.1"));
    times_overdue++;
}

/* Long enough for several tries. Jobs run on this thread, so one that waited on would hang it. */
static void turn_for_a_while(const bool *until)
{
    for (unsigned i = 0; i < 40 && !*until; i++) {
        thread_sleep(10 * MSEC);
        rig_turn();
    }
}

static void refuse_to_destroy(void)
{
    times_overdue = 0;
    rig_limit_removal(10 * MSEC, count_overdue);
    adapter_revoke();
}

static void an_overdue_removal_is_reported_and_keeps_the_buffers(void **state)
{
    (void)state;
    for (int removed = 0; removed < 2; removed++) {
        connect_to(roomy, 65);
        fill_queue();
        refuse_to_destroy();
        queue_stop(queue.queue);
        turn_for_a_while(&queue.stopped);
        assert_int_equal(times_overdue, 1);
        assert_int_equal(queue.lost, 0);

        if (removed)
            adapter_vanish();
        else
            adapter.revoked = false;
        turn_for_a_while(&queue.stopped);
        assert_int_equal(queue.lost, 64);
        finish();
    }
}

static bool closed;

static void note_closed(struct task *task)
{
    (void)task;
    closed = true;
}

static void an_overdue_removal_keeps_a_queue_that_never_started(void **state)
{
    struct task task;

    (void)state;
    rig_start(roomy);
    adapter.reply = RDMA_CM_EVENT_UNREACHABLE;
    assert_false(rig_open(&queue, 5, 65));
    refuse_to_destroy();
    task_init(&task, note_closed);
    queue_close(queue.queue, &task);
    turn_for_a_while(&closed);
    assert_int_equal(times_overdue, 1);
    assert_false(closed);

    adapter.revoked = false;
    turn_for_a_while(&closed);
    assert_true(closed);
    rig_finish();
}

static void the_environment_cannot_hide_a_removal(void **state)
{
    assert_int_equal(setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1), 0);
    assert_int_equal(setenv("MLX4_DEVICE_FATAL_CLEANUP", "1", 1), 0);
    rdma_clean_environment();
    removal_waits_for_the_kernel_and_leaks_no_descriptor(state);
}

static void removal_without_notice_fails_the_queue(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    fill_queue();
    adapter_revoke();
    adapter_vanish();
    rig_expect_failure(&queue, "RDMA device");
    finish();
}

static void device_events_are_acknowledged_and_fail_whom_they_concern(void **state)
{
    struct rig_queue other;

    (void)state;
    connect_to(roomy, 65);
    assert_true(rig_open(&other, 6, 65));
    adapter_raise((struct ibv_async_event){{.port_num = 2}, IBV_EVENT_PORT_ERR});
    adapter_raise((struct ibv_async_event){{.qp = queue.pair}, IBV_EVENT_COMM_EST});
    adapter_raise((struct ibv_async_event){{.qp = other.pair}, IBV_EVENT_QP_ACCESS_ERR});
    rig_expect_failure(&other, "access violation");
    rig_close(&other);
    run_load(100, submit_any);
    adapter_raise((struct ibv_async_event){{.port_num = 1}, IBV_EVENT_PORT_ERR});
    rig_expect_failure(&queue, "port 1 of fake0 went down");
    finish();
}

static void a_bond_failover_or_a_disconnect_fails_the_queue(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    adapter_raise_cm(NULL, RDMA_CM_EVENT_ADDR_CHANGE);
    rig_expect_failure(&queue, "moved to another port");
    rig_close(&queue);
    assert_true(rig_open(&queue, 5, 65));
    adapter_raise_cm(queue.pair, RDMA_CM_EVENT_DISCONNECTED);
    rig_expect_failure(&queue, "the target closed the connection");
    finish();
}

static void queues_share_one_registration_of_the_buffers(void **state)
{
    struct rig_queue other;

    (void)state;
    connect_to(roomy, 65);
    assert_int_equal(adapter.registrations, 2);
    assert_true(rig_open(&other, 6, 65));
    assert_int_equal(adapter.registrations, 3);
    rig_close(&other);
    run_load(100, submit_any);
    finish();
}

static void the_buffers_have_relaxed_ordering_unless_it_is_turned_off(void **state)
{
    (void)state;
    for (unsigned strict = 0; strict < 2; strict++) {
        rig_start(roomy);
        if (strict)
            rig_keep_order();
        assert_true(rig_open(&queue, 1, 65));
        assert_int_equal(adapter_relaxed_regions(), !strict);
        run_load(100, submit_any);
        finish();
    }
}

/* One path of a volume, or with only its admin queue, a discovery controller. */
struct tenant {
    uint8_t setup[4096];
    uint8_t buffers[8192];
    struct rig_queue queues[3];
    uint16_t queue_count;
};

static void open_tenant(struct tenant *tenant, uint16_t queue_count)
{
    tenant->queue_count = queue_count;
    for (uint16_t qid = 0; qid < queue_count; qid++)
        assert_true(
            rig_open_with(&tenant->queues[qid], qid, 8,
                          (struct memory_region){tenant->setup, sizeof(tenant->setup)},
                          qid ? (struct memory_region){tenant->buffers, sizeof(tenant->buffers)}
                              : (struct memory_region){0}));
}

static void close_tenant(struct tenant *tenant)
{
    while (tenant->queue_count > 0)
        rig_close(&tenant->queues[--tenant->queue_count]);
}

static void expect_isolation(const struct tenant *tenants, size_t count)
{
    for (const struct tenant *tenant = tenants; tenant < tenants + count; tenant++) {
        for (uint16_t qid = 0; qid < tenant->queue_count; qid++) {
            const struct ibv_qp *pair = tenant->queues[qid].pair;

            for (const struct tenant *owner = tenants; owner < tenants + count; owner++) {
                assert_int_equal(wire_exposes(pair, owner->setup), owner == tenant);
                assert_int_equal(wire_exposes(pair, owner->buffers), owner == tenant && qid > 0);
            }
        }
    }
}

static void no_key_leads_a_target_to_another_volume_or_discovery(void **state)
{
    static struct tenant tenants[4];
    static const uint16_t queue_counts[] = {3, 3, 1, 1};
    unsigned registrations;

    (void)state;
    rig_start(roomy);
    for (size_t i = 0; i < ARRAY_SIZE(tenants); i++)
        open_tenant(&tenants[i], queue_counts[i]);
    expect_isolation(tenants, ARRAY_SIZE(tenants));
    registrations = adapter.registrations;

    for (size_t i = 0; i < ARRAY_SIZE(tenants); i++) {
        assert_int_equal(adapter.domains, 6); /* two volumes and four admin queues */
        close_tenant(&tenants[i]);
        expect_isolation(tenants, ARRAY_SIZE(tenants));
        open_tenant(&tenants[i], queue_counts[i]);
        expect_isolation(tenants, ARRAY_SIZE(tenants));
        assert_int_equal(adapter.registrations, registrations);
    }
    for (size_t i = 0; i < ARRAY_SIZE(tenants); i++)
        close_tenant(&tenants[i]);
    assert_int_equal(adapter.domains + adapter.registrations, 0);
    rig_finish();
}

static void a_failure_at_any_step_is_explained_and_undone(void **state)
{
    unsigned failures = 0;
    unsigned refused_receives = 0;
    bool reached = true;

    (void)state;
    for (unsigned call = 1; reached; call++) {
        rig_start(roomy);
        adapter.failing_call = call;
        if (!rig_open(&queue, 1, 65)) {
            assert_true(queue.failure.error < 0 && strlen(queue.failure.text) > 20);
            failures++;
        } else if (adapter.calls >= call && queue_has_failed(queue.queue)) {
            rig_expect_failure(&queue, "refused a request");
            refused_receives++;
        }
        reached = adapter.calls >= call;
        finish();
    }
    assert_true(failures > 10);
    assert_int_equal(refused_receives, 1);
}

static void expect_refusal(const char *words)
{
    assert_false(rig_open(&queue, 1, 65));
    rig_expect_failure(&queue, words);
    finish();
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    rig_start(roomy);
    adapter.model.limits.max_mr_size = MIB;
    expect_refusal("lower queue-depth or workers");

    rig_start(roomy);
    adapter.model.limits.max_qp_rd_atom = 0;
    expect_refusal("use transport=tcp");

    rig_start(roomy);
    adapter.reply = RDMA_CM_EVENT_REJECTED;
    adapter.reply_status = 28;
    adapter.reply_value = 4;
    expect_refusal("the send queue is too deep");

    rig_start(roomy);
    adapter.reply = RDMA_CM_EVENT_CONNECT_ERROR;
    adapter.reply_status = -1;
    adapter.reply_errno = ETIMEDOUT;
    expect_refusal("does not answer");
}

static void the_target_may_accept_a_shorter_queue(void **state)
{
    (void)state;
    rig_start(roomy);
    adapter.reply_value = 8;
    assert_true(rig_open(&queue, 1, 65));
    assert_int_equal(queue.queue->params.depth, 8);
    run_load(200, submit_any);
    finish();
}

static void a_wrong_answer_fails_the_queue(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    wire_answer(queue.pair, "short", 5);
    rig_expect_failure(&queue, "5 bytes that are not a completion");
    finish();

    connect_to(roomy, 65);
    wire_answer(queue.pair, &(struct cqe){.cid = htole16(0x7ff)}, sizeof(struct cqe));
    rig_expect_failure(&queue, "not outstanding");
    finish();
}

static void an_answer_given_twice_fails_the_queue(void **state)
{
    struct capsule capsule;

    (void)state;
    connect_to(roomy, 65);
    rig_submit(&queue, DATA_TO_TARGET, CAPSULE_DATA_MAX);
    while (!wire_deliver(queue.pair, &capsule))
        rig_turn();
    for (int i = 0; i < 2; i++)
        wire_answer(queue.pair, &(struct cqe){.cid = capsule.sqe.cid}, sizeof(struct cqe));
    rig_expect_failure(&queue, "twice");
    assert_int_equal(queue.answered, 0);
    finish();
}

static void failed_completions_name_their_cause_and_return_the_command(void **state)
{
    static const struct {
        enum ibv_wc_status status;
        const char *words;
    } failures[] = {
        {IBV_WC_WR_FLUSH_ERR, "connection broke"},
        {IBV_WC_LOC_LEN_ERR, "too long to be a completion"},
        {IBV_WC_REM_INV_REQ_ERR, "refused a command as invalid"},
        {IBV_WC_REM_ACCESS_ERR, "an RDMA send failed"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(failures); i++) {
        connect_to(roomy, 65);
        submit_read();
        rig_turn();
        wire_break(queue.pair, failures[i].status);
        rig_expect_failure(&queue, failures[i].words);
        rig_stop(&queue);
        assert_int_equal(queue.lost, 1);
        finish();
    }
}

static void a_fatal_error_of_the_device_or_a_completion_queue_fails_the_queue(void **state)
{
    (void)state;
    connect_to(roomy, 65);
    adapter_raise((struct ibv_async_event){{.cq = queue.pair->recv_cq}, IBV_EVENT_CQ_ERR});
    rig_expect_failure(&queue, "CQ error");
    finish();

    connect_to(roomy, 65);
    adapter_raise((struct ibv_async_event){{0}, IBV_EVENT_DEVICE_FATAL});
    rig_expect_failure(&queue, "catastrophic");
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mixed_load_keeps_within_every_limit),
        cmocka_unit_test(unsignalled_sends_never_fill_the_send_queue),
        cmocka_unit_test(a_spinning_loop_needs_no_events_until_it_stops),
        cmocka_unit_test(a_spinning_loop_stops_reading_a_quiet_queue),
        cmocka_unit_test(a_write_is_done_only_once_its_send_is_acknowledged),
        cmocka_unit_test(lost_commands_return_only_when_the_adapter_has_let_go),
        cmocka_unit_test(soft_roce_stops_without_destroying_the_pair),
        cmocka_unit_test(soft_iwarp_is_never_given_a_writes_own_buffer),
        cmocka_unit_test(removal_waits_for_the_kernel_and_leaks_no_descriptor),
        cmocka_unit_test(an_overdue_removal_is_reported_and_keeps_the_buffers),
        cmocka_unit_test(an_overdue_removal_keeps_a_queue_that_never_started),
        cmocka_unit_test(the_environment_cannot_hide_a_removal),
        cmocka_unit_test(removal_without_notice_fails_the_queue),
        cmocka_unit_test(device_events_are_acknowledged_and_fail_whom_they_concern),
        cmocka_unit_test(a_bond_failover_or_a_disconnect_fails_the_queue),
        cmocka_unit_test(queues_share_one_registration_of_the_buffers),
        cmocka_unit_test(the_buffers_have_relaxed_ordering_unless_it_is_turned_off),
        cmocka_unit_test(no_key_leads_a_target_to_another_volume_or_discovery),
        cmocka_unit_test(a_failure_at_any_step_is_explained_and_undone),
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(the_target_may_accept_a_shorter_queue),
        cmocka_unit_test(a_wrong_answer_fails_the_queue),
        cmocka_unit_test(an_answer_given_twice_fails_the_queue),
        cmocka_unit_test(failed_completions_name_their_cause_and_return_the_command),
        cmocka_unit_test(a_fatal_error_of_the_device_or_a_completion_queue_fails_the_queue),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
