#include "agent/ctl/actions.h"

#include <errno.h>
#include <unistd.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/ownership.h"
#include "agent/base/text.h"
#include "agent/config/value.h"
#include "agent/ctl/client.h"
#include "agent/ctl/show.h"
#include "agent/runtime/answer.h"
#include "agent/runtime/thread.h"
#include "agent/ublk/export.h"

/* Most commands may have to wait for a disk, or for a path to connect. */
#define USUAL_TIMEOUT (2 * MINUTE)
#define DEFAULT_WAIT (30 * SEC)
#define FIRST_PAUSE (10 * MSEC)
#define LONGEST_PAUSE (200 * MSEC)
#define CLEAR_LINE "\r\033[K"

static json_object *ask(const struct invocation *invocation, waiting_fn *waiting,
                        struct cause *cause)
{
    struct query query = {
        .runtime_dir = invocation->runtime_dir,
        .request = invocation->request,
        .timeout = invocation->command->timeout ? invocation->command->timeout : USUAL_TIMEOUT,
        .waiting = waiting,
    };

    return client_ask(&query, cause);
}

json_object *run_request(const struct invocation *invocation, struct cause *cause)
{
    return ask(invocation, NULL, cause);
}

/* A mirror is "starting" until its saved state for the namespace has been read. */
static bool is_connected(json_object *volume)
{
    return get_number(volume, "usable_paths") > 0 && get_member(volume, "namespace") &&
           !member_is(volume, "state", "binding") &&
           !member_is(get_member(volume, "mirror"), "state", "starting");
}

static json_object *unconnected_copy(json_object *volume)
{
    for (size_t i = 0; i < get_count(volume, "copies"); i++) {
        json_object *copy = get_item(volume, "copies", i);

        if (get_number(copy, "usable_paths") == 0 || !get_member(copy, "namespace"))
            return copy;
    }
    return NULL;
}

static const char *why_unconnected(json_object *copy)
{
    if (get_member(copy, "problem"))
        return get_text(copy, "problem");
    return down_path(copy) ? get_text(down_path(copy), "reason") : "no path has reached it";
}

/* nvpathd does not try again by itself. */
static bool needs_the_operator(json_object *volume)
{
    return member_is(get_member(volume, "label"), "state", "lost") ||
           (member_is(volume, "state", "waiting") && is_owned_elsewhere(volume));
}

/* Otherwise the cause says what is still awaited, and is -EBUSY if waiting cannot bring it. */
static bool condition_holds(json_object *status, json_object *request, struct cause *cause)
{
    bool in_sync = member_is(request, "condition", "in-sync");
    bool connected = member_is(request, "condition", "connected");
    json_object *volume = get_item(status, "volumes", 0);
    json_object *mirror = get_member(volume, "mirror");
    json_object *doubt = get_member(mirror, "doubt");
    json_object *copy = unconnected_copy(volume);

    if (!get_flag(status, "ok"))
        cause_set(cause, -EAGAIN, "%s", get_text(status, "error"));
    else if (get_flag(status, "stopping"))
        cause_set(cause, -EAGAIN, "nvpathd is stopping");
    else if (!connected && needs_the_operator(volume))
        cause_set(cause, -EBUSY, "%s", get_text(volume, "serving_reason"));
    else if (connected ? !is_connected(volume) : !get_flag(volume, "ready"))
        cause_set(cause, -EAGAIN, "%s", get_text(volume, "serving_reason"));
    else if (connected && copy)
        cause_set(cause, -EAGAIN, "copy %s: %s", get_text(copy, "name"), why_unconnected(copy));
    else if (in_sync && !mirror)
        cause_set(cause, -EAGAIN, "it has no mirror");
    else if (in_sync && get_flag(mirror, "conflict"))
        cause_set(cause, -EAGAIN, "another host has reserved the namespace; see nvpathctl status");
    else if (in_sync && doubt && !get_flag(mirror, "copying"))
        cause_set(cause, -EAGAIN, "%s", doubt_phrase(doubt, get_text(doubt, "reason")).text);
    else if (in_sync && !get_flag(mirror, "in_sync"))
        cause_set(cause, -EAGAIN, "%s (%s)", get_text(mirror, "reason"), copy_phrase(mirror).text);
    else
        return true;
    return false;
}

json_object *run_wait(const struct invocation *invocation, struct cause *cause)
{
    json_object *request = invocation->request;
    const char *volume = get_text(request, "volume");
    bool in_sync = member_is(request, "condition", "in-sync");
    uint64_t timeout =
        get_member(request, "timeout") ? get_number(request, "timeout") : DEFAULT_WAIT;
    uint64_t now = monotonic_now();
    uint64_t deadline = time_after(now, timeout);

    for (uint64_t pause = FIRST_PAUSE;; pause = min_u64(2 * pause, LONGEST_PAUSE)) {
        /* Even the last look gives the daemon time to answer. */
        uint64_t timeout = now + STATUS_TIMEOUT > deadline ? SEC : STATUS_TIMEOUT;
        json_object *status = client_status(invocation->runtime_dir, volume, timeout, cause);

        if (status && condition_holds(status, request, cause))
            return status;
        json_object_put(status);
        if (cause->error == -EACCES || cause->error == -ENAMETOOLONG)
            return NULL;
        if (cause->error == -EBUSY) {
            cause_set(cause, -EBUSY, "%s is another host's, so waiting will not help: %s", volume,
                      cause->text);
            return NULL;
        }
        now = monotonic_now();
        if (now >= deadline)
            break;
        thread_sleep(min_u64(pause, deadline - now));
    }
    cause_set(cause, -ETIMEDOUT, "%s is not %s after %s: %s", volume,
              in_sync ? "in sync" : get_text(request, "condition"), duration_text(timeout).text,
              cause->text);
    return NULL;
}

static void show_progress(const struct query *query)
{
    struct cause ignored;
    json_object *status =
        client_status(query->runtime_dir, get_text(query->request, "volume"), SEC, &ignored);
    json_object *volume = get_item(status, "volumes", 0);
    json_object *mirror = get_member(volume, "mirror");
    bool is_move = member_is(query->request, "command", "move");
    struct phrase line =
        is_move ? phrase("moving %s", move_phrase(volume).text) : verify_phrase(volume);
    struct screen screen = screen_for(stderr);
    char printable[sizeof(line.text)];

    /* A line that wraps could not be cleared. */
    text_printable(printable, min_u64(screen.width, sizeof(printable)), line.text);
    if (is_move ? get_flag(mirror, "moving") : get_member(mirror, "verify") != NULL)
        fprintf(stderr, CLEAR_LINE "%s", printable);
    json_object_put(status);
}

json_object *run_with_progress(const struct invocation *invocation, struct cause *cause)
{
    bool watched = isatty(STDERR_FILENO);
    json_object *answer = ask(invocation, watched ? show_progress : NULL, cause);

    if (watched)
        fputs(CLEAR_LINE, stderr);
    return answer;
}

json_object *run_detach(const struct invocation *invocation, struct cause *cause)
{
    const char *volume = get_text(invocation->request, "volume");
    json_object *answer = run_request(invocation, cause);

    if (answer || cause->error != -ECONNREFUSED)
        return answer;
    if (!get_flag(invocation->request, "force")) {
        cause_set(cause, cause->error,
                  "%s. --force removes a device that it left behind, and fails the I/O that waits",
                  cause->text);
        return NULL;
    }
    if (export_force_delete(volume, NULL, cause) == 0)
        return answer_new(phrase("Removed the device of %s, whose daemon is gone.", volume).text);
    cause_set(cause, cause->error, "no nvpathd listens in %s, and %s cannot be detached: %s",
              invocation->runtime_dir, volume, cause->text);
    return NULL;
}
