/*
 * This host's own kernel may attach a volume's namespace too, as autoconnect does. Writes through
 * its device would bypass the mirror and the fence, so each such device is reported and claimed for
 * as long as the volume is bound and not detached. Control loop.
 */
#pragma once

#include <json-c/json.h>

#include "agent/daemon/service.h"

struct kernel_guard {
    struct site *site;
    const char *sysfs;
    const char *dev;
    struct link devices;
    struct timer look;
    bool looking;
    bool look_again;
    bool stopped;

    struct udev *udev;
    struct udev_monitor *uevents;
    struct watch uevents_watch;
};

/* `sysfs` and `dev` are "/sys" and "/dev", except in tests. */
void kernel_guard_start(struct kernel_guard *guard, struct site *site, const char *sysfs,
                        const char *dev);
/* Lets go of every device. The jobs that this leaves need not be waited for. */
void kernel_guard_stop(struct kernel_guard *guard);
/* The volumes or the kernel's devices may have changed. */
void kernel_guard_update(struct kernel_guard *guard);

/* The "kernel_devices" of a volume's status. */
json_object *kernel_guard_status(const struct kernel_guard *guard, const struct storage *storage);
