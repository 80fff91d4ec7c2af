#include "fabric/rdma/registry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct registration {
    struct link link;
    struct ibv_mr *mr;
    unsigned references;
};

int explain_allocation(const char *what, struct cause *cause)
{
    int error = errno ? errno : EIO;
    struct rlimit limit;

    if ((error == ENOMEM || error == EPERM || error == EAGAIN) &&
        getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        return cause_set(cause, -error,
                         "cannot lock memory for %s, and the memlock limit is %llu KiB; raise it "
                         "with LimitMEMLOCK=infinity or `ulimit -l unlimited`",
                         what, (unsigned long long)(limit.rlim_cur / KIB));
    return cause_set(cause, -error, "the RDMA device cannot provide %s: %s; see the kernel's log",
                     what, strerror(error));
}

void registry_init(struct registry *registry)
{
    pthread_mutex_init(&registry->lock, NULL);
    list_init(&registry->registrations);
}

void registry_done(struct registry *registry)
{
    pthread_mutex_destroy(&registry->lock);
}

static struct registration *find_or_register(struct registry *registry, struct ibv_pd *pd,
                                             struct memory_region region, struct cause *cause)
{
    struct registration *registration;
    struct ibv_mr *mr;
    char what[64];

    list_each (at, &registry->registrations) {
        registration = container_of(at, struct registration, link);
        if (registration->mr->addr == region.base && registration->mr->length == region.size)
            return registration;
    }
    (void)snprintf(what, sizeof(what), "%zu KiB of buffers", region.size / 1024);
    registration = calloc(1, sizeof(*registration));
    mr =
        !registration
            ? NULL
            : ibv_reg_mr(pd, region.base, region.size,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!mr) {
        explain_allocation(what, cause);
        free(registration);
        return NULL;
    }
    registration->mr = mr;
    list_append(&registry->registrations, &registration->link);
    return registration;
}

int registry_hold(struct registry *registry, struct ibv_pd *pd, struct memory_region region,
                  struct ibv_mr **ret_mr, struct cause *cause)
{
    struct registration *registration;

    pthread_mutex_lock(&registry->lock);
    registration = find_or_register(registry, pd, region, cause);
    if (registration) {
        registration->references++;
        *ret_mr = registration->mr;
    }
    pthread_mutex_unlock(&registry->lock);
    return registration ? 0 : cause->error;
}

void registry_release(struct registry *registry, struct ibv_mr *mr)
{
    pthread_mutex_lock(&registry->lock);
    list_each (at, &registry->registrations) {
        struct registration *registration = container_of(at, struct registration, link);

        if (registration->mr == mr && --registration->references == 0) {
            list_remove(at);
            ibv_dereg_mr(mr);
            free(registration);
            break;
        }
    }
    pthread_mutex_unlock(&registry->lock);
}
