/* The daemon's directories. These block. */
#pragma once

#include <limits.h>

#include "fabric/base/cause.h"

int join_path(char path[PATH_MAX], const char *directory, const char *name, struct cause *cause);
/* Makes it, for its owner alone, and any missing parents. Durable on return. */
int make_directory(const char *path, struct cause *cause);
/*
 * Keeps other daemons out until the returned descriptor is closed or the process ends. `name`
 * tells the locks apart where one directory serves two purposes.
 */
int lock_directory(const char *directory, const char *name, struct cause *cause);
