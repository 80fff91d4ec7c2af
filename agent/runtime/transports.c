#include "agent/runtime/transports.h"

#include <string.h>

#include "agent/runtime/log.h"
#include "fabric/rdma/rdma.h"
#include "fabric/tcp/tcp.h"

#define REMOVAL_TIMEOUT (10 * SEC)

static const struct {
    int (*create)(struct loop *control, struct transport **ret_transport);
    void (*free)(struct transport *transport);
} kinds[TRANSPORT_KINDS] = {
    [TRANSPORT_RDMA] = {rdma_transport_create, rdma_transport_free},
    [TRANSPORT_TCP] = {tcp_transport_create, tcp_transport_free},
};

static void log_overdue(const struct cause *cause)
{
    log_event(LOG_EVENT_PROBLEM, NULL, NULL, "%s", cause->text);
}

int transports_create(struct loop *control, struct transport *transports[TRANSPORT_KINDS],
                      struct cause *cause)
{
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++) {
        int error = kinds[kind].create(control, &transports[kind]);

        if (error < 0)
            return cause_set(cause, error, "cannot set up the %s transport: %s",
                             transport_kind_name(kind), strerror(-error));
    }
    rdma_transport_limit_removal(transports[TRANSPORT_RDMA], REMOVAL_TIMEOUT, log_overdue);
    return 0;
}

void transports_free(struct transport *transports[TRANSPORT_KINDS])
{
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++)
        kinds[kind].free(transports[kind]);
}
