#include <errno.h>

#include "agent/base/fields.h"
#include "agent/config/config.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/client.h"
#include "agent/ctl/show.h"

#define OPERAND(name, kind, text)                                                                  \
    {                                                                                              \
        .field = (name), .type = (kind), .placeholder = (text), .required = true                   \
    }
#define VOLUME OPERAND("volume", ARGUMENT_VOLUME, "VOLUME")
#define PATH OPERAND("path", ARGUMENT_TEXT, "PATH")
#define FLAG(name, member, text)                                                                   \
    {                                                                                              \
        .option = (name), .field = (member), .type = ARGUMENT_FLAG, .help = (text)                 \
    }
#define FOR(text)                                                                                  \
    {                                                                                              \
        "--for", "for", ARGUMENT_TIME, "TIME", false, (text)                                       \
    }
#define FROM(needed, text)                                                                         \
    {                                                                                              \
        "--from", "from", ARGUMENT_SIDE, "local|remote|COPY", (needed), (text)                     \
    }
#define PATH_NAMING "PATH is a path's name, or a traddr that only one path has."

const struct argument global_options[] = {
    {"--runtime-dir", "runtime-dir", ARGUMENT_TEXT, "DIR", false,
     "where nvpathd's socket is (default " DEFAULT_RUNTIME_DIR ")"},
    FLAG("--json", "json", "print the answer as JSON"),
    FLAG("--help", "help", "show this help, or a command's"),
    FLAG("--version", "version", "show the version"),
    {0},
};

static int check_maintenance(const struct invocation *invocation, struct cause *cause)
{
    if (!get_member(invocation->request, "for") == !get_member(invocation->request, "end"))
        return cause_set(cause, -EINVAL, "maintenance needs either --for TIME or --end");
    return 0;
}

static int check_verify(const struct invocation *invocation, struct cause *cause)
{
    bool repair = get_flag(invocation->request, "repair");
    bool from = get_member(invocation->request, "from");

    if (repair && !from)
        return cause_set(cause, -EINVAL, "--repair needs --from, to name the copy that is right");
    if (from && !repair)
        return cause_set(cause, -EINVAL,
                         "--from goes with --repair; comparing alone needs neither");
    return 0;
}

const struct verb commands[] = {
    {
        .name = "status",
        .arguments = {{.field = "volume", .type = ARGUMENT_VOLUME, .placeholder = "VOLUME"}},
        .summary = "Show what serves, whether the data is safe, and each path",
        .timeout = STATUS_TIMEOUT,
        .show = show_status,
    },
    {
        .name = "top",
        .arguments = {{.field = "volume", .type = ARGUMENT_VOLUME, .placeholder = "VOLUME"},
                      {"--interval", "interval", ARGUMENT_TIME, "TIME", false,
                       "look again this often (default 1s)"},
                      {"--count", "count", ARGUMENT_COUNT, "N", false,
                       "print this many views as plain text, one after another"}},
        .summary = "Watch volumes, paths, latency and events",
        .details = "q quits; the arrows, space and b scroll. Volumes that need a look come first. "
                   "If the output is not a terminal, it prints one view.",
        .check = check_top,
        .run = run_top_once,
        .take_over = run_top,
    },
    {
        .name = "wait",
        .arguments = {VOLUME,
                      OPERAND("condition", ARGUMENT_CHOICE, "connected|ready|in-sync"),
                      {"--timeout", "timeout", ARGUMENT_TIMEOUT, "TIME", false,
                       "give up after this long, or forever (default 30s)"}},
        .summary = "Wait until a volume is connected, usable or in sync",
        .details = "For scripts. It also waits for nvpathd to start. connected: a path has "
                   "reached the namespace, and that of its copy, as mirror init needs. ready: the "
                   "device takes I/O. "
                   "in-sync: the mirror has no bytes left to copy, and no copy is in doubt. The "
                   "last two fail at once if another host owns the volume.",
        .run = run_wait,
    },
    {
        .name = "path drain",
        .arguments = {VOLUME, PATH, FOR("restore the path by itself after this long")},
        .summary = "Take I/O off a path, and keep it connected",
        .details = PATH_NAMING " Draining the last way to the data is refused.",
    },
    {
        .name = "path restore",
        .arguments = {VOLUME, PATH, FOR("only for this long; then its drain resumes")},
        .summary = "Let a drained path carry I/O again",
        .details = PATH_NAMING,
    },
    {
        .name = "path priority",
        .arguments = {VOLUME, PATH, OPERAND("priority", ARGUMENT_PRIORITY, "N"),
                      FOR("go back to the configured priority after this long")},
        .summary = "Change a path's priority; lower is preferred",
        .details = PATH_NAMING,
    },
    {
        .name = "maintenance",
        .arguments = {VOLUME, FOR("start maintenance, for this long"),
                      FLAG("--end", "end", "end it now")},
        .summary = "Hold off rollback for latency",
        .details = "Give one of the two options. Failures are still handled.",
        .check = check_maintenance,
    },
    {
        .name = "mirror init",
        .arguments = {VOLUME, FROM(true, "the copy that has the data; the other is overwritten"),
                      FLAG("--dry-run", "dry_run", "only say what would be overwritten"),
                      FLAG("--force", "force", "overwrite a destination that holds data")},
        .summary = "Make the first copy, online",
        .details = "The device is usable at once, and the copy runs in the background. Follow it "
                   "with status, or wait for it with wait VOLUME in-sync.",
    },
    {
        .name = "mirror verify",
        .arguments = {VOLUME, FLAG("--repair", "repair", "overwrite what differs; needs --from"),
                      FROM(false, "the copy that is right")},
        .summary = "Compare the two copies, online",
        .details = "Returns when all of the volume is compared, with exit status 1 if differences "
                   "remain. Interrupting this command leaves the comparison running.",
        .timeout = NEVER,
        .check = check_verify,
        .run = run_with_progress,
    },
    {
        .name = "mirror retire",
        .arguments = {VOLUME},
        .summary = "Stop mirroring, and let go of the disk or copy",
        .details = "Needs a complete remote copy. The volume can no longer roll back, and a move "
                   "is called off.",
    },
    {
        .name = "mirror accept",
        .arguments = {VOLUME, OPERAND("side", ARGUMENT_SIDE, "local|remote|COPY"),
                      FLAG("--force", "force",
                           "do it; without this, only list what would be lost")},
        .summary = "Name the copy to keep",
        .details = "For copies that differ or were changed, and for lost state. That copy becomes "
                   "the only complete one, and overwrites the other. If the state is lost, keeping "
                   "the remote ends the mirror instead.",
    },
    {
        .name = "mirror show",
        .arguments = {{"--state-dir", "state-dir", ARGUMENT_TEXT, "DIR", false,
                       "nvpathd's state directory (default " DEFAULT_STATE_DIR ")"}},
        .summary = "Say which copies are complete, without a daemon",
        .details = "Reads the saved state of every mirror, and changes nothing. Ask it before you "
                   "mount a mirror's disk by itself.",
        .run = run_mirror_show,
        .show = show_mirrors,
    },
    {
        .name = "grow",
        .arguments = {VOLUME, FLAG("--dry-run", "dry_run", "only say what would happen")},
        .summary = "Extend a volume to what every copy can hold",
        .details = "Enlarge the namespace and the mirror first, and the filesystem afterwards. The "
                   "device grows online on Linux 6.16 and later, and otherwise at the next attach.",
        .timeout = NEVER,
    },
    {
        .name = "move",
        .arguments = {VOLUME,
                      {"--to", "to", ARGUMENT_COPY, "COPY", true, "the copy that mirror = names"},
                      FLAG("--force", "force", "overwrite a destination that holds data")},
        .summary = "Make a copy the volume's only storage, online",
        .details =
            "First add [copy NAME] and mirror = copy:NAME to the configuration, and reload. "
            "It returns when the move is done, and leaves the old namespace marked as stale. "
            "Interrupting this command leaves the move running; mirror retire calls it off.",
        .timeout = NEVER,
        .run = run_with_progress,
    },
    {
        .name = "rollback",
        .arguments = {VOLUME},
        .summary = "Serve from the mirror alone",
        .details = "The device and its mount stay. A mirror that lags catches up first.",
        .timeout = NEVER,
    },
    {
        .name = "rollforward",
        .arguments = {VOLUME},
        .summary = "Return to the remote copy after a rollback",
        .details = "Only what has changed is copied, in the background.",
    },
    {
        .name = "baseline show",
        .arguments = {VOLUME},
        .summary = "Show the latency that rollback is judged against",
        .timeout = STATUS_TIMEOUT,
        .show = show_baseline,
    },
    {
        .name = "baseline learn",
        .arguments = {VOLUME, FOR("learn for this long (default: the baseline-learn setting)"),
                      FLAG("--force", "force",
                           "even during a breach: take this latency as normal")},
        .summary = "Learn a new baseline from healthy traffic",
        .details = "Learn across a peak, since the limit holds at any load. The old baseline stays "
                   "armed until the new one is learned.",
    },
    {
        .name = "report",
        .arguments = {VOLUME},
        .summary = "Give the canary verdict: go or no-go, with the figures",
        .show = show_report,
    },
    {
        .name = "doctor",
        .arguments = {{.field = "volume", .type = ARGUMENT_VOLUME, .placeholder = "VOLUME"},
                      {"--config", "config", ARGUMENT_TEXT, "FILE", false,
                       "the configuration (default: the running nvpathd's, or the usual one)"},
                      {"--state-dir", "state-dir", ARGUMENT_TEXT, "DIR", false,
                       "nvpathd's state directory (likewise)"},
                      {"--sample", "sample", ARGUMENT_TIME, "TIME", false,
                       "how long to watch pause counters (default 2s)"}},
        .summary = "Check the host, each path, the lossless network and placement",
        .details =
            "Changes nothing and needs no daemon. It connects over each path and reads a few "
            "blocks. Exits with 1 if a check fails.",
        .run = run_doctor,
        .show = show_doctor,
        .shows_failure = true,
    },
    {
        .name = "discover",
        .free_words = "transport=rdma|tcp traddr=ADDRESS [KEY=VALUE...]",
        .summary = "List a target's subsystems and ports",
        .details = "Takes the words of a discover line, or nvme-cli's flags, as in -t tcp -a "
                   "192.0.2.14 -s 8009. Needs no daemon. It asks as the host that nvpathd is, "
                   "unless hostnqn= or hostid= is given, and authenticates if given "
                   "dhchap-secret-file= and perhaps dhchap-ctrl-secret-file=. With tls-key-file= "
                   "it asks over TLS.",
        .check = check_discover,
        .run = run_discover,
        .show = show_discovery,
    },
    {
        .name = "import",
        .arguments = {{.field = "files", .type = ARGUMENT_FILES, .placeholder = "FILE..."},
                      {"--name", "name", ARGUMENT_VOLUME, "NAME", false,
                       "the volume's name (default: the end of its NQN)"},
                      {"--nqn", "nqn", ARGUMENT_TEXT, "NQN", false,
                       "the subsystem to reach through discovery controllers"}},
        .summary = "Print a configuration made from nvme-cli's settings",
        .details =
            "A FILE is an nvme-fabrics.conf, a discovery.conf, a config.json, or a script with "
            "nvme connect lines, "
            "which is read and never run; - is standard input. The default is the two files "
            "in " NVME_CLI_DIR ". It names whatever it cannot carry over, and prints no secret.",
        .run = run_import,
        .show = show_import,
    },
    {
        .name = "reload",
        .summary = "Apply the configuration files",
        .details = "If they are refused, the running configuration stays.",
    },
    {
        .name = "label",
        .arguments = {VOLUME, FLAG("--dry-run", "dry_run", "only say what would happen"),
                      FLAG("--remove", "remove", "leave a plain namespace, for another initiator"),
                      FLAG("--force", "force",
                           "overwrite a place that is not blank, or remove a damaged label")},
        .summary = "Put a label on a volume, or remove it",
        .details = "The label names the volume's one owner, and holds the journal that lets writes "
                   "pass a fence. It goes at the end of the namespace, in space beyond the data.",
        .timeout = NEVER,
    },
    {
        .name = "attach",
        .arguments = {VOLUME},
        .summary = "Take a volume that no other host owns, and export it",
        .details = "It returns once the device is ready. If another host owns the volume, it says "
                   "which, and fails.",
        .timeout = NEVER,
    },
    {
        .name = "detach",
        .arguments = {VOLUME, FLAG("--force", "force",
                                   "even if it is in use, or no daemon runs; its I/O then fails")},
        .summary = "Remove a volume's device, and release it to other hosts",
        .details = "It says so if the volume could not be released. attach brings it back; unless "
                   "it has start = manual, so does a reload or a restart.",
        .run = run_detach,
    },
    {
        .name = "takeover",
        .arguments = {VOLUME,
                      FLAG("--force", "force",
                           "do it; without this, only say who has it and what could be lost")},
        .summary = "Take a volume from another host",
        .details = "For an owner that is gone; one that still runs loses the volume, and its I/O "
                   "fails. It waits until that host can no longer write: nvpathd --check-config "
                   "says how long.",
        .timeout = NEVER,
    },
    {
        .name = "rebind",
        .arguments = {VOLUME, FLAG("--force", "force",
                                   "even if it has a mirror, or its saved state is unclear")},
        .summary = "Bind a volume to the other disk that its target now shows",
        .details =
            "For a namespace that was replaced on purpose. If only its identity has changed, "
            "restore that on the target instead. Nothing is overwritten, and the old "
            "disk's state is kept.",
    },
    {0},
};
