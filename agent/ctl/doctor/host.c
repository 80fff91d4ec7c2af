#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/ctl/doctor/host.h"

#define OLDEST_MAJOR 6
#define OLDEST_MINOR 5
#define BOOT_NEWER "boot Linux 6.5 or later"
#define AS_ROOT "run the doctor as root"

static bool is_forbidden(const struct cause *cause)
{
    return cause->error == -EACCES || cause->error == -EPERM;
}

static void judge_kernel(const struct host_facts *facts, const struct findings *findings)
{
    char *end;
    unsigned long major = strtoul(facts->kernel, &end, 10);
    unsigned long minor = *end == '.' ? strtoul(end + 1, NULL, 10) : 0;

    if (*end != '.')
        find(findings, "kernel", RESULT_UNKNOWN, "see `uname -r`; nvpath needs 6.5 or later",
             "its version cannot be read");
    else if (major > OLDEST_MAJOR || (major == OLDEST_MAJOR && minor >= OLDEST_MINOR))
        find(findings, "kernel", RESULT_PASS, NULL, "%s", facts->kernel);
    else if (facts->ublk.error == 0)
        find(findings, "kernel", RESULT_WARN, "test it well, or " BOOT_NEWER,
             "%s is older than 6.5, although its ublk driver has what nvpath needs", facts->kernel);
    else
        find(findings, "kernel", RESULT_FAIL, BOOT_NEWER, "%s is too old", facts->kernel);
}

static void judge_io_uring(const struct host_facts *facts, const struct findings *findings)
{
    if (facts->io_uring.error == 0)
        find(findings, "io-uring", RESULT_PASS, NULL, "available");
    else if (facts->daemon)
        find(findings, "io-uring", RESULT_WARN,
             "unless only this user is barred, nvpathd cannot restart: run `sysctl "
             "kernel.io_uring_disabled=0`",
             "nvpathd has its rings, but the doctor gets none: %s",
             strerror(-facts->io_uring.error));
    else
        find_cause(findings, "io-uring", RESULT_FAIL, &facts->io_uring,
                   "check the limits on open files and memory");
}

static void judge_ublk(const struct host_facts *facts, const struct findings *findings)
{
    const struct cause *ublk = &facts->ublk;
    bool needs_ring = ublk->error != -ENODEV && ublk->error == facts->io_uring.error;

    if (ublk->error == 0 || ublk->error == -EOPNOTSUPP)
        find(findings, "ublk", RESULT_PASS, NULL, "the driver is loaded");
    else if (needs_ring)
        find(findings, "ublk", RESULT_UNKNOWN, "put io-uring right first",
             "the driver cannot be asked without io_uring");
    else
        find_cause(findings, "ublk", is_forbidden(ublk) ? RESULT_UNKNOWN : RESULT_FAIL, ublk,
                   "see the kernel's log");

    if (ublk->error == 0)
        find(findings, "ublk-recovery", RESULT_PASS, NULL, "devices outlive a restart of nvpathd");
    else if (ublk->error == -EOPNOTSUPP)
        find_cause(findings, "ublk-recovery", RESULT_FAIL, ublk, BOOT_NEWER);
    else
        find(findings, "ublk-recovery", RESULT_UNKNOWN, "see the ublk check",
             "the driver was not asked");
}

static void judge_memlock(const struct host_facts *facts, const struct findings *findings)
{
    const char *whose = facts->daemon ? "nvpathd" : "this shell";
    struct phrase limit =
        facts->memlock == NEVER ? phrase("unlimited") : size_phrase(facts->memlock);
    bool enough = facts->may_lock_any_amount || facts->memlock >= facts->memlock_needed;

    if (!facts->limits_known) {
        find(findings, "memlock", RESULT_UNKNOWN, AS_ROOT, "the limits of %s cannot be read",
             whose);
        return;
    }
    find(findings, "memlock", enough ? RESULT_PASS : RESULT_FAIL,
         "set LimitMEMLOCK=infinity in the unit, run `ulimit -l unlimited`, or grant CAP_IPC_LOCK",
         "%s for %s%s; RDMA needs %s", limit.text, whose,
         facts->may_lock_any_amount ? ", with CAP_IPC_LOCK" : "",
         facts->memlock_needed ? size_phrase(facts->memlock_needed).text : "none");
}

static void judge_identity(const struct host_facts *facts, const char *daemon_nqn,
                           const struct findings *findings)
{
    bool forbidden = is_forbidden(&facts->identity_trouble);

    if (facts->identity_state == IDENTITY_UNREADABLE)
        find_cause(findings, "host-nqn", forbidden ? RESULT_UNKNOWN : RESULT_FAIL,
                   &facts->identity_trouble, forbidden ? AS_ROOT : "correct the file");
    else if (daemon_nqn[0] && strcmp(daemon_nqn, facts->identity.nqn) != 0)
        find(findings, "host-nqn", RESULT_WARN,
             "make sure that the target allows the new name before nvpathd restarts",
             "nvpathd is %s but after a restart will be %s", daemon_nqn,
             facts->identity_state == IDENTITY_KNOWN ? facts->identity.nqn : "a new host");
    else if (facts->identity_state == IDENTITY_TEMPORARY)
        find(findings, "host-nqn", RESULT_WARN,
             "if the target has a list of allowed hosts, set `hostnqn`, or start nvpathd once to "
             "generate a name",
             "none yet, so the doctor connects under a temporary one");
    else
        find(findings, "host-nqn", RESULT_PASS, NULL, "%s", facts->identity.nqn);
}

void host_judge(const struct host_facts *facts, const char *daemon_nqn,
                const struct findings *findings)
{
    judge_kernel(facts, findings);
    judge_io_uring(facts, findings);
    judge_ublk(facts, findings);
    judge_memlock(facts, findings);
    judge_identity(facts, daemon_nqn, findings);
}

void initiator_judge(const struct initiator_facts *facts, const struct findings *findings)
{
    if (facts->device[0])
        find(findings, "kernel-initiator", RESULT_FAIL,
             "writes through it bypass the mirror and the write fence. Unmount it, run `nvme "
             "disconnect`, and take it out of /etc/nvme/discovery.conf and config.json",
             "the kernel has this namespace as /dev/%s", facts->device);
    else if (facts->readable)
        find(findings, "kernel-initiator", RESULT_PASS, NULL, "not attached to this namespace");
    else
        find(findings, "kernel-initiator", RESULT_UNKNOWN, "mount sysfs, or see `nvme list`",
             "the block devices cannot be listed");
}
