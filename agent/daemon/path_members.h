/* Keeps a set's members in line with its configuration, its discoveries and its TLS key. */
#pragma once

#include "agent/daemon/path_set.h"

void path_members_review(struct path_set *set);
/* Whether every discovery controller has been tried. */
bool path_members_are_all_known(const struct path_set *set);
