#include "fabric/nvme/discovery_source.h"

#include <nvme/types.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/commands.h"
#include "policy/backoff.h"

#define KEEP_ALIVE (10 * SEC)
#define POLL_INTERVAL (30 * SEC)
#define REREAD_DELAY (100 * MSEC)
#define RECONNECT_FIRST (250 * MSEC)
#define RECONNECT_MOST (10 * SEC)
#define RESTARTS_MAX 10

static struct discovery_source *source_of(struct admin *admin)
{
    return container_of(admin, struct discovery_source, admin);
}

static struct loop *loop_of(const struct discovery_source *source)
{
    return source->params->fabric.loops->control;
}

static void set_state(struct discovery_source *source, enum source_state state, uint64_t wake_in)
{
    struct loop *loop = loop_of(source);

    source->state = state;
    loop_timer_set(loop, &source->timer, time_after(loop_now(loop), wake_in));
}

static void clear_listing(struct discovery_listing *listing)
{
    free(listing->records);
    *listing = (struct discovery_listing){0};
}

static void disconnect(struct discovery_source *source, uint64_t reconnect_delay)
{
    source->reconnect_delay = source->params->persistent ? reconnect_delay : NEVER;
    set_state(source, SOURCE_DISCONNECTING, NEVER);
    admin_stop(&source->admin, true);
}

static uint64_t next_backoff(struct discovery_source *source)
{
    return backoff_delay(RECONNECT_FIRST, RECONNECT_MOST, source->failures++,
                         loop_random(loop_of(source)));
}

static void report_failure(struct discovery_source *source, const struct failure *failure)
{
    const struct discovery_params *params = source->params;

    if (strcmp(source->last_cause.text, failure->cause.text) == 0)
        return;
    source->last_cause = failure->cause;
    source->tried = true;
    if (!params->persistent)
        loop_timer_by(loop_of(source), source->review, loop_now(loop_of(source)));
    params->events->failed(params->context, &source->endpoint, failure->kind, &failure->cause);
}

/* Reading the log: the header, the entries in pieces, and the header again. */

static void header_read(struct admin_request *request);
static void read_entries(struct discovery_source *source);

static void read_log(struct discovery_source *source, uint32_t first, uint32_t count,
                     void (*done)(struct admin_request *request))
{
    admin_submit(&source->admin, &source->request, "Get Log Page (discovery)",
                 command_get_log(NVME_LOG_LID_DISCOVER, 0, (uint64_t)first * DISCOVERY_RECORD_SIZE,
                                 source->admin.memory->log, count * DISCOVERY_RECORD_SIZE),
                 source->params->connect_timeout, done);
}

static void begin_reading(struct discovery_source *source)
{
    set_state(source, SOURCE_READING, NEVER);
    source->restarts = 0;
    source->outdated = false;
    read_log(source, 0, 1, header_read);
}

static void restart_reading(struct discovery_source *source)
{
    clear_listing(&source->partial);
    if (++source->restarts < RESTARTS_MAX) {
        read_log(source, 0, 1, header_read);
    } else if (admin_require_success(&source->request)) {
        admin_give_up(&source->admin, FAILURE_PROTOCOL,
                      "the discovery log changes faster than it can be read; check the target");
    }
}

static void finish_reading(struct discovery_source *source)
{
    clear_listing(&source->listing);
    source->listing = source->partial;
    source->partial = (struct discovery_listing){0};
    source->has_listing = true;
    source->last_cause = (struct cause){0};
    if (source->aen.subscribed) {
        set_state(source, SOURCE_WATCHING, source->outdated ? REREAD_DELAY : NEVER);
    } else {
        source->failures = 0;
        disconnect(source, POLL_INTERVAL);
    }
    source->tried = true;
    loop_timer_by(loop_of(source), source->review, loop_now(loop_of(source)));
}

static void entries_read(struct admin_request *request)
{
    struct discovery_source *source = source_of(request->admin);
    const uint8_t *data = request->command.data;

    if (request->command.status) { /* the log may have shrunk */
        restart_reading(source);
        return;
    }
    for (uint32_t at = 0; at < request->command.length; at += DISCOVERY_RECORD_SIZE) {
        struct discovery_record *record = &source->partial.records[source->partial.count];

        record->kind = discovery_log_entry(data + at, &source->endpoint, &record->entry);
        if (record->kind != RECORD_IGNORED)
            source->partial.count++;
        source->next_record++;
    }
    read_entries(source);
}

static void read_entries(struct discovery_source *source)
{
    uint64_t room = min_u64(ADMIN_LOG_SIZE, source->admin.controller.max_transfer);
    uint32_t count =
        (uint32_t)min_u64(source->header.count - source->next_record, room / DISCOVERY_RECORD_SIZE);

    if (count > 0)
        read_log(source, 1 + source->next_record, count, entries_read);
    else
        read_log(source, 0, 1, header_read);
}

static void begin_entries(struct discovery_source *source, struct discovery_header header)
{
    source->header = header;
    source->next_record = 0;
    source->partial.records = calloc(header.count + 1, sizeof(struct discovery_record));
    if (source->partial.records)
        read_entries(source);
    else
        admin_give_up(&source->admin, FAILURE_NETWORK, "out of memory for the discovery log");
}

static void header_read(struct admin_request *request)
{
    struct discovery_source *source = source_of(request->admin);
    struct discovery_header header;
    struct failure failure;

    if (request->command.status) {
        restart_reading(source);
        return;
    }
    if (discovery_log_header(request->command.data, &header, &failure))
        admin_fail(&source->admin, &failure);
    else if (!source->partial.records)
        begin_entries(source, header);
    else if (header.generation == source->header.generation && header.count == source->header.count)
        finish_reading(source);
    else
        restart_reading(source);
}

/* The connection. */

static void noticed(struct aen *aen, uint32_t events)
{
    struct discovery_source *source = source_of(aen->admin);
    struct loop *loop = loop_of(source);

    (void)events;
    source->outdated = true;
    if (source->state == SOURCE_WATCHING)
        loop_timer_by(loop, &source->timer, loop_now(loop) + REREAD_DELAY);
}

static void subscribed(struct aen *aen)
{
    begin_reading(source_of(aen->admin));
}

static void admin_ready(struct admin *admin)
{
    bool stays = admin->params.keep_alive != 0;

    aen_start(&source_of(admin)->aen, admin, stays ? (uint32_t)NVME_CTRL_OAES_DL : 0, subscribed,
              noticed);
}

static void admin_failed(struct admin *admin, const struct failure *failure)
{
    struct discovery_source *source = source_of(admin);

    /* A service that takes no lasting connections refuses a keep-alive, but can be polled. */
    if (failure->kind == FAILURE_REFUSED && admin->params.keep_alive) {
        source->without_keep_alive = true;
        disconnect(source, 0);
        return;
    }
    if (source->state == SOURCE_WATCHING &&
        loop_now(loop_of(source)) - source->connect_time > RECONNECT_MOST)
        source->failures = 0;
    disconnect(source, next_backoff(source));
    report_failure(source, failure);
}

static void admin_closed(struct task *task)
{
    struct discovery_source *source = container_of(task, struct discovery_source, admin.closed);

    aen_stop(&source->aen);
    admin_done(&source->admin);
    clear_listing(&source->partial);
    if (source->state == SOURCE_STOPPING)
        set_state(source, SOURCE_STOPPING, 0);
    else
        set_state(source, SOURCE_WAITING, source->reconnect_delay);
}

static int start_admin(struct discovery_source *source, struct failure *failure)
{
    static const struct admin_events events = {admin_ready, admin_failed, admin_closed};
    const struct discovery_params *params = source->params;
    bool stay = params->persistent && !source->without_keep_alive;
    struct controller_params admin = {
        .loops = params->fabric.loops,
        .first_worker = params->fabric.loops->worker_count, /* no I/O queues */
        .transport = params->fabric.transports[source->endpoint.transport],
        .endpoint = source->endpoint,
        .host = params->fabric.host,
        .subsystem = NVME_DISC_SUBSYS_NAME,
        .discovery = true,
        .keep_alive = stay ? KEEP_ALIVE : 0,
        .connect_timeout = params->connect_timeout,
    };
    int error;

    if (!admin.transport)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "this host cannot use %s; see `nvpathctl doctor`",
                           transport_kind_name(source->endpoint.transport));
    admin.credentials = params->credentials;
    error = admin_start(&source->admin, &admin, &events);
    explicit_bzero(&admin, sizeof(admin));
    return error ? failure_set(failure, FAILURE_NETWORK, "out of memory for a connection") : 0;
}

static void connect_now(struct discovery_source *source)
{
    struct failure failure;

    if (start_admin(source, &failure)) {
        set_state(source, SOURCE_WAITING,
                  source->params->persistent ? next_backoff(source) : NEVER);
        report_failure(source, &failure);
        return;
    }
    source->without_keep_alive = false;
    source->connect_time = loop_now(loop_of(source));
    set_state(source, SOURCE_STARTING, NEVER);
}

static void wake(struct timer *timer)
{
    struct discovery_source *source = container_of(timer, struct discovery_source, timer);

    if (source->state == SOURCE_WAITING) {
        connect_now(source);
    } else if (source->state == SOURCE_WATCHING) {
        begin_reading(source);
    } else {
        assert(source->state == SOURCE_STOPPING);
        clear_listing(&source->listing);
        source->stopped(source);
    }
}

void source_start(struct discovery_source *source, const struct discovery_params *params,
                  const struct endpoint *endpoint, struct timer *review,
                  void (*stopped)(struct discovery_source *source))
{
    *source = (struct discovery_source){
        .params = params, .endpoint = *endpoint, .review = review, .stopped = stopped};
    timer_init(&source->timer, wake);
    set_state(source, SOURCE_WAITING, 0);
}

void source_stop(struct discovery_source *source)
{
    if (source->state == SOURCE_WAITING) {
        set_state(source, SOURCE_STOPPING, 0);
    } else if (source->state != SOURCE_STOPPING) {
        set_state(source, SOURCE_STOPPING, NEVER);
        admin_stop(&source->admin, true);
    }
}
