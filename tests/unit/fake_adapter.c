/* The device itself: its limits, its memory registrations, its events and its removal. */
#include "tests/unit/fake_adapter.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cmocka.h>

/* Unlike Soft-RoCE's, local and remote keys differ. */
#define REMOTE_KEY 0x80000000U
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

struct region {
    struct ibv_mr mr;
    struct link link;
    unsigned access;
};

struct domain {
    struct ibv_pd pd;
    struct link link;
};

struct adapter adapter;
unsigned adapter_unacknowledged;
static struct link domains;
static struct link regions;
static int event_source;

bool adapter_refuses(void)
{
    if (adapter.revoked)
        errno = EIO;
    else if (++adapter.calls == adapter.failing_call)
        errno = ENOSPC;
    else
        return false;
    return true;
}

void adapter_plug(const struct adapter_model *model)
{
    int ends[2];

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    adapter = (struct adapter){
        .model = *model,
        .reply = RDMA_CM_EVENT_ESTABLISHED,
        .device = {.name = "fake0", .transport_type = model->transport},
        .verbs = {.device = &adapter.device,
                  .cmd_fd = eventfd(0, EFD_CLOEXEC),
                  .async_fd = ends[0],
                  .num_comp_vectors = model->vectors},
        .pd = {.context = &adapter.verbs},
    };
    event_source = ends[1];
    adapter_unacknowledged = 0;
    list_init(&domains);
    list_init(&regions);
    fake_pairs_plug();
    fake_cm_plug();
}

void adapter_unplug(void)
{
    struct link *first;

    assert_int_equal(adapter_unacknowledged, 0);
    assert_true(adapter.revoked || list_empty(&regions));
    while ((first = list_pop(&regions)))
        free(container_of(first, struct region, link));
    assert_true(adapter.revoked || list_empty(&domains));
    while ((first = list_pop(&domains)))
        free(container_of(first, struct domain, link));
    fake_pairs_unplug();
    fake_cm_unplug();
    if (!adapter.gone)
        close(event_source);
    close(adapter.verbs.async_fd);
    close(adapter.verbs.cmd_fd);
}

void adapter_revoke(void)
{
    adapter.revoked = true;
}

void adapter_vanish(void)
{
    adapter.gone = true;
    close(event_source);
    fake_pairs_vanish();
}

void adapter_raise(struct ibv_async_event event)
{
    assert_int_equal(write(event_source, &event, sizeof(event)), sizeof(event));
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    ssize_t size;

    assert_true(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK);
    size = read(context->async_fd, event, sizeof(*event));
    if (size == 0)
        errno = EIO;
    adapter_unacknowledged += size > 0;
    return size > 0 ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
    assert_true(adapter_unacknowledged-- > 0);
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = {&adapter.device, NULL};

    *num_devices = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    assert_ptr_equal(context, &adapter.verbs);
    if (adapter_refuses())
        return errno;
    *device_attr = adapter.model.limits;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct domain *domain;

    assert_ptr_equal(context, &adapter.verbs);
    if (adapter_refuses())
        return NULL;
    domain = calloc(1, sizeof(*domain));
    domain->pd.context = context;
    list_append(&domains, &domain->link);
    adapter.domains++;
    return &domain->pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct domain *domain = container_of(pd, struct domain, pd);

    if (adapter.revoked)
        return EIO;
    list_each (struct region, region, &regions)
        assert_ptr_not_equal(region->mr.pd, pd);
    for (unsigned i = 0; i < adapter.pair_count; i++)
        assert_true(!adapter.pairs[i] || adapter.pairs[i]->pd != pd);
    list_remove(&domain->link);
    free(domain);
    adapter.domains--;
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    struct region *region;

    assert_int_equal(iova, (uintptr_t)addr);
    assert_ptr_equal(pd->context, &adapter.verbs);
    assert_true(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE));
    errno = EINVAL;
    if (length == 0 || length > adapter.model.limits.max_mr_size || adapter_refuses())
        return NULL;
    region = calloc(1, sizeof(*region));
    region->mr = (struct ibv_mr){.pd = pd,
                                 .addr = addr,
                                 .length = length,
                                 .lkey = adapter.calls,
                                 .rkey = adapter.calls | REMOTE_KEY};
    region->access = access;
    list_append(&regions, &region->link);
    adapter.registrations++;
    return &region->mr;
}

#undef ibv_reg_mr
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

unsigned adapter_relaxed_regions(void)
{
    unsigned count = 0;

    list_each (const struct region, region, &regions)
        count += (region->access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    return count;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct region *region = container_of(mr, struct region, mr);

    if (adapter.revoked)
        return EIO;
    list_remove(&region->link);
    free(region);
    adapter.registrations--;
    return 0;
}

bool wire_exposes(const struct ibv_qp *qp, const void *byte)
{
    list_each (const struct region, region, &regions) {
        if (region->mr.pd == qp->pd && (region->access & REMOTE_ACCESS) &&
            (uintptr_t)byte - (uintptr_t)region->mr.addr < region->mr.length)
            return true;
    }
    return false;
}

void *wire_reach(const struct ibv_qp *qp, uint32_t key, uint64_t address, uint32_t length,
                 unsigned access)
{
    bool remote = access & REMOTE_ACCESS;

    list_each (const struct region, region, &regions) {
        uintptr_t base = (uintptr_t)region->mr.addr;

        if (key != (remote ? region->mr.rkey : region->mr.lkey))
            continue;
        assert_ptr_equal(region->mr.pd, qp->pd);
        assert_int_equal(region->access & access, access);
        assert_true(length > 0); /* mlx5 takes 0 for 2 GiB */
        assert_in_range(address, base, base + region->mr.length);
        assert_in_range(address + length, base, base + region->mr.length);
        return (void *)(uintptr_t)address;
    }
    fail_msg("no registration has the key %#x", key);
    abort();
}
