#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/config/config.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/mirror_record.h"
#include "agent/udev/members.h"
#include "tests/unit/remove_tree.h"

static const struct member_files files = {"members.json", ".", "."};
static char directory[32];

static int enter_directory(void **state)
{
    (void)state;
    snprintf(directory, sizeof(directory), "/tmp/nvpath-members-XXXXXX");
    return mkdtemp(directory) && chdir(directory) == 0 ? mkdir(STATE_VOLUMES, 0700) : -1;
}

static int leave_directory(void **state)
{
    (void)state;
    remove_tree(directory);
    return chdir("/");
}

static void write_text(const char *path, const char *text)
{
    struct cause cause;

    assert_int_equal(file_replace(path, text, strlen(text), &cause), 0);
}

static void write_record_of(const char *volume, enum record_state state, const char *disk,
                            const char *disk_id)
{
    struct mirror_record record = {.state = state, .size = 4096, .block_size = 512};
    json_object *object;
    char path[64];

    snprintf(record.disk, sizeof(record.disk), "%s", disk);
    snprintf(record.disk_id, sizeof(record.disk_id), "%s", disk_id);
    object = record_to_json(&record);
    field_add_number(object, "version", RECORD_VERSION);
    snprintf(path, sizeof(path), STATE_VOLUMES "/%s", volume);
    mkdir(path, 0700);
    snprintf(path, sizeof(path), STATE_VOLUMES "/%s/" RECORD_FILE, volume);
    write_text(path, json_object_to_json_string(object));
    json_object_put(object);
}

static void write_record(const char *volume, enum record_state state, const char *disk_id)
{
    write_record_of(volume, state, "", disk_id);
}

static void save(const char *released)
{
    json_object *members = members_current(&files);
    struct cause cause;

    if (released)
        field_add_flag(members_find(members, released), "released", true);
    assert_int_equal(members_save(&files, members, &cause), 0);
    json_object_put(members);
}

static bool hidden(const char *disk_id)
{
    json_object *members = members_current(&files);
    bool result = members_hide(members, disk_id);

    json_object_put(members);
    return result;
}

static void a_disk_is_a_member_until_it_is_replaced_or_retired(void **state)
{
    (void)state;
    assert_false(hidden("serial:a"));
    write_record("one", RECORD_STARTING, "serial:a");
    assert_true(hidden("serial:a"));
    save(NULL);
    write_record("one", RECORD_MIRRORED, "serial:b");
    assert_false(hidden("serial:a"));
    assert_true(hidden("serial:b"));
    save(NULL);
    write_record("one", RECORD_RETIRED, "serial:b");
    assert_false(hidden("serial:b"));
}

static void the_list_stands_in_for_a_damaged_or_missing_record(void **state)
{
    (void)state;
    write_record("one", RECORD_MIRRORED, "serial:a");
    save(NULL);
    write_text(STATE_VOLUMES "/one/" RECORD_FILE, "{");
    assert_true(hidden("serial:a"));
    remove_tree(STATE_VOLUMES "/one");
    save(NULL);
    assert_true(hidden("serial:a"));
    write_record("two", RECORD_RETIRED, "serial:a");
    assert_false(hidden("serial:a"));
}

static void a_damaged_list_hides_only_what_is_recorded(void **state)
{
    static const char *const lists[] = {
        "",
        "{\"version\":1,\"members\":7}",
        "{\"version\":1,\"members\":[null,1,{},{\"disk_id\":\"\"},{\"disk_id\":[]}]}",
        "{\"version\":2,\"members\":[{\"disk_id\":\"serial:b\"}]}",
    };

    (void)state;
    write_record("one", RECORD_MIRRORED, "serial:a");
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        write_text(files.list, lists[i]);
        assert_true(hidden("serial:a"));
        assert_false(hidden("serial:b"));
        assert_false(hidden(""));
    }
}

static void a_copy_is_no_disk(void **state)
{
    (void)state;
    write_record("one", RECORD_MIRRORED, "serial:a");
    save(NULL);
    write_record_of("one", RECORD_MIRRORED, "copy:node2", "uuid.b");
    assert_false(hidden("serial:a"));
    assert_false(hidden("uuid.b"));
}

static void a_volumes_device_is_a_member_until_it_is_released(void **state)
{
    (void)state;
    write_record("one", RECORD_MIRRORED, "serial:a");
    write_text(STATE_VOLUMES "/one/binding.json", "{\"version\":2,\"device_id\":\"wwid:d\"}");
    assert_true(hidden("wwid:d") && hidden("serial:a"));
    save(NULL);
    write_record("one", RECORD_RETIRED, "serial:a");
    write_text(STATE_VOLUMES "/one/binding.json", "{");
    assert_true(hidden("wwid:d") && !hidden("serial:a"));
    remove_tree(STATE_VOLUMES "/one");
    save(NULL);
    assert_true(hidden("wwid:d"));
    save("wwid:d");
    assert_false(hidden("wwid:d"));
}

/* This process plays the daemon. */
static void a_release_lasts_until_the_daemon_has_the_disk(void **state)
{
    struct sockaddr_un address = {AF_UNIX, CONTROL_SOCKET};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), disk;
    char id[LOCAL_ID_SIZE];

    (void)state;
    write_text("disk", "");
    assert_true(disk_id_at("disk", id));
    write_record("one", RECORD_MIRRORED, id);
    save(id);
    assert_false(hidden(id));
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(listener, 8), 0);
    assert_false(hidden(id));

    disk = open("disk", O_RDONLY);
    assert_true(hidden(id));
    save(NULL);
    close(disk);
    close(listener);
    assert_true(hidden(id));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_directory, leave_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_disk_is_a_member_until_it_is_replaced_or_retired),
        TEST(the_list_stands_in_for_a_damaged_or_missing_record),
        TEST(a_damaged_list_hides_only_what_is_recorded),
        TEST(a_copy_is_no_disk),
        TEST(a_volumes_device_is_a_member_until_it_is_released),
        TEST(a_release_lasts_until_the_daemon_has_the_disk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
