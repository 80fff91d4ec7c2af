#include "fabric/rdma/pair.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "fabric/base/pages.h"
#include "fabric/rdma/staging.h"

/* Unsignalled sends keep their entries after their commands are done. */
#define SEND_SLACK 32U
#define SOFT_ROCE_VENDOR 0xffffffU
#define SOFT_IWARP_VENDOR 0x626d74U

static int fit_to_device(struct pair *pair, struct ibv_context *verbs, struct cause *cause)
{
    struct ibv_device_attr limits;
    uint64_t most;

    errno = ibv_query_device(verbs, &limits);
    if (errno)
        return explain_allocation("its limits", cause);
    most = min_u64((uint64_t)limits.max_qp_wr, (uint64_t)limits.max_cqe / 2);
    if (most < 2 || limits.max_qp_rd_atom < 1)
        return cause_set(cause, -EOPNOTSUPP,
                         "%s lacks reliable connections with RDMA reads; use transport=tcp",
                         ibv_get_device_name(verbs->device));
    if (pair->regions[QUEUE_MEMORY_IO].size > limits.max_mr_size)
        return cause_set(cause, -EOPNOTSUPP,
                         "%s cannot register %zu KiB of buffers in one piece; lower queue-depth or "
                         "workers",
                         ibv_get_device_name(verbs->device),
                         pair->regions[QUEUE_MEMORY_IO].size / 1024);
    pair->depth = (uint16_t)min_u64(pair->depth, most);
    pair->send_capacity = (uint32_t)min_u64(pair->depth + SEND_SLACK, most);
    pair->can_carry_data = limits.max_sge >= PAIR_SEND_PIECES;
    pair->is_soft_roce = limits.vendor_id == SOFT_ROCE_VENDOR;
    if (limits.vendor_id == SOFT_IWARP_VENDOR) {
        pair->stages = calloc(pair->depth, sizeof(struct ibv_mr *));
        if (!pair->stages)
            return cause_set(cause, -ENOMEM, "out of memory for an RDMA queue");
    }
    return 0;
}

static int register_memory(struct pair *pair, struct ibv_context *verbs, struct registry *registry,
                           struct cause *cause)
{
    size_t size = pair->depth * (sizeof(struct sqe) + sizeof(struct cqe));

    if (registry_ref(registry, verbs, pair->regions, pair->strict_ordering, &pair->holding, cause))
        return cause->error;
    pair->commands_size = size;
    pair->commands = pages_allocate(size);
    if (!pair->commands)
        return cause_set(cause, -ENOMEM, "out of memory for an RDMA queue");
    pair->responses = (void *)(pair->commands + pair->depth);
    pair->capsule_mr = ibv_reg_mr(pair->holding.pd, pair->commands, size, IBV_ACCESS_LOCAL_WRITE);
    if (!pair->capsule_mr)
        return explain_allocation("a queue's commands", cause);
    return 0;
}

static int create_completion_queue(struct pair *pair, struct ibv_context *verbs,
                                   struct device_user *user, struct cause *cause)
{
    int vector = verbs->num_comp_vectors > 0 ? pair->qid % verbs->num_comp_vectors : 0;

    pair->channel = ibv_create_comp_channel(verbs);
    if (!pair->channel || fcntl(pair->channel->fd, F_SETFL, O_NONBLOCK))
        return explain_allocation("a completion channel", cause);
    /* Room for every request, since an error completes even the unsignalled ones. */
    pair->cq =
        ibv_create_cq(verbs, (int)(pair->send_capacity + pair->depth), user, pair->channel, vector);
    if (!pair->cq)
        return explain_allocation("a completion queue", cause);
    errno = ibv_req_notify_cq(pair->cq, 0);
    return errno ? explain_allocation("completion events", cause) : 0;
}

static int create_queue_pair(struct pair *pair, struct rdma_cm_id *id, struct device_user *user,
                             struct cause *cause)
{
    /* No attribute tells how much a device sends inline; asking for too much just fails. */
    static const uint32_t inline_sizes[] = {sizeof(struct sqe), 0};

    for (size_t i = 0; i < ARRAY_SIZE(inline_sizes); i++) {
        struct ibv_qp_init_attr attributes = {
            .qp_context = user,
            .send_cq = pair->cq,
            .recv_cq = pair->cq,
            .qp_type = IBV_QPT_RC,
            .cap = {.max_send_wr = pair->send_capacity,
                    .max_recv_wr = pair->depth,
                    .max_send_sge = pair->can_carry_data ? PAIR_SEND_PIECES : 1,
                    .max_recv_sge = 1,
                    .max_inline_data = inline_sizes[i]},
        };

        if (rdma_create_qp(id, pair->holding.pd, &attributes) == 0) {
            pair->qp = id->qp;
            pair->inline_max = attributes.cap.max_inline_data;
            return 0;
        }
    }
    return explain_allocation("a queue pair", cause);
}

int pair_create(struct pair *pair, struct rdma_cm_id *id, struct device_user *user,
                struct cause *cause)
{
    if (fit_to_device(pair, id->verbs, cause) ||
        register_memory(pair, id->verbs, user->registry, cause) ||
        create_completion_queue(pair, id->verbs, user, cause) ||
        create_queue_pair(pair, id, user, cause))
        return cause->error;
    return 0;
}

/*
 * While a driver is removed, the kernel first refuses every command and only then destroys the
 * objects, newest first. So the queue pair is dead once the older channel reports an error.
 */
static bool await_removal(const struct pair *pair, uint64_t timeout)
{
    struct pollfd channel = {.fd = pair->channel->fd};

    return TEMP_FAILURE_RETRY(poll(&channel, 1, (int)(timeout / MSEC))) > 0;
}

/* rdma_destroy_qp() would hide a failure. */
static int destroy_queue_pair(struct pair *pair, struct rdma_cm_id *id, uint64_t timeout)
{
    if (id->qp) /* once established it is NULL, and the control loop may be reading it */
        id->qp = NULL;
    if (ibv_destroy_qp(pair->qp) && !await_removal(pair, timeout))
        return -ETIMEDOUT;
    pair->qp = NULL;
    return 0;
}

/*
 * Only destroying the queue pair is a barrier on every adapter. The error state is none, waiting
 * for flushed requests can hang on siw and on a dying device, and irdma ignores a reset. Soft-RoCE
 * honours one, and gets it because destroying can block there.
 */
int pair_abort(struct pair *pair, struct rdma_cm_id *id, uint64_t timeout)
{
    struct ibv_qp_attr broken = {.qp_state = IBV_QPS_ERR};
    struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};

    if (!pair->qp || pair->is_reset)
        return 0;
    if (pair->aborted)
        return destroy_queue_pair(pair, id, 0);
    pair->aborted = true;
    ibv_modify_qp(pair->qp, &broken, IBV_QP_STATE); /* iWARP's disconnect alone is graceful */
    rdma_disconnect(id);
    pair->is_reset = pair->is_soft_roce && ibv_modify_qp(pair->qp, &reset, IBV_QP_STATE) == 0;
    return pair->is_reset ? 0 : destroy_queue_pair(pair, id, timeout);
}

void pair_destroy(struct pair *pair, struct rdma_cm_id *id)
{
    if (pair->qp) /* it has been reset, so a failure does no harm */
        destroy_queue_pair(pair, id, 0);
    if (pair->cq) {
        ibv_ack_cq_events(pair->cq, pair->unacknowledged_events);
        ibv_destroy_cq(pair->cq);
    }
    /* After a removal libibverbs frees nothing. Its memory is lost, but not the descriptor. */
    if (pair->channel && ibv_destroy_comp_channel(pair->channel))
        close(pair->channel->fd);
    if (pair->capsule_mr)
        ibv_dereg_mr(pair->capsule_mr);
    for (unsigned i = 0; pair->stages && i < pair->depth; i++)
        stage_free(pair->stages[i]);
    free(pair->stages);
    registry_release_domain(&pair->holding);
    pages_free(pair->commands, pair->commands_size);
}
