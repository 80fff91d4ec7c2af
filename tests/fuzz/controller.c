/* One association from Connect to its end, with any status, result and data in each completion. */
#include <string.h>

#include "fabric/nvme/controller.h"
#include "tests/fuzz/tamper.h"

#define STEPS_MAX 16
#define CONNECT_TIMEOUT (3 * SEC)
#define QUEUE_DEPTH 64

enum option {
    OVER_RDMA = 1,
    WITH_SECRET = 2,
    MUTUAL = 4,
    ASKS_FOR_SECRET = 8,
    GRACEFUL = 16,
    UNREACHABLE = 32,
};
enum step {
    STEP_WAIT,
    STEP_NOTICE,
    STEP_REFRESH,
    STEP_BREAK,
    STEPS
};

static struct seen {
    struct controller *controller; /* NULL once stopped */
    bool updated;
    bool ending;
    unsigned queues_up;
} seen;

static void on_updated(void *context, const struct controller_info *info)
{
    (void)context;
    REQUIRE(!seen.ending);
    seen.updated = true;
    /* The write fence is a multiple of these. */
    REQUIRE(info->keep_alive > 0 && info->keep_alive < NEVER / 1024);
    REQUIRE(info->quiesce_time < NEVER / 1024);
    if (!info->namespace_known) {
        REQUIRE(info->ana != ANA_OPTIMIZED && info->ana != ANA_NON_OPTIMIZED);
        return;
    }
    REQUIRE(!namespace_id_is_empty(&info->id));
    REQUIRE(info->block_size >= 512 && info->block_size <= info->max_transfer);
    REQUIRE(info->size > 0 && info->size % info->block_size == 0);
}

static void on_queue_up(void *context, unsigned worker, struct queue *queue)
{
    (void)context;
    REQUIRE(seen.updated && !(seen.queues_up & 1U << worker));
    REQUIRE(queue->params.depth >= 2 && queue->params.depth <= QUEUE_DEPTH + 1);
    seen.queues_up |= 1U << worker;
}

static void on_queue_down(void *context, unsigned worker)
{
    (void)context;
    REQUIRE(seen.queues_up & 1U << worker);
    seen.queues_up &= ~(1U << worker);
}

static void on_failed(void *context, enum failure_kind kind, const struct cause *cause)
{
    (void)context;
    REQUIRE(!seen.ending && kind != FAILURE_NONE && refused(-1, cause));
    seen.ending = true;
}

static void on_stopped(void *context)
{
    (void)context;
    REQUIRE(seen.ending && seen.queues_up == 0 && target.connections == 0);
    seen.controller = NULL;
}

static void start(unsigned options)
{
    static const struct controller_events events = {on_updated, on_queue_up, on_queue_down,
                                                    on_failed, on_stopped};
    struct controller_params params = {
        .loops = &scripted_loops,
        .transport = &scripted_transport,
        .endpoint = {.transport = options & OVER_RDMA ? TRANSPORT_RDMA : TRANSPORT_TCP,
                     .traddr = "192.0.2.6",
                     .trsvcid = "4420"},
        .host.nqn = "nqn.2025-09.example:host",
        .credentials.host.length = options & WITH_SECRET ? 32 : 0,
        .credentials.controller.length = options & WITH_SECRET && options & MUTUAL ? 32 : 0,
        .subsystem = SCRIPTED_NQN,
        .nsid = 1,
        .keep_alive = 2 * SEC,
        .connect_timeout = CONNECT_TIMEOUT,
        .queue_depth = QUEUE_DEPTH,
        .events = &events,
    };

    target.controller.sgls |= htole32(NVME_CTRL_SGLS_KEYED);
    target.wants_authentication = options & ASKS_FOR_SECRET;
    target.unreachable = options & UNREACHABLE;
    REQUIRE(controller_start(&params, &seen.controller) == 0);
}

static void take_step(struct input *input)
{
    unsigned step = take_u8(input) % STEPS;
    uint8_t argument = take_u8(input);

    if (step == STEP_NOTICE)
        scripted_notice(argument);
    else if (step == STEP_REFRESH)
        controller_refresh(seen.controller);
    else if (step == STEP_BREAK)
        scripted_break(argument);
    scripted_run(step == STEP_WAIT ? 50 * MSEC * argument : 50 * USEC * argument);
}

void fuzz(struct input *input)
{
    unsigned options = take_u8(input);

    seen = (struct seen){0};
    tamper_begin(input);
    start(options);
    scripted_run(10 * MSEC);
    for (unsigned i = 0; i < STEPS_MAX && input->left && !seen.ending; i++)
        take_step(input);
    /* Whatever was answered or left unanswered, bring-up ends one way or the other. */
    for (unsigned i = 0; i < 100 && !seen.updated && !seen.ending; i++)
        scripted_run(CONNECT_TIMEOUT);
    REQUIRE(seen.updated || seen.ending);
    if (!seen.ending) {
        seen.ending = true;
        controller_stop(seen.controller, options & GRACEFUL);
        scripted_run(10 * MSEC);
    }
    tamper_end();
    REQUIRE(!seen.controller);
}

/* Each seed touches one answer without harm, so that a mutation there does something. */
void write_seeds(void)
{
    static const uint8_t honest[64];

    for (unsigned answer = 0; answer < 24; answer++) {
        seed_number(answer % 2 ? WITH_SECRET | ASKS_FOR_SECRET : OVER_RDMA | GRACEFUL, 1);
        seed_bytes(honest, answer);
        SEED_BYTES(TAMPER_STATUS | TAMPER_DATA, 0, 0, 1, 0xff, 0xff, 4, 0, 0, 0, 0);
        seed_bytes(honest, 32 - answer);
        SEED_BYTES(STEP_NOTICE, NVME_AER_NOTICE_ANA, STEP_WAIT, 100, STEP_REFRESH, 100);
        seed_end();
    }
}
