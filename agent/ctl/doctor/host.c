/* Whether this host can run nvpathd. */
#include <ctype.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/block/ublk_recovery.h"
#include "agent/config/preflight.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

#define BOOT_NEWER "boot " MINIMUM_KERNEL
/* As a state directory, this has no identity to read and none can be generated in it. */
#define NOWHERE "/dev/null"

static bool is_forbidden(const struct cause *cause)
{
    return cause->error == -EACCES || cause->error == -EPERM;
}

static void check_kernel(const struct examination *exam, const struct cause *ublk)
{
    uint64_t features;
    enum recovery recovery;
    char release[128];

    read_line(release, sizeof(release), "%s/sys/kernel/osrelease", exam->source->procfs);
    recovery = recovery_of_kernel(release, exam->source->ublk_features(&features) ? 0 : features);
    if (!isdigit((unsigned char)release[0]) || !strchr(release, '.'))
        find(exam, "kernel", RESULT_UNKNOWN, "see `uname -r`; nvpath needs " MINIMUM_KERNEL,
             "its version cannot be read");
    else if (recovery == RECOVERY_SOUND)
        find(exam, "kernel", RESULT_PASS, NULL, "%s", release);
    else if (recovery == RECOVERY_UNKNOWN && ublk->error != -EOPNOTSUPP)
        find(exam, "kernel", RESULT_WARN,
             "ask its vendor whether CVE-2025-37906 is fixed, or " BOOT_NEWER,
             "%s does not show whether it has ublk's fixes for a daemon that ends", release);
    else
        find(exam, "kernel", RESULT_FAIL, BOOT_NEWER, "%s is too old%s", release,
             ublk->error ? ""
                         : ": it can crash or leave a device stuck if nvpathd ends under load");
}

static void check_io_uring(const struct examination *exam, const struct cause *io_uring)
{
    if (io_uring->error == 0)
        find(exam, "io-uring", RESULT_PASS, NULL, "available");
    else if (exam->daemon)
        find(exam, "io-uring", RESULT_WARN,
             "unless only this user is barred, nvpathd cannot restart: put "
             "`kernel.io_uring_disabled = 0` in /etc/sysctl.d/90-nvpath.conf, and run `sysctl "
             "--system`",
             "nvpathd has its rings, but the doctor gets none: %s", strerror(-io_uring->error));
    else
        find_cause(exam, "io-uring", RESULT_FAIL, io_uring,
                   "check the limits on open files and memory");
}

static void check_ublk(const struct examination *exam, const struct cause *ublk,
                       const struct cause *io_uring)
{
    bool needs_ring = ublk->error != -ENODEV && ublk->error == io_uring->error;

    if (ublk->error == 0 || ublk->error == -EOPNOTSUPP)
        find(exam, "ublk", RESULT_PASS, NULL, "the driver is loaded");
    else if (needs_ring)
        find(exam, "ublk", RESULT_UNKNOWN, "put io-uring right first",
             "the driver cannot be asked without io_uring");
    else
        find_cause(exam, "ublk", is_forbidden(ublk) ? RESULT_UNKNOWN : RESULT_FAIL, ublk,
                   "see the kernel's log");

    if (ublk->error == 0)
        find(exam, "ublk-recovery", RESULT_PASS, NULL, "devices outlive a restart of nvpathd");
    else if (ublk->error == -EOPNOTSUPP)
        find_cause(exam, "ublk-recovery", RESULT_FAIL, ublk, BOOT_NEWER);
    else
        find(exam, "ublk-recovery", RESULT_UNKNOWN, "see the ublk check",
             "the driver was not asked");
}

/* The hard limit counts, since nvpathd raises its own to that. */
static void check_memlock(const struct examination *exam)
{
    const char *procfs = exam->source->procfs;
    const char *whose = exam->daemon ? "nvpathd" : "this shell";
    struct phrase process =
        exam->daemon ? phrase("%s/%d", procfs, exam->daemon) : phrase("%s/self", procfs);
    char limits[128];
    char capabilities[32];
    char hard[32];

    if (!read_field(limits, sizeof(limits), "Max locked memory",
                    phrase("%s/limits", process.text).text) ||
        !read_field(capabilities, sizeof(capabilities),
                    "CapEff:", phrase("%s/status", process.text).text) ||
        sscanf(limits, "%*s %31s", hard) != 1 ||
        (!isdigit((unsigned char)hard[0]) && strcmp(hard, "unlimited") != 0)) {
        find(exam, "memlock", RESULT_UNKNOWN, AS_ROOT, "the limits of %s cannot be read", whose);
        return;
    }

    uint64_t limit = isdigit((unsigned char)hard[0]) ? strtoull(hard, NULL, 10) : NEVER;
    uint64_t needed = exam->config ? preflight_locked_memory(exam->config) : 0;
    bool exempt = strtoull(capabilities, NULL, 16) >> CAP_IPC_LOCK & 1;

    find(exam, "memlock", exempt || limit >= needed ? RESULT_PASS : RESULT_FAIL,
         "set LimitMEMLOCK=infinity in the unit, run `ulimit -l unlimited`, or grant CAP_IPC_LOCK",
         "%s for %s%s; RDMA needs %s", limit == NEVER ? "unlimited" : size_phrase(limit).text,
         whose, exempt ? ", with CAP_IPC_LOCK" : "", needed ? size_phrase(needed).text : "none");
}

/* Returns whether the name only stands in for one that nvpathd will generate. */
static bool find_identity(struct examination *exam, struct cause *trouble)
{
    struct host_identity configured =
        exam->config ? exam->config->agent.host : (struct host_identity){0};
    const char *nvme_dir = exam->source->nvme_dir;
    char stand_in[UUID_STR_LEN] = "";
    char line[8];
    bool kept = read_line(line, sizeof(line), "%s/host.json", exam->state_dir.text) != -ENOENT;
    int error = config_host_identity(&configured, nvme_dir, kept ? exam->state_dir.text : NOWHERE,
                                     &exam->identity, trouble);

    if (error == -ENOTDIR && !kept) {
        uuid_generate_random(configured.id);
        uuid_unparse_lower(configured.id, stand_in);
        error = config_host_identity(&configured, nvme_dir, NOWHERE, &exam->identity, trouble);
    }
    exam->has_identity = error >= 0;
    return stand_in[0] && strstr(exam->identity.nqn, stand_in);
}

static void check_identity(struct examination *exam)
{
    const char *daemon_nqn = get_text(exam->request->status, "hostnqn");
    struct cause trouble = {0};
    bool temporary = find_identity(exam, &trouble);

    if (!exam->has_identity)
        find_cause(exam, "host-nqn", is_forbidden(&trouble) ? RESULT_UNKNOWN : RESULT_FAIL,
                   &trouble, is_forbidden(&trouble) ? AS_ROOT : "correct the file");
    else if (daemon_nqn[0] && strcmp(daemon_nqn, exam->identity.nqn) != 0)
        find(exam, "host-nqn", RESULT_WARN,
             "make sure that the target allows the new name before nvpathd restarts",
             "nvpathd is %s but after a restart will be %s", daemon_nqn,
             temporary ? "a new host" : exam->identity.nqn);
    else if (temporary)
        find(exam, "host-nqn", RESULT_WARN,
             "if the target has a list of allowed hosts, set `hostnqn`, or start nvpathd once to "
             "generate a name",
             "none yet, so the doctor connects under a temporary one");
    else
        find(exam, "host-nqn", RESULT_PASS, NULL, "%s", exam->identity.nqn);
    if (daemon_nqn[0])
        text_copy(exam->identity.nqn, sizeof(exam->identity.nqn), daemon_nqn);
}

void check_host(struct examination *exam)
{
    struct cause io_uring = {0};
    struct cause ublk = {0};

    exam->source->check_io_uring(&io_uring);
    exam->source->check_ublk(&ublk);
    check_kernel(exam, &ublk);
    check_io_uring(exam, &io_uring);
    check_ublk(exam, &ublk, &io_uring);
    check_memlock(exam);
    check_identity(exam);
}
