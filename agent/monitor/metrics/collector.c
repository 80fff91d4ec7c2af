#include "agent/monitor/metrics/collector.h"

#include <errno.h>
#include <json-c/linkhash.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/monitor/metrics/series.h"
#include "agent/runtime/thread.h"

#define REST (100 * MSEC) /* after each page, however eager the clients are */

enum round {
    ROUND_NONE,
    ROUND_PAGE,
    ROUND_STEP,
    ROUND_REST,
};

/* The window of one latency series. */
struct kept_window {
    bool seen;
    struct window window;
    char labels[];
};

struct collector {
    struct metrics_source source;
    page_ready_fn *ready;
    void *context;
    struct event *turn;
    struct event *step_timer;
    bool page_wanted;
    bool step_wanted;

    enum round round;
    json_object *names;
    size_t next;
    struct page page;
    struct volume_view view;

    struct lh_table *windows; /* by their labels */
};

static const struct family build_info = {"nvpath_build_info", "The version of nvpathd."};
static const struct family requests = {"nvpath_volume_requests_total",
                                       "The application's reads and writes that succeeded."};
static const struct family bytes = {"nvpath_volume_bytes_total",
                                    "Bytes that the application read and wrote."};
static const struct family errors = {"nvpath_volume_errors_total",
                                     "The application's requests that failed."};

static struct kept_window *window_for(struct collector *collector, const char *labels)
{
    size_t size = strlen(labels) + 1;
    struct kept_window *kept;
    void *found;

    if (lh_table_lookup_ex(collector->windows, labels, &found))
        return found;
    kept = calloc(1, sizeof(*kept) + size);
    if (kept && lh_table_insert(collector->windows, memcpy(kept->labels, labels, size), kept) == 0)
        return kept;
    free(kept);
    return NULL;
}

static void free_window(struct lh_entry *entry)
{
    free(lh_entry_v(entry));
}

static void drop_unseen_windows(struct collector *collector)
{
    struct lh_entry *next;

    for (struct lh_entry *entry = lh_table_head(collector->windows); entry; entry = next) {
        struct kept_window *kept = lh_entry_v(entry);

        next = lh_entry_next(entry);
        if (kept->seen)
            kept->seen = false;
        else
            lh_table_delete_entry(collector->windows, entry);
    }
}

static void visit_latency(struct collector *collector, enum latency_scope scope, const char *labels,
                          const char *op, const struct histogram *total)
{
    const struct labels of_op = labels_and(labels, "op", op);
    struct kept_window *kept = window_for(collector, of_op.text);

    if (collector->round == ROUND_STEP && kept) {
        kept->seen = true;
        window_step(&kept->window, total);
    } else if (kept) {
        series_of_latency(&collector->page, scope, of_op.text, total, &kept->window);
    }
}

/* Adds the large I/O to the small, in place. */
static void visit_source(struct collector *collector, const char *labels,
                         enum latency_source source)
{
    struct histogram *classes = collector->view.stats.latency[source];
    enum latency_scope scope = source == LATENCY_APPLICATION ? SCOPE_VOLUME : SCOPE_COPY;

    histogram_add(&classes[IO_SMALL_READ], &classes[IO_LARGE_READ]);
    histogram_add(&classes[IO_SMALL_WRITE], &classes[IO_LARGE_WRITE]);
    visit_latency(collector, scope, labels, "read", &classes[IO_SMALL_READ]);
    visit_latency(collector, scope, labels, "write", &classes[IO_SMALL_WRITE]);
}

static void add_traffic(struct page *page, const char *labels, const struct volume_stats *stats)
{
    const struct histogram *classes = stats->latency[LATENCY_APPLICATION];
    const struct labels reads = labels_and(labels, "op", "read");
    const struct labels writes = labels_and(labels, "op", "write");

    page_count(page, &requests, reads.text,
               classes[IO_SMALL_READ].count + classes[IO_LARGE_READ].count);
    page_count(page, &requests, writes.text,
               classes[IO_SMALL_WRITE].count + classes[IO_LARGE_WRITE].count);
    page_count(page, &bytes, reads.text, stats->bytes_read);
    page_count(page, &bytes, writes.text, stats->bytes_written);
    page_count(page, &errors, labels, stats->errors);
}

static void visit_path(struct collector *collector, const char *of_volume, size_t index)
{
    const struct path_view *path = &collector->view.paths[index];
    json_object *status = get_item(collector->view.status, "paths", index);
    const struct nic_location *location =
        nic_watch_location(collector->source.nics, path->endpoint);
    const struct labels labels = labels_and(of_volume, "path", path->name);

    visit_latency(collector, SCOPE_PATH, labels.text, "read", &path->reads);
    visit_latency(collector, SCOPE_PATH, labels.text, "write", &path->writes);
    if (collector->round == ROUND_PAGE && status)
        series_of_path_status(&collector->page, labels.text, status);
    if (collector->round == ROUND_PAGE && location)
        series_of_location(&collector->page, labels.text, location);
}

static void visit_volume(struct collector *collector, const char *name)
{
    struct volume_view *view = &collector->view;
    struct labels labels;

    if (!name || !collector->source.view(collector->source.context, name, view))
        return;
    labels = labels_and("", "volume", name);
    if (collector->round == ROUND_PAGE)
        series_of_volume_status(&collector->page, labels.text, view->status);
    if (view->running) {
        if (collector->round == ROUND_PAGE)
            add_traffic(&collector->page, labels.text, &view->stats);
        visit_source(collector, labels.text, LATENCY_APPLICATION);
        visit_source(collector, labels_and(labels.text, "copy", "remote").text, LATENCY_REMOTE);
        if (get_member(view->status, "mirror"))
            visit_source(collector, labels_and(labels.text, "copy", "local").text, LATENCY_LOCAL);
        for (size_t i = 0; i < view->path_count; i++)
            visit_path(collector, labels.text, i);
    }
    json_object_put(view->status);
}

static void finish_page(struct collector *collector)
{
    struct evbuffer *text;

    series_of_nics(&collector->page, collector->source.nics);
    page_count(&collector->page, &build_info, labels_and("", "version", PACKAGE_VERSION).text, 1);
    collector->page.incomplete |= !collector->names;
    text = page_take(&collector->page);
    collector->page_wanted = false;
    collector->ready(collector->context, text);
    if (text)
        evbuffer_free(text);
}

/* A timer, even of no length, lets the loop look at its sockets first. */
static void take_turn(struct collector *collector, enum round round, uint64_t delay)
{
    const struct timeval time = timeval_of(delay);

    collector->round = round;
    evtimer_add(collector->turn, &time);
}

static void start_round(struct collector *collector)
{
    bool step = collector->step_wanted;

    if (collector->round != ROUND_NONE || (!step && !collector->page_wanted))
        return;
    collector->step_wanted = false;
    collector->names = collector->source.volume_names(collector->source.context);
    collector->next = 0;
    take_turn(collector, step ? ROUND_STEP : ROUND_PAGE, 0);
}

static void on_turn(evutil_socket_t fd, short events, void *context)
{
    struct collector *collector = context;
    json_object *names = collector->names;

    (void)fd;
    (void)events;
    if (names && collector->next < json_object_array_length(names)) {
        visit_volume(collector,
                     json_object_get_string(json_object_array_get_idx(names, collector->next++)));
        take_turn(collector, collector->round, 0);
        return;
    }
    if (collector->round == ROUND_PAGE) {
        finish_page(collector);
        take_turn(collector, ROUND_REST, REST);
    } else {
        if (collector->round == ROUND_STEP)
            drop_unseen_windows(collector);
        collector->round = ROUND_NONE;
    }
    json_object_put(names);
    collector->names = NULL;
    start_round(collector);
}

static void on_step_due(evutil_socket_t fd, short events, void *context)
{
    struct collector *collector = context;

    (void)fd;
    (void)events;
    collector->step_wanted = true;
    start_round(collector);
}

void collector_request_page(struct collector *collector)
{
    collector->page_wanted = true;
    start_round(collector);
}

int collector_create(struct event_base *base, const struct metrics_source *source,
                     page_ready_fn *ready, void *context, struct collector **ret_collector)
{
    const struct timeval step = timeval_of(source->window_step);
    struct collector *collector = calloc(1, sizeof(*collector));

    if (!collector)
        return -ENOMEM;
    collector->source = *source;
    collector->ready = ready;
    collector->context = context;
    collector->windows = lh_kchar_table_new(JSON_OBJECT_DEF_HASH_ENTRIES, free_window);
    collector->turn = evtimer_new(base, on_turn, collector);
    collector->step_timer = event_new(base, -1, EV_PERSIST, on_step_due, collector);
    if (!collector->windows || !collector->turn || !collector->step_timer ||
        event_add(collector->step_timer, &step) < 0) {
        collector_free(collector);
        return -ENOMEM;
    }
    *ret_collector = collector;
    return 0;
}

void collector_free(struct collector *collector)
{
    struct evbuffer *unfinished;

    if (!collector)
        return;
    if (collector->turn)
        event_free(collector->turn);
    if (collector->step_timer)
        event_free(collector->step_timer);
    unfinished = page_take(&collector->page);
    if (unfinished)
        evbuffer_free(unfinished);
    json_object_put(collector->names);
    if (collector->windows)
        lh_table_free(collector->windows);
    free(collector);
}
