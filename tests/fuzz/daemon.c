/*
 * Commands that overlap, reloads and a stop, in a running daemon. The input has a set-up, and then
 * a byte for each step. Threads decide the timing, so a finding may take several replays.
 */
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/phrase.h"
#include "agent/runtime/thread.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/live_daemon.h"

#define STEPS_MAX 24
/* Some answers rightly take a minute, as a verify's does while the remote is away. */
#define ANSWER_WAIT_MS 200

enum set_up {
    DEVICE_IS_OPEN = 1,
    STILL_STARTING = 2,
    SLOW_LOOKUPS = 4
};

static const char *const commands[] = {
    "\"status\"",
    "\"reload\"",
    "\"detach\"",
    "\"detach\", \"force\": true",
    "\"path-drain\", \"path\": \"a\"",
    "\"path-drain\", \"path\": \"b\", \"for\": 30000000",
    "\"path-restore\", \"path\": \"a\", \"for\": 30000000",
    "\"path-restore\", \"path\": \"b\"",
    "\"path-priority\", \"path\": \"a\", \"priority\": 7",
    "\"mirror-init\", \"from\": \"remote\", \"force\": true",
    "\"mirror-init\", \"from\": \"local\", \"force\": true",
    "\"mirror-init\", \"from\": \"local\", \"dry_run\": true",
    "\"mirror-verify\"",
    "\"mirror-verify\", \"repair\": true, \"from\": \"local\"",
    "\"mirror-retire\"",
    "\"mirror-accept\", \"side\": \"remote\", \"force\": true",
    "\"mirror-accept\", \"side\": \"local\", \"force\": true",
    "\"rollback\"",
    "\"rollforward\"",
    "\"maintenance\", \"for\": 30000000",
    "\"baseline-learn\"",
    "\"report\"",
    "\"rebind\", \"force\": true",
};

enum step {
    STEP_RELOAD = ARRAY_SIZE(commands),     /* one for each configuration */
    STEP_LINE = STEP_RELOAD + LIVE_CONFIGS, /* the request follows */
    STEP_AWAIT_ANSWERS,
    STEP_PAUSE,
    STEP_KINDS
};

static int connections[STEPS_MAX];
static size_t connection_count;
static atomic_bool slow_lookups;

unsigned __real_if_nametoindex(const char *name);

/* No volume waits for a path's interface to be found, so a slow search outlasts them all. */
unsigned __wrap_if_nametoindex(const char *name)
{
    if (atomic_load(&slow_lookups))
        thread_sleep(100 * MSEC);
    return __real_if_nametoindex(name);
}

static struct phrase request_for(const char *command)
{
    return phrase("{\"volume\": \"data\", \"command\": %s}\n", command);
}

static void send_command(const char *command)
{
    struct phrase request = request_for(command);

    connections[connection_count++] = live_send(request.text, strlen(request.text));
}

static void await_answers(void)
{
    for (size_t i = 0; i < connection_count; i++) {
        struct pollfd answer = {.fd = connections[i], .events = POLLIN};

        if (TEMP_FAILURE_RETRY(poll(&answer, 1, ANSWER_WAIT_MS)) == 0)
            return;
    }
}

static void take_step(struct input *input)
{
    unsigned step = take_u8(input) % STEP_KINDS;

    if (step < STEP_RELOAD) {
        send_command(commands[step]);
    } else if (step < STEP_LINE) {
        live_configure(step - STEP_RELOAD);
        send_command("\"reload\"");
    } else if (step == STEP_LINE) {
        char line[512];
        size_t length = take_line(input, line, sizeof(line) - 1);

        line[length++] = '\n';
        connections[connection_count++] = live_send(line, length);
    } else if (step == STEP_AWAIT_ANSWERS) {
        await_answers();
    } else {
        thread_sleep(20 * MSEC);
    }
}

static void require_answer_on(int fd)
{
    FILE *connection = fdopen(fd, "r");
    size_t size = 0;
    char *answer = NULL;

    REQUIRE(connection && getdelim(&answer, &size, '\0', connection) > 0);
    require_answer(answer);
    free(answer);
    fclose(connection);
}

void fuzz(struct input *input)
{
    unsigned set_up = take_u8(input);

    atomic_store(&slow_lookups, (set_up & SLOW_LOOKUPS) != 0);
    live_start(set_up & DEVICE_IS_OPEN ? USED_WITHOUT_IO : USED_BY_NOBODY);
    if (!(set_up & STILL_STARTING))
        live_await_ready();
    for (unsigned i = 0; i < STEPS_MAX && input->left; i++)
        take_step(input);
    live_stop();
    while (connection_count)
        require_answer_on(connections[--connection_count]);
}

void write_seeds(void)
{
    for (uint8_t i = 0; i < (uint8_t)STEP_LINE; i++) {
        SEED_BYTES(i % 8, STEP_LINE);
        seed_text(request_for(commands[i % STEP_RELOAD]).text);
        SEED_BYTES(STEP_AWAIT_ANSWERS, i, (uint8_t)((i + 7) % STEP_LINE), STEP_AWAIT_ANSWERS,
                   STEP_RELOAD, STEP_PAUSE);
        seed_end();
    }
}
