/* nvpathd: options, directories and early checks. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/config/preflight.h"
#include "agent/daemon/daemon.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/log.h"
#include "fabric/rdma/rdma.h"

#define EXIT_USAGE 2

static const char help[] =
    "Usage: nvpathd [OPTION]...\n"
    "Export NVMe-oF namespaces as " EXPORT_LINK_DIRECTORY
    "/NAME, with multipath and a local mirror.\n"
    "\n"
    "  --config FILE      read FILE and FILE.d/*.conf\n"
    "                     (default " CONFIG_DEFAULT_FILE ")\n"
    "  --state-dir DIR    keep lasting state in DIR (default " DEFAULT_STATE_DIR ")\n"
    "  --runtime-dir DIR  keep the socket and fences in DIR (default " DEFAULT_RUNTIME_DIR ")\n"
    "  --check-config     check the configuration, print the settings and exit\n"
    "  -h, --help         show this help\n"
    "  --version          show the version\n"
    "\n"
    "nvpathd stays in the foreground. SIGHUP reloads the configuration. SIGTERM\n"
    "removes unused devices, and leaves those in use paused for the next nvpathd.\n"
    "Control it with nvpathctl.\n";

static int finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    perror("nvpathd: cannot write to standard output");
    return EXIT_FAILURE;
}

static int check_config(const struct daemon_options *options)
{
    struct config *config;
    struct cause cause;

    if (config_load(options->config_file, &config, &cause) < 0) {
        fprintf(stderr, "%s\n", cause.text);
        return EXIT_FAILURE;
    }
    config_print(config, stdout);
    config_free(config);
    return finish_output();
}

/* The locks are held until the process ends. */
static int claim_directories(const struct daemon_options *options, struct cause *cause)
{
    char volumes[PATH_MAX];

    if (make_directory(options->runtime_dir, cause) < 0 ||
        lock_directory(options->runtime_dir, "runtime.lock", cause) < 0 ||
        make_directory(options->state_dir, cause) < 0 ||
        lock_directory(options->state_dir, "state.lock", cause) < 0 ||
        join_path(volumes, options->state_dir, STATE_VOLUMES, cause) < 0)
        return cause->error;
    return make_directory(volumes, cause);
}

static int start(const struct daemon_options *options, struct cause *cause)
{
    struct host_identity host;
    struct config *config;
    int error = config_load(options->config_file, &config, cause);

    if (error < 0)
        return error;
    if (preflight_check(config, cause) < 0 || claim_directories(options, cause) < 0 ||
        config_host_identity(&config->agent.host, NVME_CLI_DIR, options->state_dir, &host, cause) <
            0) {
        config_free(config);
        return cause->error;
    }
    preflight_warn_of_kernel();
    preflight_lock_memory();
    return daemon_run(options, config, &host, cause);
}

static int serve(const struct daemon_options *options)
{
    struct cause cause;
    sigset_t reload;
    int error;

    /* An early request to reload waits for its handler, rather than ending the process. */
    sigemptyset(&reload);
    sigaddset(&reload, SIGHUP);
    sigprocmask(SIG_BLOCK, &reload, NULL);
    signal(SIGPIPE, SIG_IGN);
    rdma_clean_environment();

    error = log_open();
    if (error < 0) {
        fprintf(stderr, "nvpathd: cannot start the log: %s\n", strerror(-error));
        return EXIT_FAILURE;
    }
    error = start(options, &cause);
    if (error < 0)
        log_event(LOG_EVENT_PROBLEM, NULL, NULL, "nvpathd cannot start: %s", cause.text);
    log_close();
    return error < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int misuse(void)
{
    fputs("Try 'nvpathd --help'.\n", stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"config", required_argument, NULL, 'c'},
        {"state-dir", required_argument, NULL, 's'},
        {"runtime-dir", required_argument, NULL, 'r'},
        {"check-config", no_argument, NULL, 'k'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    struct daemon_options options = {
        .state_dir = DEFAULT_STATE_DIR,
        .runtime_dir = DEFAULT_RUNTIME_DIR,
    };
    bool only_check = false;

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 'c':
            options.config_file = optarg;
            break;
        case 's':
            options.state_dir = optarg;
            break;
        case 'r':
            options.runtime_dir = optarg;
            break;
        case 'k':
            only_check = true;
            break;
        case 'h':
            fputs(help, stdout);
            return finish_output();
        case 'V':
            puts("nvpathd " PACKAGE_VERSION);
            return finish_output();
        default:
            return misuse();
        }
    }
    if (optind < argc) {
        fprintf(stderr, "nvpathd: unexpected argument '%s'\n", argv[optind]);
        return misuse();
    }
    if (!options.state_dir[0] || !options.runtime_dir[0]) {
        fputs("nvpathd: a directory's name cannot be empty\n", stderr);
        return misuse();
    }
    return only_check ? check_config(&options) : serve(&options);
}
