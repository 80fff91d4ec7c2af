#include <string.h>

#include "agent/block/disk_queue.h"
#include "tests/bench/engine/bare_loop.h"
#include "tests/bench/engine/bench.h"
#include "tests/bench/engine/null_devices.h"

static struct disk_queue disk;
static struct ring {
    _Alignas(64) struct task answer;
    struct link ios;
} rings[BENCH_WORKERS_MAX];

static void answer(struct task *task)
{
    struct ring *ring = container_of(task, struct ring, answer);

    while (!list_empty(&ring->ios))
        disk_queue_end(&disk, (unsigned)(ring - rings),
                       container_of(list_pop(&ring->ios), struct copy_io, link), 0);
}

static void start(struct disk_queue *queue, unsigned worker, struct copy_io *io)
{
    list_append(&rings[worker].ios, &io->link);
    bare_loop_arrive(queue->channels[worker].loop, &rings[worker].answer);
}

struct copy *null_disk(const struct loops *loops)
{
    disk.start = start;
    REQUIRE(disk_queue_init(&disk, loops) == 0);
    for (unsigned i = 0; i < loops->worker_count; i++) {
        task_init(&rings[i].answer, answer);
        list_init(&rings[i].ios);
    }
    return &disk.copy;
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
