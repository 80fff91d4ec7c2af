#include "agent/daemon/path_admin.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent/base/text.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

/* The loop's clock does not follow a step of the wall clock, so look this often. */
#define EXPIRY_RECHECK MINUTE
#define UNTIL_TEXT_SIZE 64

struct pending_answer {
    struct call *call;
    char text[ENDPOINT_NAME_SIZE + 128];
};

static bool is_last_way(const struct path_set *set, const struct member *member)
{
    if (path_set_has_usable(set, member) || set->other_copy_serves(set->context))
        return false;
    if (member_is_usable(member))
        return true;
    /* All are down: one must stay free to come back. */
    list_each (struct member, other, &set->members)
        if (other != member && !member_status(other).drained)
            return false;
    return true;
}

static void save(struct path_set *set, saved_fn *done, void *context)
{
    saver_save_json(set->saver, overrides_encode(&set->overrides), OVERRIDES_VERSION, done,
                    context);
}

/* A drain that resumes after `restore --for` must pass the same test as a new one. */
static void cancel_drain(struct path_set *set, const struct member *member, uint64_t now)
{
    overrides_edit(&set->overrides, &member->config.endpoint, now)->drained_until = 0;
    if (set->saver)
        save(set, NULL, NULL);
    log_event(LOG_EVENT_PROBLEM, set->volume_name, member->config.name,
              "The path was due to be drained again, but is now the last way to the data, so it "
              "stays in service.");
}

static void steer(struct path_set *set, struct member *member, uint64_t now)
{
    const struct override *override = overrides_find(&set->overrides, &member->config.endpoint);
    unsigned priority = override_priority(override, member->config.priority, now);
    bool drained = override_drains(override, now);
    struct path_status status = member_status(member);

    if (priority != status.priority) {
        path_set_priority(member->path, priority);
        log_event(LOG_EVENT_NOTE, set->volume_name, member->config.name,
                  "The path's priority is now %u.", priority);
    }
    if (drained == status.drained)
        return;
    if (drained && is_last_way(set, member)) {
        cancel_drain(set, member, now);
        return;
    }
    path_set_drained(member->path, drained);
    log_event(LOG_EVENT_NOTE, set->volume_name, member->config.name, "The path is %s.",
              drained ? "drained" : "no longer drained");
}

void path_admin_apply(struct path_set *set)
{
    struct loop *loop = set->fabric->loops->control;
    uint64_t now = wall_clock();
    uint64_t next;

    list_each (struct member, member, &set->members)
        steer(set, member, now);
    next = overrides_next_change(&set->overrides, now);
    loop_timer_set(loop, &set->expiry,
                   next == NEVER ? NEVER : loop_now(loop) + min_u64(next - now, EXPIRY_RECHECK));
}

int path_admin_open(struct path_set *set, const char *directory, struct cause *cause)
{
    char path[PATH_MAX];
    int error = join_path(path, directory, OVERRIDES_FILE, cause);

    if (error < 0 || set->saver)
        return error;
    set->saver = saver_create(set->fabric->loops->control, path);
    return set->saver ? 0 : cause_set(cause, -ENOMEM, "Out of memory.");
}

static bool has_address(const struct member *member, const char *text)
{
    struct endpoint endpoint = member->config.endpoint;
    struct cause cause;

    return text_copy(endpoint.traddr, sizeof(endpoint.traddr), text) &&
           endpoint_normalize(&endpoint, &cause) == 0 &&
           strcmp(endpoint.traddr, member->config.endpoint.traddr) == 0;
}

bool path_admin_knows(const struct path_set *set, const char *text)
{
    list_each (const struct member, member, &set->members)
        if (text && (strcmp(member->config.name, text) == 0 || has_address(member, text)))
            return true;
    return false;
}

/* Answers the call if it returns NULL. */
static struct member *named_member(struct path_set *set, struct call *call)
{
    const char *text = call_string(call, "path");
    const char *volume = set->volume_name;
    struct member *found = NULL;
    unsigned matches = 0;

    if (!text) {
        call_fail(call, "Name a path; 'nvpathctl status %s' lists them.", volume);
        return NULL;
    }
    list_each (struct member, member, &set->members) {
        if (strcmp(member->config.name, text) == 0)
            return member;
        if (has_address(member, text)) {
            found = member;
            matches++;
        }
    }
    if (matches > 1)
        call_fail(call, "%u paths of %s lead to %s. Give one's name, such as %s.", matches, volume,
                  text, found->config.name);
    else if (matches == 0)
        call_fail(call, "%s has no path '%s'; 'nvpathctl status %s' lists its paths.", volume, text,
                  volume);
    return matches == 1 ? found : NULL;
}

/* Answers the call if it returns NULL. */
static struct override *edit(struct path_set *set, const struct member *member, struct call *call)
{
    struct override *override =
        set->saver ? overrides_edit(&set->overrides, &member->config.endpoint, wall_clock()) : NULL;

    if (!set->saver)
        call_fail(call,
                  "%s is not bound to a disk yet, so this could not be saved. Change its "
                  "configuration and reload instead.",
                  set->volume_name);
    else if (!override)
        call_fail(call, "Too many paths of %s are drained or have a priority set by hand.",
                  set->volume_name);
    return override;
}

static void on_saved(void *context, const struct cause *cause)
{
    struct pending_answer *answer = context;

    if (cause)
        call_fail(answer->call, "%s But that will not survive a restart: %s", answer->text,
                  cause->text);
    else
        call_succeed(answer->call, NULL, "%s", answer->text);
    free(answer);
}

static void commit(struct path_set *set, const struct member *member, struct call *call,
                   const char *outcome, uint64_t until)
{
    struct pending_answer *answer = malloc(sizeof(*answer));
    char when[UNTIL_TEXT_SIZE] = "";
    time_t seconds = (time_t)(until / SEC);
    struct tm parts;

    path_admin_apply(set);
    if (!answer) {
        save(set, NULL, NULL);
        call_fail(call, "nvpathd is out of memory. Check 'nvpathctl status'.");
        return;
    }
    if (until != NEVER && gmtime_r(&seconds, &parts))
        (void)strftime(when, sizeof(when), " until %F %T UTC", &parts);
    answer->call = call;
    (void)snprintf(answer->text, sizeof(answer->text), "%s %s%s.", member->config.name, outcome,
                   when);
    save(set, on_saved, answer);
}

static uint64_t requested_end(const struct call *call)
{
    return time_after(wall_clock(), call_number(call, "for", NEVER));
}

void path_admin_call_drain(struct path_set *set, struct call *call)
{
    struct member *member = named_member(set, call);
    struct override *override;

    if (!member)
        return;
    if (!member_status(member).drained && is_last_way(set, member)) {
        call_fail(call,
                  "%s is the last way to the data of %s: no other path is usable, and there is no "
                  "other complete copy. Restore or repair another path first.",
                  member->config.name, set->volume_name);
        return;
    }
    override = edit(set, member, call);
    if (!override)
        return;
    override->drained_from = 0;
    override->drained_until = requested_end(call);
    commit(set, member, call, "is drained", override->drained_until);
}

void path_admin_call_restore(struct path_set *set, struct call *call)
{
    struct member *member = named_member(set, call);
    struct override *override = member ? edit(set, member, call) : NULL;
    uint64_t end;

    if (!override)
        return;
    end = requested_end(call);
    if (end < override->drained_until) {
        override->drained_from = end;
    } else {
        override->drained_from = 0;
        override->drained_until = 0;
        end = NEVER;
    }
    commit(set, member, call, "is restored", end);
}

void path_admin_call_priority(struct path_set *set, struct call *call)
{
    uint64_t priority = call_number(call, "priority", NEVER);
    struct override *override;
    struct member *member;
    char outcome[32];
    uint64_t end;

    if (priority > PATH_PRIORITY_MAX) {
        call_fail(call, "A priority is a number from 0 to %d; lower is preferred.",
                  PATH_PRIORITY_MAX);
        return;
    }
    member = named_member(set, call);
    override = member ? edit(set, member, call) : NULL;
    if (!override)
        return;
    /* Going back to the configured number hands the path back to the configuration. */
    end = priority == member->config.priority ? NEVER : requested_end(call);
    override->priority = priority;
    override->priority_until = priority == member->config.priority ? 0 : end;
    (void)snprintf(outcome, sizeof(outcome), "has priority %u", (unsigned)priority);
    commit(set, member, call, outcome, end);
}
