/* The links in /dev/nvpath, which do not depend on udevd. Everything here blocks. */
#pragma once

#include "fabric/base/cause.h"

/* Also tells udev, and removes other links to the device, such as that of a former name. */
int link_make(const char *name, const char *wwn, unsigned number, struct cause *cause);
/* -ENOENT unless the link is there and names a ublk device. */
int link_read(const char *name, unsigned *ret_number);
/* Removes every link to the device but `keep`, which may be NULL. */
void links_remove(unsigned number, const char *keep);
