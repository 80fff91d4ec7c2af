#include "agent/config/preflight.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/block/ublk_driver.h"
#include "agent/block/ublk_recovery.h"
#include "agent/runtime/log.h"
#include "agent/state/binding.h"
#include "agent/ublk/export.h"

/* Below the size of a status or a saved file. */
#define OWN_PAGES_FROM (32 * KIB)

/* Returns the limit that then holds. */
static rlim_t raise_limit(__rlimit_resource_t resource)
{
    struct rlimit limit;
    rlim_t before;

    if (getrlimit(resource, &limit) < 0)
        return RLIM_INFINITY;
    before = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(resource, &limit) == 0 ? limit.rlim_cur : before;
}

static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, data) == 0 &&
           (data[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

static bool any_rdma(const struct path_config *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (paths[i].endpoint.transport == TRANSPORT_RDMA)
            return true;
    }
    return false;
}

/* Takes NULL. */
static bool uses_rdma(const struct storage_config *storage)
{
    return storage && (any_rdma(storage->paths, storage->path_count) ||
                       any_rdma(storage->discover, storage->discover_count));
}

uint64_t preflight_locked_memory(const struct config *config)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < config->volume_count; i++) {
        const struct volume_config *volume = &config->volumes[i];
        struct buffer_plan plan =
            buffer_plan_for(volume->queue_depth, (uint32_t)volume->max_io_size);

        if (uses_rdma(&volume->storage) || uses_rdma(volume_mirror_copy(volume)))
            bytes += buffer_arena_size(&plan, config->agent.workers);
    }
    return bytes;
}

void preflight_lock_memory(void)
{
    /* Under a limit, locking future memory would make allocations fail. */
    bool allowed = raise_limit(RLIMIT_MEMLOCK) == RLIM_INFINITY || may_lock_any_amount();

    /* A locked heap keeps every page that it has touched, and large blocks would spread over it. */
    mallopt(M_MMAP_THRESHOLD, OWN_PAGES_FROM);
    /* The code is read in now; stacks and heaps are locked as far as they come to be used. */
    if (!allowed || mlockall(MCL_CURRENT) < 0 || mlockall(MCL_FUTURE | MCL_ONFAULT) < 0)
        log_event(LOG_EVENT_NOTE, NULL, NULL,
                  "nvpathd cannot lock its memory, so I/O may stall when the host runs short. Set "
                  "LimitMEMLOCK=infinity in the unit, or grant CAP_IPC_LOCK.");
}

void preflight_raise_limits(void)
{
    (void)raise_limit(RLIMIT_NOFILE);
    (void)raise_limit(RLIMIT_MEMLOCK);
}

int preflight_check(const struct config *config, struct cause *cause)
{
    uint64_t allowed = raise_limit(RLIMIT_MEMLOCK);
    uint64_t needed = preflight_locked_memory(config);

    preflight_raise_limits();
    if (allowed >= needed || may_lock_any_amount())
        return driver_check(cause);
    return cause_set(cause, -ENOMEM,
                     "RDMA needs at least %" PRIu64 " MiB of locked memory, but the memlock limit "
                     "is %" PRIu64 " KiB. Set LimitMEMLOCK=infinity in the unit, run 'ulimit -l "
                     "unlimited', or grant CAP_IPC_LOCK.",
                     (needed + MIB - 1) / MIB, allowed / KIB);
}

void preflight_warn_of_kernel(void)
{
    struct utsname system = {0};
    enum recovery recovery;
    uint64_t features;

    uname(&system);
    recovery = recovery_of_kernel(system.release, driver_get_features(&features) ? 0 : features);
    if (recovery != RECOVERY_SOUND)
        log_event(recovery == RECOVERY_UNSOUND ? LOG_EVENT_PROBLEM : LOG_EVENT_NOTE, NULL, NULL,
                  "Kernel %s %s ublk fixes, without which it can crash or leave a device stuck if "
                  "nvpathd ends under load. Boot " MINIMUM_KERNEL ".",
                  system.release, recovery == RECOVERY_UNSOUND ? "lacks" : "may lack");
}

/* The binding that the volume starts from, wherever it has moved to. */
static int find_binding(const struct config *config, const struct storage_config *storage,
                        const char *state_dir, struct binding *ret_binding, struct cause *cause)
{
    struct binding address;

    binding_set_address(&address, storage->nqn, storage->nsid, storage->device);
    for (size_t moves = 0; moves <= config->copy_count; moves++) {
        int error =
            binding_find_by_address(state_dir, address.nqn, address.nsid, ret_binding, cause);

        if (error < 0 || !*ret_binding->moved_nqn)
            return error;
        binding_set_address(&address, ret_binding->moved_nqn, ret_binding->moved_nsid, NULL);
    }
    return -ELOOP;
}

static bool has_more_queues(const struct ublksrv_ctrl_dev_info *info, uint64_t than)
{
    return info->nr_hw_queues > than;
}

unsigned preflight_workers(const struct config *config, const char *state_dir)
{
    unsigned workers = config->agent.workers;
    struct ublksrv_ctrl_dev_info any;
    struct cause ignored;

    /* Nothing has started yet, and each volume's search reads every binding and every device. */
    if (driver_search(has_more_queues, workers, &any, &ignored) == -ENOENT)
        return workers;
    for (size_t i = 0; i < config->volume_count; i++) {
        const struct volume_config *volume = &config->volumes[i];
        struct export_info device;
        struct binding binding;
        struct cause cause; /* the volume reports its own trouble when it starts */

        if (find_binding(config, &volume->storage, state_dir, &binding, &cause) < 0 ||
            export_find(binding_device_key(&binding), &device, &cause) < 0 ||
            device.queues <= workers || device.queues > WORKERS_MAX)
            continue;
        workers = device.queues;
        log_event(LOG_EVENT_NOTE, volume->name, NULL,
                  "Its device has %u queues, so nvpathd runs that many workers.", workers);
    }
    return workers;
}
