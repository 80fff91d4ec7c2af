/*
 * `grow`. Each step leaves a volume that is whole at the old size or the new: the labels make room,
 * the mirror and the record take the size, the labels say it, and only then does the device.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/block/store_file.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

#define LABEL_POLL (10 * MSEC)
#define LABEL_TIMEOUT (30 * SEC)

struct grow {
    struct mirror_manager *manager;
    struct call *call;
    unsigned next_step;
    unsigned pending;
    uint64_t before;
    uint64_t size;
    bool in_part; /* the size may be on record */
    uint64_t deadline;
    struct timer timer;
    struct job job;
    struct cause cause;
    struct disk *disk; /* these three are the job's */
    struct store *store;
    char store_path[PATH_MAX];
};

/* NULL for a copy that is no namespace. */
static struct label *label_of(const struct mirror_manager *manager, enum side side)
{
    if (side == SIDE_REMOTE)
        return manager->label;
    return manager->pairing.has_copy ? manager->pair.labels[side] : NULL;
}

/* 0 if that is not known now. */
static uint64_t room_on(const struct mirror_manager *manager, enum side side)
{
    const struct storage_view *view = &manager->views[side];
    struct label_status label = {.state = LABEL_ABSENT};

    if (side == SIDE_LOCAL && !manager->pairing.has_copy)
        return manager->disk ? disk_info(manager->disk)->size : 0;
    if (label_of(manager, side))
        label_status(label_of(manager, side), &label);
    if (view->away || view->disk.read_only)
        return 0;
    if (label.state == LABEL_OWNED)
        return max_u64(label.offset, label_place_in(view->size).offset);
    return label.state == LABEL_ABSENT ? view->size : 0;
}

static enum side tightest_side(const struct mirror_manager *manager)
{
    bool mirrored = manager->state == MANAGER_MIRRORED;

    return mirrored && room_on(manager, SIDE_LOCAL) < room_on(manager, SIDE_REMOTE) ? SIDE_LOCAL
                                                                                    : SIDE_REMOTE;
}

uint64_t manager_capacity(const struct mirror_manager *manager)
{
    uint64_t size = min_u64(room_on(manager, tightest_side(manager)), VOLUME_SIZE_MOST);
    struct offer offer;

    manager_offer(manager, &offer);
    if (offer.state != OFFER_READY)
        return 0;
    size -= size % offer.block_size;
    return size > offer.size ? size : 0;
}

static void finish(struct grow *grow)
{
    struct mirror_manager *manager = grow->manager;

    free(grow);
    manager_end(manager);
}

static void succeed(struct grow *grow, bool online, const char *text)
{
    json_object *fields = json_object_new_object();

    field_add_number(fields, "size", grow->size);
    field_add_number(fields, "previous_size", grow->before);
    field_add_flag(fields, "online", online);
    call_succeed(grow->call, fields, "%s", text);
    finish(grow);
}

static void take_step(struct grow *grow);

static void step_done(void *context, const struct cause *cause)
{
    struct grow *grow = context;

    if (cause && !grow->cause.error)
        grow->cause = *cause;
    if (--grow->pending == 0)
        take_step(grow);
}

static void job_done(struct task *task)
{
    step_done(container_of(task, struct grow, job.done), NULL);
}

static void refresh_work(struct job *job)
{
    struct grow *grow = container_of(job, struct grow, job);

    if (grow->disk)
        grow->cause.error = disk_refresh(grow->disk, &grow->cause);
}

static void refresh_disk(struct grow *grow)
{
    grow->disk = grow->manager->disk;
    loop_offload(grow->manager->control, &grow->job, refresh_work, job_done);
}

static void choose_size(struct grow *grow)
{
    struct mirror_manager *manager = grow->manager;
    enum side side = tightest_side(manager);
    struct offer offer;

    manager_offer(manager, &offer);
    grow->before = offer.size;
    grow->size = max_u64(offer.size, manager_capacity(manager));
    if (offer.state != OFFER_READY)
        cause_set(&grow->cause, -EBUSY, "%s", offer.reason);
    else if (!room_on(manager, side))
        cause_set(&grow->cause, -ENODEV,
                  "the %s copy cannot be written now, and every copy must grow; "
                  "see `nvpathctl status`",
                  manager_side_name(manager, side));
    if (grow->cause.error || !call_flag(grow->call, "dry_run"))
        step_done(grow, NULL);
    else
        succeed(grow, true,
                phrase("%s would have %" PRIu64
                       " bytes (%s), as much as the %s copy holds, and has %" PRIu64
                       ".%s Nothing was changed",
                       manager->name, grow->size, size_phrase(grow->size).text,
                       manager_side_name(manager, side), grow->before,
                       manager->state == MANAGER_MIRRORED && grow->size > grow->before
                           ? " Whatever lies between the two would be zeroed on both copies."
                           : "")
                    .text);
}

static void make_room(struct grow *grow)
{
    for (enum side side = 0; side < SIDES; side++) {
        struct label *label = label_of(grow->manager, side);
        struct label_status status = {0};

        if (label)
            label_status(label, &status);
        if (status.busy) {
            cause_set(&grow->cause, -EBUSY,
                      "a label is being read or written; try again in a moment");
        } else if (status.state == LABEL_OWNED && status.room < grow->size) {
            grow->pending++;
            label_make_room(label, step_done, grow);
        }
    }
    step_done(grow, NULL);
}

static void check_room(struct grow *grow)
{
    for (enum side side = 0; side < SIDES; side++) {
        struct label_status status = {0};

        if (label_of(grow->manager, side))
            label_status(label_of(grow->manager, side), &status);
        if (status.offset && (status.state != LABEL_OWNED || status.room < grow->size))
            cause_set(&grow->cause, -EAGAIN, "the namespace has changed meanwhile; try again");
    }
    step_done(grow, NULL);
}

static void extend_work(struct job *job)
{
    struct grow *grow = container_of(job, struct grow, job);

    if (grow->store)
        grow->cause.error = store_file_extend(grow->store, grow->store_path,
                                              metadata_size(grow->size), &grow->cause);
}

static void extend_store(struct grow *grow)
{
    struct mirror_manager *manager = grow->manager;

    grow->store = grow->size > grow->before ? manager->store : NULL;
    (void)snprintf(grow->store_path, sizeof(grow->store_path), "%s",
                   site_metadata_path(&manager->site, manager->record.metadata));
    loop_offload(manager->control, &grow->job, extend_work, job_done);
}

/* At once: a resync may go on to write the new blocks, and a journal to name them. */
static void mirror_grown(void *context, const struct cause *cause)
{
    struct grow *grow = context;
    struct mirror_status status;

    if (mirror_status(grow->manager->volume, &status) && status.size == grow->size) {
        grow->in_part = true;
        grow->manager->record.size = grow->size;
        manager_save(grow->manager);
        ownership_tell_label(grow->manager);
    }
    step_done(grow, cause);
}

static void grow_mirror(struct grow *grow)
{
    struct volume *volume = grow->manager->volume;
    struct mirror_status status;

    if (mirror_status(volume, &status) && (status.size != grow->size || !status.recorded)) {
        if (status.size >= grow->size)
            grow->cause =
                (struct cause){-EAGAIN, "the mirror's metadata is not written yet; try again"};
        else if (mirror_grow(volume, grow->size, mirror_grown, grow, &grow->cause) == 0)
            return;
    }
    step_done(grow, NULL);
}

static void record_size(struct grow *grow)
{
    struct mirror_manager *manager = grow->manager;
    struct mirror_record record = manager->record;

    grow->in_part = true;
    /* A volume that never had a mirror goes by its storage. */
    if (!record.size || record.size == grow->size) {
        step_done(grow, NULL);
        return;
    }
    record.size = grow->size;
    saver_save_json(manager->saver, record_to_json(&record), RECORD_VERSION, step_done, grow);
}

static bool labels_have_size(const struct grow *grow)
{
    for (enum side side = 0; side < SIDES; side++) {
        const struct label *label = label_of(grow->manager, side);
        struct label_note note = label ? label_note(label) : (struct label_note){0};

        if (note.data_size && (note.data_size != grow->size || !note.recorded))
            return false;
    }
    return true;
}

static void await_labels(struct timer *timer)
{
    struct grow *grow = container_of(timer, struct grow, timer);
    uint64_t now = loop_now(grow->manager->control);

    if (labels_have_size(grow) || grow->manager->stopping)
        step_done(grow, NULL);
    else if (now >= grow->deadline)
        step_done(grow, &(struct cause){-ETIMEDOUT, "a label cannot be written; try again"});
    else
        loop_timer_set(grow->manager->control, timer, now + LABEL_POLL);
}

static void tell_labels(struct grow *grow)
{
    struct mirror_manager *manager = grow->manager;

    if (manager->record.size && manager->record.size != grow->size) {
        manager->record.size = grow->size;
        manager_save(manager); /* in case an older one was queued meanwhile */
    }
    manager->remote_disk.size = max_u64(manager->remote_disk.size, grow->size);
    for (enum side side = 0; side < SIDES; side++)
        if (label_of(manager, side))
            label_set_data_size(label_of(manager, side), grow->size);
    grow->deadline = loop_now(manager->control) + LABEL_TIMEOUT;
    timer_init(&grow->timer, await_labels);
    await_labels(&grow->timer);
}

static void device_grown(void *context, const struct cause *cause)
{
    struct grow *grow = context;
    struct mirror_manager *manager = grow->manager;
    struct phrase has = phrase("%s has %" PRIu64 " bytes (%s)", manager->name, grow->size,
                               size_phrase(grow->size).text);

    if (grow->size > grow->before)
        log_event(LOG_EVENT_NOTE, manager->name, NULL, "The volume has grown to %" PRIu64 " bytes",
                  grow->size);
    if (cause && cause->error != -EOPNOTSUPP)
        step_done(grow, cause);
    else if (cause)
        succeed(
            grow, false,
            phrase("%.200s, and its device gets them at the next attach: resizing one in use needs "
                   "Linux 6.16 and a device made by this nvpathd. Unmount it, and run `nvpathctl "
                   "detach %s` and `nvpathctl attach %s`",
                   has.text, manager->name, manager->name)
                .text);
    else if (grow->size > grow->before)
        succeed(grow, true,
                phrase("%.200s. Now grow the filesystem or whatever else is on it", has.text).text);
    else
        succeed(grow, true,
                phrase("%.200s, which is all that the %s copy holds; grow that first", has.text,
                       manager_side_name(manager, tightest_side(manager)))
                    .text);
}

static void grow_device(struct grow *grow)
{
    grow->manager->grow_device(grow->manager->context, grow->size, device_grown, grow);
}

/* Each ends in step_done(), possibly at once, or else finishes the command. */
static void take_step(struct grow *grow)
{
    static void (*const steps[])(struct grow *) = {
        refresh_disk, choose_size, extend_store, make_room,   check_room,
        grow_mirror,  record_size, tell_labels,  grow_device,
    };

    if (grow->manager->stopping)
        cause_set(&grow->cause, -ESHUTDOWN, "the volume is stopping");
    if (grow->cause.error) {
        call_fail(grow->call, "%s has %s: %s", grow->manager->name,
                  grow->in_part ? "grown only in part, so run `grow` again" : "not grown",
                  grow->cause.text);
        finish(grow);
        return;
    }
    grow->pending = 1;
    steps[grow->next_step++](grow);
}

void manager_call_grow(struct mirror_manager *manager, struct call *call)
{
    struct grow *grow;

    if (!manager_admit(manager, call, manager_call_grow) || !ownership_allows(manager, call))
        return;
    grow = calloc(1, sizeof(*grow));
    if (!grow) {
        call_fail(call, "out of memory");
        return;
    }
    grow->manager = manager;
    grow->call = call;
    manager_begin(manager, ACTIVITY_COMMAND);
    take_step(grow);
}
