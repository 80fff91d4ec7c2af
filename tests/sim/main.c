/* Runs seeds in child processes, so that even a sanitizer's abort is reported with its seed. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "policy/units.h"
#include "tests/sim/heap.h"
#include "tests/sim/random_run.h"
#include "tests/sim/report.h"
#include "tests/sim/sabotage.h"

#define JOBS_MAX 64
#define DEFAULT_SEEDS 6000
/* With fewer seeds, a rare fault may be missing by chance. */
#define SEEDS_FOR_COVERAGE 2000
#define REPLAY_EVERY 99
#define SEED_TIME_LIMIT 120

static const char usage[] =
    "Usage: simulate [OPTION]...\n"
    "Runs nvpath's engine against random faults on a virtual clock.\n\n"
    "  --seed N          run this seed only\n"
    "  --first N         start at this seed (1)\n"
    "  --count N         run so many seeds (6000; with --seconds, no limit)\n"
    "  --seconds N       start no seed after this long\n"
    "  --jobs N          processes (2)\n"
    "  --hosts KIND      only runs of one kind (all, by seed): \"one\" host with a local mirror,\n"
    "                    \"many\" hosts without, or a \"pair\" of storage nodes\n"
    "  --keep-going      do not stop at the first failure\n"
    "  --trace           print everything that happens; use with --seed\n"
    "  --sabotage WHAT   break the engine's \"fence\" or \"buffer\" rule, which must fail\n";

static const struct kind {
    const char *name;
    uint64_t (*run)(uint64_t seed);
} kinds[] = {{"one", random_run}, {"many", ownership_run}, {"pair", pair_run}};

static struct {
    uint64_t first;
    uint64_t count;
    uint64_t seconds;
    uint64_t jobs;
    const struct kind *hosts;
    bool keep_going;
} options = {.first = 1, .jobs = 2};

static struct shared {
    _Atomic uint64_t taken;
    _Atomic uint64_t passed;
    atomic_bool stop;
    _Atomic uint64_t tallies[TALLY_COUNT];
    uint64_t running[JOBS_MAX];
} * shared;

static time_t started;

static bool parse_number(const char *text, uint64_t *ret_number)
{
    char *end;

    errno = 0;
    *ret_number = strtoull(text, &end, 10);
    return text[0] >= '0' && text[0] <= '9' && !*end && !errno;
}

static const struct kind *kind_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    return NULL;
}

static bool parse_option(int option)
{
    switch (option) {
    case 's':
        options.count = 1;
        return parse_number(optarg, &options.first);
    case 'f':
        return parse_number(optarg, &options.first);
    case 'c':
        return parse_number(optarg, &options.count) && options.count > 0;
    case 'S':
        return parse_number(optarg, &options.seconds) && options.seconds > 0;
    case 'j':
        return parse_number(optarg, &options.jobs) && options.jobs > 0 && options.jobs <= JOBS_MAX;
    case 'H':
        options.hosts = kind_named(optarg);
        return options.hosts != NULL;
    case 'k':
        options.keep_going = true;
        return true;
    case 't':
        sim_tracing = true;
        return true;
    case 'b':
        sabotage = strcmp(optarg, "fence") == 0 ? SABOTAGE_FENCE : SABOTAGE_BUFFER;
        return sabotage == SABOTAGE_FENCE || strcmp(optarg, "buffer") == 0;
    default:
        return false;
    }
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 's'},
        {"first", required_argument, NULL, 'f'},
        {"count", required_argument, NULL, 'c'},
        {"seconds", required_argument, NULL, 'S'},
        {"jobs", required_argument, NULL, 'j'},
        {"keep-going", no_argument, NULL, 'k'},
        {"trace", no_argument, NULL, 't'},
        {"sabotage", required_argument, NULL, 'b'},
        {"hosts", required_argument, NULL, 'H'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool valid = true;
    int option;

    while (valid && (option = getopt_long(argc, argv, "", known, NULL)) != -1) {
        if (option == 'h') {
            fputs(usage, stdout);
            exit(0);
        }
        valid = parse_option(option);
    }
    if (!valid || optind < argc) {
        fputs(usage, stderr);
        exit(2);
    }
    if (!options.count)
        options.count = options.seconds ? NEVER : DEFAULT_SEEDS;
}

static const struct kind *kind_of(uint64_t seed)
{
    if (options.hosts)
        return options.hosts;
    return kind_named(seed % 5 == 0 ? "pair" : seed % 2 ? "one" : "many");
}

static void run_seed(uint64_t seed)
{
    uint64_t (*run)(uint64_t seed) = kind_of(seed)->run;
    uint64_t digest;

    alarm(SEED_TIME_LIMIT); /* for a loop that never returns to the scheduler */
    memset(tallies, 0, sizeof(tallies));
    digest = run(seed);
    for (unsigned i = 0; i < TALLY_COUNT; i++)
        shared->tallies[i] += tallies[i];
    if (seed % REPLAY_EVERY == 0 && !sim_tracing && run(seed) != digest)
        sim_fail("the same seed ran differently a second time");
    shared->passed++;
}

static pid_t start_job(unsigned job)
{
    pid_t child;

    fflush(stdout);
    child = fork();
    if (child < 0) {
        perror("fork");
        exit(1);
    }
    if (child > 0)
        return child;
    while (!shared->stop &&
           (!options.seconds || (uint64_t)(time(NULL) - started) < options.seconds)) {
        uint64_t index = shared->taken++;

        if (index >= options.count)
            break;
        shared->running[job] = options.first + index;
        run_seed(options.first + index);
    }
    exit(0);
}

static unsigned run_jobs(const char *program)
{
    static const char *const flags[] = {"", " --sabotage fence", " --sabotage buffer"};
    pid_t children[JOBS_MAX] = {0};
    unsigned failures = 0;
    pid_t child;
    int status;

    for (unsigned job = 0; job < options.jobs; job++)
        children[job] = start_job(job);
    while ((child = wait(&status)) > 0) {
        for (unsigned job = 0; job < options.jobs; job++) {
            if (children[job] != child || status == 0)
                continue;
            failures++;
            printf("Seed %" PRIu64 " failed. Replay it: %s --seed %" PRIu64
                   " --hosts %s --trace%s\n",
                   shared->running[job], program, shared->running[job],
                   kind_of(shared->running[job])->name, flags[sabotage]);
            if (options.keep_going && shared->taken < options.count)
                children[job] = start_job(job);
            else
                shared->stop = true;
        }
    }
    return failures;
}

static unsigned print_tallies(void)
{
    unsigned missing = 0;

    for (unsigned i = 0; i < TALLY_COUNT; i++) {
        uint64_t count = shared->tallies[i];

        printf("%10" PRIu64 " %s%s\n", count, tally_name(i), count ? "" : "  <- never happened");
        missing += count == 0;
    }
    return missing;
}

int main(int argc, char **argv)
{
    unsigned failures;
    unsigned missing = 0;

    parse_options(argc, argv);
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        perror("mmap");
        return 1;
    }
    heap_keep_pages();
    started = time(NULL);
    failures = run_jobs(argv[0]);
    if (shared->passed >= SEEDS_FOR_COVERAGE)
        missing = print_tallies();
    printf("%" PRIu64 " seeds passed and %u failed in %ld s.\n", (uint64_t)shared->passed, failures,
           (long)(time(NULL) - started));
    return failures || (missing && !options.hosts);
}
