#pragma once

#include "fabric/nvme/secret.h"

/* Refuses a file that anyone but root, or the user running this, can reach. Blocks. */
int secret_file_read(enum secret_kind kind, const char *path, struct secret *ret_secret,
                     struct cause *cause);
