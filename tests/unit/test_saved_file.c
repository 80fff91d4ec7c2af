#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/runtime/runtime.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/saver.h"

#define SAVES 20

static struct runtime *runtime;
static struct cause cause;
static int answered, failed;

static void put(const char *text)
{
    assert_int_equal(file_replace("state", text, strlen(text), &cause), 0);
}

static void a_replaced_file_is_private_and_bounded(void **state)
{
    struct stat status;
    size_t size;
    char *data;

    (void)state;
    unlink("state");
    assert_int_equal(file_read("state", 9, &data, &size, &cause), -ENOENT);
    assert_int_equal(symlink("elsewhere", "state.new"), 0);
    put("a longer text");
    put("short");
    assert_int_equal(file_read("state", 4, &data, &size, &cause), -EFBIG);
    assert_int_equal(file_read("state", 5, &data, &size, &cause), 0);
    assert_string_equal(data, "short");
    free(data);
    assert_int_equal(stat("state", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(access("elsewhere", F_OK), -1);
}

static void damaged_and_newer_json_is_refused(void **state)
{
    static const char *const damaged[] = {
        "",
        "[]",
        "7",
        "{}",
        "{\"version\":1",
        "{\"version\":\"1\"}",
        "{\"version\":0}",
        "{\"version\":1} x",
    };
    json_object *object;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(damaged); i++) {
        put(damaged[i]);
        assert_int_equal(file_read_json("state", 2, &object, &cause), -EBADMSG);
    }
    put("{\"version\":3}");
    assert_int_equal(file_read_json("state", 2, &object, &cause), -EPROTONOSUPPORT);
}

static int saved_number(void)
{
    json_object *object;
    int number;

    assert_int_equal(file_read_json("state", 2, &object, &cause), 0);
    number = json_object_get_int(json_object_object_get(object, "number"));
    json_object_put(object);
    return number;
}

static void on_saved(void *context, const struct cause *failure)
{
    assert_int_equal((intptr_t)context, answered++);
    if (failure)
        failed++;
    else
        assert_true(saved_number() >= (intptr_t)context);
}

static void on_closed(struct task *task)
{
    (void)task;
    runtime_quit(runtime);
}

static void save_many(const char *path)
{
    struct saver *saver;
    struct task closed;

    answered = failed = 0;
    assert_int_equal(runtime_create(&(struct runtime_params){0}, &runtime, &cause), 0);
    saver = saver_create(runtime_loops(runtime)->control, path);
    for (intptr_t i = 0; i < SAVES; i++) {
        json_object *object = json_object_new_object();

        json_object_object_add(object, "number", json_object_new_int64(i));
        saver_save_json(saver, object, 2, on_saved, (void *)i);
    }
    task_init(&closed, on_closed);
    saver_close(saver, &closed);
    runtime_run(runtime);
    runtime_free(runtime);
    assert_int_equal(answered, SAVES);
}

static void saves_are_confirmed_in_order_and_the_last_stays(void **state)
{
    (void)state;
    save_many("state");
    assert_int_equal(failed, 0);
    assert_int_equal(saved_number(), SAVES - 1);
}

static void every_caller_hears_of_a_failure(void **state)
{
    (void)state;
    save_many("missing/state");
    assert_int_equal(failed, SAVES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_file_is_private_and_bounded),
        cmocka_unit_test(damaged_and_newer_json_is_refused),
        cmocka_unit_test(saves_are_confirmed_in_order_and_the_last_stays),
        cmocka_unit_test(every_caller_hears_of_a_failure),
    };
    char directory[] = "/tmp/nvpath-test-XXXXXX";
    int failures;

    if (!mkdtemp(directory) || chdir(directory) < 0)
        return 1;
    failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink("state");
    rmdir(directory);
    return failures;
}
