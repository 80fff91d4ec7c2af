/*
 * A write-exclusive reservation, which lets other hosts read who the owner is. Every command may be
 * lost or run twice, so each is chosen from a fresh report, and only a report says what came of it.
 */
#include <endian.h>
#include <errno.h>
#include <isa-l/crc64.h>
#include <nvme/types.h>

#include "fabric/label/internal.h"

/* A namespace that is disabled forgets its reservation, and no connection ends over that. */
#define CHECK_INTERVAL (5 * SEC)
/* Without a label, a holder that is preempted must disconnect as soon as an owner would. */
#define CHECK_INTERVAL_UNLABELLED label_lease_for(0)
#define ACTIONS_MAX 6
#define REPORT_EXTENDED 1
#define TYPE_OURS ((uint32_t)NVME_RESERVATION_RTYPE_WE << 8)
#define KEY_MARK (UINT64_C(0x6e76) << 48)
/* No time limit, but each new association waits for a report. */
#define UNTIL_RECONNECT (NEVER - 1)

static void report(struct label *label);

/* Hosts that share a host ID are one registrant, and can tell each other apart only by this. */
static uint64_t our_key(const struct label *label)
{
    const struct label_host *host = &label->binding.host;
    uint64_t digest = crc64_ecma_refl(0, host->token, sizeof(host->token));

    return KEY_MARK | crc64_ecma_refl(digest, host->machine, sizeof(host->machine)) >> 16;
}

/*
 * From a preemption until the volume serves. Without a label, only this tells the next process that
 * the last holder's writes may still land.
 */
static uint64_t pending_key(const struct label *label)
{
    return our_key(label) ^ 1;
}

static bool is_our_key(const struct label *label, uint64_t key)
{
    return key == our_key(label) || key == pending_key(label);
}

/* The target lets in every host with this one's ID. Where there is a label, only that decides. */
static bool is_own_registration(const struct label *label, uint64_t key)
{
    return is_our_key(label, key) || (label->offset && key >> 48 == KEY_MARK >> 48);
}

static void send(struct label *label, struct io_command command, uint32_t length,
                 void (*done)(struct label_io *io))
{
    struct reservation *reservation = &label->reservation;

    reservation->io = (struct label_io){
        .op = IO_COMMAND,
        .flags = IO_UNLEASED,
        .extent.length = length,
        .command = command,
        .data = reservation->bytes,
        .deadline = loop_now(label->loop) + IO_TIMEOUT,
        .done = done,
    };
    label_io_start(label, &reservation->io);
}

/* Without a label, this is all that tells a host which was paused of a takeover. */
static void lease_connections(struct label *label)
{
    if (label->state == LABEL_ABSENT && label->reservation.kept)
        remote_set_lease(label->params.remote, label->reservation.connects, UNTIL_RECONNECT);
}

static void end(struct label *label, const struct label_io *failed)
{
    struct reservation *reservation = &label->reservation;
    bool refused = failed && failed->reason.kind == REASON_STATUS;

    reservation->busy = false;
    if (!failed || refused)
        lease_connections(label);
    else
        reservation->due = loop_now(label->loop) + RETRY_AFTER;
    /* A target that cannot do what it announces must not keep the volume from serving. */
    if (refused && reservation->state != RESERVATION_THEIRS) {
        char why[CAUSE_TEXT_MAX / 2];
        struct cause note;

        remote_copy(label->params.remote)->ops->describe(failed->reason, why, sizeof(why));
        cause_set(&note, 0, "the volume does without a reservation for now: %s", why);
        if (!reservation->refused)
            label->params.events->note(label->params.context, note.text);
        reservation->state = RESERVATION_UNKNOWN;
    } else if (failed && !refused && reservation->for_step) {
        procedure_fail(label, failed);
    }
    reservation->refused = refused;
}

static void acted(struct label_io *io)
{
    struct label *label = io->label;

    if (io->error && io->reason.kind != REASON_STATUS)
        end(label, io);
    else
        report(label);
    label->reservation.last_refusal = io->reason;
}

static void act(struct label *label, uint8_t opcode, uint32_t action, uint64_t key, uint64_t other)
{
    uint64_t keys[] = {htole64(key), htole64(other)};

    memcpy(label->reservation.bytes, keys, sizeof(keys));
    send(label, (struct io_command){opcode, action, 0},
         opcode == nvme_cmd_resv_release ? sizeof(*keys) : sizeof(keys), acted);
}

static bool may_preempt(const struct label *label, const struct reservation_report *found)
{
    const struct reservation *reservation = &label->reservation;

    if (reservation->wish == RESERVATION_TAKE_BACK)
        return is_our_key(label, found->holder_key);
    return reservation->wish == RESERVATION_PREEMPT && !reservation->won;
}

/* Returns false if there is nothing more to do. */
static bool pursue(struct label *label, const struct reservation_report *found)
{
    struct reservation *reservation = &label->reservation;
    enum reservation_wish wish = reservation->wish;
    bool preempts = reservation->state == RESERVATION_THEIRS && wish == RESERVATION_PREEMPT;
    bool midway = wish == RESERVATION_PREEMPT && reservation->preempted && !reservation->won;
    uint64_t key = preempts || midway ? pending_key(label) : our_key(label);

    if (wish == RESERVATION_RELEASE) {
        key = found->own_key;
        if (!found->registered || !(label->state == LABEL_OWNED ? is_own_registration(label, key)
                                                                : is_our_key(label, key)))
            return false;
        if (reservation->state == RESERVATION_OURS)
            act(label, nvme_cmd_resv_release, NVME_RESERVATION_RRELA_RELEASE | TYPE_OURS, key, 0);
        else
            act(label, nvme_cmd_resv_register, NVME_RESERVATION_RREGA_UNREGISTER_KEY, key, 0);
        return true;
    }
    if (reservation->state == RESERVATION_OURS && found->own_key != key && !reservation->for_step) {
        act(label, nvme_cmd_resv_register, NVME_RESERVATION_RREGA_REPLACE_KEY, found->own_key, key);
        return true;
    }
    if (wish == RESERVATION_LOOK || reservation->state == RESERVATION_OURS ||
        (reservation->state == RESERVATION_THEIRS && !may_preempt(label, found)))
        return false;
    reservation->taken = true;
    reservation->preempted |= preempts;
    if (!found->registered)
        act(label, nvme_cmd_resv_register, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, key);
    else if (found->own_key != key)
        act(label, nvme_cmd_resv_register, NVME_RESERVATION_RREGA_REPLACE_KEY, found->own_key, key);
    else if (reservation->state == RESERVATION_FREE)
        act(label, nvme_cmd_resv_acquire, NVME_RESERVATION_RACQA_ACQUIRE | TYPE_OURS, key, 0);
    else if (found->holds && found->registrants == 1) /* SPDK's preemption can keep the type */
        act(label, nvme_cmd_resv_release,
            NVME_RESERVATION_RRELA_RELEASE | (uint32_t)found->type << 8, key, 0);
    else
        act(label, nvme_cmd_resv_acquire, NVME_RESERVATION_RACQA_PREEMPT | TYPE_OURS, key,
            found->holder_key);
    return true;
}

/* A target that forgets starts counting again. One that was told to drop it counts on. */
static bool was_taken_away(const struct label *label, const struct reservation_report *found)
{
    const struct reservation *reservation = &label->reservation;

    if (reservation->for_step)
        return false;
    return reservation->state == RESERVATION_THEIRS ||
           (label->state == LABEL_ABSENT && reservation->actions == 0 && !found->registered &&
            found->generation > reservation->generation);
}

static void reported(struct label_io *io)
{
    struct label *label = io->label;
    struct reservation *reservation = &label->reservation;
    bool was_ours = reservation->state == RESERVATION_OURS;
    struct reservation_report found;

    if (io->error) {
        end(label, io);
        return;
    }
    reservation_parse(reservation->bytes, REPORT_SIZE, label->binding.host.hostid, &found);
    reservation->state = !found.type ? RESERVATION_FREE
                         : found.holds && is_own_registration(label, found.own_key) &&
                                 found.type == NVME_RESERVATION_RTYPE_WE
                             ? RESERVATION_OURS
                             : RESERVATION_THEIRS;
    reservation->won |= reservation->state == RESERVATION_OURS;
    reservation->pending =
        reservation->state == RESERVATION_OURS && found.own_key == pending_key(label);
    reservation->shared = !is_our_key(label, found.own_key);
    memcpy(reservation->holder, found.holder, sizeof(reservation->holder));
    if (label->state == LABEL_LOST) {
        if (reservation->state == RESERVATION_OURS)
            reservation->state = RESERVATION_UNKNOWN;
        end(label, NULL);
        return;
    }
    if (was_taken_away(label, &found)) {
        label_lose(label, "another host has taken its reservation");
        end(label, NULL);
        return;
    }
    reservation->generation = found.generation;
    if (was_ours && reservation->state == RESERVATION_FREE && !reservation->for_step)
        label->params.events->note(
            label->params.context,
            "the target has forgotten the reservation, so it is taken again");
    if (reservation->actions++ == ACTIONS_MAX) {
        io->reason = (struct io_reason){REASON_STATUS, reservation->last_refusal.status};
        end(label, io);
    } else if (!pursue(label, &found)) {
        end(label, NULL);
    }
}

static void report(struct label *label)
{
    label->reservation.connects = remote_connects(label->params.remote);
    send(label, (struct io_command){nvme_cmd_resv_report, REPORT_SIZE / 4 - 1, REPORT_EXTENDED},
         REPORT_SIZE, reported);
}

static void start(struct label *label, enum reservation_wish wish, bool for_step)
{
    struct reservation *reservation = &label->reservation;

    reservation->busy = true;
    reservation->for_step = for_step;
    reservation->wish = wish;
    reservation->actions = 0;
    reservation->due =
        loop_now(label->loop) + (label->offset ? CHECK_INTERVAL : CHECK_INTERVAL_UNLABELLED);
    report(label);
}

static bool is_wanted(const struct label *label)
{
    return label->binding.reserve && !label->binding.disk.read_only;
}

void reservation_seek(struct label *label, enum reservation_wish wish)
{
    struct reservation *reservation = &label->reservation;

    if (wish == RESERVATION_RELEASE)
        reservation->kept = false;
    /* One that was taken before `reservation = no` is still given back. */
    if (remote_is_reservable(label->params.remote) &&
        (is_wanted(label) || wish == RESERVATION_RELEASE))
        start(label, wish, true);
    else if (wish != RESERVATION_RELEASE)
        reservation->state = RESERVATION_UNKNOWN;
}

void reservation_keep(struct label *label, bool keep)
{
    label->reservation.kept = keep && is_wanted(label);
    label->reservation.due = 0;
    /* From the start, and not only from the first check on, which the connection may not outlive.
     */
    if (label->reservation.kept && label->reservation.state == RESERVATION_OURS && !label->offset)
        remote_set_lease(label->params.remote, label->reservation.connects, UNTIL_RECONNECT);
}

void reservation_step(struct label *label)
{
    struct reservation *reservation = &label->reservation;
    uint64_t connects = remote_connects(label->params.remote);

    /* The holder may be gone again by the next report. */
    if (remote_take_conflict(label->params.remote) && reservation->kept &&
        reservation->state == RESERVATION_OURS && label_state_serves(label->state))
        label_lose(label, "another host has taken its reservation");
    /* So that status can say who has it now. */
    if (label->state == LABEL_LOST && reservation->state == RESERVATION_OURS &&
        !reservation->busy) {
        reservation->state = RESERVATION_UNKNOWN;
        start(label, RESERVATION_LOOK, false);
    }
    if (!reservation->kept || reservation->busy || !label_state_serves(label->state) ||
        label->leaving)
        return;
    if (remote_is_reservable(label->params.remote)) {
        if (reservation->connects != connects || label_reached(label, reservation->due))
            start(label, RESERVATION_TAKE, false);
    } else if (reservation->connects != connects) {
        reservation->connects = connects;
        reservation->state = RESERVATION_UNKNOWN;
        if (label->state == LABEL_ABSENT)
            remote_set_lease(label->params.remote, 0, NEVER);
    }
}
