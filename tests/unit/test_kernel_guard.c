/* Files stand in for the kernel's devices, and a FIFO for one whose open blocks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/block/sysfs.h"
#include "agent/daemon/kernel_guard.h"
#include "agent/runtime/files.h"
#include "agent/runtime/runtime.h"
#include "agent/runtime/thread.h"
#include "tests/unit/remove_tree.h"

#define OURS "uuid.01000000-0000-0000-0000-0000000000ff"
#define OTHER "uuid.02000000-0000-0000-0000-0000000000ff"

#define await(condition)                                                                           \
    for (uint64_t end = monotonic_now() + 30 * SEC; !(condition); turn())                          \
    assert_true(monotonic_now() < end)

static char root[64];
static struct runtime *runtime;
static struct site site;
static struct service service;
static struct storage storage;
static struct kernel_guard guard;

static struct phrase path_of(const char *name)
{
    return phrase("%s/%s", root, name);
}

static void put(const char *name, const char *text)
{
    FILE *file = fopen(path_of(name).text, "we");

    assert_non_null(file);
    fprintf(file, "%s\n", text);
    assert_int_equal(fclose(file), 0);
}

static void add_disk(const char *name, const char *sequence, const char *wwid)
{
    assert_int_equal(mkdir(phrase("%s/block/%s", root, name).text, 0700), 0);
    put(phrase("block/%s/wwid", name).text, wwid);
    put(phrase("block/%s/diskseq", name).text, sequence);
}

static void on_turned(struct timer *timer)
{
    (void)timer;
    runtime_quit(runtime);
}

static void turn(void)
{
    struct loop *loop = site.fabric.loops->control;
    struct timer timer;

    timer_init(&timer, on_turned);
    loop_timer_set(loop, &timer, loop_now(loop) + 5 * MSEC);
    runtime_run(runtime);
}

static bool status_has(const char *text)
{
    json_object *status = kernel_guard_status(&guard, &storage);
    bool found = strstr(json_object_to_json_string_ext(status, JSON_C_TO_STRING_PLAIN), text);

    json_object_put(status);
    return found;
}

/* The process that has it open, or 0. */
static pid_t opener_of(const char *name)
{
    pid_t pid = 0;
    glob_t found;

    list_paths(&found, "/proc/[0-9]*/fd/3");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct phrase target = {""};

        if (readlink(found.gl_pathv[i], target.text, sizeof(target.text) - 1) > 0 &&
            strcmp(target.text, path_of(name).text) == 0)
            pid = (pid_t)strtol(found.gl_pathv[i] + strlen("/proc/"), NULL, 10);
    }
    globfree(&found);
    return pid;
}

static void await_held(const char *name)
{
    kernel_guard_update(&guard);
    await(status_has(phrase("%s\",\"held\":true,\"problem\":null}", name).text));
    assert_int_not_equal(opener_of(name), 0);
}

static int set_up(void **state)
{
    struct cause cause;

    (void)state;
    strcpy(root, "/tmp/nvpath-guard-XXXXXX");
    assert_non_null(mkdtemp(root));
    assert_int_equal(mkdir(path_of("block").text, 0700), 0);
    assert_int_equal(runtime_create(&(struct runtime_params){0}, &runtime, &cause), 0);
    site = (struct site){.fabric.loops = runtime_loops(runtime)};
    service = (struct service){.storage = &storage};
    storage = (struct storage){
        .service = &service, .bound = true, .binding.disk.id.uuid = {1, [15] = 0xff}};
    list_init(&service.storages);
    list_append(&service.storages, &storage.link);
    list_init(&site.services);
    list_append(&site.services, &service.link);
    kernel_guard_start(&guard, &site, root, root);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    kernel_guard_stop(&guard);
    runtime_finish_jobs(runtime, 30 * SEC);
    assert_true(list_empty(&guard.devices));
    runtime_free(runtime);
    return remove_tree(root);
}

static void identifiers_are_read_as_the_kernel_prints_them(void **state)
{
    const struct namespace_id without_uuid = {.nguid = {0xab, [15] = 1}, .eui64 = {0xcd, [7] = 2}};
    struct nvme_disk *disks;

    (void)state;
    add_disk("nvme0c0n1", "1", OURS);
    put("block/nvme0c0n1/hidden", "1");
    add_disk("nvme0n1", "2", OURS);
    add_disk("nvme1n1", "5000000000", "eui.ab000000000000000000000000000001");
    put("block/nvme1n1/uuid", "ab000000-0000-0000-0000-000000000001");
    put("block/nvme1n1/nguid", "ab000000-0000-0000-0000-000000000001");
    put("block/nvme1n1/eui", "cd 00 00 00 00 00 00 02");
    add_disk("nvme2n1", "4", OURS "00");
    put("block/nvme2n1/nguid", "ab00000");
    put("block/nvme2n1/eui", "cd 00 00 00 00 00 00 0x");
    add_disk("sda", "5", OURS);

    assert_int_equal(nvme_disks_list(root, &disks), 3);
    assert_string_equal(disks[0].name, "nvme0n1");
    assert_memory_equal(&disks[0].id, &storage.binding.disk.id, sizeof(disks[0].id));
    assert_int_equal(disks[1].sequence, 5000000000);
    assert_memory_equal(&disks[1].id, &without_uuid, sizeof(without_uuid));
    assert_true(namespace_id_is_empty(&disks[2].id));
    free(disks);
}

static void only_the_namespace_of_an_attached_volume_is_held(void **state)
{
    (void)state;
    add_disk("nvme0n1", "1", OTHER);
    put("nvme0n1", "");
    add_disk("nvme1n1", "2", OURS);
    put("nvme1n1", "");
    await_held("nvme1n1");
    assert_false(status_has("nvme0n1"));
    assert_int_equal(opener_of("nvme0n1"), 0);

    service.detachment = DETACHED_UNTIL_SETTLED;
    kernel_guard_update(&guard);
    assert_true(status_has("[]"));
    await(!opener_of("nvme1n1"));
    service.detachment = NOT_DETACHED;
    await_held("nvme1n1");

    list_remove(&service.link);
    kernel_guard_update(&guard);
    await(!opener_of("nvme1n1"));
}

static void a_name_that_passes_to_another_disk_is_let_go(void **state)
{
    (void)state;
    add_disk("nvme0n1", "1", OURS);
    put("nvme0n1", "");
    await_held("nvme0n1");
    put("block/nvme0n1/wwid", OTHER);
    put("block/nvme0n1/diskseq", "2");
    kernel_guard_update(&guard);
    await(status_has("[]") && !opener_of("nvme0n1"));
}

static void a_claim_that_fails_or_is_killed_is_taken_again(void **state)
{
    pid_t first;

    (void)state;
    add_disk("nvme0n1", "1", OURS);
    await(status_has("\"held\":false,\"problem\":\"It cannot be opened: No such file"));
    put("nvme0n1", "");
    await(status_has("\"held\":true"));
    first = opener_of("nvme0n1");
    assert_true(first > 0);
    assert_int_equal(kill(first, SIGKILL), 0);
    await(opener_of("nvme0n1") != first && opener_of("nvme0n1") != 0);
}

static void an_open_that_blocks_delays_no_other(void **state)
{
    int writer;

    (void)state;
    add_disk("nvme0n1", "1", OURS);
    assert_int_equal(mkfifo(path_of("nvme0n1").text, 0600), 0);
    await(status_has("\"held\":false,\"problem\":\"It is being opened"));
    add_disk("nvme1n1", "2", OURS);
    put("nvme1n1", "");
    await_held("nvme1n1");

    service.detachment = DETACHED_UNTIL_SETTLED;
    kernel_guard_update(&guard);
    await(!opener_of("nvme1n1"));
    writer = open(path_of("nvme0n1").text, O_WRONLY | O_CLOEXEC);
    assert_true(writer >= 0);
    close(writer);
    await(list_empty(&guard.devices));
    assert_int_equal(opener_of("nvme0n1"), 0);
}

#define guard_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        guard_test(identifiers_are_read_as_the_kernel_prints_them),
        guard_test(only_the_namespace_of_an_attached_volume_is_held),
        guard_test(a_name_that_passes_to_another_disk_is_let_go),
        guard_test(a_claim_that_fails_or_is_killed_is_taken_again),
        guard_test(an_open_that_blocks_delays_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
