#include "agent/block/ublk_recovery.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

static bool is_between(const char *release, const char *first, const char *end)
{
    return strverscmp(release, first) >= 0 && strverscmp(release, end) < 0;
}

enum recovery recovery_of_kernel(const char *release, uint64_t features)
{
    if ((features & FEATURE_QUIESCE) || strverscmp(release, "6.15") >= 0 ||
        is_between(release, "6.12.114", "6.13"))
        return RECOVERY_SOUND;
    /* Red Hat replaces whole drivers. Others keep x.y.0 and add fixes, though not 6.7's rework. */
    if (fnmatch("*.el[0-9]*", release, 0) == 0 ||
        (fnmatch("6.*.0-[0-9]*", release, 0) == 0 && strverscmp(release, "6.7") >= 0))
        return RECOVERY_UNKNOWN;
    return RECOVERY_UNSOUND;
}
