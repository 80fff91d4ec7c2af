/* Which kernels survive the death of a ublk daemon. docs/install.md has the others' faults. */
#pragma once

#include <stdint.h>

#define MINIMUM_KERNEL "Linux 6.15 or later, or a 6.12 from 6.12.114 on"

/* 6.15 has no feature to tell it by. This one, from 6.16, gives away a backported driver. */
#define FEATURE_QUIESCE (UINT64_C(1) << 12)

enum recovery {
    RECOVERY_SOUND,
    RECOVERY_UNKNOWN, /* a vendor's kernel, whose number does not say which fixes it has */
    RECOVERY_UNSOUND,
};

/* `release` is as from `uname -r`, and `features` are the driver's. */
enum recovery recovery_of_kernel(const char *release, uint64_t features);
