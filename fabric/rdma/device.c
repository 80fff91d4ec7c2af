/*
 * librdmacm keeps a device open for the life of the process, and a driver that cannot revoke open
 * descriptors (Soft-RoCE, siw) blocks its removal until they are closed. So a device is followed
 * from its first connection until it goes, even while no connection uses it.
 */
#include "fabric/rdma/device.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/nvme/address.h"

#define EVENTS_PER_TURN 64

struct device {
    struct link link;
    struct loop *control;
    struct ibv_context *verbs;
    struct link users;
    bool followed;
    bool removed;
    struct watch async_watch;
    struct watch sentinel_watch;
    struct watch node_watch;
    struct job retirement;
    struct registry registry;

    pthread_mutex_t lock; /* held across slow calls, so never by the control loop */
    atomic_bool prepared; /* once set, the three below do not change */
    struct rdma_event_channel *channel;
    struct rdma_cm_id *sentinel; /* hears of the removal, and keeps `verbs` allocated */
    int node_events;             /* inotify on the device's node, or -1 */
};

static void drop_sentinel(struct device *device)
{
    if (device->sentinel)
        rdma_destroy_id(device->sentinel);
    if (device->channel)
        rdma_destroy_event_channel(device->channel);
    device->sentinel = NULL;
    device->channel = NULL;
}

/* The kernel may wait for our descriptors before it tells the sentinel, but not before this. */
static int watch_node(const struct ibv_context *verbs)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    char path[32];

    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", verbs->cmd_fd);
    if (fd >= 0 && inotify_add_watch(fd, path, IN_ATTRIB) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static int explain_removal(const struct device *device, struct cause *cause)
{
    return cause_set(cause, -ENODEV, "RDMA device %s was removed; the path returns when it does",
                     ibv_get_device_name(device->verbs->device));
}

static int post_sentinel(struct device *device, struct rdma_cm_id *id, struct cause *cause)
{
    struct ibv_device_attr limits;
    union address source;

    /* The connection manager may still offer a device that was retired a moment ago. */
    if (ibv_query_device(id->verbs, &limits))
        return explain_removal(device, cause);
    memcpy(&source, rdma_get_local_addr(id), sizeof(source));
    address_set_port(&source, 0);
    errno = ENODEV;
    device->channel = rdma_create_event_channel();
    if (!device->channel || fcntl(device->channel->fd, F_SETFL, O_NONBLOCK) ||
        rdma_create_id(device->channel, &device->sentinel, NULL, RDMA_PS_TCP) ||
        rdma_bind_addr(device->sentinel, &source.any) || device->sentinel->verbs != id->verbs ||
        fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK)) {
        cause_set(cause, -errno, "cannot use RDMA device %s: %s; see `rdma link`",
                  ibv_get_device_name(id->verbs->device), strerror(errno));
        drop_sentinel(device);
        return cause->error;
    }
    device->node_events = watch_node(id->verbs);
    atomic_store(&device->prepared, true);
    return 0;
}

int device_prepare(struct device *device, struct rdma_cm_id *id, struct cause *cause)
{
    int error = 0;

    pthread_mutex_lock(&device->lock);
    if (!atomic_load(&device->prepared))
        error = post_sentinel(device, id, cause);
    pthread_mutex_unlock(&device->lock);
    return error;
}

static void unfollow(struct device *device)
{
    device->followed = false;
    loop_watch(device->control, &device->async_watch, 0);
    loop_watch(device->control, &device->sentinel_watch, 0);
    loop_watch(device->control, &device->node_watch, 0);
}

static void device_free(struct device *device)
{
    drop_sentinel(device);
    if (device->node_events >= 0)
        close(device->node_events);
    registry_done(&device->registry);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

/*
 * librdmacm closes a dead device only when it next meets a new one. Its descriptors are replaced
 * with inert ones, which releases the device now and leaves it something harmless to close.
 */
static void retire(struct job *job)
{
    struct device *device = container_of(job, struct device, retirement);
    int inert = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (inert >= 0) {
        dup3(inert, device->verbs->async_fd, O_CLOEXEC);
        dup3(inert, device->verbs->cmd_fd, O_CLOEXEC);
        close(inert);
    }
    drop_sentinel(device);
}

static void retired(struct task *task)
{
    device_free(container_of(task, struct device, retirement.done));
}

static void retire_if_unused(struct device *device)
{
    if (!list_empty(&device->users))
        return;
    if (!atomic_load(&device->prepared)) {
        list_remove(&device->link);
        device_free(device);
    } else if (device->removed) {
        list_remove(&device->link);
        unfollow(device);
        loop_offload(device->control, &device->retirement, retire, retired);
    }
}

/* Port 0 means every port. */
static void fail_users(struct device *device, int port, const struct cause *cause)
{
    list_each (struct device_user, user, &device->users)
        if (port == 0 || port == user->port)
            user->failed(user, cause);
}

/* The async descriptor stays watched: destroying a queue pair waits for its events to be read. */
static void note_removal(struct device *device)
{
    struct cause cause;

    device->removed = true;
    explain_removal(device, &cause);
    fail_users(device, 0, &cause);
    retire_if_unused(device);
}

static void handle_async_event(struct device *device, const struct ibv_async_event *event)
{
    const char *name = ibv_get_device_name(device->verbs->device);
    struct device_user *user;
    struct cause cause;

    cause_set(&cause, -EIO, "RDMA device %s reported: %s; see the kernel's log", name,
              ibv_event_type_str(event->event_type));
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        user = event->element.qp->qp_context;
        user->failed(user, &cause);
        break;
    case IBV_EVENT_CQ_ERR:
        user = event->element.cq->cq_context;
        user->failed(user, &cause);
        break;
    case IBV_EVENT_PORT_ERR:
        cause_set(&cause, -ENETDOWN, "port %d of %s went down; check the cable and the switch",
                  event->element.port_num, name);
        fail_users(device, event->element.port_num, &cause);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        fail_users(device, 0, &cause);
        break;
    default:
        break;
    }
}

static void async_ready(struct watch *watch, unsigned events)
{
    struct device *device = container_of(watch, struct device, async_watch);
    struct ibv_async_event event;

    for (unsigned i = 0; i < EVENTS_PER_TURN; i++) {
        if (ibv_get_async_event(device->verbs, &event) == 0) {
            handle_async_event(device, &event);
            ibv_ack_async_event(&event);
            continue;
        }
        /* A driver that revokes its descriptors has done so. */
        if (errno == EIO || (events & (POLLERR | POLLHUP))) {
            loop_watch(device->control, watch, 0);
            note_removal(device);
        }
        return;
    }
}

static void sentinel_ready(struct watch *watch, unsigned events)
{
    struct device *device = container_of(watch, struct device, sentinel_watch);
    struct rdma_cm_event *event;
    bool removed;

    (void)events;
    if (rdma_get_cm_event(device->channel, &event))
        return;
    removed = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
    rdma_ack_cm_event(event);
    if (removed)
        note_removal(device);
}

static void node_ready(struct watch *watch, unsigned events)
{
    struct device *device = container_of(watch, struct device, node_watch);
    char discarded[256];
    struct stat status;

    (void)events;
    if (read(watch->fd, discarded, sizeof(discarded)) > 0 &&
        fstat(device->verbs->cmd_fd, &status) == 0 && status.st_nlink == 0)
        note_removal(device);
}

int device_follow(struct device *device, struct cause *cause)
{
    int error;

    if (device->followed || !atomic_load(&device->prepared))
        return 0;
    device->followed = true;
    device->async_watch = (struct watch){.fd = device->verbs->async_fd, .ready = async_ready};
    device->sentinel_watch = (struct watch){.fd = device->channel->fd, .ready = sentinel_ready};
    device->node_watch = (struct watch){.fd = device->node_events, .ready = node_ready};
    error = loop_watch(device->control, &device->async_watch, POLLIN);
    if (!error)
        error = loop_watch(device->control, &device->sentinel_watch, POLLIN);
    if (!error && device->node_events >= 0)
        error = loop_watch(device->control, &device->node_watch, POLLIN);
    if (!error)
        return 0;
    unfollow(device);
    return cause_set(cause, error, "cannot follow an RDMA device's events: %s", strerror(-error));
}

static struct device *find_or_add(struct link *devices, struct loop *control,
                                  struct ibv_context *verbs)
{
    struct device *device;

    list_each (struct device, known, devices)
        if (known->verbs == verbs)
            return known;
    device = calloc(1, sizeof(*device));
    if (!device)
        return NULL;
    device->control = control;
    device->verbs = verbs;
    device->node_events = -1;
    list_init(&device->users);
    registry_init(&device->registry);
    pthread_mutex_init(&device->lock, NULL);
    list_append(devices, &device->link);
    return device;
}

int device_join(struct link *devices, struct loop *control, const struct rdma_cm_id *id,
                struct device_user *user, struct cause *cause)
{
    struct device *device = find_or_add(devices, control, id->verbs);

    if (!device)
        return cause_set(cause, -ENOMEM, "out of memory for an RDMA device");
    if (device->removed)
        return explain_removal(device, cause);
    user->device = device;
    user->registry = &device->registry;
    user->port = id->port_num;
    list_append(&device->users, &user->link);
    return 0;
}

void device_leave(struct device_user *user)
{
    list_remove(&user->link);
    retire_if_unused(user->device);
    user->device = NULL;
}

void devices_free(struct link *devices)
{
    list_drain (struct device, device, devices) {
        unfollow(device);
        device_free(device);
    }
}
