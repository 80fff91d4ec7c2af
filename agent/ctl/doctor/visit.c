#include "agent/ctl/doctor/visit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/runtime/runtime.h"
#include "agent/runtime/transports.h"

/* Each step has its own deadline. This many of them bound a teardown that is stuck in a driver. */
#define STEPS_MAX 48

struct visit {
    struct runtime *runtime;
    struct loop *loop;
    struct transport *transports[TRANSPORT_KINDS];
    struct task done;
    struct timer deadline;
    bool finished;
    struct discovery_facts *found;
    struct probe probe;
};

static void on_done(struct task *task)
{
    struct visit *visit = container_of(task, struct visit, done);

    visit->finished = true;
    runtime_quit(visit->runtime);
}

static void on_deadline(struct timer *timer)
{
    runtime_quit(container_of(timer, struct visit, deadline)->runtime);
}

static void visit_free(struct visit *visit)
{
    transports_free(visit->transports);
    runtime_free(visit->runtime);
    free(visit);
}

static struct visit *visit_new(struct cause *cause)
{
    struct visit *visit = aligned_alloc(_Alignof(struct visit), sizeof(*visit));

    if (!visit) {
        cause_set(cause, -ENOMEM, "out of memory");
        return NULL;
    }
    memset(visit, 0, sizeof(*visit));
    if (runtime_create(&(struct runtime_params){.workers = 0}, &visit->runtime, cause) < 0) {
        free(visit);
        return NULL;
    }
    visit->loop = runtime_loops(visit->runtime)->control;
    task_init(&visit->done, on_done);
    timer_init(&visit->deadline, on_deadline);
    if (transports_create(visit->loop, visit->transports, cause) == 0)
        return visit;
    visit_free(visit);
    return NULL;
}

/* Returns whether it may be freed. One that never ended is left to the process's exit. */
static bool visit_run(struct visit *visit, int start_error, const struct probe_target *target,
                      struct cause *cause)
{
    if (start_error < 0) {
        cause_set(cause, start_error, "cannot start to connect: %s", strerror(-start_error));
        return true;
    }
    loop_timer_set(visit->loop, &visit->deadline,
                   loop_now(visit->loop) + STEPS_MAX * target->settings->connect_timeout);
    runtime_run(visit->runtime);
    timer_stop(&visit->deadline);
    if (!visit->finished && cause->error == 0)
        cause_set(cause, -ETIMEDOUT, "the attempt did not end in time; see the kernel's log");
    return visit->finished;
}

void visit_path(const struct probe_target *target, struct probe_facts *ret_facts)
{
    *ret_facts = (struct probe_facts){0};

    struct visit *visit = visit_new(&ret_facts->failure.cause);

    if (!visit)
        return;

    int error = probe_start(&visit->probe, target, visit->loop,
                            visit->transports[target->endpoint.transport], &visit->done);
    bool ended = visit_run(visit, error, target, &visit->probe.facts.failure.cause);

    *ret_facts = visit->probe.facts;
    if (ended)
        visit_free(visit);
} /* NOLINT(clang-analyzer-unix.Malloc) */

static void listed(void *context, const struct discovery_entry *entries, size_t count,
                   bool complete)
{
    struct discovery_facts *found = ((struct visit *)context)->found;

    (void)complete;
    found->entries = calloc(count + 1, sizeof(*entries));
    if (!found->entries)
        cause_set(&found->trouble, -ENOMEM, "out of memory");
    for (size_t i = 0; found->entries && i < count; i++)
        found->entries[found->count++] = entries[i];
}

static void failed(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                   const struct cause *cause)
{
    struct discovery_facts *found = ((struct visit *)context)->found;
    struct discovery_problem *grown =
        reallocarray(found->problems, found->problem_count + 1, sizeof(*grown));

    (void)kind;
    if (!grown) {
        found->trouble = *cause;
        return;
    }
    found->problems = grown;
    grown[found->problem_count++] = (struct discovery_problem){*endpoint, *cause};
}

static void stopped(void *context)
{
    on_done(&((struct visit *)context)->done);
}

void visit_discovery(const struct probe_target *target, struct discovery_facts *ret_facts)
{
    static const struct discovery_events events = {listed, failed, stopped};
    struct discovery *discovery;

    memset(ret_facts, 0, sizeof(*ret_facts));

    struct visit *visit = visit_new(&ret_facts->trouble);

    if (!visit)
        return;

    struct discovery_params params = {
        .fabric.loops = runtime_loops(visit->runtime),
        .endpoint = target->endpoint,
        .fabric.host = *target->host,
        .credentials = target->settings->credentials,
        .connect_timeout = target->settings->connect_timeout,
        .events = &events,
        .context = visit,
    };

    visit->found = ret_facts;
    memcpy(params.fabric.transports, visit->transports, sizeof(params.fabric.transports));
    if (visit_run(visit, discovery_start(&params, &discovery), target, &ret_facts->trouble))
        visit_free(visit);
    explicit_bzero(&params.credentials, sizeof(params.credentials));
} /* NOLINT(clang-analyzer-unix.Malloc) */
