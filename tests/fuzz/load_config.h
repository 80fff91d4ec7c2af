/*
 * Loads a configuration whose file names are never looked up. Link with --wrap for
 * secret_file_read, realpath and access.
 */
#pragma once

#include "agent/config/config.h"

/* NULL, and a cause that is fit to show, if it is refused. */
struct config *load_config(const char *text, size_t size, struct cause *cause);
