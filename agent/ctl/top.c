/* Asks for the status again and again, and fits it to the terminal. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent/base/fields.h"
#include "agent/config/value.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/client.h"
#include "agent/ctl/terminal.h"
#include "agent/ctl/top_view.h"
#include "agent/runtime/thread.h"

#define INTERVAL_MIN (100 * MSEC)
#define LIVE_TIMEOUT (2 * SEC) /* keys wait for as long */
#define EVENT_HEADING_ROWS 2
#define EVENTS_KEPT 3 /* on the screen, even if volumes must scroll for them */
#define PLAIN_EVENTS 10

struct top {
    const struct invocation *invocation;
    uint64_t interval;
    uint64_t frames_left;
    struct trend trend;
    struct cause problem; /* why there is no status */
    uint64_t last_answer;
    struct window window;
};

int check_top(const struct invocation *invocation, struct cause *cause)
{
    json_object *interval = get_member(invocation->request, "interval");

    if (invocation->json && (interval || get_member(invocation->request, "count")))
        return cause_set(cause, -EINVAL,
                         "--json prints one status; leave --interval and --count out");
    if (interval && json_object_get_uint64(interval) < INTERVAL_MIN)
        return cause_set(cause, -EINVAL, "--interval must be at least %s",
                         duration_text(INTERVAL_MIN).text);
    return 0;
}

json_object *run_top_once(const struct invocation *invocation, struct cause *cause)
{
    return client_status(invocation->runtime_dir, get_optional_text(invocation->request, "volume"),
                         STATUS_TIMEOUT, cause);
}

static void refresh(struct top *top, uint64_t timeout)
{
    json_object *status = client_status(top->invocation->runtime_dir,
                                        get_optional_text(top->invocation->request, "volume"),
                                        timeout, &top->problem);

    if (status && !get_flag(status, "ok")) {
        cause_set(&top->problem, -ENOENT, "%s", get_text(status, "error"));
        json_object_put(status);
        status = NULL;
    }
    if (!status && top->problem.error == -ETIMEDOUT)
        cause_set(&top->problem, -ETIMEDOUT,
                  "nvpathd does not answer. It may be stopped or stuck; see its log");
    trend_add(&top->trend, status, monotonic_now());
    if (status)
        top->last_answer = top->trend.time;
    top->frames_left--;
}

static void show_heading(struct screen *screen, const struct top *top, const char *hint)
{
    enum tone tone = TONE_BAD;
    struct phrase summary = phrase("NO STATUS");

    if (top->trend.status)
        summary = top_summary(top->trend.status, &tone);
    else if (top->last_answer)
        summary = phrase("NO STATUS for %s",
                         span_phrase((top->trend.time - top->last_answer) / SEC).text);
    screen_line(screen, tone, "nvpath: %s   %s%s", summary.text,
                date_phrase((uint64_t)time(NULL)).text, hint);
}

/* Old figures are never shown as if they were current. */
static void show_body(struct screen *screen, const struct top *top)
{
    if (top->trend.status) {
        top_show_volumes(screen, &top->trend);
        return;
    }
    fputc('\n', screen->out);
    screen_text(screen, 0, TONE_PLAIN, "%s", top->problem.text);
}

/* Shares the rows between the window and the events, and says so if lines are left out. */
static void show_footer(struct screen *screen, struct window *window, json_object *status)
{
    size_t rows = terminal_rows() - 1;
    size_t spare = rows - min_u64(rows, window->lines + EVENT_HEADING_ROWS);
    size_t events =
        min_u64(get_count(status, "events"), max_u64(spare, min_u64(EVENTS_KEPT, rows / 7)));

    rows -= events ? events + EVENT_HEADING_ROWS : 0;
    window->page = window->lines > rows && rows > 1 ? rows - 1 : rows;
    window->scroll = min_u64(window->scroll, window->lines - min_u64(window->lines, window->page));
    if (window->page < rows)
        screen_line(screen, TONE_STRONG,
                    "-- %zu lines above, %zu below: arrows and space scroll --", window->scroll,
                    window->lines - window->scroll - window->page);
    top_show_events(screen, status, events);
}

/* Without memory for it, a frame is skipped. */
static void draw(struct top *top)
{
    struct screen screen = screen_for(stdout);
    char *text = NULL;
    size_t size = 0;

    screen.out = open_memstream(&text, &size);
    if (!screen.out)
        return;
    show_heading(&screen, top, "   q quits");
    show_body(&screen, top);
    (void)fflush(screen.out);
    top->window.lines = 0;
    for (size_t i = strcspn(text, "\n") + 1; i < size; i++)
        top->window.lines += text[i] == '\n';
    show_footer(&screen, &top->window, top->trend.status);
    if (fclose(screen.out) == 0 && text)
        terminal_draw(text, &top->window);
    free(text);
}

static int watch_live(struct top *top)
{
    if (terminal_open(&top->problem) < 0)
        return top->problem.error;
    for (;;) {
        uint64_t due = top->trend.time + top->interval;

        draw(top);
        if (!terminal_wait(due, &top->window))
            break;
        if (monotonic_now() >= due)
            refresh(top, LIVE_TIMEOUT);
    }
    terminal_close();
    return 0;
}

static int watch_plain(struct top *top, struct screen *screen)
{
    for (;;) {
        show_heading(screen, top, "");
        show_body(screen, top);
        top_show_events(screen, top->trend.status, PLAIN_EVENTS);
        if (top->frames_left == 0 || fflush(screen->out) != 0)
            return top->trend.status ? 0 : top->problem.error;
        thread_sleep(top->interval);
        refresh(top, STATUS_TIMEOUT);
        fputc('\n', screen->out);
    }
}

int run_top(const struct invocation *invocation, struct screen *screen)
{
    json_object *request = invocation->request;
    bool live = terminal_is_capable() && !get_member(request, "count");
    struct top top = {
        .invocation = invocation,
        .interval = get_member(request, "interval") ? get_number(request, "interval") : SEC,
        .frames_left = max_u64(get_number(request, "count"), 1),
    };

    refresh(&top, live ? LIVE_TIMEOUT : STATUS_TIMEOUT);

    /* A daemon that is away is waited for; a wrong name or a lack of permission is not. */
    int error = top.trend.status ? 0 : top.problem.error;
    bool away = error == -ECONNREFUSED || error == -ETIMEDOUT || error == -ECONNRESET;

    if (error == 0 || (away && (live || top.frames_left > 0)))
        error = live ? watch_live(&top) : watch_plain(&top, screen);
    if (error < 0)
        print_problem("%s", top.problem.text);
    trend_done(&top.trend);
    return error < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
