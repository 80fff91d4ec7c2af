/* One transport of every kind, for a program that connects to targets. */
#pragma once

#include "fabric/nvme/transport.h"

/* `transports` starts as all NULL, and is to be freed even after a failure. */
int transports_create(struct loop *control, struct transport *transports[TRANSPORT_KINDS],
                      struct cause *cause);
/* Before the control loop is freed, once every queue has reported `closed`. */
void transports_free(struct transport *transports[TRANSPORT_KINDS]);
