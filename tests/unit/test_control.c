/* The control socket, with real clients and a loop whose clock the test moves. */
#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/runtime/control_server.h"

#define DESCRIPTORS_MAX 512
#define LARGE_ANSWER (2 * MIB)

static struct fixture {
    struct loop loop;
    uint64_t now;
    struct watch *watches[DESCRIPTORS_MAX];
    struct pollfd polled[DESCRIPTORS_MAX];
    char directory[32];
    struct sockaddr_un address;
    struct control_server *server;
    struct call *call; /* the last one dispatched */
} fixture;

static uint64_t test_now(struct loop *loop)
{
    (void)loop;
    return fixture.now;
}

static int test_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    (void)loop;
    assert_in_range(watch->fd, 0, DESCRIPTORS_MAX - 1);
    fixture.watches[watch->fd] = events ? watch : NULL;
    fixture.polled[watch->fd] = (struct pollfd){events ? watch->fd : -1, (short)events, 0};
    return 0;
}

/* Runs the loop until nothing is ready. A server that spins fails here. */
static void settle(void)
{
    for (unsigned turns = 0; turns < 1000; turns++) {
        (void)loop_turn(&fixture.loop);
        if (poll(fixture.polled, DESCRIPTORS_MAX, 0) == 0)
            return;
        for (size_t i = 0; i < DESCRIPTORS_MAX; i++) {
            if (fixture.watches[i] && fixture.polled[i].revents)
                fixture.watches[i]->ready(fixture.watches[i], (unsigned)fixture.polled[i].revents);
        }
    }
    fail_msg("the loop never went idle");
}

static void dispatch(void *context, struct call *call)
{
    (void)context;
    assert_string_equal(call_string(call, "command"), "test");
    fixture.call = call;
}

static int set_up(void **state)
{
    static const struct loop_ops ops = {.now = test_now, .watch = test_watch};
    struct cause cause;

    (void)state;
    fixture = (struct fixture){.now = 1, .directory = "/tmp/nvpath-control-XXXXXX"};
    for (size_t i = 0; i < DESCRIPTORS_MAX; i++)
        fixture.polled[i].fd = -1;
    loop_init(&fixture.loop, &ops);
    assert_non_null(mkdtemp(fixture.directory));
    fixture.address.sun_family = AF_UNIX;
    snprintf(fixture.address.sun_path, sizeof(fixture.address.sun_path), "%s/control.sock",
             fixture.directory);
    return control_listen(&fixture.loop, fixture.address.sun_path, dispatch, NULL, &fixture.server,
                          &cause);
}

static int tear_down(void **state)
{
    (void)state;
    control_close(fixture.server);
    loop_done(&fixture.loop);
    return rmdir(fixture.directory);
}

static void send_text(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
    settle();
}

static int open_client(const char *request)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    assert_int_equal(connect(fd, (struct sockaddr *)&fixture.address, sizeof(fixture.address)), 0);
    send_text(fd, request);
    return fd;
}

/* Reads until the server closes. The text lasts until the next call. */
static const char *take_answer(int fd)
{
    static char text[2 * LARGE_ANSWER];
    size_t size = 0;
    ssize_t got;

    settle();
    while ((got = read(fd, text + size, sizeof(text) - size - 1)) > 0) {
        size += (size_t)got;
        settle();
    }
    assert_true(got == 0 || errno == ECONNRESET);
    text[size] = '\0';
    close(fd);
    return text;
}

static void test_socket_is_private(void **state)
{
    struct stat status;

    (void)state;
    assert_int_equal(stat(fixture.address.sun_path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void test_arguments_are_typed(void **state)
{
    int fd = open_client("{\"command\":\"test\",\"text\":\"a\",\"nul\":\"a\\u0000b\",");
    json_object *fields = json_object_new_object();

    (void)state;
    assert_null(fixture.call);
    send_text(fd, "\"flag\":true,\"big\":18446744073709551615,\"negative\":-1,\"real\":1.5}\r\n");
    assert_string_equal(call_string(fixture.call, "text"), "a");
    assert_null(call_string(fixture.call, "nul"));
    assert_null(call_string(fixture.call, "big"));
    assert_true(call_flag(fixture.call, "flag"));
    assert_false(call_flag(fixture.call, "text"));
    assert_true(call_number(fixture.call, "big", 7) == UINT64_MAX);
    assert_int_equal(call_number(fixture.call, "negative", 7), 7);
    assert_int_equal(call_number(fixture.call, "real", 7), 7);
    assert_int_equal(call_number(fixture.call, "absent", 7), 7);
    json_object_object_add(fields, "count", json_object_new_int(2));
    call_succeed(fixture.call, fields, "did %d", 3);
    assert_string_equal(take_answer(fd), "{\"ok\":true,\"message\":\"did 3\",\"count\":2}\n");
}

static void test_outside_bytes_stay_valid_json(void **state)
{
    int fd = open_client("{\"command\":\"test\"}\n");

    (void)state;
    call_fail(fixture.call, "%s", "µ😀\n\x1b|\xff|\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe2\x82");
    assert_string_equal(take_answer(fd), "{\"ok\":false,\"error\":"
                                         "\"µ😀\\n\\u001b|\\ufffd|\\ufffd\\ufffd|"
                                         "\\ufffd\\ufffd\\ufffd|\\ufffd\\ufffd\\ufffd\\ufffd|"
                                         "\\ufffd\\ufffd\"}\n");
}

static void test_bad_requests_are_refused(void **state)
{
    static const char *const requests[] = {
        "\n",
        "status\n",
        "[]\n",
        "{}\n",
        "{\"command\":1}\n",
        "{\"command\":\"test\"} x\n",
        "null\n",
        "{\"command\":\"test\",\"a\":[[[[[[[[[[]]]]]]]]]]}\n",
    };
    static char endless[CONTROL_REQUEST_MAX + 100];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        assert_non_null(strstr(take_answer(open_client(requests[i])), "one line of JSON"));
    memset(endless, ' ', sizeof(endless) - 1);
    assert_non_null(strstr(take_answer(open_client(endless)), "longer than"));
    assert_null(fixture.call);
}

static void test_dawdling_client_is_dropped(void **state)
{
    int fd = open_client("{");

    (void)state;
    fixture.now += CONTROL_CLIENT_TIMEOUT - 1;
    send_text(fd, " ");
    fixture.now += 1;
    assert_string_equal(take_answer(fd), "");
}

static void test_slow_handler_reaches_a_half_closed_client(void **state)
{
    int fd = open_client("{\"command\":\"test\"}");

    (void)state;
    shutdown(fd, SHUT_WR);
    settle();
    fixture.now += HOUR;
    settle();
    call_succeed(fixture.call, NULL, "%*s", (int)LARGE_ANSWER, "end");
    assert_true(strstr(take_answer(fd), "end\"}\n") != NULL);
}

static void test_client_that_never_reads_is_dropped(void **state)
{
    int fd = open_client("{\"command\":\"test\"}\n");

    (void)state;
    call_succeed(fixture.call, NULL, "%*s", (int)LARGE_ANSWER, "end");
    fixture.now += CONTROL_CLIENT_TIMEOUT;
    assert_in_range(strlen(take_answer(fd)), 1, LARGE_ANSWER - 1);
}

static void test_clients_are_bounded_and_calls_outlive_them(void **state)
{
    int waiting = open_client("{\"command\":\"test\"}\n");
    int idle[CONTROL_CLIENTS_MAX - 1];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
        idle[i] = open_client("");
    assert_non_null(strstr(take_answer(open_client("")), "too many"));
    close(waiting);
    settle();
    assert_non_null(strstr(take_answer(open_client("?\n")), "one line of JSON"));
    assert_string_equal(call_string(fixture.call, "command"), "test");
    call_succeed(fixture.call, json_object_new_object(), "nobody listens");
    for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
        close(idle[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_socket_is_private, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_arguments_are_typed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_outside_bytes_stay_valid_json, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_bad_requests_are_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_dawdling_client_is_dropped, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_slow_handler_reaches_a_half_closed_client, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_client_that_never_reads_is_dropped, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_clients_are_bounded_and_calls_outlive_them, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
