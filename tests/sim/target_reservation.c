/* The model target's write-exclusive reservation. It belongs to a host ID, not to a controller. */
#include <string.h>

#include "tests/sim/association.h"
#include "tests/sim/report.h"

#define each_registrant(at, node)                                                                  \
    for (struct registrant * (at) = (node)->registrants; (at) < (node)->registrants + HOSTS_MAX;   \
         (at)++)

static bool is_spdk(const struct target *node)
{
    return node->dialect.ignores_fua;
}

static uint16_t conflict(const struct target *node)
{
    return NVME_SC_RESERVATION_CONFLICT | (is_spdk(node) ? 0 : STATUS_DO_NOT_RETRY);
}

static struct registrant *registrant_of(const struct association *association)
{
    struct target *node = target_at(association->port);

    each_registrant (registrant, node)
        if (registrant->key && memcmp(registrant->hostid, association->hostid, 16) == 0)
            return registrant;
    return NULL;
}

static void unregister(struct target *node, struct registrant *registrant)
{
    if (node->holder == registrant)
        node->holder = NULL;
    registrant->key = 0;
}

static uint16_t register_key(const struct association *association, unsigned action,
                             const uint64_t keys[2])
{
    struct target *node = target_at(association->port);
    struct registrant *own = registrant_of(association);

    if (action != NVME_RESERVATION_RREGA_UNREGISTER_KEY && !keys[1])
        return STATUS_INVALID_FIELD;
    if (action == NVME_RESERVATION_RREGA_REGISTER_KEY ? own && own->key != keys[1]
                                                      : !own || own->key != keys[0])
        return conflict(node);
    for (struct registrant *unused = node->registrants; !own; unused++)
        own = unused->key ? NULL : unused;
    memcpy(own->hostid, association->hostid, sizeof(own->hostid));
    own->key = keys[1];
    if (action == NVME_RESERVATION_RREGA_UNREGISTER_KEY)
        unregister(node, own);
    node->generation++;
    return 0;
}

/* Commands that are in the backend already are not called back. */
static uint16_t preempt(struct target *node, struct registrant *own, uint64_t key)
{
    bool takes_over = node->holder && node->holder->key == key;
    bool found = takes_over;

    if (node->holder == own && !is_spdk(node)) {
        node->generation++;
        return 0; /* and evicts nobody */
    }
    if (!key)
        return STATUS_INVALID_FIELD;
    each_registrant (other, node) {
        if (other->key == key && !(takes_over && other == own)) {
            unregister(node, other);
            found = true;
        }
    }
    if (!found && !is_spdk(node))
        return conflict(node);
    if (takes_over)
        node->holder = own;
    tallies[TALLY_PREEMPTION] += takes_over;
    node->generation++;
    return 0;
}

static uint16_t report(struct exchange *exchange)
{
    struct target *node = target_of(exchange);
    struct nvme_resv_status status = {.gen = htole32(node->generation),
                                      .rtype = node->holder ? NVME_RESERVATION_RTYPE_WE : 0};
    char *bytes = exchange->payload;

    if ((le32toh(exchange->sqe.cdw10) + 1) * 4 != exchange->length ||
        !(le32toh(exchange->sqe.cdw11) & 1))
        sim_fail("the host sent a Reservation Report of the wrong length, or without EDS");
    each_registrant (registrant, node) {
        struct nvme_registered_ctrl_ext entry = {
            .cntlid = UINT16_MAX, .rcsts = registrant == node->holder, .rkey = registrant->key};

        memcpy(entry.hostid, registrant->hostid, sizeof(entry.hostid));
        if (registrant->key)
            memcpy(bytes + sizeof(status) + status.regctl[0]++ * sizeof(entry), &entry,
                   sizeof(entry));
    }
    memcpy(bytes, &status, sizeof(status));
    return 0;
}

bool is_reservation_command(const struct exchange *exchange)
{
    uint8_t opcode = exchange->sqe.opcode;

    return opcode == nvme_cmd_resv_register || opcode == nvme_cmd_resv_report ||
           opcode == nvme_cmd_resv_acquire || opcode == nvme_cmd_resv_release;
}

uint16_t reservation_execute(const struct association *association, struct exchange *exchange)
{
    struct target *node = target_of(exchange);
    struct registrant *own = registrant_of(association);
    uint8_t opcode = exchange->sqe.opcode;
    uint32_t request = le32toh(exchange->sqe.cdw10);
    unsigned action = request & 7;
    uint64_t keys[2] = {0};

    if (!setup.target.reservations)
        sim_fail("the host sent a reservation command although RESCAP allows none");
    if (opcode == nvme_cmd_resv_report)
        return report(exchange);
    if (exchange->length != (opcode == nvme_cmd_resv_release ? sizeof(*keys) : sizeof(keys)))
        sim_fail("the host sent a reservation command of the wrong length");
    memcpy(keys, exchange->payload, exchange->length);
    if (opcode == nvme_cmd_resv_register)
        return register_key(association, action, keys);
    if (request >> 8 != NVME_RESERVATION_RTYPE_WE || action > (opcode == nvme_cmd_resv_acquire))
        sim_fail("the host asked for the reservation action %#x", request);
    if (!own || own->key != keys[0])
        return conflict(node);
    if (opcode == nvme_cmd_resv_release) {
        node->holder = node->holder == own ? NULL : node->holder;
        return 0;
    }
    if (action == NVME_RESERVATION_RACQA_PREEMPT)
        return preempt(node, own, keys[1]);
    if (node->holder && node->holder != own)
        return conflict(node);
    node->holder = own;
    return 0;
}

uint16_t reservation_check(const struct association *association, const struct exchange *exchange)
{
    const struct target *node = target_of(exchange);

    if (!node->holder || node->holder == registrant_of(association) ||
        exchange->sqe.opcode == nvme_cmd_read || is_reservation_command(exchange))
        return 0;
    tallies[TALLY_CONFLICT]++;
    return conflict(node);
}

void node_forget_reservation(struct target *node)
{
    trace("%s: forgets its reservation", name_of(node));
    tallies[TALLY_RESERVATION_FORGOTTEN] += node->holder != NULL;
    memset(node->registrants, 0, sizeof(node->registrants));
    node->holder = NULL;
    node->generation = 0;
}
