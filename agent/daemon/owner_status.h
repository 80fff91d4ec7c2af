/* Whose a volume is, in words and in JSON. The storage must be running. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/daemon/service.h"

/* Why the state does not serve, and what to do. */
struct phrase owner_explain(const struct storage *storage, const struct label_status *status);
/* For a volume that has just become this host's. */
struct phrase owner_announce(const struct label_status *status);
/* Who has it, and what a takeover could lose. */
struct phrase owner_warn_of_takeover(const struct storage *storage,
                                     const struct label_status *status);
/* Adds "label", "label_advice" and "reservation". This one takes any storage. */
void owner_add_status(json_object *object, const struct storage *storage);
