#include <inttypes.h>
#include <string.h>

#include "tests/sim/association.h"
#include "tests/sim/heap.h"
#include "tests/sim/report.h"
#include "tests/sim/tail.h"

struct target target;
struct target second_target;

#define CONTROL_FUA (1U << 30)
#define CONTROL_DEALLOCATE (1U << 25)
#define STATUS_BACKEND_LACKS_IT (0x183 | STATUS_DO_NOT_RETRY)

#define queued_at(at) container_of(at, struct exchange, at_target)
/* The body may remove `at`. */
#define each_in_backend(at, node)                                                                  \
    for (struct link *at = (node)->backend.next, *following = at->next; at != &(node)->backend;    \
         at = following, following = at->next)

static void init_node(struct target *node, uint8_t number, uint32_t blank)
{
    *node = (struct target){
        .number = number,
        .subsystem = number ? SIM_SUBSYSTEM "2" : SIM_SUBSYSTEM,
        .id.uuid = {0x51, 0x4d, 1, 2, 3, 4, 5, 6, 7, 8, number},
        .size = setup.label ? label_needs_namespace(setup_room()) : setup_room(),
    };
    medium_init(&node->tail, STAMP_ZERO, setup.target.volatile_cache);
    medium_init(&node->medium, blank, setup.target.volatile_cache);
    for (unsigned port = 0; port < PORTS_MAX; port++)
        node->ana[port] = ANA_OPTIMIZED;
    list_init(&node->associations);
    list_init(&node->backend);
    list_init(&node->held_by_pause);
}

void target_init(uint32_t blank)
{
    tail_init();
    init_node(&target, 0, blank);
    init_node(&second_target, 1, STAMP_OLD_LOCAL);
}

void node_vary_dialect(struct target *node)
{
    struct dialect *dialect = &node->dialect;

    dialect->ignores_fua = one_in(3);
    dialect->deallocates = one_in(2);
    dialect->zeroes = one_in(3) ? random_below(SUPPORTS) : SUPPORT_FULL;
    dialect->discards = one_in(3) ? random_below(SUPPORTS) : SUPPORT_FULL;
    dialect->wzsl = one_in(4) ? (uint8_t)random_between(2, 4) : 0;
    dialect->dmrsl = one_in(4) ? (uint32_t)random_between(8, 32) : 0;
    dialect->neighbours = one_in(4) ? random_below(32) : 0;
    dialect->lists_namespaces = one_in(2);
}

static void association_free(struct association *association)
{
    network_forget(association);
    while (list_pop(&association->event_requests))
        continue;
    event_cancel(&association->keep_alive_timer);
    event_cancel(&association->hold_timer);
    event_cancel(&association->drain_timer);
    list_remove(&association->link);
    sim_free(association);
}

static void end_node(struct target *node)
{
    list_each_safe (struct association, association, &node->associations)
        association_free(association);
    event_cancel(&node->trap.event);
    medium_done(&node->medium);
    medium_done(&node->tail);
}

void target_done(void)
{
    end_node(&target);
    end_node(&second_target);
    tail_done();
}

uint64_t target_hold(void)
{
    return 3 * target_keep_alive(setup.remote.keep_alive) +
           (setup.target.quiesce_time ? setup.target.quiesce_time : setup.remote.quiesce_time);
}

struct blocks {
    uint64_t first;
    uint64_t count;
};

static struct blocks extent_of(const struct exchange *exchange)
{
    const struct nvme_dsm_range *range = exchange->payload;

    if (exchange->sqe.opcode == nvme_cmd_flush || is_reservation_command(exchange))
        return (struct blocks){0};
    if (exchange->sqe.opcode == nvme_cmd_dsm)
        return (struct blocks){le64toh(range->slba), le32toh(range->nlb)};
    return (struct blocks){sqe_first_block(&exchange->sqe),
                           (le32toh(exchange->sqe.cdw12) & 0xffff) + 1};
}

static bool changes_data(const struct exchange *exchange)
{
    return exchange->sqe.opcode != nvme_cmd_read && exchange->sqe.opcode != nvme_cmd_flush &&
           !is_reservation_command(exchange);
}

static bool asks_to_deallocate(const struct exchange *exchange)
{
    return exchange->sqe.opcode == nvme_cmd_write_zeroes &&
           (le32toh(exchange->sqe.cdw12) & CONTROL_DEALLOCATE);
}

static void leave_backend(struct exchange *exchange)
{
    event_cancel(&exchange->event);
    list_remove(&exchange->at_target);
    target_of(exchange)->backlog--;
}

static bool springs_trap(const struct exchange *exchange)
{
    struct trap *trap = &target_of(exchange)->trap;

    if (!trap->countdown || (trap->changes_only && !changes_data(exchange)) ||
        !(is_in_tail(extent_of(exchange).first) || is_reservation_command(exchange)) ||
        --trap->countdown)
        return false;
    tallies[TALLY_TRAP]++;
    trap->host = exchange->connection->host;
    trap->port = exchange->connection->port;
    event_after(&trap->event, 0);
    return true;
}

static struct medium *medium_of(struct target *node, uint64_t block)
{
    return is_in_tail(block) ? &node->tail : &node->medium;
}

static void note_change(const struct exchange *exchange, struct blocks extent)
{
    struct target *node = target_of(exchange);
    bool in_tail = is_in_tail(extent.first);

    node->tail_changes += in_tail;
    tallies[TALLY_LABEL_GHOST] += in_tail && exchange->connection->quiesced;
    if (node->on_change)
        node->on_change(exchange, (struct extent){extent.first * setup.block_size,
                                                  extent.count * setup.block_size});
}

static void execute(struct exchange *exchange)
{
    struct target *node = target_of(exchange);
    uint8_t opcode = exchange->sqe.opcode;
    struct blocks extent = extent_of(exchange);
    uint32_t *stamps = exchange->payload;
    /* Linux ignores FUA on anything but a write. */
    bool durable = opcode == nvme_cmd_write && (le32toh(exchange->sqe.cdw12) & CONTROL_FUA) &&
                   !node->dialect.ignores_fua;
    bool ghost = changes_data(exchange) && exchange->connection->quiesced;
    uint16_t status = 0;

    tallies[TALLY_REORDERED] += node->backend.next != &exchange->at_target;
    tallies[TALLY_GHOST] += ghost;
    leave_backend(exchange);
    springs_trap(exchange);
    if (is_reservation_command(exchange)) {
        status = reservation_execute(exchange->connection->association, exchange);
    } else if (node->media_errors) {
        node->media_errors--;
        node->last_error = sim_now();
        tallies[TALLY_MEDIA_ERROR]++;
        status = NVME_SC_INTERNAL | STATUS_DO_NOT_RETRY;
        extent.count = random_between(0, extent.count);
    } else if (opcode == nvme_cmd_flush && node->flushes_fail) {
        node->last_error = sim_now();
        status = NVME_SC_INTERNAL | STATUS_DO_NOT_RETRY;
    } else if (opcode == nvme_cmd_flush) {
        medium_flush(&node->medium);
        medium_flush(&node->tail);
        node->flushes++;
    }
    trace("%s: %sopcode %#x from port %u, blocks %" PRIu64 "+%" PRIu64 ", status %#x",
          name_of(node), ghost ? "abandoned " : "", opcode, exchange->connection->port,
          extent.first, extent.count, status);
    if (changes_data(exchange) && extent.count)
        note_change(exchange, extent);
    for (uint64_t i = 0; i < extent.count; i++) {
        struct medium *medium = medium_of(node, extent.first + i);

        if (opcode == nvme_cmd_read)
            stamps[i] = medium_read(medium, extent.first + i);
        else if (!status || !one_in(4)) /* one that fails is torn anywhere */
            medium_write(medium, extent.first + i,
                         opcode == nvme_cmd_write ? stamps[i] : STAMP_ZERO, durable);
    }
    if (changes_data(exchange) && is_in_tail(extent.first) && node->tail_written)
        node->tail_written();
    node->deallocations += opcode == nvme_cmd_dsm || asks_to_deallocate(exchange);
    if (opcode == nvme_cmd_write)
        node->bytes_written += exchange->length;
    exchange_answer(exchange, status, 0);
}

static void backend_ready(struct event *event)
{
    struct exchange *exchange = container_of(event, struct exchange, event);

    if (target_of(exchange)->frozen)
        tallies[TALLY_FROZEN]++;
    else
        execute(exchange);
}

static uint64_t backend_latency(const struct target *node)
{
    return random_between(setup.target.latency * 3 / 4, setup.target.latency * 5 / 4) + node->delay;
}

/* The host is ours, so a command that no target would take is a failure of the run. */
static void check_io(const struct exchange *exchange)
{
    const struct target *node = target_of(exchange);
    uint8_t opcode = exchange->sqe.opcode;
    struct blocks extent;
    uint64_t length = 0;

    if (is_reservation_command(exchange))
        return;
    if (opcode == nvme_cmd_dsm && (exchange->length != sizeof(struct nvme_dsm_range) ||
                                   exchange->sqe.cdw10 || le32toh(exchange->sqe.cdw11) != 4))
        sim_fail("the host sent a malformed discard");
    extent = extent_of(exchange);
    if (opcode == nvme_cmd_read || opcode == nvme_cmd_write)
        length = extent.count * setup.block_size;
    else if (opcode == nvme_cmd_dsm)
        length = sizeof(struct nvme_dsm_range);
    else if (opcode != nvme_cmd_flush && opcode != nvme_cmd_write_zeroes)
        sim_fail("the host sent the unknown I/O opcode %#x", opcode);
    if (asks_to_deallocate(exchange) && !node->dialect.deallocates)
        sim_fail("the host set DEAC although DLFEAT does not allow it");
    if (le32toh(exchange->sqe.nsid) != SIM_NSID || length != exchange->length ||
        length > setup_max_transfer() ||
        extent.first + extent.count > node->size / setup.block_size)
        sim_fail("the host sent opcode %#x for blocks %" PRIu64 "+%" PRIu64 " with %" PRIu32
                 " bytes",
                 opcode, extent.first, extent.count, exchange->length);
}

static uint16_t refusal(const struct association *association)
{
    switch (target_at(association->port)->ana[association->port]) {
    case ANA_PERSISTENT_LOSS:
        return STATUS_PATH | NVME_SC_ANA_PERSISTENT_LOSS;
    case ANA_INACCESSIBLE:
        return STATUS_PATH | NVME_SC_ANA_INACCESSIBLE;
    case ANA_CHANGE:
        return STATUS_PATH | NVME_SC_ANA_TRANSITION;
    default:
        return 0;
    }
}

static uint16_t check_support(enum support support, uint64_t count, uint64_t limit)
{
    if (support != SUPPORT_FULL)
        return support == SUPPORT_ABSENT ? STATUS_INVALID_OPCODE : STATUS_BACKEND_LACKS_IT;
    return limit && count > limit ? NVME_SC_INVALID_FIELD : 0;
}

static uint16_t lack_of_support(const struct exchange *exchange)
{
    const struct dialect *dialect = &target_of(exchange)->dialect;
    uint64_t count = extent_of(exchange).count;

    if (exchange->sqe.opcode == nvme_cmd_dsm)
        return check_support(dialect->discards, count, dialect->dmrsl);
    if (exchange->sqe.opcode == nvme_cmd_write_zeroes)
        return check_support(dialect->zeroes, count * setup.block_size,
                             dialect->wzsl ? 4 * KIB << dialect->wzsl : 0);
    return 0;
}

static bool is_reserved_against(const struct exchange *exchange)
{
    const struct target *node = target_of(exchange);

    return node->reservation == RESERVATION_EXCLUSIVE_ACCESS ||
           (node->reservation && exchange->sqe.opcode != nvme_cmd_read);
}

static void receive_io(const struct association *association, struct exchange *exchange)
{
    struct target *node = target_of(exchange);
    uint16_t status = refusal(association);
    uint64_t latency = backend_latency(node);
    bool in_tail;

    check_io(exchange);
    in_tail = is_in_tail(extent_of(exchange).first);
    if (status) {
        tallies[TALLY_ANA_STATUS]++;
    } else if (is_reserved_against(exchange)) {
        node->conflicts++;
        node->last_error = sim_now();
        status = NVME_SC_RESERVATION_CONFLICT; /* SPDK does not add "do not retry" */
    } else if (node->quirks[association->port].always_busy) {
        status = NVME_SC_NS_NOT_READY | 3U << 11;
    } else if (node->quirks[association->port].briefly_busy) {
        status = NVME_SC_NS_NOT_READY | 2U << 11;
    } else if (node->busy_answers) {
        node->busy_answers--;
        tallies[TALLY_RETRY_STATUS]++;
        status = (uint16_t)(NVME_SC_NS_NOT_READY |
                            (setup.target.retry_delays ? random_below(4) << 11 : 0));
    } else if (!(status = reservation_check(association, exchange))) {
        status = lack_of_support(exchange);
    }
    if (status) {
        exchange_answer(exchange, status, 0);
        return;
    }
    if (in_tail && changes_data(exchange))
        latency += node->tail_delay;
    if (node->stragglers && changes_data(exchange) && !(in_tail && node->spares_tail)) {
        node->stragglers--;
        latency += random_between(node->straggle / 2, node->straggle);
    }
    if (springs_trap(exchange) && changes_data(exchange))
        latency += node->trap.straggle;
    node->commands++;
    if (++node->backlog > node->backlog_peak)
        node->backlog_peak = node->backlog;
    list_append(&node->backend, &exchange->at_target);
    exchange->event.fire = backend_ready;
    event_after(&exchange->event, latency);
}

static void end_association(struct association *association, bool announce)
{
    association->ended = true;
    event_cancel(&association->keep_alive_timer);
    network_disconnect(association, announce);
}

static void check_keep_alive(struct event *event)
{
    struct association *association = container_of(event, struct association, keep_alive_timer);

    if (association->heard) {
        association->heard = false;
        event_after(event, association->keep_alive);
        return;
    }
    trace("target: keep-alive expired on port %u", association->port);
    tallies[TALLY_KEEP_ALIVE_EXPIRY]++;
    end_association(association, true);
    /* Another host relies on the hold even if this one is paused, and so never disconnects. */
    if (setup.hosts)
        event_after(&association->drain_timer,
                    max_u64(network_last_sent(association) + target_hold() - USEC, sim_now()) -
                        sim_now());
}

/* The worst that the host has to allow for: whatever is left lands at the last moment. */
static void drain(const struct association *association)
{
    struct target *node = target_at(association->port);

    each_in_backend (at, node) {
        if (queued_at(at)->connection->association == association) {
            tallies[TALLY_LAST_MOMENT_GHOST] += changes_data(queued_at(at));
            execute(queued_at(at));
        }
    }
}

static void drain_ends(struct event *event)
{
    drain(container_of(event, struct association, drain_timer));
}

static void hold_ends(struct event *event)
{
    struct association *association = container_of(event, struct association, hold_timer);

    drain(association);
    association_free(association);
}

void target_host_left(struct association *association)
{
    association->heard = true;
    if (--association->host_queues == 0)
        event_after(&association->hold_timer, target_hold() - USEC);
}

static struct association *find_association(unsigned port, uint16_t cntlid)
{
    struct target *node = target_at(port);

    list_each (struct association, association, &node->associations) {
        if (association->cntlid == cntlid && !association->ended &&
            node->quirks[association->port].own_ids == node->quirks[port].own_ids)
            return association;
    }
    return NULL;
}

static struct association *associate(const struct exchange *exchange)
{
    struct association *association = sim_alloc(sizeof(*association));

    association->port = exchange->connection->port;
    memcpy(association->hostid, ((const struct nvmf_connect_data *)exchange->payload)->hostid,
           sizeof(association->hostid));
    association->cntlid = 1;
    while (find_association(association->port, association->cntlid))
        association->cntlid++;
    association->keep_alive = target_keep_alive(le32toh(exchange->sqe.cdw12) * MSEC);
    association->keep_alive_timer.fire = check_keep_alive;
    association->hold_timer.fire = hold_ends;
    association->drain_timer.fire = drain_ends;
    list_init(&association->event_requests);
    list_append(&target_at(association->port)->associations, &association->link);
    if (!association->keep_alive)
        sim_fail("the host connected without a keep-alive timeout");
    event_after(&association->keep_alive_timer, association->keep_alive);
    return association;
}

static void receive_connect(struct exchange *exchange)
{
    const struct target *node = target_of(exchange);
    const struct nvmf_connect_data *data = exchange->payload;
    struct connection *connection = exchange->connection;
    uint32_t entries = (le32toh(exchange->sqe.cdw11) & 0xffff) + 1;
    struct association *association = NULL;

    if (exchange->length != sizeof(*data) ||
        le32toh(exchange->sqe.cdw10) >> 16 != connection->qid ||
        connection->qid > setup.target.queues || entries < 2 ||
        entries > (connection->qid ? setup.target.queue_entries : 32U))
        sim_fail("the host sent a malformed Connect");
    if (connection->qid && connection->queue &&
        connection->queue->params.in_capsule_max > setup.target.in_capsule)
        sim_fail("the host would put more data into a capsule than the target takes");
    if (!node->unexported && !node->down && !connection->quiesced &&
        strcmp(data->subsysnqn, node->subsystem) == 0)
        association = connection->qid ? find_association(connection->port, le16toh(data->cntlid))
                                      : associate(exchange);
    if (!association || association->port != connection->port ||
        (connection->qid && !association->host_queues)) {
        tallies[TALLY_REFUSED]++;
        exchange_answer(exchange, STATUS_BAD_CONNECT, 0);
        return;
    }
    connection->association = association;
    association->host_queues++;
    exchange_answer(exchange, 0, association->cntlid);
}

void target_receive(struct exchange *exchange)
{
    struct target *node = target_of(exchange);
    struct association *association = exchange->connection->association;
    bool fabrics = exchange->sqe.opcode == OPCODE_FABRICS;

    if (node->paused) {
        list_append(&node->held_by_pause, &exchange->at_target);
        return;
    }
    if (fabrics && (le32toh(exchange->sqe.nsid) & 0xff) == nvme_fabrics_type_connect) {
        receive_connect(exchange);
        return;
    }
    if (!association)
        sim_fail("the host sent a command before Connect");
    association->heard |= setup.target.traffic_keeps_alive;
    if (fabrics)
        admin_property(association, exchange);
    else if (!association_enabled(association))
        exchange_answer(exchange, NVME_SC_CMD_SEQ_ERROR | STATUS_DO_NOT_RETRY, 0);
    else if (exchange->connection->qid == 0)
        admin_execute(association, exchange);
    else
        receive_io(association, exchange);
}

void node_grow(struct target *node, uint64_t size)
{
    trace("%s: the namespace grows to %" PRIu64 " bytes", name_of(node), size);
    node->size = size;
    tail_grown(node);
    list_each (struct association, association, &node->associations)
        if (!association->ended)
            admin_size_changed(association);
}

void target_set_ana(unsigned port, enum ana_state state)
{
    struct target *node = target_at(port);

    if (!setup.target.ana || node->ana[port] == state)
        return;
    trace("port %u: ANA %s", port, ana_state_name(state));
    node->ana[port] = state;
    node->ana_changes++;
    list_each (struct association, association, &node->associations)
        if (association->port == port && !association->ended)
            admin_ana_changed(association);
}

void node_freeze(struct target *node, bool frozen)
{
    trace("%s: %s", name_of(node), frozen ? "frozen" : "thawed");
    node->frozen = frozen;
    each_in_backend (at, node)
        if (!frozen && !queued_at(at)->event.position)
            event_after(&queued_at(at)->event, backend_latency(node));
}

void node_pause(struct target *node, bool paused)
{
    trace("%s: %s", name_of(node), paused ? "paused" : "resumed");
    node->paused = paused;
    while (!paused && !list_empty(&node->held_by_pause)) {
        struct exchange *exchange = queued_at(list_pop(&node->held_by_pause));

        if (!exchange->connection->target_closed)
            target_receive(exchange);
    }
}

void node_crash(struct target *node)
{
    trace("%s: crashed", name_of(node));
    tallies[TALLY_TARGET_RESTART]++;
    node->down = true;
    each_in_backend (at, node)
        leave_backend(queued_at(at));
    list_each (struct association, association, &node->associations)
        end_association(association, one_in(2));
    tallies[TALLY_TARGET_LOSS] += medium_lose_cache(&node->medium);
    tallies[TALLY_LABEL_LOSS] += medium_lose_cache(&node->tail);
    node_forget_reservation(node);
}
