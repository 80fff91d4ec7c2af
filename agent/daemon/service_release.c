/* The steps of a stop that decide whether the volume is released to other hosts, and do it. */
#include <errno.h>

#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* Within the daemon's own limit for a stop. */
#define FAREWELL_AT_EXIT (15 * SEC)

static bool keeps_device(const struct service *service)
{
    return service->has_device || service->rebinding ||
           (service->fate != DEVICE_REMOVE && service->fate != DEVICE_FORCE_OUT);
}

/* Returns whether the namespace has all of the volume's data; if not, says why. */
static bool may_release(struct service *service, const struct label_status *status)
{
    const struct bound_label *known = &service->binding.label;
    struct cause *why = &service->kept;

    if (status->state == LABEL_UNCLAIMED && status->record.kind == LABEL_KIND_OWNED)
        cause_set(why, -EBUSY, "it was not stopped cleanly; attach it, and detach it again");
    else if (status->state == LABEL_CLAIMING)
        cause_set(why, -EBUSY, "it was being claimed; attach it, and detach it again");
    else if (status->state == LABEL_UNKNOWN && known->offset && !known->released)
        cause_set(why, -EBUSY, "its label could not be reached");
    else if (status->state >= LABEL_DAMAGED && status->state != LABEL_LOST)
        cause_set(why, -EBUSY, "its label is unreadable");
    else if (status->state == LABEL_OWNED || status->reservation == RESERVATION_OURS)
        manager_check_release(service->manager, why);
    return why->error == 0;
}

static void on_release_noted(struct service *service, const struct cause *cause)
{
    struct mirror_status mirror;

    /* The next start could otherwise serve the mirror beside another owner. */
    if (cause && mirror_status(service->volume, &mirror)) {
        service->farewell = LABEL_DRAIN;
        service->kept = *cause;
    }
}

void service_plan_farewell(struct service *service)
{
    struct label_status status;

    if (!service->label || !service->manager || keeps_device(service))
        return;
    service_label_state(service, &status);
    service->farewell = may_release(service, &status) ? LABEL_RELEASE : LABEL_DRAIN;
    if (service->farewell == LABEL_RELEASE && status.state == LABEL_OWNED) {
        service_follow_label(service, &status);
        service->binding.label.released = true;
        service_offload(service, service_save_binding, on_release_noted);
    }
}

static void on_label_stopped(void *context, const struct cause *cause)
{
    struct service *service = context;
    struct label_status status;

    if (cause && !service->kept.error)
        service->kept = *cause;
    if (service_label_state(service, &status) == LABEL_LOST)
        service->kept.error = 0;
    if (service->kept.error)
        log_event(LOG_EVENT_NOTE, service->config.name, NULL, "The volume is not released: %s.",
                  service->kept.text);
    else if (service->farewell == LABEL_RELEASE && status.state == LABEL_OWNED)
        log_event(LOG_EVENT_NOTE, service->config.name, NULL, "Released the volume.");
    /* Unless the release was sent, in which case it may yet land. */
    if (status.state == LABEL_OWNED && status.record.kind == LABEL_KIND_OWNED &&
        service->binding.label.released) {
        service->binding.label.released = false;
        service->binding_unsaved = true;
    }
    service_step_done(service);
}

void service_stop_label(struct service *service)
{
    struct remote_status remote;
    uint64_t timeout;

    if (!service->label)
        return;
    remote_status(service->remote, &remote);
    /* Long enough for a path that has only just died, and its fences. */
    timeout = label_takeover_time(label_lease_for(service->config.storage.remote.keep_alive),
                                  remote.hold);
    service->pending++;
    label_stop(service->label, service->farewell,
               service->stop_done ? timeout : min_u64(timeout, FAREWELL_AT_EXIT), on_label_stopped,
               service);
}
