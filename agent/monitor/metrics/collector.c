#include "agent/monitor/metrics/collector.h"

#include <errno.h>
#include <search.h>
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

/* The window of one latency series, known by its labels. */
struct kept_window {
    const char *key;
    struct link link;
    bool seen;
    struct window window;
    char key_text[];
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

    struct link windows;
    void *window_tree;
};

static const struct family build_info = {"nvpath_build_info", "gauge", "The version of nvpathd."};
static const struct family requests = {"nvpath_volume_requests_total", "counter",
                                       "The application's reads and writes that succeeded."};
static const struct family bytes = {"nvpath_volume_bytes_total", "counter",
                                    "Bytes that the application read and wrote."};
static const struct family errors = {"nvpath_volume_errors_total", "counter",
                                     "The application's requests that failed."};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static struct kept_window *window_for(struct collector *collector, const struct labels *labels)
{
    const char *key = labels->text;
    struct kept_window **found = tfind(&key, &collector->window_tree, compare_keys);
    struct kept_window *kept;

    if (found)
        return *found;
    kept = calloc(1, sizeof(*kept) + labels->length + 1);
    if (!kept)
        return NULL;
    kept->key = memcpy(kept->key_text, key, labels->length);
    if (!tsearch(kept, &collector->window_tree, compare_keys)) {
        free(kept);
        return NULL;
    }
    list_append(&collector->windows, &kept->link);
    return kept;
}

static void drop_unseen_windows(struct collector *collector)
{
    list_each_safe (at, &collector->windows) {
        struct kept_window *kept = container_of(at, struct kept_window, link);

        if (kept->seen) {
            kept->seen = false;
            continue;
        }
        tdelete(kept, &collector->window_tree, compare_keys);
        list_remove(at);
        free(kept);
    }
}

static void visit_latency(struct collector *collector, enum latency_scope scope,
                          struct labels *labels, const char *op, const struct histogram *total)
{
    size_t before = labels_add(labels, "op", op);
    struct kept_window *kept = window_for(collector, labels);

    if (collector->round == ROUND_STEP && kept) {
        kept->seen = true;
        window_step(&kept->window, total);
    } else if (kept) {
        series_of_latency(&collector->page, scope, labels, total, &kept->window);
    }
    labels_cut(labels, before);
}

/* Adds the large I/O to the small, in place. */
static void visit_source(struct collector *collector, struct labels *labels,
                         enum latency_source source, const char *copy)
{
    struct histogram *classes = collector->view.stats.latency[source];
    enum latency_scope scope = copy ? SCOPE_COPY : SCOPE_VOLUME;
    size_t before = copy ? labels_add(labels, "copy", copy) : labels->length;

    histogram_add(&classes[IO_SMALL_READ], &classes[IO_LARGE_READ]);
    histogram_add(&classes[IO_SMALL_WRITE], &classes[IO_LARGE_WRITE]);
    visit_latency(collector, scope, labels, "read", &classes[IO_SMALL_READ]);
    visit_latency(collector, scope, labels, "write", &classes[IO_SMALL_WRITE]);
    labels_cut(labels, before);
}

static void add_traffic(struct page *page, struct labels *labels, const struct volume_stats *stats)
{
    const struct histogram *classes = stats->latency[LATENCY_APPLICATION];

    page_count_by(page, &requests, labels, "op", "read",
                  classes[IO_SMALL_READ].count + classes[IO_LARGE_READ].count);
    page_count_by(page, &requests, labels, "op", "write",
                  classes[IO_SMALL_WRITE].count + classes[IO_LARGE_WRITE].count);
    page_count_by(page, &bytes, labels, "op", "read", stats->bytes_read);
    page_count_by(page, &bytes, labels, "op", "write", stats->bytes_written);
    page_count(page, &errors, "", labels, stats->errors);
}

static void visit_path(struct collector *collector, struct labels *labels, size_t index)
{
    const struct path_view *path = &collector->view.paths[index];
    json_object *statuses = field_of_type(collector->view.status, "paths", json_type_array);
    const struct nic_location *location =
        nic_watch_location(collector->source.nics, path->endpoint);
    size_t before = labels_add(labels, "path", path->name);

    visit_latency(collector, SCOPE_PATH, labels, "read", &path->reads);
    visit_latency(collector, SCOPE_PATH, labels, "write", &path->writes);
    if (collector->round == ROUND_PAGE && statuses)
        series_of_path_status(&collector->page, labels, json_object_array_get_idx(statuses, index));
    if (collector->round == ROUND_PAGE && location)
        series_of_location(&collector->page, labels, location);
    labels_cut(labels, before);
}

static void visit_volume(struct collector *collector, const char *name)
{
    struct volume_view *view = &collector->view;
    struct labels labels = {0};

    if (!name || !collector->source.view(collector->source.context, name, view))
        return;
    labels_add(&labels, "volume", name);
    if (collector->round == ROUND_PAGE)
        series_of_volume_status(&collector->page, &labels, view->status);
    if (view->running) {
        if (collector->round == ROUND_PAGE)
            add_traffic(&collector->page, &labels, &view->stats);
        visit_source(collector, &labels, LATENCY_APPLICATION, NULL);
        visit_source(collector, &labels, LATENCY_REMOTE, "remote");
        if (field_of_type(view->status, "mirror", json_type_object))
            visit_source(collector, &labels, LATENCY_LOCAL, "local");
        for (size_t i = 0; i < view->path_count; i++)
            visit_path(collector, &labels, i);
    }
    json_object_put(view->status);
}

static void finish_page(struct collector *collector)
{
    struct labels labels = {0};
    struct evbuffer *text;

    series_of_nics(&collector->page, collector->source.nics);
    page_count_by(&collector->page, &build_info, &labels, "version", PACKAGE_VERSION, 1);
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
    list_init(&collector->windows);
    collector->turn = evtimer_new(base, on_turn, collector);
    collector->step_timer = event_new(base, -1, EV_PERSIST, on_step_due, collector);
    if (!collector->turn || !collector->step_timer || event_add(collector->step_timer, &step) < 0) {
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
    list_each (at, &collector->windows)
        container_of(at, struct kept_window, link)->seen = false;
    drop_unseen_windows(collector);
    free(collector);
}
