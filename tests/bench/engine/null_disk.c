#include <string.h>

#include "tests/bench/engine/bare_loop.h"
#include "tests/bench/engine/bench.h"
#include "tests/bench/engine/null_devices.h"

static struct disk_queue {
    _Alignas(64) struct task answer;
    struct loop *loop;
    struct link ios;
} queues[BENCH_WORKERS_MAX];

static void answer(struct task *task)
{
    struct disk_queue *queue = container_of(task, struct disk_queue, answer);

    while (!list_empty(&queue->ios)) {
        struct copy_io *io = container_of(list_pop(&queue->ios), struct copy_io, link);

        io->done(io, 0);
    }
}

static void submit(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct disk_queue *queue = &queues[worker];

    (void)copy;
    list_append(&queue->ios, &io->link);
    bare_loop_arrive(queue->loop, &queue->answer);
}

struct copy *null_disk(const struct loops *loops)
{
    static const struct copy_ops ops = {.submit = submit};
    static struct copy disk = {.ops = &ops};

    for (unsigned i = 0; i < loops->worker_count; i++) {
        task_init(&queues[i].answer, answer);
        queues[i].loop = loops->workers[i];
        list_init(&queues[i].ios);
    }
    return &disk;
}

static int read_store(struct store *store, void *data, size_t size, uint64_t offset)
{
    (void)store;
    (void)offset;
    memset(data, 0, size);
    return 0;
}

static int write_store(struct store *store, const void *data, size_t size, uint64_t offset)
{
    (void)store;
    (void)data;
    (void)size;
    (void)offset;
    return 0;
}

struct store *null_store(void)
{
    static struct store store = {.read = read_store, .write = write_store};

    return &store;
}
