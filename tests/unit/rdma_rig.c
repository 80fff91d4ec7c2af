#include "tests/unit/rdma_rig.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "agent/runtime/runtime.h"
#include "fabric/rdma/rdma.h"

#define TURNS_MAX 10000
#define DESCRIPTORS_MAX 256

struct errand {
    struct command command;
    struct rig_queue *queue; /* NULL while unused */
};

static struct runtime *runtime;
static struct loop *loop;
static struct loop_ops loop_ops;
static struct transport *transport;
static unsigned descriptors_before;
static struct errand errands[QUEUE_DEPTH_MAX];
static uint8_t buffers[QUEUE_DEPTH_MAX][RIG_BUFFER_SIZE];
static uint8_t last_fill;
static bool closed;

static unsigned count_descriptors(void)
{
    unsigned count = 0;

    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void run_at_once(struct loop *origin, struct job *job)
{
    job->work(job);
    loop_post(origin, &job->done);
}

void rig_start(const struct adapter_model *model)
{
    struct cause cause;

    assert_int_equal(runtime_create(&(struct runtime_params){0}, &runtime, &cause), 0);
    loop = runtime_loops(runtime)->control;
    loop_ops = *loop->ops;
    loop_ops.offload = run_at_once;
    loop->ops = &loop_ops;
    descriptors_before = count_descriptors();
    memset(errands, 0, sizeof(errands));
    adapter_plug(model);
    assert_int_equal(rdma_transport_create(loop, &transport), 0);
    rig_limit_removal(60 * SEC, NULL);
}

void rig_limit_removal(uint64_t timeout, void (*overdue)(const struct cause *cause))
{
    rdma_transport_limit_removal(transport, timeout, overdue);
}

void rig_keep_order(void)
{
    rdma_transport_keep_order(transport);
}

void rig_finish(void)
{
    rig_turn();
    rdma_transport_free(transport);
    adapter_unplug();
    assert_int_equal(count_descriptors(), descriptors_before);
    runtime_free(runtime);
}

static void quit(struct timer *timer)
{
    (void)timer;
    runtime_quit(runtime);
}

void rig_turn(void)
{
    struct timer timer;

    timer_init(&timer, quit);
    loop_timer_set(loop, &timer, loop_now(loop) + USEC);
    runtime_run(runtime);
}

static void await(const bool *flag, const struct cause *or_failure)
{
    for (unsigned turn = 0; !*flag && !(or_failure && or_failure->error); turn++) {
        assert_true(turn < TURNS_MAX);
        rig_turn();
    }
}

static void on_connected(void *context)
{
    ((struct rig_queue *)context)->connected = true;
}

static void on_failed(void *context, const struct cause *cause)
{
    ((struct rig_queue *)context)->failure = *cause;
}

static void on_stopped(void *context)
{
    ((struct rig_queue *)context)->stopped = true;
}

bool rig_open(struct rig_queue *queue, uint16_t qid, uint16_t depth)
{
    return rig_open_with(queue, qid, depth, (struct memory_region){0},
                         (struct memory_region){buffers, sizeof(buffers)});
}

bool rig_open_with(struct rig_queue *queue, uint16_t qid, uint16_t depth,
                   struct memory_region setup, struct memory_region io)
{
    static const struct queue_events events = {on_connected, on_failed, on_stopped};
    static const struct endpoint endpoint = {.traddr = "127.0.0.1", .trsvcid = "4420", .tos = 104};
    const struct queue_params params = {
        .transport = transport,
        .endpoint = &endpoint,
        .control = loop,
        .owner = loop,
        .qid = qid,
        .depth = depth,
        .in_capsule_max = CAPSULE_DATA_MAX,
        .silence_limit = SEC,
        .memory = {[QUEUE_MEMORY_SETUP] = setup, [QUEUE_MEMORY_IO] = io},
        .events = &events,
        .context = queue,
    };
    struct cause cause;

    *queue = (struct rig_queue){0};
    assert_int_equal(queue_open(&params, &queue->queue, &cause), 0);
    await(&queue->connected, &queue->failure);
    if (!queue->connected)
        return false;
    queue->pair = adapter.pairs[adapter.pair_count - 1];
    queue_start(queue->queue);
    return true;
}

void rig_stop(struct rig_queue *queue)
{
    if (queue->queue->state != QUEUE_RUNNING)
        return;
    queue_stop(queue->queue);
    await(&queue->stopped, NULL);
}

static void on_closed(struct task *task)
{
    (void)task;
    closed = true;
}

void rig_close(struct rig_queue *queue)
{
    struct task task;

    rig_stop(queue);
    closed = false;
    task_init(&task, on_closed);
    queue_close(queue->queue, &task);
    await(&closed, NULL);
}

void rig_expect_failure(struct rig_queue *queue, const char *words)
{
    await(&(bool){false}, &queue->failure);
    if (!strstr(queue->failure.text, words))
        fail_msg("\"%s\" lacks \"%s\"", queue->failure.text, words);
}

static void assert_filled(const uint8_t *bytes, uint32_t length, uint32_t fill)
{
    assert_int_equal(bytes[0], fill);
    assert_int_equal(memcmp(bytes, bytes + 1, length - 1), 0);
}

static void on_done(struct command *command)
{
    struct errand *errand = container_of(command, struct errand, command);

    if (command->outcome == COMMAND_LOST) {
        assert_false(wire_is_live());
        errand->queue->lost++;
    } else {
        if (command->direction == DATA_FROM_TARGET)
            assert_filled(command->data, command->length, command->sqe.cdw10);
        errand->queue->answered++;
    }
    memset(command->data, 0, command->length);
    errand->queue = NULL;
}

/* The command tells the target what to expect: the byte that fills the data, and which way. */
void rig_submit(struct rig_queue *queue, enum data_direction direction, uint32_t length)
{
    size_t index = 0;

    while (errands[index].queue)
        index++;
    last_fill = (uint8_t)(last_fill % UINT8_MAX + 1);
    errands[index] = (struct errand){
        .command = {.sqe = {.opcode = 1, .cdw10 = last_fill, .cdw11 = direction, .cdw12 = length},
                    .direction = direction,
                    .data = buffers[index],
                    .length = length,
                    .done = on_done},
        .queue = queue,
    };
    if (direction == DATA_TO_TARGET)
        memset(buffers[index], last_fill, length);
    queue_submit(queue->queue, &errands[index].command);
}

static void execute(const struct ibv_qp *qp, const struct capsule *capsule)
{
    const struct sqe *sqe = &capsule->sqe;
    uint64_t address = le64toh(sqe->sgl.address);
    uint32_t length = sqe->cdw12;
    uint32_t key;

    memcpy(&key, &sqe->sgl.length_and_key[3], sizeof(key));
    key = le32toh(key);
    assert_int_equal(capsule->size, sqe->sgl.type == SGL_IN_CAPSULE ? length : 0);
    if (sqe->sgl.type == SGL_IN_CAPSULE)
        assert_filled(capsule->data, length, sqe->cdw10);
    else if (sqe->cdw11 == DATA_TO_TARGET)
        assert_filled(wire_reach(qp, key, address, length, IBV_ACCESS_REMOTE_READ), length,
                      sqe->cdw10);
    else if (sqe->cdw11 == DATA_FROM_TARGET)
        memset(wire_reach(qp, key, address, length, IBV_ACCESS_REMOTE_WRITE), (int)sqe->cdw10,
               length);
}

unsigned rig_serve(struct rig_queue *queue, unsigned most)
{
    struct capsule capsule;
    unsigned count = 0;

    for (; count < most && wire_deliver(queue->pair, &capsule); count++) {
        execute(queue->pair, &capsule);
        wire_answer(queue->pair, &(struct cqe){.cid = capsule.sqe.cid}, sizeof(struct cqe));
    }
    return count;
}
