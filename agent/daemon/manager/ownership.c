/*
 * What the mirror and the label mean for each other. The label's note of the mirror is first held
 * against the state, and only replaced once whatever follows from it is on record.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

#define RECORD_POLL (20 * MSEC)

static bool is_owned(const struct mirror_manager *manager, struct label_status *ret_label)
{
    manager_label(manager, ret_label);
    return ret_label->state == LABEL_OWNED;
}

static bool engine_has_mirror(const struct mirror_manager *manager)
{
    struct mirror_status status;

    return mirror_status(manager->volume, &status);
}

static bool engine_has_pair(const struct mirror_manager *manager)
{
    return manager->pairing.has_copy || manager_has_pair(manager);
}

/* Judging */

/* Another host has replaced the data, or has grown the volume beyond what a mirror here holds. */
static bool was_resized(const struct label_status *label, uint64_t size)
{
    return label->state == LABEL_OWNED && !label->mirror_is_ours && size &&
           size != label->record.data_size;
}

static int check_size(const struct label_status *label, uint64_t size, struct cause *cause)
{
    if (label_state_serves(label->state) && label->record.kind && size > label->offset)
        return cause_set(cause, -EOVERFLOW,
                         "the volume has %" PRIu64 " bytes on record here, but the namespace has "
                         "since got a label at byte %" PRIu64,
                         size, label->offset);
    if (was_resized(label, size))
        return cause_set(cause, -ESTALE,
                         "the volume has %" PRIu64 " bytes on record here, but another host has "
                         "since given it %" PRIu64,
                         size, label->record.data_size);
    return 0;
}

static int check_unpaired(const struct mirror_manager *manager, const struct label_status *label,
                          struct cause *cause)
{
    const struct label_mirror *note = &label->record.mirror;
    char where[2 * LABEL_WHERE_SIZE];

    if (!label_role_is_paired(note->role) || !label_state_serves(label->state) ||
        pairing_was_ended_here(manager) || manager->owner.overruled)
        return 0;
    if (record_has_mirror(&manager->record))
        return cause_set(cause, -EXDEV,
                         "another host has given the volume a second namespace, so the mirror on "
                         "%.200s is outdated; "
                         "`nvpathctl mirror accept %s remote` ends that",
                         manager->record.disk, manager->name);
    return cause_set(
        cause, -EXDEV,
        "the namespace is %s copy of a volume that is also on %.140s. Name that with "
        "`mirror = copy:NAME`, or as the volume's own if it has moved there. To use this "
        "one alone, see `nvpathctl mirror accept %s remote`",
        note->role == LABEL_ROLE_STALE   ? "the STALE"
        : note->role == LABEL_ROLE_ALONE ? "the newer"
                                         : "one",
        text_printable(where, sizeof(where), note->where), manager->name);
}

/* Without a mirror, this host has nothing that another's `grow` could have left too small. */
static void follow_growth(struct mirror_manager *manager, const struct label_status *label)
{
    struct mirror_record *record = &manager->record;

    if (record_has_mirror(record) || !was_resized(label, record->size) ||
        label->record.data_size < record->size || label->record.data_size % record->block_size)
        return;
    record->size = label->record.data_size;
    manager_save(manager);
}

/* The claim of a label that was not released sets `remote_stale` too. */
static int check_none_is_lost(const struct mirror_manager *manager,
                              const struct label_status *label, struct cause *cause)
{
    const struct label_mirror *note = &label->record.mirror;

    if (check_unpaired(manager, label, cause) < 0)
        return cause->error;
    if (label->state != LABEL_OWNED || !label->mirror_is_ours || !note->present ||
        !(note->remote_stale || manager->owner.left_remote_stale) ||
        note->generation <= manager->record.generation)
        return 0;
    return cause_set(cause, -ESTALE,
                     "the saved state knows of no mirror, but by the label this host has one that "
                     "may be newer than the remote, so %s was lost or restored from a backup",
                     manager->site.record);
}

static bool metadata_is_behind(const struct mirror_manager *manager,
                               const struct label_status *label)
{
    const struct label_mirror *note = &label->record.mirror;

    if (label->state != LABEL_OWNED || !label->mirror_is_ours || !manager->owner.resumed)
        return false;
    /* A volume that has served without its mirror had no sequence to go by. */
    return note->generation > manager->owner.sequence ||
           (!note->present && note->generation && !manager->owner.initialising);
}

int ownership_check_survey(struct mirror_manager *manager, struct survey *survey,
                           struct cause *cause)
{
    struct label_status label;

    manager_label(manager, &label);
    manager->owner.judged = manager->owner.told = false;
    manager->owner.resumed = survey->store != NULL;
    manager->owner.sequence = survey->metadata.sequence;
    manager->owner.initialising = survey->metadata.initialising;
    manager->owner.left_remote_stale = survey->left_remote_stale;
    survey->past.restored |= metadata_is_behind(manager, &label);
    follow_growth(manager, &label);
    if (check_size(&label, manager->record.size, cause) < 0 ||
        check_unpaired(manager, &label, cause) < 0)
        return cause->error;
    return survey->store ? 0 : check_none_is_lost(manager, &label, cause);
}

static void fail_requests(struct mirror_manager *manager)
{
    manager->owner.failing = true;
    volume_fail_requests(manager->volume);
}

static void judge_mirror(struct mirror_manager *manager, const struct label_status *label,
                         uint64_t size)
{
    struct cause cause;

    if (check_size(label, size, &cause) < 0 || check_unpaired(manager, label, &cause) < 0) {
        log_event(LOG_EVENT_VOLUME_FAILED, manager->name, NULL,
                  "I/O fails: %s. Detach the volume, and see `nvpathctl mirror accept`",
                  cause.text);
        mirror_note_conflict(manager->volume, CONFLICT_TAKEN);
        fail_requests(manager);
    } else if (metadata_is_behind(manager, label)) {
        mirror_note_restored(manager->volume);
    } else if (label->state == LABEL_OWNED && !label->mirror_is_ours &&
               mirror_note_superseded(manager->volume)) {
        log_event(LOG_EVENT_NOTE, manager->name, NULL,
                  "Another host has had the volume, so the local copy is outdated and is copied "
                  "anew");
    }
}

static void judge_lack_of_mirror(struct mirror_manager *manager, const struct label_status *label)
{
    struct cause cause;

    follow_growth(manager, label);
    if (check_size(label, manager->record.size, &cause) == 0 &&
        check_none_is_lost(manager, label, &cause) == 0)
        return;
    if (manager_device_use(manager) != DEVICE_ABSENT)
        fail_requests(manager);
    manager_refuse(manager, &cause);
}

static void note_disowned(const struct mirror_manager *manager)
{
    struct label_status label;

    manager_label(manager, &label);
    mirror_note_conflict(manager->volume, label.offset ? CONFLICT_TAKEN : CONFLICT_RESERVED);
}

void ownership_judge(struct mirror_manager *manager)
{
    struct mirror_status mirror;
    struct label_status label;

    manager_label(manager, &label);
    if (manager->owner.disowned)
        note_disowned(manager);
    if (manager->owner.judged || !label_state_serves(label.state) || !label.record.kind)
        return;
    if (engine_has_pair(manager) || manager->state == MANAGER_PAIRING) {
        ownership_tell_label(manager);
        return;
    }
    /* No device has served from the remote alone, so the labels can still be asked. */
    if (label_role_is_paired(label.record.mirror.role) && mirror_copy_name(manager->site.disk) &&
        !pairing_was_ended_here(manager) && !manager->owner.overruled &&
        !engine_has_mirror(manager) &&
        (manager_device_use(manager) == DEVICE_ABSENT || !manager->record.exported))
        return;
    if (mirror_status(manager->volume, &mirror))
        judge_mirror(manager, &label, mirror.size);
    else if (manager->state == MANAGER_UNMIRRORED)
        judge_lack_of_mirror(manager, &label);
    if (manager->owner.failing ||
        (manager->state != MANAGER_UNMIRRORED && !engine_has_mirror(manager)))
        return;
    /* The newest data may be on the disk that `mirror =` names, and no copy has been chosen. */
    if (manager_waits_for_init(manager) && label.record.mirror.present &&
        label.record.mirror.remote_stale)
        return;
    /* Not sooner, or a record could pass the label's generation without the consequences. */
    volume_pass_generation(manager->volume, label.record.mirror.generation);
    manager->owner.judged = true;
    manager->owner.resumed = false;
    ownership_tell_label(manager);
}

uint64_t ownership_overrule(struct mirror_manager *manager)
{
    struct label_status label;
    uint64_t generation = max_u64(manager->record.generation, volume_generation(manager->volume));

    if (is_owned(manager, &label)) {
        generation = max_u64(generation, label.record.mirror.generation);
        manager->owner.judged = !label_role_is_paired(label.record.mirror.role) ||
                                !mirror_copy_name(manager->site.disk);
    } else if (label.offset) {
        /* The label cannot be read now, and this choice is later than whatever it says. */
        generation = max_u64(generation, wall_clock() / USEC);
    }
    manager->owner.resumed = false;
    /* With its copy configured, a pair goes on, and only an outdated mirror of this host's ends. */
    manager->owner.overruled = !mirror_copy_name(manager->site.disk) || manager->pairing.wants_copy;
    manager->owner.left_remote_stale = false;
    volume_pass_generation(manager->volume, generation);
    return generation + 1;
}

void manager_label_settled(struct mirror_manager *manager, uint64_t data_size)
{
    if (data_size && manager->state != MANAGER_UNBOUND)
        manager->remote_disk.size = data_size;
    manager->owner.judged = manager->owner.told = manager->owner.disowned = false;
    if (!manager->stopping)
        ownership_judge(manager);
    manager_announce(manager);
}

void manager_note_disowned(struct mirror_manager *manager)
{
    struct label_status label;

    manager_label(manager, &label);
    manager->owner.disowned = true;
    note_disowned(manager);
    /* The local copy would go on answering reads, with data that the new owner changes. */
    if (label.offset && engine_has_mirror(manager) && manager_device_use(manager) != DEVICE_ABSENT)
        volume_fail_requests(manager->volume);
}

bool ownership_allows(const struct mirror_manager *manager, struct call *call)
{
    if (manager->owner.disowned)
        call_fail(call, "another host has taken %s; `nvpathctl status %s` says how to get it back",
                  manager->name, manager->name);
    else if (manager->owner.failing)
        call_fail(call,
                  "the label has shown that %s was started from outdated state. Run `nvpathctl "
                  "detach %s --force`, and try again",
                  manager->name, manager->name);
    else
        return true;
    return false;
}

/* Telling */

/* The labels of a pair tell the next host which copy is stale. */
static int check_mirror(const struct mirror_status *status, bool paired, struct cause *cause)
{
    if (status->conflict)
        return cause_set(cause, -ESTALE, "its copies are in conflict, and none has been accepted");
    if (status->rolled_back && !paired)
        return cause_set(cause, -ESTALE, "it is rolled back, so the namespace is stale");
    if (!(status->complete & SIDE_BIT(SIDE_REMOTE)) && !paired)
        return cause_set(cause, -ESTALE, "the namespace has not caught up with the mirror");
    if (status->changed || status->differs)
        return cause_set(cause, -ESTALE, "its copies differ, and none has been chosen");
    if (status->restored)
        return cause_set(cause, -ESTALE, "its metadata was restored, and may be out of date");
    return 0;
}

void ownership_tell_label(struct mirror_manager *manager)
{
    const struct mirror_record *record = &manager->record;
    struct label_mirror note = {0};
    struct mirror_status mirror;
    struct label_status label;
    struct cause stale;

    if (manager_has_pair(manager) && !manager->move.recorded)
        pairing_tell_sizes(manager);
    if (engine_has_pair(manager) || !manager->owner.judged || !is_owned(manager, &label))
        return;
    note.present = mirror_status(manager->volume, &mirror);
    /* Otherwise a command is between two of its steps, or the volume is refused. */
    if (manager->state != (note.present ? MANAGER_MIRRORED : MANAGER_UNMIRRORED))
        return;
    if (note.present && !mirror.recorded && !manager->owner.told) {
        if (!manager->stopping)
            loop_timer_by(manager->control, &manager->owner.timer,
                          loop_now(manager->control) + RECORD_POLL);
        return;
    }
    note.generation = max_u64(label.record.mirror.generation, volume_generation(manager->volume));
    if (note.present) {
        note.remote_stale = check_mirror(&mirror, false, &stale) < 0;
        snprintf(note.where, sizeof(note.where), "%.*s", LABEL_WHERE_SIZE - 1, record->disk);
    } else {
        note.generation = max_u64(note.generation, record->generation);
        /* A host with the configuration from before the move goes by this. */
        if (label.record.mirror.role == LABEL_ROLE_MOVED_HERE) {
            note.role = LABEL_ROLE_MOVED_HERE;
            note.peer = label.record.mirror.peer;
        }
    }
    /* It comes from a file, and must not leave the label unreadable. */
    note.generation = min_u64(note.generation, LABEL_COUNT_MOST - 1);
    manager->owner.told = true;
    if (record->size && record->size <= label.room) {
        manager->remote_disk.size = record->size;
        label_set_data_size(manager->label, record->size);
    }
    label_set_mirror(manager->label, &note);
}

static void on_timer(struct timer *timer)
{
    ownership_tell_label(container_of(timer, struct mirror_manager, owner.timer));
}

void ownership_init(struct mirror_manager *manager)
{
    timer_init(&manager->owner.timer, on_timer);
}

/* Letting go */

int manager_check_remote(const struct mirror_manager *manager, struct cause *cause)
{
    struct mirror_status mirror;
    struct label_status label;

    if (manager->state == MANAGER_REFUSED && manager->refusal.error != -EXDEV)
        return cause_set(cause, -ESTALE, "nothing says which copy is complete");
    if (manager->activity == ACTIVITY_ADOPTING)
        return cause_set(cause, -ESTALE, "the namespace is about to be overwritten by the mirror");
    if (mirror_status(manager->volume, &mirror))
        return check_mirror(&mirror, engine_has_pair(manager), cause);
    if (is_owned(manager, &label) && label.record.mirror.present && !label.record.mirror.role &&
        !manager->owner.judged)
        return cause_set(cause, -ESTALE,
                         "its label names a mirror that this host has not accounted for");
    if (manager->state == MANAGER_SURVEYING && *manager->site.disk)
        return cause_set(cause, -ESTALE, "its mirror's state has not been read yet");
    return 0;
}

int manager_check_release(struct mirror_manager *manager, struct cause *cause)
{
    struct mirror_status mirror;

    ownership_tell_label(manager);
    if (manager_check_remote(manager, cause) < 0)
        return cause->error;
    if (mirror_status(manager->volume, &mirror) && !mirror.closed)
        return cause_set(cause, -ESTALE,
                         "its mirror was not stopped cleanly; attach it, and detach it again");
    return 0;
}
