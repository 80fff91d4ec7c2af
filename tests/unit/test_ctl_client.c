/* nvpathctl against a scripted daemon on a socket of the test's own. */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/client.h"

#define VOLUME(members) "{'ok':true,'volumes':[{" members "}]}\n"

static char directory[64];
static struct sockaddr_un address;
static struct cause cause;
static int listener = -1;
static pthread_t server;
static const char *const *script; /* one answer a connection; the last one repeats */

static void *serve(void *unused)
{
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        char c = 0;

        while (c != '\n' && read(fd, &c, 1) == 1)
            continue;
        for (const char *at = *script; *at; at++)
            send(fd, at, 1, MSG_NOSIGNAL);
        if (script[1])
            script++;
    }
    return unused;
}

static void start_listening(void)
{
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(listener, 4), 0);
}

static void start_daemon(const char *const *answers)
{
    script = answers;
    start_listening();
    assert_int_equal(pthread_create(&server, NULL, serve, NULL), 0);
}

static int set_up(void **state)
{
    (void)state;
    text_copy(directory, sizeof(directory), "/tmp/nvpath-ctl-XXXXXX");
    if (!mkdtemp(directory))
        return -1;
    address = (struct sockaddr_un){.sun_family = AF_UNIX};
    text_append(address.sun_path, sizeof(address.sun_path), "%s/control.sock", directory);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    shutdown(listener, SHUT_RDWR);
    if (script)
        pthread_join(server, NULL);
    close(listener);
    listener = -1;
    script = NULL;
    unlink(address.sun_path);
    return rmdir(directory);
}

static json_object *wait_for(const char *condition, const char *timeout)
{
    const char *words[] = {"--runtime-dir", directory,   "wait", "a",
                           condition,       "--timeout", timeout};
    struct invocation invocation;

    assert_int_equal(invocation_parse(&invocation, words, ARRAY_SIZE(words), &cause), 0);

    json_object *answer = run_wait(&invocation, &cause);

    invocation_done(&invocation);
    return answer;
}

static void assert_failed(json_object *answer, int error, const char *words)
{
    assert_null(answer);
    assert_int_equal(cause.error, error);
    if (!strstr(cause.text, words))
        fail_msg("\"%s\" is not in: %s", words, cause.text);
}

static void no_daemon_or_a_stale_socket(void **state)
{
    (void)state;
    assert_failed(client_status(directory, NULL, SEC, &cause), -ECONNREFUSED, "is not running");
    start_listening();
    close(listener);
    listener = -1;
    assert_failed(client_status(directory, NULL, SEC, &cause), -ECONNREFUSED, "is not running");
    assert_failed(wait_for("ready", "30ms"), -ETIMEDOUT,
                  "a is not ready after 30ms: nvpathd is not running");
}

static void a_silent_daemon_meets_the_deadline(void **state)
{
    (void)state;
    start_listening();
    assert_failed(client_status(directory, NULL, 20 * MSEC, &cause), -ETIMEDOUT, "within 20ms");
}

static void broken_answers_are_named(void **state)
{
    static const char *const answers[] = {"{'ok':tr", "HTTP/1.1 400\n", "[1]\n", NULL};

    (void)state;
    start_daemon(answers);
    assert_failed(client_status(directory, NULL, MINUTE, &cause), -ECONNRESET, "without an answer");
    assert_failed(client_status(directory, NULL, MINUTE, &cause), -EPROTO, "not nvpathd's");
    assert_failed(client_status(directory, NULL, MINUTE, &cause), -EPROTO, "not nvpathd's");
}

static void connected_needs_a_path_and_no_device(void **state)
{
    static const char *const answers[] = {
        VOLUME("'usable_paths':0,'namespace':'x'"),
        VOLUME("'usable_paths':1,'namespace':'x','mirror':{'state':'starting'}"),
        VOLUME("'usable_paths':1,'namespace':'x','mirror':{'state':'needs-init'},'name':'last'"),
        NULL,
    };

    (void)state;
    start_daemon(answers);

    json_object *answer = wait_for("connected", "1min");

    assert_string_equal(get_text(get_item(answer, "volumes", 0), "name"), "last");
    json_object_put(answer);
}

static void connected_needs_the_copy_too(void **state)
{
#define WITH_COPY(members)                                                                         \
    VOLUME("'usable_paths':1,'namespace':'x','copies':[{'name':'n'," members "}]")
    static const char *const answers[] = {
        WITH_COPY("'paths':[{'use':'down','reason':'refused'}]"),
        WITH_COPY("'usable_paths':1,'problem':'it is too small'"),
        WITH_COPY("'usable_paths':1,'namespace':'y'"),
        NULL,
    };

    (void)state;
    start_daemon(answers);
    assert_failed(wait_for("connected", "0"), -ETIMEDOUT, "copy n: refused");
    assert_failed(wait_for("connected", "0"), -ETIMEDOUT, "copy n: it is too small");

    json_object *answer = wait_for("connected", "1min");

    assert_non_null(answer);
    json_object_put(answer);
}

static void wait_outlasts_every_earlier_state(void **state)
{
    static const char *const answers[] = {
        "",
        "{'ok':false,'error':'no such volume'}\n",
        "{'ok':true,'stopping':true,'volumes':[{'ready':true,'mirror':{'in_sync':true}}]}\n",
        VOLUME("'ready':true,'mirror':{'in_sync':false}"),
        VOLUME("'ready':true,'mirror':{'in_sync':true},'name':'last'"),
        NULL,
    };

    (void)state;
    start_daemon(answers);

    json_object *answer = wait_for("in-sync", "1min");

    assert_string_equal(get_text(get_item(answer, "volumes", 0), "name"), "last");
    json_object_put(answer);
}

static void wait_says_what_it_waited_for(void **state)
{
    static const char *const answers[] = {
        VOLUME("'ready':false,'serving_reason':'no usable path'"),
        VOLUME("'ready':true,'mirror':null"),
        VOLUME("'ready':true,'mirror':{'reason':'rolled back','dirty_bytes':1048576}"),
        VOLUME("'ready':true,'mirror':{'doubt':{'reason':'in doubt: a crash','bytes_left':4096}}"),
        VOLUME("'ready':true,'mirror':{'in_sync':true,'conflict':true}"),
        NULL,
    };

    (void)state;
    start_daemon(answers);
    assert_failed(wait_for("ready", "0"), -ETIMEDOUT, "no usable path");
    assert_failed(wait_for("in-sync", "0"), -ETIMEDOUT, "no mirror");
    assert_failed(wait_for("in-sync", "0"), -ETIMEDOUT, "rolled back (1 MiB to copy)");
    assert_failed(wait_for("in-sync", "0"), -ETIMEDOUT, "in doubt: a crash; 4 KiB left");
    assert_failed(wait_for("in-sync", "0"), -ETIMEDOUT, "another host has reserved");
}

static void wait_gives_up_on_another_hosts_volume(void **state)
{
    static const char *const answers[] = {
        VOLUME("'state':'waiting','serving_reason':'b has it','label':{'state':'foreign'}"),
        VOLUME("'state':'waiting','serving_reason':'reserved','reservation':{'state':'foreign'}"),
        VOLUME("'ready':true,'serving_reason':'b took it','label':{'state':'lost'}"),
        VOLUME("'state':'waiting','serving_reason':'c has n','mirror':{'copy':'n'},"
               "'copies':[{'name':'n','label':{'state':'foreign'}}]"),
        /* These may yet become ready, by an attach or a takeover. */
        VOLUME("'state':'detached','label':{'state':'foreign'}"),
        VOLUME("'state':'waiting','label':{'state':'claiming'},'reservation':{'state':'foreign'}"),
        VOLUME("'ready':true,'label':{'state':'owned'}"),
        VOLUME("'state':'waiting','usable_paths':1,'namespace':'n','label':{'state':'foreign'}"),
        NULL,
    };

    (void)state;
    start_daemon(answers);
    assert_failed(wait_for("ready", "1min"), -EBUSY, "waiting will not help: b has it");
    assert_failed(wait_for("in-sync", "1min"), -EBUSY, "reserved");
    assert_failed(wait_for("ready", "1min"), -EBUSY, "b took it");
    assert_failed(wait_for("ready", "1min"), -EBUSY, "c has n");
    for (int i = 0; i < 2; i++) {
        json_object *answer = wait_for(i ? "connected" : "ready", "1min");

        assert_non_null(answer);
        json_object_put(answer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(no_daemon_or_a_stale_socket, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_silent_daemon_meets_the_deadline, set_up, tear_down),
        cmocka_unit_test_setup_teardown(broken_answers_are_named, set_up, tear_down),
        cmocka_unit_test_setup_teardown(connected_needs_a_path_and_no_device, set_up, tear_down),
        cmocka_unit_test_setup_teardown(connected_needs_the_copy_too, set_up, tear_down),
        cmocka_unit_test_setup_teardown(wait_outlasts_every_earlier_state, set_up, tear_down),
        cmocka_unit_test_setup_teardown(wait_says_what_it_waited_for, set_up, tear_down),
        cmocka_unit_test_setup_teardown(wait_gives_up_on_another_hosts_volume, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
