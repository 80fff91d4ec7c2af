/* NVMe over TCP. */
#pragma once

#include "fabric/nvme/transport.h"

int tcp_transport_create(struct loop *control, struct transport **ret_transport);
/* Every queue must have reported `closed`. Accepts NULL. */
void tcp_transport_free(struct transport *transport);
