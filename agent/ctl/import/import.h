/* Turns nvme-cli's settings into a configuration. It runs nothing, and asks no target. */
#pragma once

#include <stdio.h>

#include "fabric/base/cause.h"

struct import;

/* `nqn` is the subsystem that discovery controllers lead to, or NULL. Returns NULL and a cause. */
struct import *import_new(const char *nqn, struct cause *cause);
void import_free(struct import *import);

/* A discovery.conf, a config.json or a shell script, told apart by content. "-" is standard input.
 */
int import_file(struct import *import, const char *file, struct cause *cause);

/*
 * Prints a configuration that loads, with the notes as comments. `name` is for the only volume, or
 * NULL. Fails, printing nothing, if no connection could be carried over.
 */
int import_print(struct import *import, const char *name, FILE *out, struct cause *cause);

/* What was not carried over, as "PLACE: TEXT": printable, and without secrets. NULL past the last.
 */
const char *import_note_at(const struct import *import, size_t index);
