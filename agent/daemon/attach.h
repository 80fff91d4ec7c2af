/* `attach` and `takeover`. Both last until the device is ready, through restarts of its service. */
#pragma once

#include "agent/daemon/daemon.h"

/* The call names a volume that exists. */
void attach_call(struct daemon *daemon, struct call *call);
void takeover_call(struct daemon *daemon, struct call *call);
