#include "fabric/rdma/registry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct domain {
    struct link link;
    struct registry *registry;
    struct ibv_pd *pd;
    unsigned references;
    struct ibv_mr
        *buffers; /* deregistered with its last user, which may be long before `pd` goes */
    unsigned buffer_users;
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
    list_init(&registry->domains);
}

void registry_done(struct registry *registry)
{
    pthread_mutex_destroy(&registry->lock);
}

static int expose(struct ibv_pd *pd, struct memory_region region, unsigned options,
                  struct ibv_mr **mr, struct cause *cause)
{
    char what[64];

    if (*mr || region.size == 0)
        return 0;
    (void)snprintf(what, sizeof(what), "%zu KiB of buffers", region.size / 1024);
    *mr = ibv_reg_mr(pd, region.base, region.size,
                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                         options);
    return *mr ? 0 : explain_allocation(what, cause);
}

/* Buffers are deregistered before they are freed, so a reused address finds no earlier domain. */
static struct domain *find_or_add_domain(struct registry *registry, struct ibv_context *verbs,
                                         struct memory_region buffers, struct cause *cause)
{
    struct domain *domain;

    list_each (struct domain, known, &registry->domains)
        if (known->buffers && known->buffers->addr == buffers.base &&
            known->buffers->length == buffers.size)
            return known;
    domain = calloc(1, sizeof(*domain));
    if (domain)
        domain->pd = ibv_alloc_pd(verbs);
    if (!domain || !domain->pd) {
        explain_allocation("a protection domain", cause);
        free(domain);
        return NULL;
    }
    domain->registry = registry;
    list_append(&registry->domains, &domain->link);
    return domain;
}

int registry_ref(struct registry *registry, struct ibv_context *verbs,
                 const struct memory_region regions[QUEUE_MEMORIES], bool strict_ordering,
                 struct holding *holding, struct cause *cause)
{
    struct domain *domain;
    int error = 0;

    pthread_mutex_lock(&registry->lock);
    domain = find_or_add_domain(registry, verbs, regions[QUEUE_MEMORY_IO], cause);
    if (domain) {
        /* Data is read only after its completion. A driver that lacks the option ignores it. */
        error = expose(domain->pd, regions[QUEUE_MEMORY_IO],
                       strict_ordering ? 0 : IBV_ACCESS_RELAXED_ORDERING, &domain->buffers, cause);
        domain->references++;
        domain->buffer_users++;
        *holding = (struct holding){domain, domain->pd, {[QUEUE_MEMORY_IO] = domain->buffers}};
    }
    pthread_mutex_unlock(&registry->lock);
    if (!domain || error)
        return cause->error;
    return expose(domain->pd, regions[QUEUE_MEMORY_SETUP], 0, &holding->mrs[QUEUE_MEMORY_SETUP],
                  cause);
}

void registry_release_regions(struct holding *holding)
{
    struct domain *domain = holding->domain;

    if (!domain)
        return;
    if (holding->mrs[QUEUE_MEMORY_SETUP])
        ibv_dereg_mr(holding->mrs[QUEUE_MEMORY_SETUP]);
    pthread_mutex_lock(&domain->registry->lock);
    if (--domain->buffer_users == 0 && domain->buffers) {
        ibv_dereg_mr(domain->buffers);
        domain->buffers = NULL;
    }
    pthread_mutex_unlock(&domain->registry->lock);
}

void registry_release_domain(struct holding *holding)
{
    struct domain *domain = holding->domain;
    bool last;

    if (!domain)
        return;
    pthread_mutex_lock(&domain->registry->lock);
    last = --domain->references == 0;
    if (last)
        list_remove(&domain->link);
    pthread_mutex_unlock(&domain->registry->lock);
    if (last) {
        ibv_dealloc_pd(domain->pd);
        free(domain);
    }
}
