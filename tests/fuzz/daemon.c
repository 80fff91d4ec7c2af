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
    SLOW_LOOKUPS = 4,
    OTHER_LABEL = 8, /* the bits above say which */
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
    "\"attach\"",
    "\"takeover\"",
    "\"takeover\", \"force\": true",
    "\"label\"",
    "\"label\", \"dry_run\": true",
    "\"label\", \"force\": true",
    "\"label\", \"remove\": true",
    "\"label\", \"remove\": true, \"dry_run\": true",
    "\"label\", \"remove\": true, \"force\": true",
    "\"grow\"",
    "\"grow\", \"dry_run\": true",
    "\"move\", \"to\": \"second\"",
    "\"move\", \"to\": \"second\", \"force\": true",
    "\"mirror-init\", \"from\": \"second\", \"force\": true",
    "\"mirror-accept\", \"side\": \"second\", \"force\": true",
    "\"path-drain\", \"path\": \"c\"",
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
    enum device_user user = set_up & DEVICE_IS_OPEN ? USED_WITHOUT_IO : USED_BY_NOBODY;

    atomic_store(&slow_lookups, (set_up & SLOW_LOOKUPS) != 0);
    if (set_up & OTHER_LABEL)
        live_start_with_label(user, set_up / (2 * OTHER_LABEL) % (RIG_LABEL_NONE + 1));
    else
        live_start(user);
    if (!(set_up & STILL_STARTING))
        (set_up & OTHER_LABEL ? live_await_label : live_await_ready)();
    for (unsigned i = 0; i < STEPS_MAX && input->left; i++)
        take_step(input);
    live_stop();
    while (connection_count)
        require_answer_on(connections[--connection_count]);
}

static uint8_t step_of(const char *command)
{
    uint8_t step = 0;

    while (strcmp(commands[step], command) != 0)
        REQUIRE(++step < ARRAY_SIZE(commands));
    return step;
}

static void write_label_seeds(uint8_t set_up)
{
    static const char *const scripts[][3] = {
        {"\"takeover\"", "\"takeover\", \"force\": true", "\"detach\""},
        {"\"label\", \"remove\": true, \"force\": true", "\"label\"", "\"detach\""},
        {"\"detach\"", "\"attach\"", "\"label\", \"remove\": true"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++) {
        SEED_BYTES(set_up);
        for (size_t j = 0; j < ARRAY_SIZE(scripts[i]); j++)
            SEED_BYTES(step_of(scripts[i][j]), STEP_AWAIT_ANSWERS, STEP_PAUSE);
        seed_end();
    }
}

/* Making the copy's label takes a while, so each seed goes on at another stage. */
static void write_copy_seeds(const char *command)
{
    static const char *const sequels[] = {"\"detach\"", "\"mirror-retire\"", "\"grow\""};

    for (size_t i = 0; i < ARRAY_SIZE(sequels); i++) {
        SEED_BYTES(0, step_of("\"mirror-retire\""), STEP_AWAIT_ANSWERS, STEP_RELOAD + CONFIG_COPY,
                   STEP_AWAIT_ANSWERS, step_of(command));
        for (size_t wait = 0; wait <= 4 * i; wait++)
            SEED_BYTES(STEP_AWAIT_ANSWERS);
        SEED_BYTES(step_of(sequels[i]), STEP_PAUSE);
        seed_end();
    }
}

void write_seeds(void)
{
    write_copy_seeds("\"move\", \"to\": \"second\"");
    write_copy_seeds("\"mirror-init\", \"from\": \"remote\", \"force\": true");
    write_label_seeds(0);
    for (unsigned label = 0; label <= RIG_LABEL_NONE; label++)
        write_label_seeds((uint8_t)(OTHER_LABEL + label * 2 * OTHER_LABEL));
    for (uint8_t i = 0; i < (uint8_t)STEP_LINE; i++) {
        SEED_BYTES(i % 8, STEP_LINE);
        seed_text(request_for(commands[i % STEP_RELOAD]).text);
        SEED_BYTES(STEP_AWAIT_ANSWERS, i, (uint8_t)((i + 7) % STEP_LINE), STEP_AWAIT_ANSWERS,
                   STEP_RELOAD, STEP_PAUSE);
        seed_end();
    }
}
