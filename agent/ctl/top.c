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
    size_t scroll;
    size_t page;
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

/* Prints `rows` lines from the scroll position on; the last says so if some are left out. */
static void show_window(struct screen *screen, struct top *top, const char *body, size_t lines,
                        size_t rows)
{
    top->page = lines > rows && rows > 1 ? rows - 1 : rows;
    top->scroll = min_u64(top->scroll, lines - min_u64(lines, top->page));
    for (size_t i = 0; *body && i < top->scroll + top->page; i++) {
        size_t length = strcspn(body, "\n");

        if (i >= top->scroll)
            fprintf(screen->out, "%.*s\n", (int)length, body);
        body += length + (body[length] == '\n');
    }
    if (top->page < rows)
        screen_line(screen, TONE_STRONG,
                    "-- %zu lines above, %zu below: arrows and space scroll --", top->scroll,
                    lines - top->scroll - top->page);
}

static void lay_out(struct screen *screen, struct top *top, const char *body)
{
    size_t rows = terminal_rows() - 1;
    size_t events = get_count(top->trend.status, "events");
    size_t lines = 0;

    for (const char *at = body; *at; at++)
        lines += *at == '\n';

    size_t spare = rows - min_u64(rows, lines + EVENT_HEADING_ROWS);

    events = min_u64(events, max_u64(spare, min_u64(EVENTS_KEPT, rows / 7)));
    show_heading(screen, top, "   q quits");
    show_window(screen, top, body, lines, rows - (events ? events + EVENT_HEADING_ROWS : 0));
    top_show_events(screen, top->trend.status, events);
}

/* Without memory for it, a frame is skipped. */
static void draw(struct top *top)
{
    struct screen screen = screen_for(stdout);
    char *body = NULL;
    char *frame = NULL;
    size_t size = 0;

    screen.out = open_memstream(&body, &size);
    if (screen.out) {
        show_body(&screen, top);
        fclose(screen.out);
    }
    screen.out = body ? open_memstream(&frame, &size) : NULL;
    if (screen.out) {
        lay_out(&screen, top, body);
        fclose(screen.out);
    }
    if (frame)
        terminal_draw(frame);
    free(body);
    free(frame);
}

static void scroll(struct top *top, enum terminal_event event)
{
    size_t step = event == TERMINAL_UP || event == TERMINAL_DOWN ? 1 : top->page;

    if (event == TERMINAL_UP || event == TERMINAL_PAGE_UP)
        top->scroll -= min_u64(top->scroll, step);
    else if (event == TERMINAL_DOWN || event == TERMINAL_PAGE_DOWN)
        top->scroll += step;
}

static int watch_live(struct top *top)
{
    if (terminal_open(&top->problem) < 0)
        return top->problem.error;
    for (;;) {
        draw(top);

        uint64_t due = top->trend.time + top->interval;
        enum terminal_event event = terminal_wait(due);

        if (event == TERMINAL_QUIT)
            break;
        scroll(top, event);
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
        pause_for(top->interval);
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
