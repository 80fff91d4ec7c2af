/* A label's life, its state, and what it reports. */
#include <errno.h>

#include "fabric/label/internal.h"

void label_poke(struct label *label)
{
    loop_post(label->loop, &label->step);
}

bool label_reached(struct label *label, uint64_t moment)
{
    if (loop_now(label->loop) >= moment)
        return true;
    loop_timer_by(label->loop, &label->timer, moment);
    return false;
}

void label_set_state(struct label *label, enum label_state state)
{
    bool settles = label_state_serves(state) && state != label->state;

    assert(label->state != LABEL_LOST);
    label->state = state;
    if (state == LABEL_OWNED)
        label->binding.known_offset = label->offset;
    if (settles)
        label->params.events->settled(label->params.context);
    if (state == LABEL_UNKNOWN || state == LABEL_CLAIMING)
        journal_set_gate(label, GATE_CLOSED, 0);
    else if (label_state_serves(state))
        journal_set_gate(label, state == LABEL_OWNED ? GATE_JOURNAL : GATE_OPEN, 0);
    else
        journal_set_gate(label, GATE_FAILING,
                         state == LABEL_LOST || state == LABEL_FOREIGN ? -EBADE : -EIO);
}

void label_lose(struct label *label, const char *why)
{
    if (label->state == LABEL_LOST)
        return;
    cause_set(&label->trouble, -EBADE, "%s", why);
    label_set_state(label, LABEL_LOST);
    remote_revoke_lease(label->params.remote);
    procedure_end(label, &label->trouble);
}

void label_note_trouble(struct label *label, const struct label_io *io)
{
    char why[CAUSE_TEXT_MAX / 2];

    if (label->state == LABEL_LOST)
        return;
    remote_copy(label->params.remote)->ops->describe(io->reason, why, sizeof(why));
    cause_set(&label->trouble, io->error, "the label cannot be %s: %s",
              io_changes_data(io->op) ? "written" : "read", why);
}

struct label_source label_source(const struct label *label)
{
    const struct remote_disk *shown = remote_disk(label->params.remote);

    return (struct label_source){
        .offset = label->offset,
        .namespace_size = shown ? shown->size : label->binding.disk.size,
        .block_size = label->binding.disk.block_size,
    };
}

bool label_is_clone(const struct label *label)
{
    const struct label_record *record = &label->contents.record;

    return record->kind && !namespace_id_matches(&record->namespace, &label->binding.disk.id);
}

bool label_is_this_host(const struct label *label, const struct label_host *host)
{
    return same_id(host->token, label->binding.host.token) &&
           same_id(host->machine, label->binding.host.machine);
}

uint64_t label_hold(const struct label *label)
{
    return remote_hold(label->params.remote);
}

static void step(struct task *task)
{
    struct label *label = container_of(task, struct label, step);

    if (label->stop.step == STOP_DONE)
        return;
    if (label->stop.step != STOP_ASKED && label->stop.step != STOP_CLOSING) {
        move_step(label);
        procedure_step(label);
        lease_step(label);
        reservation_step(label);
        journal_step(label);
        record_step(label);
    }
    stop_step(label);
    if (label->stop.step == STOP_NOT)
        label->params.events->changed(label->params.context);
}

int label_create(const struct label_params *params, struct label **ret_label)
{
    struct label *label = calloc(1, sizeof(*label));

    if (!label)
        return -ENOMEM;
    label->layer = label_layer;
    label->params = *params;
    label->loop = params->loops->control;
    label->image = malloc(LABEL_JOURNAL);
    task_init(&label->step, step);
    timer_init_for(&label->timer, &label->step);
    label_io_init(label);
    if (journal_init(label) < 0 || !label->image) {
        label_free(label);
        return -ENOMEM;
    }
    remote_set_layer(params->remote, &label->layer);
    remote_intercept(params->remote, true);
    *ret_label = label;
    return 0;
}

void label_free(struct label *label)
{
    if (!label)
        return;
    loop_cancel(label->loop, &label->step);
    journal_done(label);
    free(label->image);
    free(label);
}

void label_configure(struct label *label, uint64_t keep_alive)
{
    label->keep_alive = keep_alive;
    label_poke(label);
}

void label_open(struct label *label, const struct label_binding *binding)
{
    label->binding = *binding;
}

static bool same_standing(const struct label_mirror *a, const struct label_mirror *b)
{
    return a->present == b->present && a->remote_stale == b->remote_stale && a->role == b->role &&
           a->max_transfer == b->max_transfer && a->clean == b->clean &&
           a->rolled_back == b->rolled_back && memcmp(&a->peer, &b->peer, sizeof(a->peer)) == 0;
}

void label_set_mirror(struct label *label, const struct label_mirror *mirror)
{
    struct label_record *wanted = &label->wanted;
    const uint8_t *token = label->binding.host.token;
    bool stands = same_id(wanted->mirror_token, token) && !wanted->mirror_superseded &&
                  same_standing(&wanted->mirror, mirror);

    if (label->state != LABEL_OWNED || (stands && wanted->mirror.generation == mirror->generation &&
                                        strcmp(wanted->mirror.where, mirror->where) == 0))
        return;
    wanted->mirror = *mirror;
    wanted->mirror_superseded = false;
    memcpy(wanted->mirror_token, token, LABEL_ID_SIZE);
    label->commit.notes += !stands;
    label->commit.wanted = true;
    label_poke(label);
}

static uint64_t room_of(const struct label *label)
{
    const struct label_record *record = &label->contents.record;

    if (!record->kind)
        return 0;
    return record->other_place.length ? record->other_place.offset : record->place.offset;
}

void label_set_data_size(struct label *label, uint64_t size)
{
    if (label->state != LABEL_OWNED || size == label->wanted.data_size)
        return;
    assert(size > 0 && size <= room_of(label));
    label->wanted.data_size = size;
    label->commit.notes++;
    label->commit.wanted = true;
    label_poke(label);
}

static const struct label_record *current_record(const struct label *label)
{
    return label->state == LABEL_OWNED ? &label->wanted : &label->contents.record;
}

struct label_note label_note(const struct label *label)
{
    const struct label_record *record = current_record(label);

    return (struct label_note){
        .state = label->state,
        .mirror = record->mirror,
        .data_size = record->data_size,
        .ours = same_id(record->mirror_token, label->binding.host.token),
        .recorded = label->commit.recorded_notes == label->commit.notes,
    };
}

static struct label_host rival_of(const struct label *label)
{
    const struct label_contents *contents = &label->contents;
    const struct label_record *claims[] = {&contents->head.claim, &contents->head.confirmation};

    for (size_t i = 0; i < ARRAY_SIZE(claims); i++)
        if (claims[i]->epoch > contents->record.epoch && claims[i]->nonce != label->wanted.nonce)
            return claims[i]->owner;
    return (struct label_host){0};
}

static void describe_journal(struct label *label, struct label_status *status)
{
    struct journal *journal = &label->journal;
    const struct journal_map *map =
        label_state_serves(label->state) ? &journal->map : &label->contents.journal;

    pthread_mutex_lock(&journal->lock);
    for (unsigned i = 0; status->record.kind && i < map->count; i++)
        status->journal_bytes += map->entries[i].extent.length;
    status->journal_writes = journal->total_writes;
    status->journal_waits = journal->total_waits;
    pthread_mutex_unlock(&journal->lock);
    if (status->record.kind)
        status->journal_capacity = status->record.place.length - LABEL_JOURNAL;
}

void label_status(struct label *label, struct label_status *ret_status)
{
    const struct label_record *record = current_record(label);
    const struct label_host *host = &label->binding.host;
    bool waiting = label->state == LABEL_CLAIMING && label->claim.wait;

    *ret_status = (struct label_status){
        .state = label->state,
        .busy = label->procedure.next != NULL,
        .record = *record,
        .rival = rival_of(label),
        /* A reader may be trying a place that does not count. */
        .offset = record->kind && label->offset ? record->place.offset : label->offset,
        .room = room_of(label),
        .planned = label->planned,
        .clone = label_is_clone(label),
        .was_clone = label->claim.was_clone,
        .ours = record->kind && label_is_this_host(label, &record->owner),
        .same_machine = record->kind && same_id(record->owner.machine, host->machine),
        .twin = label->twin,
        .mirror_is_ours = same_id(record->mirror_token, host->token) && !record->mirror_superseded,
        .claim_ends = waiting ? label->claim.landed + label->claim.wait : 0,
        .trouble = label->trouble,
        .reservation = label->reservation.state,
    };
    memcpy(ret_status->holder, label->reservation.holder, sizeof(ret_status->holder));
    describe_journal(label, ret_status);
}
