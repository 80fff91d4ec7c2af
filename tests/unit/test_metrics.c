#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/monitor/metrics/http.h"
#include "agent/monitor/metrics/metrics.h"
#include "agent/monitor/metrics/series.h"
#include "agent/monitor/metrics/window.h"
#include "agent/runtime/log.h"
#include "agent/runtime/runtime.h"
#include "agent/runtime/thread.h"
#include "tests/latencies.h"

#define GET "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"

static struct world {
    struct runtime *runtime;
    struct loop *control;
    struct event_base *base;
    struct nic_watch *nics;
    struct metrics *metrics;
    struct listen_config address;
    unsigned volumes;
    bool with_copy;
    unsigned views;
    unsigned most_views_in_a_turn;
    unsigned closed_while_watched;
} world;

static char reply[16 * MIB];

/* Takes the place of libc's for libevent too, which --wrap cannot do. */
int epoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
    int result = (int)syscall(SYS_epoll_ctl, epfd, op, fd, event);

    if (result < 0 && errno == EBADF)
        world.closed_while_watched++;
    return result;
}

static uint64_t list_no_paths(void *context, struct nic_watch *watch)
{
    (void)context;
    (void)watch;
    return 0;
}

static bool view_next(void *context, const char *name, struct volume_view *view)
{
    static const struct endpoint endpoint;
    static char next_name[32];
    unsigned long next = *name ? strtoul(name + 1, NULL, 10) + 1 : 0;

    (void)context;
    if (next >= world.volumes)
        return false;
    snprintf(next_name, sizeof(next_name), "v%lu", next);
    view->name = next_name;
    world.views++;
    view->status = json_tokener_parse(
        "{'ready': true, 'size': null, 'serving': 'local', 'io': {'stalled_ns': 2500000000},"
        " 'mirror': {'complete': 'local', 'conflict': true,"
        " 'doubt': {'differs': true, 'bytes_left': 4096}},"
        " 'rollback': {'threshold': 0.3, 'classes': {'small_write': {'limit_ns': 325000}}},"
        " 'paths': [{'ana': 'change', 'reconnects': 4}]}");
    view->running = true;
    memset(&view->stats, 0, sizeof(view->stats));
    for (unsigned i = 0; i < 98; i++)
        histogram_record(&view->stats.latency[LATENCY_APPLICATION][IO_SMALL_WRITE], 200 * USEC);
    for (unsigned i = 0; i < 2; i++)
        histogram_record(&view->stats.latency[LATENCY_APPLICATION][IO_LARGE_WRITE], 20 * MSEC);
    view->path_count = 1;
    view->paths[0] = (struct path_view){.name = "a\"b\\c\n\xff", .endpoint = &endpoint};
    if (world.with_copy) {
        json_object_put(view->status);
        view->status = json_tokener_parse(
            "{'serving':'n','size':4096,'can_grow_to':12288,'usable_paths':0,"
            "'mirror':{'copy':'n','complete':'n','local_demotions':3,'moving':true},"
            "'paths':[{'reconnects':4}],'copies':[{'name':'n','usable_paths':2,"
            "'label':{'state':'foreign'},'paths':[{'reconnects':5},{'reconnects':6}]}]}");
        view->paths[0].name = "a";
        view->paths[1] = (struct path_view){.name = "a", .copy = "n", .endpoint = &endpoint};
        view->paths[2] = (struct path_view){.name = "b", .copy = "n", .endpoint = &endpoint};
        view->path_count = 3;
    }
    return true;
}

static void turn(void)
{
    unsigned before = world.views;

    event_base_loop(world.base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    loop_turn(world.control);
    if (world.views - before > world.most_views_in_a_turn)
        world.most_views_in_a_turn = world.views - before;
    if (world.views == before)
        thread_sleep(MSEC);
}

/* Returns a listening socket, which holds the port until it is closed. */
static int take_port(struct listen_config *ret_address)
{
    union address address = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    ret_address->length = sizeof(address.v4);
    assert_int_equal(bind(fd, &address.any, ret_address->length), 0);
    assert_int_equal(listen(fd, 1), 0);
    assert_int_equal(getsockname(fd, &address.any, &ret_address->length), 0);
    memcpy(&ret_address->address, &address, sizeof(address));
    snprintf(ret_address->text, sizeof(ret_address->text), "127.0.0.1:%u", address_port(&address));
    return fd;
}

static int dial(const char *request)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (connect(fd, (struct sockaddr *)&world.address.address, world.address.length) < 0) {
        close(fd);
        return -1;
    }
    assert_int_equal(write(fd, request, strlen(request)), strlen(request));
    return fd;
}

/* Reads until the server closes the connection. */
static const char *hear(int fd)
{
    uint64_t deadline = monotonic_now() + 60 * SEC;
    size_t length = 0;
    ssize_t count;

    do {
        assert_true(monotonic_now() < deadline);
        turn();
        count = recv(fd, reply + length, sizeof(reply) - 1 - length, MSG_DONTWAIT);
        length += count > 0 ? (size_t)count : 0;
    } while (count > 0 || (count < 0 && errno == EAGAIN));
    reply[length] = '\0';
    close(fd);
    return reply;
}

static unsigned occurrences(const char *wanted)
{
    unsigned count = 0;

    for (const char *at = reply; (at = strstr(at, wanted)); at++)
        count++;
    return count;
}

static void expect_once(const char *wanted)
{
    if (occurrences(wanted) != 1)
        fail_msg("not exactly once: %s\nin: %.4000s", wanted, reply);
}

static int set_up(void **state)
{
    struct metrics_source source = {.view_next = view_next, .window_step = HOUR};
    struct nic_watch_params watch = {.list_paths = list_no_paths};
    struct cause cause;

    (void)state;
    world = (struct world){.volumes = 1};
    assert_int_equal(runtime_create(&(struct runtime_params){0}, &world.runtime, &cause), 0);
    world.base = runtime_event_base(world.runtime);
    world.control = source.control = watch.control = runtime_loops(world.runtime)->control;
    assert_int_equal(nic_watch_create(&watch, &world.nics), 0);
    source.nics = world.nics;
    assert_int_equal(metrics_create(world.base, &source, &world.metrics), 0);
    close(take_port(&world.address));
    return metrics_listen(world.metrics, &world.address, &cause);
}

static int tear_down(void **state)
{
    (void)state;
    metrics_free(world.metrics);
    nic_watch_free(world.nics);
    runtime_free(world.runtime);
    assert_int_equal(world.closed_while_watched, 0);
    return 0;
}

static void the_page_has_base_units_and_escaped_labels(void **state)
{
    (void)state;
    hear(dial(GET));
    expect_once("HTTP/1.1 200");
    expect_once("nvpath_volume_ready{volume=\"v0\"} 1\n");
    expect_once("nvpath_volume_serving{volume=\"v0\",copy=\"remote\"} 0\n");
    expect_once("nvpath_copy_complete{volume=\"v0\",copy=\"local\"} 1\n");
    expect_once("nvpath_volume_stalled_seconds{volume=\"v0\"} 2.5\n");
    expect_once("nvpath_mirror_in_doubt{volume=\"v0\"} 1\n");
    expect_once("nvpath_mirror_doubt_bytes{volume=\"v0\"} 4096\n");
    expect_once("nvpath_mirror_copies_differ{volume=\"v0\"} 1\n");
    expect_once("nvpath_mirror_reservation_conflict{volume=\"v0\"} 1\n");
    expect_once("nvpath_mirror_local_slow{volume=\"v0\"} 0\n");
    expect_once("nvpath_rollback_threshold_ratio{volume=\"v0\"} 0.3\n");
    expect_once("limit_seconds{volume=\"v0\",op=\"write\",size=\"small\"} 0.000325\n");
    expect_once("volume_latency_seconds_bucket{volume=\"v0\",op=\"write\",le=\"0.00015\"} 0\n");
    expect_once("volume_latency_seconds_bucket{volume=\"v0\",op=\"write\",le=\"0.015\"} 98\n");
    expect_once("volume_latency_seconds_bucket{volume=\"v0\",op=\"write\",le=\"0.025\"} 100\n");
    expect_once("volume_latency_seconds_sum{volume=\"v0\",op=\"write\"} 0.0596\n");
    expect_once("op=\"write\",percentile=\"95\"} 0.000198");
    expect_once("op=\"write\",percentile=\"99\"} 0.020");
    expect_once("reconnects_total{volume=\"v0\",path=\"a\\\"b\\\\c\\\\x0a\\\\xff\"} 4\n");
    assert_int_equal(occurrences("size_bytes") + occurrences("op=\"read\",percentile"), 0);
}

static void a_copy_has_series_under_its_name(void **state)
{
    (void)state;
    world.with_copy = true;
    hear(dial(GET));
    expect_once("reconnects_total{volume=\"v0\",path=\"a\"} 4\n");
    expect_once("reconnects_total{volume=\"v0\",path=\"a\",copy=\"n\"} 5\n");
    expect_once("reconnects_total{volume=\"v0\",path=\"b\",copy=\"n\"} 6\n");
    expect_once("nvpath_volume_serving{volume=\"v0\",copy=\"n\"} 1\n");
    expect_once("nvpath_volume_serving{volume=\"v0\",copy=\"none\"} 0\n");
    expect_once("nvpath_copy_complete{volume=\"v0\",copy=\"n\"} 1\n");
    expect_once("nvpath_copy_complete{volume=\"v0\",copy=\"remote\"} 0\n");
    expect_once("nvpath_copy_demotions_total{volume=\"v0\",copy=\"n\"} 3\n");
    expect_once("nvpath_copy_latency_seconds_count{volume=\"v0\",copy=\"n\",op=\"read\"} 0\n");
    expect_once("nvpath_copy_usable_paths{volume=\"v0\",copy=\"n\"} 2\n");
    expect_once("nvpath_copy_usable_paths{volume=\"v0\",copy=\"remote\"} 0\n");
    expect_once("nvpath_copy_label_owned{volume=\"v0\",copy=\"n\"} 0\n");
    expect_once("nvpath_copy_label_state{volume=\"v0\",copy=\"n\",state=\"foreign\"} 1\n");
    expect_once("nvpath_volume_can_grow_bytes{volume=\"v0\"} 8192\n");
    expect_once("nvpath_mirror_moving{volume=\"v0\"} 1\n");
    expect_once("nvpath_volume_moved{volume=\"v0\"} 0\n");
    assert_int_equal(occurrences("\"local\""), 0);
}

static void page_of_status(const char *text)
{
    json_object *status = json_tokener_parse(text);
    struct page page = {0};

    assert_non_null(status);
    series_of_volume_status(&page, "v", status);

    struct evbuffer *taken = page_take(&page);

    reply[evbuffer_remove(taken, reply, sizeof(reply) - 1)] = '\0';
    evbuffer_free(taken);
    json_object_put(status);
}

static void the_owner_and_the_journal_have_series(void **state)
{
    (void)state;
    page_of_status("{'ready':true,'label':{'state':'owned','epoch':3,'journal_bytes':512,"
                   "'journal_capacity':4096,'journal_writes':7,'journal_waits':2},"
                   "'reservation':{'state':'held'},'kernel_devices':[{}]}");
    expect_once("nvpath_volume_labelled{v} 1\n");
    expect_once("nvpath_label_owned{v} 1\n");
    expect_once("nvpath_label_epoch{v} 3\n");
    expect_once("nvpath_journal_bytes{v} 512\n");
    expect_once("nvpath_journal_capacity_bytes{v} 4096\n");
    expect_once("nvpath_journal_writes_total{v} 7\n");
    expect_once("nvpath_journal_waits_total{v} 2\n");
    expect_once("nvpath_volume_reservation_held{v} 1\n");
    expect_once("nvpath_volume_kernel_devices{v} 1\n");
    page_of_status("{'ready':true,'label':null}");
    expect_once("nvpath_volume_labelled{v} 0\n");
    assert_int_equal(occurrences("nvpath_label_") + occurrences("nvpath_journal_"), 0);
    page_of_status("{'label':{'state':'unknown','epoch':0}}");
    assert_int_equal(occurrences("labelled") + occurrences("epoch"), 0);
    page_of_status("{'label':{'state':'damaged','epoch':0}}");
    expect_once("nvpath_label_state{v,state=\"damaged\"} 1\n");
    expect_once("nvpath_label_owned{v} 0\n");
    assert_int_equal(occurrences("epoch"), 0);
}

static void only_a_manual_volume_stands_by(void **state)
{
    static const char *const cases[][2] = {
        {"{'start':'manual','state':'detached'}", "standby{v} 1"},
        {"{'start':'manual','state':'waiting','label':{'state':'foreign'}}", "standby{v} 1"},
        {"{'start':'manual','state':'waiting','reservation':{'state':'foreign'}}", "standby{v} 1"},
        {"{'start':'manual','state':'waiting','label':{'state':'damaged'}}", "standby{v} 0"},
        {"{'start':'manual','ready':true,'reservation':{'state':'foreign'}}", "standby{v} 0"},
        {"{'start':'auto','state':'waiting','label':{'state':'foreign'}}", "standby{v} 0"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        page_of_status(cases[i][0]);
        expect_once(cases[i][1]);
    }
}

static void a_page_takes_one_volume_a_turn_and_is_shared(void **state)
{
    int first = dial(GET);
    int second = dial(GET);

    (void)state;
    world.volumes = CONFIG_VOLUMES_MAX;
    hear(first);
    hear(second);
    expect_once("# TYPE nvpath_volume_ready ");
    expect_once("nvpath_volume_ready{volume=\"v255\"}");
    assert_int_equal(world.views, CONFIG_VOLUMES_MAX);
    assert_int_equal(world.most_views_in_a_turn, 1);
}

static void bad_requests_are_refused(void **state)
{
    char large[3 * HTTP_REQUEST_MAX] = "GET /metrics HTTP/1.1\r\nX: ";

    (void)state;
    memset(large + strlen(large), 'x', sizeof(large) - 1 - strlen(large));
    assert_null(strstr(hear(dial(large)), " 200 "));
    assert_non_null(strstr(hear(dial("GET / HTTP/1.1\r\n\r\n")), " 404 "));
    assert_non_null(strstr(hear(dial("POST /metrics HTTP/1.1\r\n\r\n")), " 501 "));
    assert_non_null(
        strstr(hear(dial("GET /metrics HTTP/1.1\r\nContent-Length: 999999\r\n\r\n")), " 413 "));
    assert_non_null(strstr(hear(dial("nonsense\r\n\r\n")), " 400 "));
    assert_int_equal(world.views, 0);
    assert_non_null(strstr(hear(dial(GET)), " 200 "));
}

static void too_many_clients_cannot_keep_a_scrape_out(void **state)
{
    int others[3 * HTTP_CLIENTS_MAX];

    (void)state;
    world.volumes = 64;
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        others[i] = dial(i % 2 ? GET : "");
    assert_non_null(strstr(hear(dial(GET)), " 200 "));
    assert_string_equal(hear(others[0]), "");
    for (size_t i = 1; i < ARRAY_SIZE(others); i++)
        close(others[i]);
    assert_non_null(strstr(hear(dial(GET)), " 200 "));
}

static void clients_that_have_gone_take_no_place(void **state)
{
    static const char *const requests[] = {"", "nonsense\r\n\r\n", "GET / HTTP/1.1\r\n\r\n",
                                           "POST /metrics HTTP/1.1\r\n\r\n"};
    int slow = dial("");

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(requests) * HTTP_CLIENTS_MAX; i++) {
        int fd = dial(requests[i % ARRAY_SIZE(requests)]);

        if (i % ARRAY_SIZE(requests) == 0)
            shutdown(fd, SHUT_WR);
        hear(fd);
    }
    assert_int_equal(write(slow, GET, strlen(GET)), strlen(GET));
    assert_non_null(strstr(hear(slow), " 200 "));
}

static void a_client_or_the_server_may_leave_during_a_page(void **state)
{
    const struct listen_config off = {.text = "off"};
    int fd = dial(GET);
    struct cause cause;

    (void)state;
    world.volumes = 32;
    while (world.views == 0)
        turn();
    close(fd);
    assert_non_null(strstr(hear(dial(GET)), " 200 "));
    world.views = 0;
    fd = dial(GET);
    while (world.views == 0)
        turn();
    assert_int_equal(metrics_listen(world.metrics, &off, &cause), 0);
    assert_string_equal(hear(fd), "");
    assert_int_equal(dial(GET), -1);
}

static void never_answer(struct http *http)
{
    (void)http;
}

static void every_connection_has_a_deadline(void **state)
{
    struct http http = {
        .control = world.control, .base = world.base, .timeout = 200 * MSEC, .asked = never_answer};
    struct cause cause;
    unsigned sent = 0;
    int fd;

    (void)state;
    close(take_port(&world.address));
    http_init(&http);
    assert_int_equal(http_listen(&http, &world.address, &cause), 0);
    assert_string_equal(hear(dial("")), "");
    assert_string_equal(hear(dial(GET)), "");
    for (fd = dial("GET /metrics HTTP/1.1\r\nX: "); write(fd, "x", 1) == 1; sent++)
        turn();
    assert_true(sent < HTTP_REQUEST_MAX / 2); /* a turn takes a millisecond at least */
    close(fd);
    http_close(&http);
}

static void a_busy_port_is_explained_and_taken_once_free(void **state)
{
    int fd = take_port(&world.address);
    uint64_t deadline = monotonic_now() + 60 * SEC;
    struct cause cause;

    (void)state;
    assert_int_equal(metrics_listen(world.metrics, &world.address, &cause), -EADDRINUSE);
    assert_non_null(strstr(cause.text, "Stop the program that has the port"));
    close(fd);
    while ((fd = dial(GET)) < 0 && monotonic_now() < deadline)
        turn();
    assert_non_null(strstr(hear(fd), " 200 "));
}

static void half_minute(struct window *window, struct histogram *total, uint64_t latency)
{
    for (unsigned i = 0; i < 100 && latency; i++)
        histogram_record(total, latency);
    window_step(window, total);
}

static void windows_forget_and_show_drift(void **state)
{
    static struct window window;
    static struct histogram total, recent;
    int64_t drift;

    (void)state;
    half_minute(&window, &total, 9 * MSEC);
    half_minute(&window, &total, 9 * MSEC);
    assert_false(window_drift(&window, &drift));
    half_minute(&window, &total, MSEC);
    half_minute(&window, &total, MSEC);
    assert_true(window_drift(&window, &drift));
    assert_in_range(-drift, 7800 * USEC, 8200 * USEC);
    window_recent(&window, &total, &recent);
    assert_int_equal(recent.count, 100);
    half_minute(&window, &total, 0);
    half_minute(&window, &total, 0);
    assert_false(window_drift(&window, &drift));

    /* Its successor has already done more than it ever did. */
    total = (struct histogram){0};
    for (unsigned i = 0; i < 500; i++)
        histogram_record(&total, 3 * MSEC);
    window_recent(&window, &total, &recent);
    assert_int_equal(recent.count, 500);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_page_has_base_units_and_escaped_labels),
        CASE(a_copy_has_series_under_its_name),
        cmocka_unit_test(the_owner_and_the_journal_have_series),
        cmocka_unit_test(only_a_manual_volume_stands_by),
        CASE(a_page_takes_one_volume_a_turn_and_is_shared),
        CASE(bad_requests_are_refused),
        CASE(too_many_clients_cannot_keep_a_scrape_out),
        CASE(clients_that_have_gone_take_no_place),
        CASE(a_client_or_the_server_may_leave_during_a_page),
        CASE(every_connection_has_a_deadline),
        CASE(a_busy_port_is_explained_and_taken_once_free),
        cmocka_unit_test(windows_forget_and_show_drift),
    };
    int failures;

    signal(SIGPIPE, SIG_IGN);
    log_open();
    failures = cmocka_run_group_tests(tests, NULL, NULL);
    log_close();
    return failures;
}
