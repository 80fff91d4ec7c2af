/* What the daemon keeps on disk: bindings, path overrides, fence files and locks. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/runtime/directories.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/binding.h"
#include "agent/state/fence_file.h"
#include "agent/state/overrides.h"
#include "agent/state/owner_file.h"
#include "tests/unit/remove_tree.h"

#define NQN "nqn.2025-09.example.lab:a/b"

static char root[32];
static struct cause cause;
static struct binding found;

static int set_up(void **state)
{
    char volumes[PATH_MAX];

    (void)state;
    snprintf(root, sizeof(root), "/tmp/nvpath-state-XXXXXX");
    assert_non_null(mkdtemp(root));
    assert_int_equal(join_path(volumes, root, "volumes", &cause), 0);
    return make_directory(volumes, &cause);
}

static int tear_down(void **state)
{
    (void)state;
    return remove_tree(root);
}

/* NULL deletes it. */
static void write_file(const char *directory, const char *name, const char *text)
{
    char path[PATH_MAX];

    assert_int_equal(join_path(path, directory, name, &cause), 0);
    assert_int_equal(text ? file_replace(path, text, strlen(text), &cause) : unlink(path), 0);
}

static struct remote_disk disk_numbered(uint8_t number)
{
    return (struct remote_disk){
        .id.nguid = {0xab, number},
        .size = 8 * GIB,
        .block_size = 4096,
        .max_transfer = 65536,
        .max_zero = 1 << 20,
    };
}

static struct binding bind_disk(uint8_t number, uint32_t nsid)
{
    struct binding binding = {
        .nqn = NQN, .nsid = nsid, .disk = disk_numbered(number), .known_quiet = true};

    assert_int_equal(binding_make_directory(root, &binding, &cause), 0);
    assert_int_equal(binding_write(&binding, &cause), 0);
    return binding;
}

static void test_binding_is_found_by_address(void **state)
{
    struct binding first = bind_disk(1, 1);

    (void)state;
    (void)bind_disk(2, 2);
    write_file(root, "volumes/stray", "not a directory");
    assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), 0);
    assert_string_equal(found.directory, first.directory);
    assert_memory_equal(&found.disk.id, &first.disk.id, sizeof(first.disk.id));
    assert_true(found.disk.size == 8 * GIB && found.disk.block_size == 4096);
    assert_true(found.disk.max_transfer == 65536 && found.disk.max_zero == 1 << 20);
    assert_true(found.known_quiet);
    assert_int_equal(binding_find_by_address(root, NQN, 3, &found, &cause), -ENOENT);
    assert_int_equal(binding_find_by_address(root, "nqn.other", 1, &found, &cause), -ENOENT);

    (void)bind_disk(3, 1);
    assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), -ENOTUNIQ);
}

static void test_a_list_gives_only_a_binding_that_is_alone_at_its_address(void **state)
{
    struct binding second = bind_disk(2, 2);
    struct binding_list list;

    (void)state;
    (void)bind_disk(1, 1);
    (void)bind_disk(3, 1);
    write_file(bind_disk(4, 4).directory, "binding.json", "damaged");
    write_file(root, "volumes/stray", "not a directory");
    binding_list_read(&list, root);
    assert_string_equal(binding_list_find(&list, NQN, 2)->directory, second.directory);
    assert_null(binding_list_find(&list, NQN, 1));
    assert_null(binding_list_find(&list, NQN, 4));
    assert_null(binding_list_find(&list, "nqn.other", 2));
    binding_list_done(&list);
    assert_null(binding_list_find(&list, NQN, 2));
}

static void test_releasing_an_address_keeps_the_rest_of_the_state(void **state)
{
    static struct overrides overrides;
    struct binding first = bind_disk(1, 1);

    (void)state;
    (void)bind_disk(2, 2);
    (void)bind_disk(3, 1);
    write_file(first.directory, OVERRIDES_FILE, "kept");
    for (int again = 0; again < 2; again++)
        assert_int_equal(binding_release(root, NQN, 1, &cause), 0);
    assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), -ENOENT);
    assert_int_equal(binding_find_by_address(root, NQN, 2, &found, &cause), 0);
    assert_int_equal(binding_find_by_identity(root, &first.disk, &found, &cause), 0);
    assert_int_equal(overrides_read(found.directory, &overrides, &cause), -EBADMSG);
}

static void test_state_follows_the_namespace(void **state)
{
    struct binding saved = bind_disk(1, 1);
    struct remote_disk disk = disk_numbered(2);

    (void)state;
    assert_int_equal(binding_find_by_identity(root, &disk, &found, &cause), -ENOENT);
    disk = disk_numbered(1);
    disk.id.uuid[0] = 9; /* the target has gained a stronger identifier */
    assert_int_equal(binding_find_by_identity(root, &disk, &found, &cause), 0);
    assert_string_equal(found.directory, saved.directory);

    /* The mirror's state is beside the binding, and must not be lost with it. */
    write_file(saved.directory, BINDING_FILE, NULL);
    assert_int_equal(binding_restate(&saved, &cause), 0);
    assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), -ENOENT);
    assert_int_equal(binding_find_by_identity(root, &disk, &found, &cause), 0);
    assert_string_equal(found.directory, saved.directory);
    assert_false(found.known_quiet);
}

static void test_binding_with_an_impossible_shape_is_damaged(void **state)
{
    struct binding binding = bind_disk(1, 1);
    const struct remote_disk sound = binding.disk;
    struct remote_disk shapes[] = {sound, sound, sound, sound, sound};

    (void)state;
    shapes[0].block_size = 8192;
    shapes[1].size = UINT64_C(1) << 63;
    shapes[2].max_transfer += 512;
    shapes[3].max_zero += 512;
    shapes[4].max_discard += 512;
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        binding.disk = shapes[i];
        assert_int_equal(binding_write(&binding, &cause), 0);
        assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), -ENOENT);
        assert_int_equal(binding_find_by_identity(root, &sound, &found, &cause), 0);
        assert_memory_equal(&found.disk, &sound, offsetof(struct remote_disk, read_only));
        assert_false(found.known_quiet);
    }
}

static void test_unreadable_binding_stops_only_what_it_may_belong_to(void **state)
{
    static const char *const contents[] = {"", "{\"version\":1", "{\"version\":1,\"nsid\":1}",
                                           "{\"version\":2}", "{\"version\":3}"};
    struct binding damaged = bind_disk(1, 1);
    struct binding other = bind_disk(2, 2);
    struct remote_disk stranger = disk_numbered(3);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(contents); i++) {
        bool newer = i == ARRAY_SIZE(contents) - 1;

        write_file(damaged.directory, BINDING_FILE, contents[i]);
        assert_int_equal(binding_find_by_identity(root, &stranger, &found, &cause), -ENOTUNIQ);
        assert_non_null(strstr(cause.text, damaged.directory));
        assert_int_equal(binding_find_by_identity(root, &damaged.disk, &found, &cause),
                         newer ? -EPROTONOSUPPORT : 0);
        assert_true(newer || strcmp(found.directory, damaged.directory) == 0);
        assert_true(binding_restate(&damaged, &cause) < 0);
        assert_int_equal(binding_find_by_address(root, NQN, 2, &found, &cause), 0);
        assert_int_equal(binding_find_by_identity(root, &other.disk, &found, &cause), 0);
    }
}

static void test_overrides_survive_and_expire(void **state)
{
    static struct overrides saved;
    static struct overrides loaded;
    struct endpoint one = {.transport = TRANSPORT_TCP, .traddr = "192.0.2.1", .trsvcid = "4420"};
    struct endpoint two = {.transport = TRANSPORT_TCP, .traddr = "192.0.2.2", .trsvcid = "4420"};
    struct override *edited = overrides_edit(&saved, &one, 0);
    const struct override *override;
    json_object *object;

    (void)state;
    edited->drained_from = 10;
    edited->drained_until = NEVER;
    edited->priority = 7;
    edited->priority_until = 20;
    overrides_edit(&saved, &two, 0)->drained_until = 30;
    object = overrides_encode(&saved);
    json_object_object_add(object, "version", json_object_new_int(OVERRIDES_VERSION));
    write_file(root, OVERRIDES_FILE, json_object_to_json_string(object));
    json_object_put(object);

    assert_int_equal(overrides_read(root, &loaded, &cause), 0);
    override = overrides_find(&loaded, &one);
    assert_false(override_drains(override, 9));
    assert_true(override_drains(override, 10));
    assert_int_equal(override_priority(override, 1, 19), 7);
    assert_int_equal(override_priority(override, 1, 20), 1);
    assert_true(override_drains(overrides_find(&loaded, &two), 29));
    assert_false(override_drains(overrides_find(&loaded, &two), 30));
    assert_int_equal(overrides_next_change(&loaded, 10), 20);
    assert_true(overrides_next_change(&loaded, 30) == NEVER);
    assert_non_null(overrides_edit(&loaded, &one, 30));
    assert_int_equal(loaded.count, 1);

    write_file(root, OVERRIDES_FILE, "{\"version\":1,\"paths\":[7]}");
    assert_int_equal(overrides_read(root, &loaded, &cause), -EBADMSG);
    write_file(root, OVERRIDES_FILE, NULL);
    assert_int_equal(overrides_read(root, &loaded, &cause), 0);
    assert_int_equal(loaded.count, 0);
}

static void test_fences_are_replaced_only_when_published(void **state)
{
    struct fence_file file = {0};

    (void)state;
    assert_int_equal(fence_file_open(&file, root, NQN, 1, 4096, &cause), 0);
    assert_null(file.previous);
    assert_int_equal(fence_file_publish(&file, &cause), 0);
    memcpy(file.draft.memory, "first", 6);
    fence_file_close(&file);

    for (int attempt = 0; attempt < 2; attempt++) {
        assert_int_equal(fence_file_open(&file, root, NQN, 1, 8192, &cause), 0);
        assert_int_equal(file.previous_size, 4096);
        assert_string_equal(file.previous, "first");
        assert_string_equal(file.draft.memory, "");
        memcpy(file.draft.memory, "draft", 6);
        if (attempt == 1)
            assert_int_equal(boot_file_remove(file.path, &cause), 0);
        fence_file_close(&file);
    }
    assert_int_equal(fence_file_open(&file, root, NQN, 1, 4096, &cause), 0);
    assert_null(file.previous);
    assert_int_equal(fence_file_publish(&file, &cause), 0);
    fence_file_close(&file);
    assert_int_equal(fence_file_open(&file, root, NQN, 2, 4096, &cause), 0);
    assert_null(file.previous);
    fence_file_close(&file);
}

/* Starts as a daemon does. Returns whether a loss was inherited, and leaves `lost` for the next. */
static bool inherits_loss(struct fence_file *fences, bool lost)
{
    fence_file_close(fences);
    assert_int_equal(fence_file_open(fences, root, NQN, 3, 4096, &cause), 0);
    assert_int_equal(fence_file_publish(fences, &cause), 0);
    return atomic_exchange(fences->writes_lost, lost);
}

static void test_a_loss_outlives_the_process(void **state)
{
    struct fence_file fences = {0};
    char name[PATH_MAX];

    (void)state;
    assert_false(inherits_loss(&fences, true));
    assert_true(inherits_loss(&fences, false));
    assert_false(inherits_loss(&fences, false));

    ((char *)fences.draft.memory)[32] = 1; /* as 0.1.0 leaves it */
    assert_true(inherits_loss(&fences, false));
    assert_false(inherits_loss(&fences, false));

    (void)snprintf(name, sizeof(name), "%s.loss", strrchr(fences.path, '/') + 1);
    write_file(root, name, "damaged");
    assert_true(inherits_loss(&fences, false));
    write_file(root, name, "NVPWLOST\2\2");
    assert_true(inherits_loss(&fences, false));
    assert_false(inherits_loss(&fences, false));
    fence_file_close(&fences);
}

static bool other_process_is_kept_out(const char *directory)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(lock_directory(directory, "lock", &cause) == -EBUSY);
    assert_int_equal(waitpid(child, &status, 0), child);
    return WEXITSTATUS(status);
}

static void test_one_daemon_a_directory(void **state)
{
    char deep[PATH_MAX];
    int fd;

    (void)state;
    assert_int_equal(join_path(deep, root, "a/b//c/", &cause), 0);
    assert_int_equal(make_directory(deep, &cause), 0);
    fd = lock_directory(deep, "lock", &cause);
    assert_true(fd >= 0);
    assert_true(other_process_is_kept_out(deep));
    close(fd);
    assert_false(other_process_is_kept_out(deep));
}

static void test_binding_keeps_what_it_knows_of_the_label(void **state)
{
    struct binding binding = bind_disk(1, 1);

    (void)state;
    for (int flag = 0; flag < 2; flag++) {
        binding.label = (struct bound_label){
            .token = {0xfe, [15] = 1},
            .fresh = flag,
            .offset = 7 * GIB,
            .data_size = 6 * GIB,
            .search_from = 5 * GIB,
            .released = !flag,
        };
        assert_int_equal(binding_write(&binding, &cause), 0);
        assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), 0);
        assert_memory_equal(found.label.token, binding.label.token, LABEL_ID_SIZE);
        assert_true(found.label.offset == 7 * GIB && found.label.data_size == 6 * GIB);
        assert_int_equal(found.label.search_from, 5 * GIB);
        assert_true(found.label.fresh == flag && found.label.released == !flag);
    }
}

static void test_binding_with_an_impossible_label_is_damaged(void **state)
{
    static const struct bound_label labels[] = {
        {.offset = GIB},
        {.data_size = GIB},
        {.offset = GIB, .data_size = 2 * GIB},
        {.offset = GIB + 512, .data_size = GIB},
        {.offset = GIB, .data_size = 512},
        {.offset = UINT64_C(1) << 63, .data_size = GIB},
    };
    struct binding binding = bind_disk(1, 1);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
        binding.label = labels[i];
        binding.label.fresh = true;
        assert_int_equal(binding_write(&binding, &cause), 0);
        assert_int_equal(binding_find_by_address(root, NQN, 1, &found, &cause), -ENOENT);
        /* It gets no new label, and all of it is searched for the old one. */
        assert_int_equal(binding_find_by_identity(root, &binding.disk, &found, &cause), 0);
        assert_true(!found.label.fresh && !found.label.offset && !found.label.search_from);
    }
}

static struct owner_file *reopen_owner(struct boot_file *file, const char *nqn, uint32_t nsid)
{
    boot_file_unmap(file);
    assert_int_equal(owner_file_open(file, root, nqn, nsid, &cause), 0);
    return file->memory;
}

static void test_a_session_outlives_the_process(void **state)
{
    static struct boot_file file;
    struct owner_file *owner = reopen_owner(&file, NQN, 1);
    struct owner_file kept;

    (void)state;
    owner->session = (struct label_session){{1}, 42};
    owner->token[0] = 2;
    owner->attached = 1;
    kept = *owner;
    assert_int_equal(reopen_owner(&file, NQN, 2)->session.sequence, 0);
    assert_int_equal(reopen_owner(&file, "nqn.other", 1)->session.sequence, 0);
    assert_memory_equal(reopen_owner(&file, NQN, 1), &kept, sizeof(kept));
    boot_file_unmap(&file);
    assert_int_equal(owner_file_open(&file, "/dev/null", NQN, 1, &cause), -ENOTDIR);
}

static void test_an_unreadable_owner_file_is_begun_anew(void **state)
{
    static const struct owner_file fresh = {.magic = "NVPOWNER", .version = 1};
    static const struct owner_file files[] = {
        {"NVPOWNEr", 1, {{1}, 42}, {2}, 1},
        {"NVPOWNER", 2, {{1}, 42}, {2}, 1},
        {"NVPOWNER", 1, {{1}, LABEL_COUNT_MOST}, {2}, 1},
    };
    static struct boot_file file;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        *reopen_owner(&file, NQN, 1) = files[i];
        assert_memory_equal(reopen_owner(&file, NQN, 1), &fresh, sizeof(fresh));
    }
    assert_int_equal(truncate(file.path, 3), 0);
    assert_memory_equal(reopen_owner(&file, NQN, 1), &fresh, sizeof(fresh));
    boot_file_unmap(&file);
}

static void test_a_host_is_the_same_every_time(void **state)
{
    const struct host_identity nvme = {.id = {9}};
    struct label_host first, second;

    (void)state;
    owner_identify_host(&nvme, &first);
    owner_identify_host(&nvme, &second);
    assert_memory_equal(&first, &second, sizeof(first));
    assert_memory_equal(first.hostid, nvme.id, sizeof(nvme.id));
    assert_false(label_is_blank(first.machine, LABEL_ID_SIZE));
    assert_false(label_is_blank(first.boot, LABEL_ID_SIZE));
    assert_int_equal(first.name[LABEL_NAME_SIZE - 1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_binding_is_found_by_address, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            test_a_list_gives_only_a_binding_that_is_alone_at_its_address, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_releasing_an_address_keeps_the_rest_of_the_state,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_state_follows_the_namespace, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_binding_with_an_impossible_shape_is_damaged, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_unreadable_binding_stops_only_what_it_may_belong_to,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_overrides_survive_and_expire, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_fences_are_replaced_only_when_published, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_a_loss_outlives_the_process, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_binding_keeps_what_it_knows_of_the_label, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_binding_with_an_impossible_label_is_damaged, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_a_session_outlives_the_process, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_an_unreadable_owner_file_is_begun_anew, set_up,
                                        tear_down),
        cmocka_unit_test(test_a_host_is_the_same_every_time),
        cmocka_unit_test_setup_teardown(test_one_daemon_a_directory, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
