/* A volume with `device =`, whose paths are the kernel's. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/ctl/doctor/checks.h"

void check_device(const struct examination *exam, const char *device)
{
    struct stat status;
    int error = stat(device, &status) < 0 ? errno : 0;

    if (error == EACCES)
        find(exam, "device", RESULT_UNKNOWN, AS_ROOT, "%s: %s", device, strerror(error));
    else if (error)
        find(
            exam, "device", RESULT_FAIL,
            "have the kernel attach the disk, or correct `device`; `ls /dev/disk/by-id` lists them",
            "%s: %s", device, strerror(error));
    else if (!S_ISBLK(status.st_mode) && !S_ISREG(status.st_mode))
        find(exam, "device", RESULT_FAIL, "name a block device, such as one in /dev/disk/by-id",
             "%s is not a disk", device);
    else
        find(exam, "device", RESULT_PASS, NULL, "%s exists", device);
    find(exam, "fence", RESULT_PASS, NULL,
         "the kernel's own retries are outside the fence, and its paths are not checked here");
}
