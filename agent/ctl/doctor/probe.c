#include "agent/ctl/doctor/probe.h"

#include <errno.h>
#include <nvme/types.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/value.h"
#include "fabric/nvme/status.h"

#define SMALL_READ (4 * KIB)
#define QUEUE_DEPTH 4

static void set_state(struct probe *probe, enum probe_state state)
{
    assert(state > probe->state);
    probe->state = state;
    timer_stop(&probe->timer);
}

/* NULL unless it is reading. */
static struct read_facts *current_reads(struct probe *probe)
{
    if (probe->state == PROBE_READING_SMALL)
        return &probe->facts.small;
    return probe->state == PROBE_READING_LARGE ? &probe->facts.large : NULL;
}

/* Leaves from the timer, since a command's `done` may not stop its queue. */
static void finish(struct probe *probe)
{
    set_state(probe, PROBE_LEAVING);
    loop_timer_set(probe->loops.control, &probe->timer, loop_now(probe->loops.control));
}

static void read_done(struct command *command);

/* Small reads are spread over the disk, so that the target cannot answer all from one cached page.
 */
static void send_read(struct probe *probe)
{
    const struct controller_info *info = &probe->facts.info;
    const struct read_facts *reads = current_reads(probe);
    uint64_t offset = info->size / reads->size * reads->count / PROBE_SMALL_READS * reads->size;
    uint64_t block = offset / info->block_size;

    probe->command = (struct command){
        .sqe = {.opcode = nvme_cmd_read,
                .nsid = htole32(probe->nsid),
                .cdw10 = htole32((uint32_t)block),
                .cdw11 = htole32((uint32_t)(block >> 32)),
                .cdw12 = htole32(reads->size / info->block_size - 1)},
        .direction = DATA_FROM_TARGET,
        .data = probe->memory,
        .length = reads->size,
        .done = read_done,
    };
    probe->began = loop_now(probe->loops.control);
    loop_timer_set(probe->loops.control, &probe->timer, time_after(probe->began, probe->timeout));
    if (queue_has_room(probe->queue))
        queue_submit(probe->queue, &probe->command);
}

static void note_time(struct probe *probe, struct read_facts *reads)
{
    uint64_t time = loop_now(probe->loops.control) - probe->began;
    unsigned at = reads->count++;

    for (; at > 0 && probe->times[at - 1] > time; at--)
        probe->times[at] = probe->times[at - 1];
    probe->times[at] = time;
    reads->median = probe->times[reads->count / 2];
    reads->slowest = probe->times[reads->count - 1];
}

static void read_done(struct command *command)
{
    struct probe *probe = container_of(command, struct probe, command);
    struct read_facts *reads = current_reads(probe);

    if (!reads || command->outcome == COMMAND_LOST)
        return;
    if (command->outcome == COMMAND_CORRUPT)
        cause_set(&reads->trouble, -EBADMSG, "the data failed its digest");
    else if (command->status != 0)
        cause_set(&reads->trouble, -EIO, "the target answered %s",
                  status_describe(command->status).text);
    else
        note_time(probe, reads);

    if (reads->trouble.error < 0 || probe->state == PROBE_READING_LARGE) {
        finish(probe);
        return;
    }
    if (reads->count == PROBE_SMALL_READS)
        set_state(probe, PROBE_READING_LARGE);
    send_read(probe);
}

static void leave(struct timer *timer)
{
    struct probe *probe = container_of(timer, struct probe, timer);
    struct read_facts *reads = current_reads(probe);

    if (reads) {
        cause_set(&reads->trouble, -ETIMEDOUT, "no answer within %s",
                  duration_text(probe->timeout).text);
        set_state(probe, PROBE_LEAVING);
    }
    controller_stop(probe->controller, true);
}

static void updated(void *context, const struct controller_info *info)
{
    struct probe *probe = context;

    if (probe->facts.connected)
        return;
    probe->facts.connected = true;
    probe->facts.connect_time = loop_now(probe->loops.control) - probe->began;
    probe->facts.info = *info;
}

/* In whole blocks; 0 if not even one fits. */
static uint32_t read_size(const struct controller_info *info, uint64_t wanted)
{
    uint64_t most = min_u64(min_u64(info->max_transfer, info->size), PROBE_MEMORY);
    uint64_t size = min_u64(max_u64(wanted, info->block_size), most);

    return (uint32_t)(size - size % info->block_size);
}

static void queue_up(void *context, unsigned worker, struct queue *queue)
{
    struct probe *probe = context;
    struct probe_facts *facts = &probe->facts;
    const struct controller_info *info = &facts->info;

    (void)worker;
    if (probe->state != PROBE_CONNECTING)
        return;
    if (!info->namespace_known || (info->ana != ANA_OPTIMIZED && info->ana != ANA_NON_OPTIMIZED) ||
        read_size(info, SMALL_READ) == 0) {
        finish(probe);
        return;
    }
    probe->queue = queue;
    facts->small.size = read_size(info, SMALL_READ);
    facts->large.size = read_size(info, PROBE_MEMORY);
    set_state(probe, PROBE_READING_SMALL);
    send_read(probe);
}

static void queue_down(void *context, unsigned worker)
{
    (void)context;
    (void)worker;
}

static void failed(void *context, enum failure_kind kind, const struct cause *cause)
{
    struct probe *probe = context;
    struct read_facts *reads = current_reads(probe);

    if (probe->state == PROBE_LEAVING)
        return;
    if (reads) {
        cause_set(&reads->trouble, -ECONNRESET, "the connection broke: %s", cause->text);
    } else {
        probe->facts.connected = false;
        probe->facts.failure = (struct failure){kind, *cause};
    }
    set_state(probe, PROBE_LEAVING);
}

static void stopped(void *context)
{
    struct probe *probe = context;

    set_state(probe, PROBE_DONE);
    loop_post(probe->loops.control, probe->done);
}

int probe_start(struct probe *probe, const struct probe_target *target, struct loop *loop,
                struct transport *transport, struct task *done)
{
    static const struct controller_events events = {updated, queue_up, queue_down, failed, stopped};
    struct controller_params params = {
        .loops = &probe->loops,
        .transport = transport,
        .endpoint = target->endpoint,
        .host = *target->host,
        .credentials = target->settings->credentials,
        .nsid = target->nsid,
        .keep_alive = target->settings->keep_alive,
        .connect_timeout = target->settings->connect_timeout,
        .queue_depth = QUEUE_DEPTH,
        .io_memory = {probe->memory, sizeof(probe->memory)},
        .events = &events,
        .context = probe,
    };
    int error;

    memset(probe, 0, sizeof(*probe));
    probe->loops = (struct loops){.control = loop, .workers = {loop}, .worker_count = 1};
    probe->done = done;
    probe->timeout = target->settings->connect_timeout;
    probe->began = loop_now(loop);
    probe->nsid = target->nsid;
    timer_init(&probe->timer, leave);
    text_copy(params.subsystem, sizeof(params.subsystem), target->subsystem);
    error = controller_start(&params, &probe->controller);
    explicit_bzero(&params.credentials, sizeof(params.credentials));
    return error;
}
