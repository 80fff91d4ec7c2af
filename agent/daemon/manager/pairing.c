/* Opening a mirror on a second namespace, by what both labels and this host's metadata say. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/block/identify.h"
#include "agent/block/store_file.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

/* Serving without a namespace that is merely late costs a resync. */
#define AWAY_GRACE (2 * SEC)
#define RETRY_AFTER (3 * SEC)

const struct pair *manager_pair(const struct mirror_manager *manager)
{
    return &manager->pair;
}

bool manager_has_pair(const struct mirror_manager *manager)
{
    return manager->state == MANAGER_MIRRORED && pair_is_named_by(manager->record.disk_id);
}

const char *manager_copy_name(const struct mirror_manager *manager)
{
    const struct mirror_record *record = &manager->record;

    if (record_has_mirror(record) && (*record->disk || !pair_is_named_by(record->disk_id)))
        return mirror_copy_name(record->disk);
    return mirror_copy_name(manager->site.disk);
}

struct manager_wishes manager_wishes(const struct mirror_manager *manager)
{
    const struct mirror_record *record = &manager->record;
    const char *name = manager_copy_name(manager);
    bool retired = record->state == RECORD_RETIRED && manager->state == MANAGER_UNMIRRORED &&
                   strcmp(record->disk, manager->site.disk) == 0 && !pairing_is_due(manager);

    if (manager->pairing.has_copy || manager->pairing.wants_copy)
        name = manager->pair.name;
    else if (!name || retired)
        name = "";
    return (struct manager_wishes){
        .copy = name,
        .takes_any_namespace = manager->state == MANAGER_UNMIRRORED && !manager->pairing.examined,
        .is_copy = manager->pairing.has_copy,
        .claims_copy = manager->pairing.claims_copy ||
                       (manager->pair.labels[SIDE_LOCAL] &&
                        (manager->state == MANAGER_PAIRING || manager_has_pair(manager))),
        .uses_copy =
            manager->pairing.has_copy || manager->pairing.wants_copy || manager->move.recorded,
        .moved = manager->move.recorded,
    };
}

static struct label_note own_note(const struct mirror_manager *manager)
{
    return manager->on_disk ? (struct label_note){0} : label_note(manager->label);
}

/* The volume's own label knows best which namespace the other is. */
static void identify_pair(struct mirror_manager *manager)
{
    const char *name = manager_copy_name(manager);
    struct label_note note = own_note(manager);
    struct pair *pair = &manager->pair;

    pair->ids[SIDE_REMOTE] = manager->views[SIDE_REMOTE].disk.id;
    pair->ids[SIDE_LOCAL] = label_role_is_paired(note.mirror.role) && !manager->pairing.wants_copy
                                ? note.mirror.peer
                                : manager->views[SIDE_LOCAL].disk.id;
    if (!manager->pairing.wants_copy)
        (void)snprintf(pair->name, sizeof(pair->name), "%s", name ? name : "second");
}

static int check_copy(const struct mirror_manager *manager, struct cause *cause)
{
    const struct remote_disk *own = &manager->views[SIDE_REMOTE].disk;
    const struct remote_disk *copy = &manager->views[SIDE_LOCAL].disk;

    cause->error = 0;
    if (!manager->views[SIDE_LOCAL].copy || !own->block_size)
        return 0;
    if (!namespace_id_matches(&copy->id, &manager->pair.ids[SIDE_LOCAL]))
        return cause_set(cause, -EMEDIUMTYPE,
                         "[copy %s] leads to another namespace than the volume's copy, and gets no "
                         "I/O; correct it, or use it after `nvpathctl mirror retire %s`",
                         manager->pair.name, manager->name);
    if (copy->block_size != own->block_size)
        return cause_set(cause, -EINVAL,
                         "%s has blocks of %u bytes and the remote of %u; format them alike",
                         manager->pair.name, copy->block_size, own->block_size);
    if (copy->max_transfer < own->max_transfer)
        return cause_set(cause, -EINVAL,
                         "%s takes transfers of %u bytes, and the volume makes them of %u; raise "
                         "the limit on its target",
                         manager->pair.name, copy->max_transfer, own->max_transfer);
    if (copy->read_only)
        return cause_set(cause, -EROFS, "%s is write-protected", manager->pair.name);
    return 0;
}

static void refresh_pair(struct mirror_manager *manager)
{
    struct pair *pair = &manager->pair;
    struct mirror_status status;

    if (manager->pairing.has_copy)
        return;
    if (!mirror_status(manager->volume, &status))
        identify_pair(manager);
    pair->labels[SIDE_REMOTE] = manager->label;
    pair->labels[SIDE_LOCAL] = check_copy(manager, &manager->pairing.misfit) == 0
                                   ? manager->views[SIDE_LOCAL].label
                                   : NULL;
    for (enum side side = 0; side < SIDES; side++)
        if (manager->views[side].copy)
            memcpy(pair->where[side], manager->views[side].where, sizeof(pair->where[side]));
}

void manager_forget_copy(struct mirror_manager *manager)
{
    manager->views[SIDE_LOCAL] = (struct storage_view){.away = true};
    manager->pair.labels[SIDE_LOCAL] = NULL;
}

/* A retirement reaches the state directory before it reaches the label. */
bool pairing_was_ended_here(const struct mirror_manager *manager)
{
    struct label_note note = own_note(manager);

    return manager->record.state == RECORD_RETIRED && note.ours &&
           note.mirror.role == LABEL_ROLE_ALONE &&
           note.mirror.generation <= manager->record.generation;
}

bool pairing_is_due(const struct mirror_manager *manager)
{
    enum pair_verdict verdict;

    if (!mirror_copy_name(manager->site.disk) || manager->owner.failing || manager->owner.judged ||
        manager->pairing.wants_copy || pairing_was_ended_here(manager))
        return false;
    verdict = pair_judge(&manager->pair, NULL, false).verdict;
    return verdict == PAIR_UNSEEN ? manager->views[SIDE_REMOTE].paired : verdict != PAIR_UNPAIRED;
}

static const struct metadata *usable_metadata(const struct mirror_manager *manager)
{
    char id[LOCAL_ID_SIZE];

    pair_identify(&manager->pair, id);
    if (!manager->pairing.has_metadata ||
        strcmp(id, manager->pairing.metadata.binding.local_id) != 0)
        return NULL;
    return &manager->pairing.metadata;
}

static bool another_host_has_served(const struct mirror_manager *manager, unsigned sides)
{
    for (enum side side = 0; side < SIDES; side++)
        if ((sides & SIDE_BIT(side)) && !label_note(manager->pair.labels[side]).ours)
            return true;
    return false;
}

bool pairing_rule(const struct mirror_manager *manager, struct pair_ruling *ret_ruling)
{
    bool has_device = manager_device_use(manager) != DEVICE_ABSENT;
    bool late = loop_now(manager->control) >= manager->pairing.grace_end;
    unsigned chosen = manager->pairing.chosen;

    if (chosen) {
        *ret_ruling = (struct pair_ruling){PAIR_REBUILD, first_side(chosen), chosen};
        return true;
    }
    *ret_ruling = pair_judge(&manager->pair, usable_metadata(manager), has_device);
    /* The device's users would find their data changed under them. */
    if (ret_ruling->verdict <= PAIR_UNPAIRED && has_device &&
        another_host_has_served(manager, ret_ruling->complete))
        ret_ruling->verdict = PAIR_TAKEN;
    for (enum side side = 0; side < SIDES; side++)
        if (!manager->views[side].settled && !(manager->views[side].away && late))
            return false;
    return true;
}

bool manager_awaits_labels(const struct mirror_manager *manager)
{
    struct pair_ruling ruling;

    return manager->state == MANAGER_PAIRING &&
           (!pairing_rule(manager, &ruling) || ruling.verdict <= PAIR_MOVED);
}

uint64_t pairing_rebuild_size(const struct mirror_manager *manager)
{
    struct pair_ruling ruling;
    struct metadata metadata;

    if (manager->state != MANAGER_PAIRING || !pairing_rule(manager, &ruling) ||
        ruling.verdict != PAIR_REBUILD)
        return 0;
    pair_metadata(&manager->pair, ruling, manager->remote_disk.block_size, &metadata);
    return metadata.binding.size;
}

static bool may_overwrite(const struct mirror_site *site, struct store *store)
{
    struct metadata metadata;
    struct contents contents;
    struct cause ignored;
    int found = metadata_read(store, &metadata, &ignored);

    if (found == 0)
        return metadata.retired ||
               namespace_id_matches(&metadata.binding.remote_id, &site->remote_id);
    return (found == -ENOENT || found == -EBADMSG) &&
           disk_signature(store_file_fd(store), &contents) == 0;
}

void pairing_make_store(const struct mirror_site *site, uint64_t size, struct survey *survey)
{
    struct mirror_record *record = &survey->record;
    struct cause *cause = &survey->refusal;
    const char *path;

    store_file_close(survey->store);
    survey->store = NULL;
    if (cause->error == -EPROTONOSUPPORT)
        return;
    if (!record_has_mirror(record))
        memcpy(record->metadata, site->metadata, sizeof(record->metadata));
    path = site_metadata_path(site, record->metadata);
    cause->error = store_file_open(path, metadata_size(size), NULL, &survey->store, cause);
    if (!cause->error && *record->metadata && !may_overwrite(site, survey->store))
        cause_set(cause, -EEXIST, "%s holds other data; wipe it, or change `metadata =`", path);
}

void pairing_tell_sizes(struct mirror_manager *manager)
{
    for (enum side side = 0; side < SIDES; side++) {
        struct label *label = manager->pair.labels[side];
        struct label_status status;

        if (!label || (side == SIDE_LOCAL && !manager->pairing.has_copy))
            continue;
        label_status(label, &status);
        if (manager->record.size <= status.room &&
            (manager->record.size > status.record.data_size || !status.journal_bytes))
            label_set_data_size(label, manager->record.size);
    }
}

static bool copy_is_ready(const struct mirror_manager *manager)
{
    const struct label *label = manager->pair.labels[SIDE_LOCAL];

    return label && label_note(label).state == LABEL_OWNED;
}

static void record_opened(struct mirror_manager *manager, const struct metadata *metadata)
{
    struct mirror_record *record = &manager->record;

    record->state = RECORD_MIRRORED;
    record->size = metadata->binding.size;
    record->block_size = metadata->binding.block_size;
    memcpy(record->disk_id, metadata->binding.local_id, sizeof(record->disk_id));
    (void)snprintf(record->disk, sizeof(record->disk), COPY_PREFIX "%s", manager->pair.name);
}

static int open_pair(struct mirror_manager *manager, struct survey *survey,
                     struct pair_ruling ruling, struct cause *cause)
{
    struct metadata *metadata = &survey->metadata;
    struct mirror_past past = {0};
    bool has_copy = copy_is_ready(manager);
    enum side other = other_side(ruling.side);

    pair_metadata(&manager->pair, ruling, manager->remote_disk.block_size, metadata);
    /* What the operator could not be shown is asked about again, should it turn up. */
    metadata->accepted |= manager->pairing.chosen && manager->pair.labels[other] &&
                          label_note(manager->pair.labels[other]).data_size;
    if (ruling.verdict == PAIR_RESUME)
        past = survey->past;
    past.local_writes = OUTSIDE_WRITES_UNKNOWN;
    past.device_waits = manager_device_use(manager) != DEVICE_ABSENT;
    mirror_set_pair(manager->volume, &manager->pair);
    if (mirror_open(manager->volume, has_copy ? manager->views[SIDE_LOCAL].copy : NULL,
                    survey->store, metadata, &past, cause) < 0) {
        mirror_set_pair(manager->volume, NULL);
        return cause->error;
    }
    manager->pairing.has_copy = has_copy;
    manager->store = survey->store;
    survey->store = NULL;
    if (ruling.verdict == PAIR_REBUILD)
        log_event(
            LOG_EVENT_NOTE, manager->name, NULL,
            "This host's state is missing or outdated, so the mirror is opened from the labels");
    record_opened(manager, metadata);
    if (ruling.verdict == PAIR_REBUILD || survey->record_changed)
        manager_save(manager);
    manager_set_state(manager, MANAGER_MIRRORED);
    return 0;
}

/* Another host has ended the mirror, or its init never reached the label. */
static void go_on_unpaired(struct mirror_manager *manager)
{
    struct mirror_record *record = &manager->record;

    /* An adoption may have served from the second namespace before this label could be told. */
    bool adopting =
        record_has_mirror(record) && record->source == SIDE_LOCAL && own_note(manager).ours;

    if (adopting || (manager->pairing.has_metadata && manager->pairing.metadata.initialising)) {
        record_undo_start(record);
    } else if (record_has_mirror(record)) {
        record->size = record->size == manager->remote_disk.size ? record->size : 0;
        manager_mark_retired(manager);
    }
    manager_save(manager);
    manager_set_state(manager, MANAGER_UNMIRRORED);
    ownership_judge(manager);
}

static void end_accept(struct mirror_manager *manager, const struct cause *cause)
{
    const char *name = manager_side_name(manager, first_side(manager->pairing.chosen));

    manager->pairing.chosen = 0;
    if (manager->state != MANAGER_MIRRORED) {
        call_fail(manager->command, "%s",
                  cause->error ? cause->text : "the labels have changed; try again");
        return;
    }
    log_event(LOG_EVENT_NOTE, manager->name, NULL, "The operator accepted the %s copy", name);
    call_succeed(manager->command, NULL,
                 "%s now serves the %s copy's data; the other copy is overwritten with it, unless "
                 "it turns out to have served alone",
                 manager->name, name);
}

void pairing_follow_survey(struct mirror_manager *manager, struct survey *survey,
                           uint64_t rebuilt_size)
{
    struct cause *problem = &manager->pairing.problem;
    struct pair_ruling ruling;

    *problem = rebuilt_size ? survey->refusal : (struct cause){0};
    if (!rebuilt_size) {
        manager->pairing.has_metadata = survey->store && !survey->past.restored;
        manager->pairing.metadata = survey->metadata;
    }
    if (manager->state != MANAGER_PAIRING) {
        manager->pairing.grace_end = loop_now(manager->control) + AWAY_GRACE;
        loop_timer_set(manager->control, &manager->pairing.timer, manager->pairing.grace_end);
        manager_set_state(manager, MANAGER_PAIRING);
        refresh_pair(manager);
    }
    if (!problem->error && !manager->stopping && pairing_rule(manager, &ruling)) {
        if (ruling.verdict == PAIR_UNPAIRED && own_note(manager).state == LABEL_OWNED)
            go_on_unpaired(manager);
        else if (rebuilt_size ? rebuilt_size == pairing_rebuild_size(manager)
                              : ruling.verdict == PAIR_RESUME)
            open_pair(manager, survey, ruling, problem);
    }
    if (problem->error) {
        manager->pairing.retry_at = loop_now(manager->control) + RETRY_AFTER;
        loop_timer_by(manager->control, &manager->pairing.timer, manager->pairing.retry_at);
    }
    if (manager->pairing.chosen)
        end_accept(manager, problem);
    manager_announce(manager);
}

static void await_ruling(struct mirror_manager *manager)
{
    struct pair_ruling ruling;
    struct offer offer;

    if (!pairing_rule(manager, &ruling) || manager->move.recorded)
        return;
    manager_offer(manager, &offer);
    if (offer.state == OFFER_REFUSED && ruling.verdict != PAIR_TAKEN &&
        (int)ruling.verdict + 1 != manager->pairing.told)
        log_event(LOG_EVENT_VOLUME_FAILED, manager->name, NULL, "The volume is not exported: %s",
                  offer.reason);
    manager->pairing.told = offer.state == OFFER_REFUSED ? (int)ruling.verdict + 1 : 0;
    if (ruling.verdict == PAIR_MOVED) {
        manager->move.recorded = true;
        manager_announce(manager);
    } else if (loop_now(manager->control) < manager->pairing.retry_at) {
        loop_timer_by(manager->control, &manager->pairing.timer, manager->pairing.retry_at);
    } else if (ruling.verdict == PAIR_RESUME || ruling.verdict == PAIR_REBUILD ||
               (ruling.verdict == PAIR_UNPAIRED && own_note(manager).state == LABEL_OWNED)) {
        manager_look(manager);
    }
}

static void attach_copy(struct mirror_manager *manager)
{
    struct cause cause;

    if (!copy_is_ready(manager) ||
        mirror_attach_local(manager->volume, manager->views[SIDE_LOCAL].copy,
                            OUTSIDE_WRITES_UNKNOWN, &cause) < 0)
        return;
    manager->pairing.has_copy = true;
    log_event(LOG_EVENT_NOTE, manager->name, NULL, "The %s copy is back", manager->pair.name);
    manager_announce(manager);
}

void manager_see_storage(struct mirror_manager *manager, const struct storage_view views[SIDES])
{
    memcpy(manager->views, views, sizeof(manager->views));
    refresh_pair(manager);
    if (manager->stopping)
        return;
    if (manager_has_pair(manager)) {
        if (!manager->pairing.has_copy)
            attach_copy(manager);
        manager->disk_problem =
            manager->pairing.misfit.error ? manager->pairing.misfit : views[SIDE_LOCAL].problem;
        if (!manager->disk_problem.error)
            manager->disk_problem.text[0] = '\0';
        move_continue(manager);
    } else if (manager->activity != ACTIVITY_NONE) {
        return;
    } else if (manager->state == MANAGER_PAIRING) {
        await_ruling(manager);
    } else if (manager->state == MANAGER_UNMIRRORED && pairing_is_due(manager)) {
        manager_look(manager); /* one that is refused looks again by itself */
    }
}

static void on_timer(struct timer *timer)
{
    manager_announce(container_of(timer, struct mirror_manager, pairing.timer));
}

void pairing_init(struct mirror_manager *manager)
{
    timer_init(&manager->pairing.timer, on_timer);
}
