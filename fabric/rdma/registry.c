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
    struct link registrations;
    unsigned references;
};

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
    list_init(&registry->domains);
}

void registry_done(struct registry *registry)
{
    pthread_mutex_destroy(&registry->lock);
}

static struct registration *find_registration(const struct domain *domain,
                                              struct memory_region region)
{
    list_each (at, &domain->registrations) {
        struct registration *registration = container_of(at, struct registration, link);

        if (registration->mr->addr == region.base && registration->mr->length == region.size)
            return registration;
    }
    return NULL;
}

/* Buffers are deregistered before they are freed, so a reused address finds no earlier domain. */
static struct domain *find_or_add_domain(struct registry *registry, struct ibv_context *verbs,
                                         struct memory_region buffers, struct cause *cause)
{
    struct domain *domain;

    list_each (at, &registry->domains) {
        domain = container_of(at, struct domain, link);
        if (find_registration(domain, buffers))
            return domain;
    }
    domain = calloc(1, sizeof(*domain));
    if (domain)
        domain->pd = ibv_alloc_pd(verbs);
    if (!domain || !domain->pd) {
        explain_allocation("a protection domain", cause);
        free(domain);
        return NULL;
    }
    domain->registry = registry;
    list_init(&domain->registrations);
    list_append(&registry->domains, &domain->link);
    return domain;
}

static struct registration *find_or_register(struct domain *domain, struct memory_region region,
                                             struct cause *cause)
{
    struct registration *registration = find_registration(domain, region);
    char what[64];

    if (registration)
        return registration;
    (void)snprintf(what, sizeof(what), "%zu KiB of buffers", region.size / 1024);
    registration = calloc(1, sizeof(*registration));
    if (registration)
        registration->mr =
            ibv_reg_mr(domain->pd, region.base, region.size,
                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!registration || !registration->mr) {
        explain_allocation(what, cause);
        free(registration);
        return NULL;
    }
    list_append(&domain->registrations, &registration->link);
    return registration;
}

static int hold_regions(struct holding *holding, const struct memory_region regions[QUEUE_MEMORIES],
                        struct cause *cause)
{
    for (unsigned i = 0; i < QUEUE_MEMORIES; i++) {
        struct registration *registration;

        if (regions[i].size == 0)
            continue;
        registration = find_or_register(holding->domain, regions[i], cause);
        if (!registration)
            return cause->error;
        registration->references++;
        holding->registrations[i] = registration;
        holding->mrs[i] = registration->mr;
    }
    return 0;
}

int registry_ref(struct registry *registry, struct ibv_context *verbs,
                 const struct memory_region regions[QUEUE_MEMORIES], struct holding *holding,
                 struct cause *cause)
{
    int error;

    pthread_mutex_lock(&registry->lock);
    holding->domain = find_or_add_domain(registry, verbs, regions[QUEUE_MEMORY_IO], cause);
    if (holding->domain) {
        holding->domain->references++;
        holding->pd = holding->domain->pd;
        error = hold_regions(holding, regions, cause);
    } else {
        error = cause->error;
    }
    pthread_mutex_unlock(&registry->lock);
    return error;
}

static void release_region(struct registration *registration)
{
    if (--registration->references > 0)
        return;
    list_remove(&registration->link);
    ibv_dereg_mr(registration->mr);
    free(registration);
}

void registry_release_regions(struct holding *holding)
{
    struct domain *domain = holding->domain;

    if (!domain)
        return;
    pthread_mutex_lock(&domain->registry->lock);
    for (unsigned i = 0; i < QUEUE_MEMORIES; i++)
        if (holding->registrations[i])
            release_region(holding->registrations[i]);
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
