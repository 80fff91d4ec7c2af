/* What a probe says about the target's end of a path. */
#include <errno.h>

#include "agent/ctl/doctor/checks.h"

/* Slower than flash behind a sound network. */
#define SLOW_SMALL_READ (2 * MSEC)
#define SLOW_LARGE_READ (20 * MSEC)
#define FIX_MTU "large packets are lost on this path: see path-mtu"

static struct phrase delay_phrase(uint64_t time)
{
    return latency_phrase((double)time / USEC);
}

static void check_namespace(const struct examination *exam, const struct controller_info *info)
{
    const struct expected_disk *expected = &exam->expected;
    char seen[NAMESPACE_ID_TEXT_SIZE];
    char wanted[NAMESPACE_ID_TEXT_SIZE];

    if (!info->namespace_known) {
        find(exam, "namespace", RESULT_FAIL,
             "check `nsid`, and that the namespace is enabled and attached for this host",
             "the target does not show it");
        return;
    }
    namespace_id_format(&info->id, seen);
    namespace_id_format(&expected->id, wanted);
    if (!namespace_id_matches(&info->id, &expected->id))
        find(exam, "namespace", RESULT_FAIL,
             "nvpathd sends no I/O to another disk. Check `nqn`, `nsid` and the target's exports",
             "%s, but %s %s %s", seen, expected->path ? expected->path : "the volume",
             expected->path ? "shows" : "is bound to", wanted);
    else
        find(exam, "namespace", info->read_only ? RESULT_WARN : RESULT_PASS,
             "lift the write protection on the target, unless it is meant",
             "%s, %s in blocks of %u%s", seen, size_phrase(info->size).text, info->block_size,
             info->read_only ? ", read-only" : "");
}

static void check_ana(const struct examination *exam, enum ana_state state)
{
    enum result result = RESULT_WARN;
    const char *remedy = "the path carries no I/O in this state. Unless it is a standby, or a "
                         "takeover is under way, check the target";

    if (state == ANA_OPTIMIZED || state == ANA_NON_OPTIMIZED) {
        result = RESULT_PASS;
    } else if (state == ANA_PERSISTENT_LOSS) {
        result = RESULT_FAIL;
        remedy = "the path will not return by itself. Repair it on the target, or remove it";
    } else if (state == ANA_UNKNOWN) {
        result = RESULT_UNKNOWN;
        remedy = "check the namespace's ANA group on the target";
    }
    find(exam, "ana", result, remedy, "%s", ana_state_name(state));
}

static const char *read_remedy(const struct path_facts *path, const struct read_facts *reads)
{
    if (reads->trouble.error == -EIO)
        return "see the target's log, and check its disk and any reservation";
    if (reads->trouble.error == -EBADMSG)
        return "something on the link damages data; check cables, NICs and offloads";
    if (path->drops_large_packets)
        return FIX_MTU;
    if (reads == &path->probe.large)
        return "small reads work, so check that both ends and every switch agree on the MTU";
    return "check the link and the target's disk";
}

static struct phrase slowness_remedy(const struct path_facts *path, const struct read_facts *reads)
{
    struct round_trip trip = path->probe.info.round_trip;

    return phrase("commands that need no disk take %s, so the likelier cause is %s",
                  delay_phrase(trip.median).text,
                  round_trip_explains(trip, reads->median, 0)
                      ? "the network: check this link's congestion and errors"
                  : reads == &path->probe.large
                      ? "the target's disk, or a link that is slow with large transfers"
                      : "the target's disk: check it and its load");
}

static void check_reads(const struct examination *exam, const struct path_facts *path,
                        const char *check, const struct read_facts *reads, uint64_t slow)
{
    enum result result = reads->median > slow ? RESULT_WARN : RESULT_PASS;
    struct phrase remedy = slowness_remedy(path, reads);
    struct phrase size = size_phrase(reads->size);

    if (reads->trouble.error < 0)
        find(exam, check, RESULT_FAIL, read_remedy(path, reads), "%s: %s", size.text,
             reads->trouble.text);
    else if (reads->count == 0)
        find(exam, check, RESULT_UNKNOWN, "see the checks above", "not tried");
    else if (reads->count == 1)
        find(exam, check, result, remedy.text, "%s in %s", size.text,
             delay_phrase(reads->median).text);
    else
        find(exam, check, result, remedy.text, "%u of %s: median %s, slowest %s", reads->count,
             size.text, delay_phrase(reads->median).text, delay_phrase(reads->slowest).text);
}

void check_target(const struct examination *exam, const struct path_facts *path)
{
    const struct probe_facts *probe = &path->probe;

    if (!exam->has_identity) {
        find(exam, "connect", RESULT_UNKNOWN, "see the host-nqn check",
             "not tried without this host's identity");
    } else if (!probe->connected) {
        find_cause(exam, "connect",
                   probe->failure.kind == FAILURE_NONE ? RESULT_UNKNOWN : RESULT_FAIL,
                   &probe->failure.cause, "check the path's settings, and the target's log");
    } else {
        find(exam, "connect", RESULT_PASS, NULL, "controller %u after %s%s", probe->info.cntlid,
             delay_phrase(probe->connect_time).text,
             exam->storage->tls_key_file ? ", over TLS" : "");
        check_namespace(exam, &probe->info);
        check_ana(exam, probe->info.ana);
        check_reads(exam, path, "small-read", &probe->small, SLOW_SMALL_READ);
        check_reads(exam, path, "large-read", &probe->large, SLOW_LARGE_READ);
    }
}
