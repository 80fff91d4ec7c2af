/* Whatever is lost of a mirror's state, a command keeps either copy, and none drops one unasked. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/block/contents.h"
#include "agent/config/config.h"
#include "agent/ctl/actions.h"
#include "agent/daemon/manager/manager.h"
#include "tests/unit/fake_engine.h"
#include "tests/unit/remove_tree.h"

#define REMOTE_SIZE (16 * MIB)
#define DISK "disk"
#define FROM_LOCAL "\"from\":\"local\""
#define FROM_REMOTE "\"from\":\"remote\""
#define LOCAL "\"side\":\"local\""
#define REMOTE "\"side\":\"remote\""
#define FORCE ",\"force\":true"
#define RECORD "volumes/1/mirror.json"
#define METADATA "volumes/1/mirror.meta"

static struct mirror_manager *manager;
static struct volume_config config;
static struct remote_disk remote;
static enum device_use use;

static struct task announcement;

static void changed(struct task *task)
{
    (void)task;
}

static enum device_use device_use(void *context)
{
    (void)context;
    return use;
}

static void closed(struct task *task)
{
    (void)task;
    manager = NULL;
}

static void stop(void)
{
    struct task task;

    if (!manager)
        return;
    task_init(&task, closed);
    manager_close(manager, &task);
    loop_cancel(fake.loops.control, &announcement);
    fake_run(0);
    assert_null(manager);
}

static void restart(void)
{
    struct manager_params params = {.loops = &fake.loops,
                                    .config = &config,
                                    .runtime_dir = ".",
                                    .changed = &announcement,
                                    .device_use = device_use};
    struct phrase directory = phrase("volumes/%u", remote.id.uuid[0]);

    stop();
    fake_start();
    (void)mkdir("volumes", 0700);
    (void)mkdir(directory.text, 0700);
    task_init(&announcement, changed);
    assert_int_equal(manager_create(&params, &manager), 0);
    manager_open(manager, directory.text, &remote);
    fake_run(0);
}

static void begin_anew(uint64_t disk_size, uint32_t remote_block_size)
{
    stop();
    (void)remove_tree("volumes");
    unlink(FAKE_REMOTE_FILE);
    unlink(DISK);
    write_file(FAKE_REMOTE_FILE, "", REMOTE_SIZE);
    write_file(DISK, "", disk_size);
    config = (struct volume_config){.name = "test", .no_label = true, .mirror = DISK};
    remote =
        (struct remote_disk){.id.uuid = {1}, .size = REMOTE_SIZE, .block_size = remote_block_size};
    use = DEVICE_ABSENT;
    restart();
}

static int teardown(void **state)
{
    stop();
    return fake_teardown(state);
}

static json_object *init(const char *arguments, bool ok, const char *text)
{
    manager_call_init(manager, fake_call(arguments));
    return fake_expect(ok, text);
}

static void accept_copy(const char *arguments, bool ok, const char *text)
{
    manager_call_accept(manager, fake_call(arguments));
    fake_expect(ok, text);
}

static struct offer offer(void)
{
    struct offer result;

    manager_offer(manager, &result);
    return result;
}

static void expect_volume(uint64_t size, uint32_t block_size)
{
    if (offer().state != OFFER_READY)
        fail_msg("not ready: %s", offer().reason);
    assert_int_equal(offer().size, size);
    assert_int_equal(offer().block_size, block_size);
}

static void put(const char *path, uint64_t offset, const void *data, size_t size)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    assert_int_equal(pwrite(fd, data, size, (off_t)offset), size);
    close(fd);
}

static void make_swap_area(const char *path, uint32_t uuid)
{
    const uint32_t version_last_page_bad_pages_and_uuid[] = {1, 1000, 0, uuid};

    put(path, 1024, version_last_page_bad_pages_and_uuid, 16);
    put(path, 4086, "SWAPSPACE2", 10);
}

struct shape {
    const char *from;
    uint64_t disk_size;
    uint32_t block_size;
    uint64_t size;
};

static const struct shape larger_disk = {FROM_REMOTE, 2 * REMOTE_SIZE, 512, REMOTE_SIZE};

/* The fake engine copies nothing, so both copies get their data here. */
static void leave_local_newer(const struct shape *shape)
{
    begin_anew(shape->disk_size, shape->block_size);
    init(shape->from, true, "Overwriting");
    put(FAKE_REMOTE_FILE, 5 * MIB, "old", 3);
    put(DISK, 5 * MIB, "new", 3);
    fake_set_complete(SIDE_BIT(SIDE_LOCAL));
    stop();
}

enum fate {
    INTACT,
    MISSING,
    DAMAGED,
    FATES
};

static void befall(const char *path, enum fate fate)
{
    if (fate != INTACT)
        assert_int_equal(unlink(path), 0);
    if (fate == DAMAGED)
        write_file(path, "junk", 64 * KIB);
}

static void keep_a_copy(const struct shape *shape, enum fate record, enum fate metadata,
                        enum side side)
{
    bool local = side == SIDE_LOCAL;
    bool rebuilt = record == MISSING && metadata == INTACT;

    leave_local_newer(shape);
    befall(RECORD, record);
    befall(METADATA, metadata);
    restart();
    assert_int_equal(fake.mirrored, rebuilt);
    assert_int_equal(offer().state == OFFER_READY, rebuilt);
    init(FROM_LOCAL, false, "");
    init(FROM_REMOTE, false, "");
    accept_copy(local ? LOCAL : REMOTE, false, " lost");
    restart();
    assert_int_equal(offer().state == OFFER_READY, rebuilt);

    accept_copy(local ? LOCAL FORCE : REMOTE FORCE, true, "");
    for (int start = 0; start < 2; start++) {
        expect_volume(shape->size, shape->block_size);
        assert_int_equal(fake.mirrored, local || rebuilt);
        assert_true(!fake.mirrored || (fake.has_local && fake.metadata.complete == SIDE_BIT(side)));
        restart();
    }
}

static void test_either_copy_can_be_kept_whatever_is_lost(void **state)
{
    const struct shape shapes[] = {
        larger_disk,
        {FROM_REMOTE, REMOTE_SIZE + 512, 4096, REMOTE_SIZE},
        {FROM_LOCAL, REMOTE_SIZE / 2, 512, REMOTE_SIZE / 2},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        for (unsigned fates = 1; fates < FATES * FATES; fates++) {
            keep_a_copy(&shapes[i], fates / FATES, fates % FATES, SIDE_LOCAL);
            keep_a_copy(&shapes[i], fates / FATES, fates % FATES, SIDE_REMOTE);
        }
    }
}

static void test_init_does_not_cut_a_disk_short(void **state)
{
    (void)state;
    begin_anew(2 * REMOTE_SIZE, 512);
    init(FROM_LOCAL FORCE, false, "grow the namespace");
    init(FROM_LOCAL FORCE, false, "`nvpathctl mirror accept test local`");
    accept_copy(LOCAL, false, "The last 16 MiB of the disk is left out");
    assert_int_equal(offer().state, OFFER_NEEDS_INIT);
}

static void test_metadata_that_is_left_gives_the_size_and_the_newer_copy(void **state)
{
    (void)state;
    for (unsigned side = 0; side < SIDES; side++) {
        leave_local_newer(&larger_disk);
        befall(RECORD, DAMAGED);
        remote.size = 2 * REMOTE_SIZE;
        restart();
        accept_copy(REMOTE, false, "calls the local copy the newer");
        accept_copy(side == SIDE_LOCAL ? LOCAL FORCE : REMOTE FORCE, true, "");
        expect_volume(REMOTE_SIZE, 512);
    }
}

static void test_an_abandoned_mirror_does_not_come_back(void **state)
{
    (void)state;
    leave_local_newer(&larger_disk);
    befall(RECORD, DAMAGED);
    restart();
    accept_copy(REMOTE FORCE, true, "has no mirror");
    stop();
    befall(RECORD, MISSING);
    restart();
    assert_false(fake.mirrored);
    expect_volume(REMOTE_SIZE, 512);
}

static void test_only_its_own_mirror_makes_the_remote_smaller(void **state)
{
    (void)state;
    for (uint32_t uuid = 0; uuid < 3; uuid++) {
        begin_anew(REMOTE_SIZE / 2, 512);
        make_swap_area(FAKE_REMOTE_FILE, 1);
        if (uuid)
            make_swap_area(DISK, uuid);
        accept_copy(REMOTE FORCE, true, "has no mirror");
        expect_volume(uuid == 1 ? REMOTE_SIZE / 2 : REMOTE_SIZE, 512);
    }
    begin_anew(REMOTE_SIZE, 512);
    unlink(DISK);
    accept_copy(REMOTE FORCE, true, "has no mirror");
    expect_volume(REMOTE_SIZE, 512);
}

static void test_state_from_before_the_mirror(void **state)
{
    (void)state;
    begin_anew(2 * REMOTE_SIZE, 512);
    manager_note_exported(manager);
    put(DISK, 0, "new", 3);
    use = DEVICE_IN_USE;
    init(FROM_REMOTE, false, "data without a signature");
    accept_copy(REMOTE FORCE, false, "has no mirror");
    accept_copy(LOCAL FORCE, false, "in use");
    use = DEVICE_IDLE;
    accept_copy(LOCAL FORCE, false, "detach");
    use = DEVICE_ABSENT;
    accept_copy(LOCAL FORCE, true, "Overwriting 16 MiB of the remote");
    assert_int_equal(fake.metadata.complete, SIDE_BIT(SIDE_LOCAL));
}

static void test_data_without_a_signature_needs_force(void **state)
{
    static const uint64_t places[] = {0, 4 * MIB, 7 * MIB + 12345, 12 * MIB - 1, REMOTE_SIZE - 1};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        begin_anew(REMOTE_SIZE, 512);
        put(DISK, places[i], "x", 1);
        init(FROM_REMOTE, false, "of disk (data without a signature)");
        init(FROM_REMOTE, false, "`nvpathctl mirror accept test local` keeps it");
        assert_true(get_flag(init(FROM_REMOTE ",\"dry_run\":true", true, ""), "needs_force"));
        put(FAKE_REMOTE_FILE, places[i], "x", 1);
        init(FROM_LOCAL, false, "of the remote (data without a signature)");
        assert_int_equal(offer().state, OFFER_NEEDS_INIT);
        init(i % 2 ? FROM_LOCAL FORCE : FROM_REMOTE FORCE, true, "Overwriting");
    }
    begin_anew(2 * REMOTE_SIZE, 512);
    put(DISK, REMOTE_SIZE, "not overwritten", 15);
    init(FROM_REMOTE, true, "no data found");
}

static void test_samples_are_few_and_cover_both_ends(void **state)
{
    static const uint64_t sizes[] = {512,      9 * MIB + 512, 64 * MIB,
                                     65 * MIB, GIB + 4096,    16384 * GIB};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        uint64_t size = sizes[i];
        uint64_t covered = 0;
        unsigned count = 0;

        for (uint64_t at = 0; at < size; at = contents_next_sample(at, size)) {
            assert_true(at >= covered && at - covered <= size / 256 && ++count <= 520);
            assert_true(at == covered || (size > 64 * MIB && covered >= CONTENTS_END_SIZE &&
                                          at + CONTENTS_END_SIZE <= size));
            covered = at + CONTENTS_SAMPLE_SIZE;
        }
        assert_true(covered >= size);
    }
}

static void test_another_namespaces_mirror_needs_force(void **state)
{
    (void)state;
    for (unsigned lost = 0; lost < 3; lost++) {
        begin_anew(2 * REMOTE_SIZE, 512);
        init(FROM_REMOTE, true, "Overwriting");
        fake_set_complete(SIDE_BIT(SIDE_LOCAL));
        stop();
        befall(RECORD, lost == 1 ? DAMAGED : INTACT);
        befall(METADATA, lost == 2 ? MISSING : INTACT);
        remote.id.uuid[0] = 2;
        restart();
        init(FROM_REMOTE, false,
             lost == 2 ? "mirror of another namespace, 1, and may have writes"
                       : "mirror of another namespace, 1, and is the newer copy");
        assert_int_equal(offer().state, OFFER_NEEDS_INIT);
        init(FROM_REMOTE FORCE, true, "Overwriting");
    }
}

static void test_a_mirror_moves_to_a_new_namespace(void **state)
{
    (void)state;
    begin_anew(2 * REMOTE_SIZE, 4096);
    config.metadata = "elsewhere";
    restart();
    init(FROM_REMOTE, true, "Overwriting");
    remote = (struct remote_disk){.id.uuid = {2}, .size = 4 * REMOTE_SIZE, .block_size = 512};
    restart();
    accept_copy(LOCAL, false, "the metadata of another namespace's mirror");
    accept_copy(LOCAL FORCE, true, "Overwriting");
    expect_volume(REMOTE_SIZE, 4096);
}

static void test_a_retired_mirror_is_free(void **state)
{
    (void)state;
    begin_anew(REMOTE_SIZE, 512);
    init(FROM_REMOTE, true, "Overwriting");
    manager_call_retire(manager, fake_call(""));
    fake_expect(true, "retired");
    remote.id.uuid[0] = 2;
    restart();
    init(FROM_REMOTE, true, "Overwriting");
}

static void test_accept_says_what_doubt_puts_at_stake(void **state)
{
    (void)state;
    begin_anew(REMOTE_SIZE, 512);
    init(FROM_REMOTE, true, "Overwriting");
    fake_set_complete(BOTH_SIDES);
    use = DEVICE_IN_USE;
    accept_copy(LOCAL, false, "Nothing is lost");
    fake.in_doubt = true;
    accept_copy(REMOTE, false, "Whatever differs on the local copy is lost. Nothing was changed");
    accept_copy(LOCAL FORCE, false, "under a device in use");
    fake.differs = true;
    accept_copy(LOCAL FORCE, false,
                "The copies differ. Whatever differs on the remote copy is lost");
    fake_set_complete(SIDE_BIT(SIDE_LOCAL));
    accept_copy(REMOTE FORCE, false, "under a device in use");
    accept_copy(LOCAL, false, "on the remote copy is lost. Nothing was changed");
    fake_set_complete(BOTH_SIDES);
    fake.conflict = true;
    accept_copy(REMOTE FORCE, false, "local copy is lost. That would change the data");
    accept_copy(LOCAL, false, "Whatever it wrote there is lost");
    accept_copy(LOCAL FORCE, true, "now serves");
}

static json_object *shown(void)
{
    struct invocation invocation = {.runtime_dir = ".",
                                    .request = json_tokener_parse("{\"state-dir\":\".\"}")};
    struct cause cause;
    json_object *answer = run_mirror_show(&invocation, &cause);

    assert_non_null(answer);
    json_object_put(invocation.request);
    return answer;
}

static void expect_shown(size_t count, const char *complete, const char *disk)
{
    json_object *answer = shown();
    json_object *mirror = get_item(answer, "mirrors", 0);

    assert_int_equal(get_count(answer, "mirrors"), count);
    assert_string_equal(get_text(mirror, "complete"), complete);
    assert_string_equal(get_text(mirror, "disk"), disk);
    assert_int_equal(*get_text(mirror, "problem") != '\0', count && !*complete);
    assert_null(get_member(mirror, "doubt"));
    json_object_put(answer);
}

static void expect_member_shown(const char *name, const char *text)
{
    json_object *answer;

    fake_set_complete(BOTH_SIDES);
    answer = shown();
    assert_non_null(strstr(get_text(get_item(answer, "mirrors", 0), name), text));
    json_object_put(answer);
}

static void test_stored_doubt_is_shown(void **state)
{
    (void)state;
    begin_anew(REMOTE_SIZE, 512);
    init(FROM_REMOTE, true, "Overwriting");
    fake.metadata.doubt.unchecked[0] = 1;
    expect_member_shown("doubt", "due");
    fake.metadata.doubt.differing[0] = 1;
    expect_member_shown("doubt", "differences");
    fake.metadata.changed = SIDE_BIT(SIDE_LOCAL);
    expect_member_shown("doubt", "local disk was written");
    fake.metadata.conflict = true;
    expect_member_shown("doubt", "reserved");
    fake.metadata.doubt.restored = true;
    expect_member_shown("problem", "backup");
}

static void test_the_complete_copies_are_shown_with_or_without_a_daemon(void **state)
{
    (void)state;
    begin_anew(REMOTE_SIZE, 512);
    expect_shown(0, "", "");
    init(FROM_REMOTE, true, "Overwriting");
    expect_shown(1, "remote", DISK);
    fake_set_complete(BOTH_SIDES);
    expect_shown(1, "both", DISK);
    fake_set_complete(SIDE_BIT(SIDE_LOCAL));
    stop();
    expect_shown(1, "local", DISK);
    assert_int_equal(rename(METADATA, "kept"), 0);
    expect_shown(1, "", DISK);
    befall(RECORD, DAMAGED);
    expect_shown(1, "", "");
    assert_int_equal(rename("kept", METADATA), 0);
    expect_shown(1, "local", "");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, fake_setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_either_copy_can_be_kept_whatever_is_lost),
        TEST(test_init_does_not_cut_a_disk_short),
        TEST(test_metadata_that_is_left_gives_the_size_and_the_newer_copy),
        TEST(test_an_abandoned_mirror_does_not_come_back),
        TEST(test_only_its_own_mirror_makes_the_remote_smaller),
        TEST(test_state_from_before_the_mirror),
        TEST(test_data_without_a_signature_needs_force),
        TEST(test_samples_are_few_and_cover_both_ends),
        TEST(test_another_namespaces_mirror_needs_force),
        TEST(test_a_mirror_moves_to_a_new_namespace),
        TEST(test_a_retired_mirror_is_free),
        TEST(test_accept_says_what_doubt_puts_at_stake),
        TEST(test_stored_doubt_is_shown),
        TEST(test_the_complete_copies_are_shown_with_or_without_a_daemon),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
