/*
 * Walks through the volumes to make a page, and every half minute to step their windows. A walk
 * takes one volume in each turn of the control loop, so that keep-alives hardly wait.
 */
#include "agent/monitor/metrics/metrics.h"

#include <errno.h>
#include <json-c/linkhash.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/monitor/metrics/series.h"

#define CLIENT_TIMEOUT (10 * SEC) /* Prometheus's default scrape timeout */
#define REST (100 * MSEC)         /* after each page, however eager the clients are */

/* The window of one latency series. */
struct kept_window {
    bool seen;
    struct window window;
    char labels[];
};

struct walk {
    struct timer turn;
    char last[VOLUME_NAME_SIZE]; /* the volume that it has got to */
};

struct metrics {
    struct metrics_source source;
    struct http http;
    struct walk paging;
    struct walk stepping;
    uint64_t rest_until;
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

static struct kept_window *window_for(struct metrics *metrics, const char *labels)
{
    size_t size = strlen(labels) + 1;
    struct kept_window *kept;
    void *found;

    if (lh_table_lookup_ex(metrics->windows, labels, &found))
        return found;
    kept = calloc(1, sizeof(*kept) + size);
    if (kept && lh_table_insert(metrics->windows, memcpy(kept->labels, labels, size), kept) == 0)
        return kept;
    free(kept);
    return NULL;
}

static void free_window(struct lh_entry *entry)
{
    free(lh_entry_v(entry));
}

static void drop_unseen_windows(struct metrics *metrics)
{
    struct lh_entry *next;

    for (struct lh_entry *entry = lh_table_head(metrics->windows); entry; entry = next) {
        struct kept_window *kept = lh_entry_v(entry);

        next = lh_entry_next(entry);
        if (kept->seen)
            kept->seen = false;
        else
            lh_table_delete_entry(metrics->windows, entry);
    }
}

/* Without a `page`, these visits step the windows. */
static void visit_latency(struct metrics *metrics, struct page *page, enum latency_scope scope,
                          const char *labels, const struct histogram *reads,
                          const struct histogram *writes)
{
    for (unsigned write = 0; write < 2; write++) {
        const struct labels of_op = labels_and(labels, "op", write ? "write" : "read");
        const struct histogram *total = write ? writes : reads;
        struct kept_window *kept = window_for(metrics, of_op.text);

        if (kept && page) {
            series_of_latency(page, scope, of_op.text, total, &kept->window);
        } else if (kept) {
            kept->seen = true;
            window_step(&kept->window, total);
        }
    }
}

/* Adds the large I/O to the small, in place. */
static void visit_source(struct metrics *metrics, struct page *page, const char *labels,
                         enum latency_source source)
{
    struct histogram *classes = metrics->view.stats.latency[source];

    histogram_add(&classes[IO_SMALL_READ], &classes[IO_LARGE_READ]);
    histogram_add(&classes[IO_SMALL_WRITE], &classes[IO_LARGE_WRITE]);
    visit_latency(metrics, page, source == LATENCY_APPLICATION ? SCOPE_VOLUME : SCOPE_COPY, labels,
                  &classes[IO_SMALL_READ], &classes[IO_SMALL_WRITE]);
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

static json_object *status_of_path(const struct volume_view *view, const struct path_view *path)
{
    size_t index = 0;

    for (const struct path_view *other = view->paths; other < path; other++)
        index += strcmp(other->copy ? other->copy : "", path->copy ? path->copy : "") == 0;
    return get_item(path->copy ? find_copy(view->status, path->copy) : view->status, "paths",
                    index);
}

static void visit_path(struct metrics *metrics, struct page *page, const char *of_volume,
                       size_t index)
{
    const struct path_view *path = &metrics->view.paths[index];
    json_object *status = status_of_path(&metrics->view, path);
    const struct nic_location *location = nic_watch_location(metrics->source.nics, path->endpoint);
    struct labels labels = labels_and(of_volume, "path", path->name);

    if (path->copy)
        labels = labels_and(labels.text, "copy", path->copy);
    visit_latency(metrics, page, SCOPE_PATH, labels.text, &path->reads, &path->writes);
    if (page && status)
        series_of_path_status(page, labels.text, status);
    if (page && location)
        series_of_location(page, labels.text, location);
}

static void visit_volume(struct metrics *metrics, struct page *page)
{
    const struct volume_view *view = &metrics->view;
    const struct labels labels = labels_and("", "volume", view->name);
    json_object *mirror = get_member(view->status, "mirror");

    if (page)
        series_of_volume_status(page, labels.text, view->status);
    if (!view->running)
        return;
    if (page)
        add_traffic(page, labels.text, &view->stats);
    visit_source(metrics, page, labels.text, LATENCY_APPLICATION);
    visit_source(metrics, page, labels_and(labels.text, "copy", "remote").text, LATENCY_REMOTE);
    if (mirror)
        visit_source(metrics, page, labels_and(labels.text, "copy", mirror_side(mirror)).text,
                     LATENCY_LOCAL);
    for (size_t i = 0; i < view->path_count; i++)
        visit_path(metrics, page, labels.text, i);
}

/* False once every volume has been visited. */
static bool walk_on(struct metrics *metrics, struct walk *walk, struct page *page)
{
    const struct metrics_source *source = &metrics->source;

    if (!source->view_next(source->context, walk->last, &metrics->view)) {
        walk->last[0] = '\0';
        return false;
    }
    text_copy(walk->last, sizeof(walk->last), metrics->view.name);
    visit_volume(metrics, page);
    json_object_put(metrics->view.status);
    /* A timer, however short, lets the loop look at its sockets first. */
    loop_timer_set(source->control, &walk->turn, loop_now(source->control) + 1);
    return true;
}

static void answer_clients(struct metrics *metrics)
{
    struct evbuffer *text = page_take(&metrics->page);

    http_answer(&metrics->http, text);
    if (text)
        evbuffer_free(text);
}

static void on_paging(struct timer *timer)
{
    struct metrics *metrics = container_of(timer, struct metrics, paging.turn);

    if (walk_on(metrics, &metrics->paging, &metrics->page))
        return;
    series_of_nics(&metrics->page, metrics->source.nics);
    page_count(&metrics->page, &build_info, labels_and("", "version", PACKAGE_VERSION).text, 1);
    metrics->rest_until = loop_now(metrics->source.control) + REST;
    answer_clients(metrics);
}

/* Clients that ask before a page is finished share it. */
static void on_asked(struct http *http)
{
    struct metrics *metrics = container_of(http, struct metrics, http);

    loop_timer_by(http->control, &metrics->paging.turn, metrics->rest_until);
}

static void await_step(struct metrics *metrics)
{
    struct loop *control = metrics->source.control;

    loop_timer_set(control, &metrics->stepping.turn,
                   loop_now(control) + metrics->source.window_step);
}

static void on_stepping(struct timer *timer)
{
    struct metrics *metrics = container_of(timer, struct metrics, stepping.turn);

    if (walk_on(metrics, &metrics->stepping, NULL))
        return;
    drop_unseen_windows(metrics);
    await_step(metrics);
}

int metrics_create(struct event_base *base, const struct metrics_source *source,
                   struct metrics **ret_metrics)
{
    struct metrics *metrics = calloc(1, sizeof(*metrics));

    if (metrics)
        metrics->windows = lh_kchar_table_new(JSON_OBJECT_DEF_HASH_ENTRIES, free_window);
    if (!metrics || !metrics->windows) {
        free(metrics);
        return -ENOMEM;
    }
    metrics->source = *source;
    metrics->http = (struct http){
        .control = source->control, .base = base, .timeout = CLIENT_TIMEOUT, .asked = on_asked};
    http_init(&metrics->http);
    timer_init(&metrics->paging.turn, on_paging);
    timer_init(&metrics->stepping.turn, on_stepping);
    await_step(metrics);
    *ret_metrics = metrics;
    return 0;
}

int metrics_listen(struct metrics *metrics, const struct listen_config *address,
                   struct cause *cause)
{
    return http_listen(&metrics->http, address, cause);
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    http_close(&metrics->http);
    answer_clients(metrics); /* none is left, but this frees an unfinished page */
    timer_stop(&metrics->paging.turn);
    timer_stop(&metrics->stepping.turn);
    lh_table_free(metrics->windows);
    free(metrics);
}
