/* Having udev look at a disk again. */
#pragma once

/* Blocks. Sends a change event for a block device and its partitions; nothing for anything else. */
void uevent_send_change(const char *path);
