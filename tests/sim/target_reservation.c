/* The model target's write-exclusive reservation. It belongs to a host ID, not to a controller. */
#include <string.h>

#include "tests/sim/association.h"
#include "tests/sim/report.h"

#define each_registrant(at)                                                                        \
    for (struct registrant * (at) = target.registrants; (at) < target.registrants + HOSTS_MAX;     \
         (at)++)

static bool is_spdk(void)
{
    return target.dialect.ignores_fua;
}

static uint16_t conflict(void)
{
    return NVME_SC_RESERVATION_CONFLICT | (is_spdk() ? 0 : STATUS_DO_NOT_RETRY);
}

static struct registrant *registrant_of(const struct association *association)
{
    each_registrant (registrant)
        if (registrant->key && memcmp(registrant->hostid, association->hostid, 16) == 0)
            return registrant;
    return NULL;
}

static void unregister(struct registrant *registrant)
{
    if (target.holder == registrant)
        target.holder = NULL;
    registrant->key = 0;
}

static uint16_t register_key(const struct association *association, unsigned action,
                             const uint64_t keys[2])
{
    struct registrant *own = registrant_of(association);

    if (action != NVME_RESERVATION_RREGA_UNREGISTER_KEY && !keys[1])
        return STATUS_INVALID_FIELD;
    if (action == NVME_RESERVATION_RREGA_REGISTER_KEY ? own && own->key != keys[1]
                                                      : !own || own->key != keys[0])
        return conflict();
    for (struct registrant *unused = target.registrants; !own; unused++)
        own = unused->key ? NULL : unused;
    memcpy(own->hostid, association->hostid, sizeof(own->hostid));
    own->key = keys[1];
    if (action == NVME_RESERVATION_RREGA_UNREGISTER_KEY)
        unregister(own);
    target.generation++;
    return 0;
}

/* Commands that are in the backend already are not called back. */
static uint16_t preempt(struct registrant *own, uint64_t key)
{
    bool takes_over = target.holder && target.holder->key == key;
    bool found = takes_over;

    if (target.holder == own && !is_spdk()) {
        target.generation++;
        return 0; /* and evicts nobody */
    }
    if (!key)
        return STATUS_INVALID_FIELD;
    each_registrant (other) {
        if (other->key == key && !(takes_over && other == own)) {
            unregister(other);
            found = true;
        }
    }
    if (!found && !is_spdk())
        return conflict();
    if (takes_over)
        target.holder = own;
    tallies[TALLY_PREEMPTION] += takes_over;
    target.generation++;
    return 0;
}

static uint16_t report(struct exchange *exchange)
{
    struct nvme_resv_status status = {.gen = htole32(target.generation),
                                      .rtype = target.holder ? NVME_RESERVATION_RTYPE_WE : 0};
    char *bytes = exchange->payload;

    if ((le32toh(exchange->sqe.cdw10) + 1) * 4 != exchange->length ||
        !(le32toh(exchange->sqe.cdw11) & 1))
        sim_fail("the host sent a Reservation Report of the wrong length, or without EDS");
    each_registrant (registrant) {
        struct nvme_registered_ctrl_ext entry = {
            .cntlid = UINT16_MAX, .rcsts = registrant == target.holder, .rkey = registrant->key};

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
        return conflict();
    if (opcode == nvme_cmd_resv_release) {
        target.holder = target.holder == own ? NULL : target.holder;
        return 0;
    }
    if (action == NVME_RESERVATION_RACQA_PREEMPT)
        return preempt(own, keys[1]);
    if (target.holder && target.holder != own)
        return conflict();
    target.holder = own;
    return 0;
}

uint16_t reservation_check(const struct association *association, const struct exchange *exchange)
{
    if (!target.holder || target.holder == registrant_of(association) ||
        exchange->sqe.opcode == nvme_cmd_read || is_reservation_command(exchange))
        return 0;
    tallies[TALLY_CONFLICT]++;
    return conflict();
}

void target_forget_reservation(void)
{
    trace("target: forgets its reservation");
    tallies[TALLY_RESERVATION_FORGOTTEN] += target.holder != NULL;
    memset(target.registrants, 0, sizeof(target.registrants));
    target.holder = NULL;
    target.generation = 0;
}
