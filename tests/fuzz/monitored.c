#include "tests/fuzz/monitored.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/config/config.h"
#include "agent/runtime/exchange.h"
#include "tests/fuzz/harness.h"
#include "tests/latencies.h"
#include "tests/unit/fake_engine.h"

static const struct {
    const char *name;
    void (*handler)(struct latency_monitor *latmon, struct call *call);
} handlers[] = {
    {"rollback", latmon_call_rollback},
    {"rollforward", latmon_call_rollforward},
    {"maintenance", latmon_call_maintenance},
    {"baseline-show", latmon_call_baseline_show},
    {"baseline-learn", latmon_call_baseline_learn},
    {"report", latmon_call_report},
};

static struct latency_monitor *latmon;
static const struct verify_record never_verified;
static unsigned answers;

static int read_blank(struct store *store, void *data, size_t size, uint64_t offset)
{
    (void)store, (void)offset;
    memset(data, 0, size);
    return 0;
}

static int write_nowhere(struct store *store, const void *data, size_t size, uint64_t offset)
{
    (void)store, (void)data, (void)size, (void)offset;
    return 0;
}

void monitored_start(void)
{
    static struct store store = {.read = read_blank, .write = write_nowhere};
    static const struct volume_config config = {
        .name = "data",
        .rollback = {.threshold = 0.3, .after = 2 * SEC, .window = SEC, .baseline_learn = 2 * SEC},
    };
    struct latmon_params params = {.loops = &fake.loops, .config = &config};

    fake_start();
    fake.store = &store;
    fake.mirrored = fake.has_local = true;
    fake.metadata.complete = BOTH_SIDES;
    params.last_verify = &never_verified;
    REQUIRE(latmon_create(&params, &latmon) == 0);
    latmon_open(latmon, scratch_path(""));
    fake_run(0);
}

void monitored_load(uint64_t latency)
{
    for (unsigned i = 0; i < 200; i++) {
        histogram_record(&fake.stats.latency[LATENCY_APPLICATION][IO_SMALL_READ], latency);
        histogram_record(&fake.stats.latency[LATENCY_REMOTE][IO_SMALL_READ], latency);
    }
    fake_run(SEC);
}

static void on_answer(void *context, char *line)
{
    (void)context;
    require_answer(line);
    free(line);
    answers++;
}

static void dispatch(struct call *call)
{
    const char *command = call_string(call, "command");

    for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
        if (strcmp(command, handlers[i].name) == 0) {
            handlers[i].handler(latmon, call);
            return;
        }
    }
    call_fail(call, "There is no command '%s'.", command); /* quoted raw, as the daemon does */
}

void monitored_ask(const char *request, size_t size)
{
    struct cause cause = {0};
    struct call *call;

    answers = 0;
    if (refused(call_parse(request, size, on_answer, NULL, &call, &cause), &cause))
        on_answer(NULL, call_refusal(cause.text));
    else
        dispatch(call);
    fake_run(0);
    REQUIRE(answers == 1);
}

static void on_closed(struct task *task)
{
    (void)task;
    latmon = NULL;
}

void monitored_stop(void)
{
    static const char *const files[] = MONITORED_FILES;
    json_object *status = latmon_status(latmon);
    struct task closed;

    REQUIRE(*get_text(status, "reason"));
    json_object_put(status);
    task_init(&closed, on_closed);
    latmon_stop(latmon);
    latmon_close(latmon, &closed);
    fake_run(0);
    REQUIRE(!latmon);
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        unlink(scratch_path(files[i]));
}
