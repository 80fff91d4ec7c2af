/* Sends each control request to whatever answers it. */
#pragma once

#include "agent/runtime/control_server.h"

/* `context` is the daemon. */
void commands_dispatch(void *context, struct call *call);
