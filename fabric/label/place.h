/*
 * Where a label can be. It starts on a grid that grows coarser with the offset, so that a host
 * which knows nothing of it finds it again, however much the namespace has grown. Part of the
 * stored format.
 */
#pragma once

#include "fabric/base/extent.h"

#define LABEL_SIZE_LEAST MIB
#define LABEL_SIZE_MOST (16 * MIB)
/* A new label is never further than this from the namespace's end. */
#define LABEL_REACH (64 * MIB)
/* Less is not worth a label, unless the operator asks. */
#define LABEL_NAMESPACE_LEAST (8 * MIB)

/* The last point of the grid before `offset`, or 0 for none. */
uint64_t label_place_before(uint64_t offset);
/* For a new label. Of length 0 if the namespace is too small. */
struct extent label_place_in(uint64_t namespace_size);
/* The smallest namespace that has room for a label beyond this much data. */
uint64_t label_needs_namespace(uint64_t data_size);
