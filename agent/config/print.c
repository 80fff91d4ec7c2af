#include <errno.h>
#include <unistd.h>

#include "agent/base/phrase.h"
#include "agent/block/disk_queue.h"
#include "agent/config/keys.h"
#include "agent/config/value.h"
#include "fabric/label/label.h"

static void print_keys(enum section section, const void *settings, FILE *out)
{
    const struct storage_config *storage = section == SECTION_VOLUME ? settings : NULL;

    for (const struct config_key *key = config_keys; key->name; key++)
        if (key_belongs(key, section) && (!storage || !storage->device || key_suits_device(key)))
            key_print(key, settings, out);
}

static void print_stall(const char *event, uint64_t stall, const char *remark, FILE *out)
{
    if (stall == NEVER)
        fprintf(out, "#   %-40s no limit\n", event);
    else if (stall == 0)
        fprintf(out, "#   %-40s none\n", event);
    else if (stall > SEC && stall % SEC != 0)
        fprintf(out, "#   %-40s %.10gs%s\n", event, (double)stall / (double)SEC, remark);
    else
        fprintf(out, "#   %-40s %s%s\n", event, duration_text(stall).text, remark);
}

static void print_silent_disk(const char *event, const struct volume_config *volume, FILE *out)
{
    print_stall(event, max_u64(volume->volume.no_path_timeout, DISK_TIMEOUT), ", then I/O fails",
                out);
}

static void print_mirror_stalls(const struct volume_config *volume, FILE *out)
{
    uint64_t timeout = volume->volume.mirror_timeout;
    const char *copy = mirror_copy_name(volume->mirror);

    if (!volume->volume.behind) {
        fputs("# While both copies are complete:\n", out);
        print_stall("either copy fails or goes silent", timeout,
                    copy ? " + a metadata write + a label write" : " + a metadata write", out);
    }
    if (copy) {
        fprintf(out, "# While only %s is complete: see [copy %s].\n", copy, copy);
    } else {
        fputs("# While only the local copy is complete:\n", out);
        print_silent_disk("the local disk goes silent", volume, out);
    }
    fputs("# While only the remote copy is complete:\n", out);
}

/* Only the namespace can say whether it has a label, and `label = no` honours one. */
static void print_starts(const struct remote_settings *remote, uint64_t hold, FILE *out)
{
    uint64_t lease = label_lease_for(remote->keep_alive);

    fputs("# Wait before the first I/O\n", out);
    print_stall("no label: first start, or a power cut", hold, "", out);
    print_stall("label: start after a clean release", 0, "", out);
    print_stall("label: start after a power cut", hold, " (none once the host is up that long)",
                out);
    print_stall("label: takeover from another host", label_takeover_time(lease, hold),
                phrase(" (with a lease of %s)", duration_text(lease).text).text, out);
}

static void print_namespace_stalls(const struct storage_config *storage, FILE *out)
{
    const struct remote_settings *remote = &storage->remote;
    bool multipath = storage->path_count > 1 || storage->discover_count > 0;
    /* The next keep-alive is sent up to a quarter of the timeout later, and gets all of it. */
    uint64_t noticed = remote->keep_alive + remote->keep_alive / 4;
    /* Linux targets round the keep-alive timeout up to whole seconds. */
    uint64_t keep_alive = (remote->keep_alive + SEC - 1) / SEC * SEC;
    uint64_t hold = hold_for(keep_alive, remote->quiesce_time);
    uint64_t last_moment = time_after(max_u64(remote->no_path_timeout, remote->io_timeout), hold);

    if (multipath)
        print_stall("one path goes silent", noticed,
                    remote->retry_floor == NEVER ? "" : " (mostly retried far sooner)", out);
    print_stall("a block is rewritten while it is fenced", noticed + hold,
                " (with a label, only if the journal is full)", out);
    print_stall("the daemon is back after a crash", hold, "", out);
    print_stall("a live target leaves a read unanswered", remote->io_timeout,
                ", then it is retried", out);
    print_stall("a live target leaves a write unanswered", last_moment, ", then it fails", out);
    print_stall(multipath ? "every path goes silent" : "the only path goes silent",
                time_after(remote->no_path_timeout, noticed), ", then I/O fails", out);
    print_starts(remote, hold, out);
    fprintf(out,
            "# A fence holds for %d x %s (keep-alive-tmo) + %s (quiesce-time) = %s, or longer\n"
            "# if the target raises the keep-alive timeout or reports a longer quiesce time.\n",
            HOLD_KEEP_ALIVES, duration_text(keep_alive).text,
            duration_text(remote->quiesce_time).text, duration_text(hold).text);
}

static bool is_missing(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

static void print_volume(const struct volume_config *volume, FILE *out)
{
    const char *device = volume->storage.device;
    const struct storage_config *copy = volume_mirror_copy(volume);

    fprintf(out, "\n[volume %s]\n", volume->name);
    print_keys(SECTION_VOLUME, volume, out);
    if (!volume->mirror)
        fputs("# There is no mirror, so this volume cannot roll back.\n", out);
    else if (!mirror_copy_name(volume->mirror) && is_missing(volume->mirror))
        fprintf(out, "# Warning: the mirror %s does not exist on this host.\n", volume->mirror);
    if (copy && copy->tls_key_file && !volume->storage.tls_key_file)
        fprintf(out,
                "# Warning: copy %s has a tls-key-file and this volume none, so the data "
                "also travels in plain text.\n",
                copy->name);
    if (device && is_missing(device))
        fprintf(out, "# Warning: the device %s does not exist on this host.\n", device);
    fputs("# Worst-case stall of one I/O\n", out);
    if (volume->mirror)
        print_mirror_stalls(volume, out);
    if (!device) {
        print_namespace_stalls(&volume->storage, out);
        return;
    }
    print_silent_disk("the device goes silent", volume, out);
    fputs("# The kernel's driver has its own timeouts and failover. Its retries are outside the\n"
          "# fence: nvpath cannot keep a write that the kernel gave up from landing later.\n",
          out);
}

static void print_copy(const struct config *config, const struct storage_config *copy, FILE *out)
{
    bool used = false;

    for (size_t i = 0; i < config->volume_count; i++)
        used |= volume_mirror_copy(&config->volumes[i]) == copy;
    fprintf(out, "\n[copy %s]\n", copy->name);
    print_keys(SECTION_COPY, copy, out);
    if (!used)
        fputs("# No volume names this copy as its mirror.\n", out);
    fputs("# Worst-case stall of one I/O while only this copy is complete\n", out);
    print_namespace_stalls(copy, out);
}

void config_print(const struct config *config, FILE *out)
{
    fputs("[agent]\n", out);
    print_keys(SECTION_AGENT, &config->agent, out);
    if (!config->agent.host.nqn[0])
        fputs("# hostnqn comes from " NVME_CLI_DIR "/hostnqn, or is generated once and kept.\n",
              out);
    if (config->volume_count == 0)
        fputs("\n# No volume is configured.\n", out);
    for (size_t i = 0; i < config->volume_count; i++)
        print_volume(&config->volumes[i], out);
    for (size_t i = 0; i < config->copy_count; i++)
        print_copy(config, &config->copies[i], out);
}
