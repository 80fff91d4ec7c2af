/* What happens to paths, in words for the log. */
#pragma once

#include "fabric/multipath/remote.h"

/* `remedy` is what to do if the target shows another disk on purpose, or NULL. `nics` is
 * nic_note()'s. */
void log_path_event(const char *volume, const char *path, const struct path_status *status,
                    enum path_event event, unsigned usable_paths, const char *remedy,
                    const char *nics);
void log_discovery_failure(const char *volume, const char *controller, enum failure_kind kind,
                           const struct cause *cause);
