/* `label`: adding one to a volume that is in use, and removing one. */
#pragma once

#include "agent/daemon/service.h"

/* For a service that is running. */
void label_call(struct service *service, struct call *call);
