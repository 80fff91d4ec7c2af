/* A target that shows another disk than the volume's: the advice, and `rebind`. Control loop. */
#pragma once

#include "agent/daemon/service.h"

/* Whether no path reaches the volume's disk, and one has found something else in its place. */
bool rebind_is_called_for(const struct storage *storage);
/* What to do about that. For a storage that is bound. */
void rebind_advise(const struct storage *storage, struct cause *ret_advice);
void rebind_call(struct service *service, struct call *call, const struct cause *in_use);
