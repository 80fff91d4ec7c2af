#include "agent/monitor/metrics/metrics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/metrics/http.h"
#include "agent/runtime/log.h"

#define CLIENT_TIMEOUT (10 * SEC) /* Prometheus's default scrape timeout */
#define RETRY_SECONDS 5

struct metrics {
    struct event_base *base;
    struct collector *collector;
    struct listen_config address;
    struct http *http;
    struct event *retry;
};

static void on_asked(void *context)
{
    collector_request_page(((struct metrics *)context)->collector);
}

static void on_page(void *context, struct evbuffer *page)
{
    struct metrics *metrics = context;

    if (metrics->http)
        http_answer(metrics->http, page);
}

static int try_listening(struct metrics *metrics)
{
    static const struct timeval delay = {RETRY_SECONDS, 0};
    const struct http_params params = {metrics->base, CLIENT_TIMEOUT, on_asked, metrics};
    int error = http_open(&params, (const struct sockaddr *)&metrics->address.address,
                          metrics->address.length, &metrics->http);

    if (error < 0)
        evtimer_add(metrics->retry, &delay);
    return error;
}

static void on_retry(evutil_socket_t fd, short events, void *context)
{
    struct metrics *metrics = context;

    (void)fd;
    (void)events;
    if (try_listening(metrics) == 0)
        log_event(LOG_EVENT_NOTE, NULL, NULL, "Metrics are now served at http://%s/metrics.",
                  metrics->address.text);
}

static const char *remedy_for(int error)
{
    if (error == -EADDRINUSE)
        return "Stop the program that has the port ('ss -ltnp' names it)";
    if (error == -EADDRNOTAVAIL)
        return "Give this host that address";
    return error == -EACCES ? "Use a port from 1024 up" : "Remove the cause";
}

int metrics_listen(struct metrics *metrics, const struct listen_config *address,
                   struct cause *cause)
{
    int error;

    if (strcmp(address->text, metrics->address.text) == 0)
        return 0;
    /* The old one goes first, as the new address may overlap it. */
    http_close(metrics->http);
    metrics->http = NULL;
    evtimer_del(metrics->retry);
    metrics->address = *address;
    error = address->length ? try_listening(metrics) : 0;
    if (error == 0)
        return 0;
    cause_set(cause, error,
              "Cannot serve metrics at %s: %s. I/O is not affected, and nvpathd keeps trying. %s, "
              "or change metrics-listen and run 'nvpathctl reload'.",
              address->text, strerror(-error), remedy_for(error));
    log_event(LOG_EVENT_METRICS_UNAVAILABLE, NULL, NULL, "%s", cause->text);
    return error;
}

int metrics_create(struct event_base *base, const struct metrics_source *source,
                   struct metrics **ret_metrics)
{
    struct metrics *metrics = calloc(1, sizeof(*metrics));

    if (!metrics)
        return -ENOMEM;
    metrics->base = base;
    metrics->retry = evtimer_new(base, on_retry, metrics);
    if (!metrics->retry ||
        collector_create(base, source, on_page, metrics, &metrics->collector) < 0) {
        metrics_free(metrics);
        return -ENOMEM;
    }
    *ret_metrics = metrics;
    return 0;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    http_close(metrics->http);
    collector_free(metrics->collector);
    if (metrics->retry)
        event_free(metrics->retry);
    free(metrics);
}
