/* What tells a disk from another, and from itself at an earlier time. */
#pragma once

#define LOCAL_ID_SIZE 256
#define BOOT_ID_SIZE 16

/* Whether the local disk was written while nvpath did not hold it. */
enum outside_writes {
    OUTSIDE_WRITES_NONE,
    OUTSIDE_WRITES_UNKNOWN,
    OUTSIDE_WRITES_SOME,
};
