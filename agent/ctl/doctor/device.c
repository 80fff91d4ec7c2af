/* The disks that the kernel attaches: a volume's `device =`, and a mirror's. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/base/fields.h"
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

void check_mirror_disk(const struct examination *exam, json_object *volume, const char *disk)
{
    json_object *mirror = get_member(volume, "mirror");
    uint64_t slow = get_number(get_member(volume, "rollback"), "local_slow_ns");
    struct stat status;

    if (get_member(mirror, "disk_problem"))
        find(exam, "mirror-disk", RESULT_FAIL, "see `nvpathctl status`", "%s",
             get_text(mirror, "disk_problem"));
    else if (get_flag(mirror, "local_failing"))
        find(exam, "mirror-disk", RESULT_FAIL,
             "see the kernel's log and the disk's health, and replace it",
             "%s fails or does not answer", disk);
    else if (slow)
        find(exam, "mirror-disk", RESULT_WARN,
             "every write waits for it. Check its health and its other users", "%s takes %s", disk,
             latency_phrase((double)slow / USEC).text);
    else if (mirror)
        find(exam, "mirror-disk", RESULT_PASS, NULL, "%s answers", disk);
    else if (stat(disk, &status) == 0)
        find(exam, "mirror-disk", RESULT_PASS, NULL, "%s exists", disk);
    else
        find(exam, "mirror-disk", errno == EACCES ? RESULT_UNKNOWN : RESULT_WARN,
             errno == EACCES ? AS_ROOT : "attach it, or correct `mirror`", "%s: %s", disk,
             strerror(errno));
}
