/* What a copy holds, as far as a look before overwriting it can tell. */
#pragma once

#include "agent/block/identify.h"

#define CONTENTS_END_SIZE (4 * MIB) /* at each end of a disk: as far in as libblkid looks */
#define CONTENTS_SAMPLE_SIZE (128 * KIB)
#define CONTENTS_UNSIGNED "data without a signature"

/*
 * Where to look for data after the sample at `offset`, in a copy of `size` bytes; `size` or more
 * at the end. The samples cover both ends, and all of a small copy.
 */
uint64_t contents_next_sample(uint64_t offset, uint64_t size);
bool contents_is_blank(const void *data, size_t length);

/* These block. This one looks for a signature, else for nonzero data in the first `size` bytes. */
int contents_examine(int fd, uint64_t size, struct contents *ret_contents);
/* The same for a copy of which only the first and last `length` bytes are at hand. */
int contents_examine_ends(const void *head, const void *tail, size_t length, uint64_t size,
                          struct contents *ret_contents);
