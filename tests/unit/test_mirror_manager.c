#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/config/config.h"
#include "agent/daemon/manager/manager.h"
#include "agent/runtime/files.h"
#include "tests/unit/fake_engine.h"

#define REMOTE_SIZE (16 * MIB)
#define FROM_LOCAL "\"from\":\"local\""
#define FROM_REMOTE "\"from\":\"remote\""
#define LOCAL "\"side\":\"local\""
#define REMOTE "\"side\":\"remote\""
#define FORCE ",\"force\":true"

static struct mirror_manager *manager;
static struct volume_config config;
static enum device_use use;
static bool withheld;
static uint8_t namespace_number;
static uint32_t remote_block_size;

static struct label_status label; /* as the next start finds it */
static bool label_is_late;

static struct task announcement;

static void changed(struct task *task)
{
    struct offer offer;

    (void)task;
    manager_offer(manager, &offer);
    withheld |= offer.state == OFFER_PENDING;
}

static enum device_use device_use(void *context)
{
    (void)context;
    return use;
}

static void label_settled(void)
{
    manager_label_settled(manager, fake.label.record.data_size);
}

static void settle_label(void)
{
    fake.label = label;
    label_settled();
}

static void start(char *mirror)
{
    struct manager_params params = {.loops = &fake.loops,
                                    .config = &config,
                                    .runtime_dir = ".",
                                    .changed = &announcement,
                                    .device_use = device_use};
    struct remote_disk disk = {
        .id.uuid = {namespace_number}, .size = REMOTE_SIZE, .block_size = remote_block_size};

    fake_start();
    config.mirror = mirror;
    use = DEVICE_ABSENT;
    task_init(&announcement, changed);
    assert_int_equal(manager_create(&params, &manager), 0);
    fake.label_settled = label_settled;
    if (label.record.kind) {
        disk.size = label.record.data_size;
        fake.label.state = LABEL_UNKNOWN;
        if (!label_is_late)
            settle_label();
    }
    manager_open(manager, ".", &disk);
    fake_run(0);
}

static void closed(struct task *task)
{
    (void)task;
    manager = NULL;
}

static void stop(void)
{
    struct task task;

    if (fake.label.state == LABEL_OWNED)
        label = fake.label;
    task_init(&task, closed);
    manager_close(manager, &task);
    loop_cancel(fake.loops.control, &announcement);
    fake_run(0);
    assert_null(manager);
}

static void restart(char *mirror)
{
    stop();
    start(mirror);
}

static int setup(void **state)
{
    int r = fake_setup(state);

    config = (struct volume_config){.name = "test", .no_label = true};
    label = (struct label_status){0};
    label_is_late = false;
    namespace_number = 1;
    remote_block_size = 512;
    write_file(FAKE_REMOTE_FILE, "", REMOTE_SIZE);
    write_file("small", "", REMOTE_SIZE / 2);
    write_file("large", "", 2 * REMOTE_SIZE);
    return r;
}

static int teardown(void **state)
{
    if (manager)
        stop();
    return fake_teardown(state);
}

static void call(void (*handler)(struct mirror_manager *, struct call *), const char *arguments,
                 bool ok, const char *text)
{
    handler(manager, fake_call(arguments));
    fake_expect(ok, text);
}

static struct offer offer(void)
{
    struct offer result;

    manager_offer(manager, &result);
    return result;
}

static void expect_refusal(const char *text)
{
    struct offer result = offer();

    assert_int_equal(result.state, OFFER_REFUSED);
    if (!strstr(result.reason, text) || !strstr(result.reason, "mirror accept"))
        fail_msg("expected \"%s\" and a way out, got \"%s\"", text, result.reason);
}

static void adopt(void)
{
    start("small");
    call(manager_call_init, FROM_LOCAL, true, "Overwriting 8 MiB of the remote");
}

static void make_swap_area(const char *path)
{
    static const uint32_t version_and_last_page[] = {1, 1000};
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    assert_int_equal(pwrite(fd, version_and_last_page, 8, 1024), 8);
    assert_int_equal(pwrite(fd, "SWAPSPACE2", 10, 4086), 10);
    close(fd);
}

static void test_a_new_volume_waits_for_init(void **state)
{
    (void)state;
    start("small");
    assert_int_equal(offer().state, OFFER_NEEDS_INIT);
    call(manager_call_init, "", false, "local or remote");
    call(manager_call_init, FROM_REMOTE, false, "smaller");
    call(manager_call_init, FROM_LOCAL ",\"dry_run\":true", true, "would overwrite 8 MiB");
    assert_true(access("mirror.meta", F_OK) < 0 && access("mirror.json", F_OK) < 0);
    call(manager_call_init, FROM_LOCAL, true, "Overwriting");
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
    call(manager_call_init, FROM_LOCAL, false, "already");
}

static void test_a_signature_needs_force(void **state)
{
    (void)state;
    make_swap_area(FAKE_REMOTE_FILE);
    make_swap_area("large");
    remote_block_size = 64 * KIB;
    start("large");
    call(manager_call_init, FROM_LOCAL, false, "remote is smaller");
    call(manager_call_init, FROM_REMOTE, false, "swap");
    restart("small");
    call(manager_call_init, FROM_LOCAL FORCE, false, "block size");
    remote_block_size = 512;
    write_file("precious", "keep this", MIB);
    config.metadata = "precious";
    restart("small");
    call(manager_call_init, FROM_LOCAL, false, "swap");
    call(manager_call_init, FROM_LOCAL, false, "other data");
    assert_int_equal(offer().state, OFFER_NEEDS_INIT);
    call(manager_call_init, FROM_LOCAL FORCE, true, "Overwriting");
}

static void test_an_exported_volume_stays_so(void **state)
{
    (void)state;
    start(NULL);
    assert_null(manager_status(manager));
    manager_note_exported(manager);
    restart("small");
    assert_int_equal(offer().state, OFFER_READY);
    use = DEVICE_IDLE;
    call(manager_call_init, FROM_LOCAL FORCE, false, "only --from remote");
    use = DEVICE_ABSENT;
    withheld = false;
    call(manager_call_init, FROM_LOCAL, false, "has served");
    assert_false(withheld);
    call(manager_call_init, FROM_LOCAL FORCE, true, "Overwriting");
    assert_true(withheld);
}

static void test_state_outranks_configuration(void **state)
{
    (void)state;
    adopt();
    config.metadata = "elsewhere";
    restart(NULL);
    assert_true(fake.mirrored && fake.has_local);
    restart("large");
    assert_true(fake.mirrored && fake.has_local);
    call(manager_call_init, FROM_REMOTE FORCE, false, "needs a complete remote");
    unlink("mirror.json");
    restart(NULL);
    expect_refusal("only the local copy is complete");
    restart("small");
    assert_true(fake.has_local);
}

static void test_only_the_bound_disk_gets_io(void **state)
{
    (void)state;
    adopt();
    assert_int_equal(truncate("small", MIB), 0);
    restart("small");
    expect_refusal("shrunk");
    assert_int_equal(truncate("small", REMOTE_SIZE), 0);
    assert_int_equal(rename("small", "away") | rename("large", "small"), 0);
    fake_run(MINUTE);
    expect_refusal("another disk");
    assert_int_equal(rename("away", "small"), 0);
    fake_run(MINUTE);
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

static void restart_with_the_disk_held_for(uint64_t time, enum device_use device)
{
    int fd = open("small", O_RDONLY | O_CLOEXEC);
    glob_t counts;

    stop();
    /* Without the count of writes, only who holds the disk can tell. */
    assert_true(list_paths(&counts, "*.writes"));
    for (size_t i = 0; i < counts.gl_pathc; i++)
        assert_int_equal(unlink(counts.gl_pathv[i]), 0);
    globfree(&counts);
    assert_int_equal(flock(fd, LOCK_EX), 0);
    start("small");
    assert_int_equal(offer().state, OFFER_PENDING);
    use = device;
    fake_run(time);
    close(fd);
    fake_run(5 * SEC);
    assert_true(fake.has_local);
}

static void test_a_disk_that_stays_in_use_after_a_crash_counts_as_changed(void **state)
{
    (void)state;
    adopt();
    restart_with_the_disk_held_for(SEC, DEVICE_ABSENT);
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_UNKNOWN);
    /* A paused device that needs this disk shows that the last daemon's I/O held it. */
    restart_with_the_disk_held_for(MINUTE, DEVICE_IN_USE);
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_UNKNOWN);
    restart_with_the_disk_held_for(MINUTE, DEVICE_ABSENT);
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_SOME);
}

static void test_a_file_written_between_two_starts_counts_as_changed(void **state)
{
    (void)state;
    adopt();
    restart("small");
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_NONE);
    stop();
    assert_int_equal(utimensat(AT_FDCWD, "small", (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    start("small");
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_SOME);
    restart("small"); /* before the engine has put it on record */
    assert_int_equal(fake.local_writes, OUTSIDE_WRITES_SOME);
}

static void test_bad_metadata_is_refused(void **state)
{
    (void)state;
    adopt();
    namespace_number++;
    restart(NULL);
    expect_refusal("another namespace");
    namespace_number--;
    assert_int_equal(rename("mirror.meta", "kept"), 0);
    restart(NULL);
    expect_refusal("missing");
    write_file("mirror.meta", "", MIB);
    fake_run(MINUTE);
    expect_refusal("blank");
    write_file("mirror.meta", "M", 0);
    restart("small");
    expect_refusal("truncated");
    call(manager_call_init, FROM_REMOTE FORCE, false, "truncated");
    assert_int_equal(rename("kept", "mirror.meta"), 0);
    fake_run(MINUTE);
    assert_int_equal(offer().state, OFFER_READY);
    write_file("mirror.json", "{\"version\":1}", 0);
    restart(NULL);
    expect_refusal("damaged");
}

static void test_unreadable_metadata_is_refused_also_without_the_record(void **state)
{
    (void)state;
    config.metadata = "elsewhere";
    adopt();
    stop();
    assert_int_equal(unlink("mirror.json") | truncate("elsewhere", METADATA_BLOCK), 0);
    start(NULL);
    expect_refusal("truncated");
}

static void test_an_init_that_a_stop_overtakes_keeps_its_files(void **state)
{
    (void)state;
    start("small");
    fake.stop_overtakes_init = true;
    call(manager_call_init, FROM_LOCAL, false, "stopping");
    fake_set_complete(SIDE_BIT(SIDE_LOCAL)); /* the write that was under way */
    restart(NULL);
    assert_true(fake.mirrored && fake.has_local);
}

static void test_accept_without_metadata(void **state)
{
    (void)state;
    adopt();
    unlink("mirror.meta");
    restart(NULL);
    call(manager_call_accept, LOCAL, false, "are lost");
    call(manager_call_accept, LOCAL FORCE, true, "Overwriting");
    assert_int_equal(fake.metadata.complete, SIDE_BIT(SIDE_LOCAL));
    unlink("mirror.meta");
    restart("small");
    call(manager_call_accept, REMOTE FORCE, true, "has no mirror");
    restart("small");
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

static void test_accept_spares_a_device_in_use(void **state)
{
    (void)state;
    adopt();
    use = DEVICE_IN_USE;
    call(manager_call_accept, REMOTE FORCE, false, "in use");
    call(manager_call_accept, LOCAL FORCE, true, "now serves");
    unlink("small");
    restart("small");
    call(manager_call_accept, LOCAL FORCE, false, "cannot be used");
    call(manager_call_accept, REMOTE FORCE, true, "now serves");
    assert_int_equal(offer().state, OFFER_READY);
}

static void test_verify_and_retire_are_remembered(void **state)
{
    (void)state;
    adopt();
    call(manager_call_retire, "", false, "incomplete");
    fake_set_complete(BOTH_SIDES);
    call(manager_call_verify, "", true, "equal");
    restart("small");
    assert_true(manager_last_verify(manager)->time > 0);
    call(manager_call_retire, "", true, "retired");
    restart("small");
    assert_false(fake.mirrored);
    assert_null(manager_status(manager));
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

/* Returns whether the command was cut short. */
static bool crash_in(void (*handler)(struct mirror_manager *, struct call *), const char *arguments,
                     char *mirror, unsigned jobs)
{
    int status;

    if (fork() == 0) {
        start(mirror);
        fake.crash_countdown = jobs;
        call(handler, arguments, true, "");
        _exit(0);
    }
    assert_true(wait(&status) > 0 && WIFEXITED(status));
    assert_true(WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == FAKE_CRASH_STATUS);
    return WEXITSTATUS(status) != 0;
}

static void forget(void)
{
    stop();
    unlink("mirror.json");
    unlink("mirror.meta");
}

static void test_a_crash_at_each_step_of_init(void **state)
{
    bool crashed = true;

    (void)state;
    for (unsigned jobs = 1; crashed; jobs++) {
        crashed = crash_in(manager_call_init, FROM_LOCAL, "small", jobs);
        start("small");
        if (!fake.mirrored) {
            assert_int_equal(offer().state, OFFER_NEEDS_INIT);
            call(manager_call_init, FROM_LOCAL, true, "Overwriting");
        }
        assert_true(fake.has_local && fake.metadata.complete == SIDE_BIT(SIDE_LOCAL));
        forget();
    }
}

static void crash_a_mirror(void (*handler)(struct mirror_manager *, struct call *),
                           const char *arguments, bool ends_mirrored)
{
    bool crashed = true;

    for (unsigned jobs = 1; crashed; jobs++) {
        adopt();
        fake_set_complete(BOTH_SIDES);
        stop();
        crashed = crash_in(handler, arguments, "large", jobs);
        start("large");
        assert_int_equal(offer().state, OFFER_READY);
        assert_int_equal(offer().size, REMOTE_SIZE / 2);
        assert_true(fake.mirrored == fake.has_local);
        assert_true(crashed || fake.mirrored == ends_mirrored);
        forget();
    }
}

static void test_a_crash_at_each_step_of_replace_and_retire(void **state)
{
    (void)state;
    crash_a_mirror(manager_call_init, FROM_REMOTE, true);
    crash_a_mirror(manager_call_retire, "", false);
}

static void test_a_crash_in_recovery_never_exposes_the_remote(void **state)
{
    bool crashed = true;

    (void)state;
    for (unsigned jobs = 1; crashed; jobs++) {
        adopt();
        stop();
        write_file("mirror.meta", "junk", MIB);
        crashed = crash_in(manager_call_accept, LOCAL FORCE, NULL, jobs);
        start(NULL);
        assert_true(fake.has_local || (crashed && offer().state == OFFER_REFUSED));
        forget();
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

static const struct label_mirror *note(void)
{
    return &fake.label.record.mirror;
}

static void adopt_with_label(void)
{
    config.no_label = false;
    adopt();
    assert_int_equal(fake.label.state, LABEL_OWNED);
}

static void set_complete(unsigned sides)
{
    fake_set_complete(sides);
    manager_volume_event(manager, VOLUME_IN_SYNC, "");
}

static void lose_state(void)
{
    stop();
    assert_int_equal(unlink("mirror.json") | unlink("mirror.meta"), 0);
}

static void expect_kept(const char *text)
{
    struct cause cause;

    assert_true(manager_check_release(manager, &cause) < 0);
    if (!strstr(cause.text, text))
        fail_msg("expected \"%s\", got \"%s\"", text, cause.text);
}

static void expect_released(void)
{
    struct cause cause;

    assert_int_equal(manager_check_release(manager, &cause), 0);
    assert_false(note()->remote_stale);
}

static void test_a_blank_namespace_gets_its_label_from_init(void **state)
{
    (void)state;
    config.no_label = false;
    write_file("enough", "", REMOTE_SIZE - MIB);
    start("enough");
    call(manager_call_init, FROM_REMOTE, false, "smaller");
    fake.makes_labels = true;
    call(manager_call_init, FROM_REMOTE ",\"dry_run\":true", true, "would get a label");
    assert_int_equal(fake.label.state, LABEL_ABSENT);
    fake.label.busy = true;
    manager_call_init(manager, fake_call(FROM_REMOTE));
    fake_run(SEC);
    fake.label.busy = false;
    fake_run(SEC);
    fake_expect(true, "Overwriting 15 MiB");
    assert_int_equal(offer().size, REMOTE_SIZE - MIB);
    assert_true(note()->present && !note()->remote_stale);
    assert_string_equal(note()->where, "enough");
}

static void test_an_exported_volume_gets_no_label_from_init(void **state)
{
    (void)state;
    config.no_label = false;
    start(NULL);
    manager_note_exported(manager);
    restart("large");
    fake.makes_labels = true;
    call(manager_call_init, FROM_REMOTE, true, "Overwriting 16 MiB");
    assert_int_equal(fake.label.state, LABEL_ABSENT);
}

static void test_an_adoption_without_room_goes_without_a_label(void **state)
{
    (void)state;
    config.no_label = false;
    write_file("exact", "", REMOTE_SIZE);
    start("exact");
    call(manager_call_init, FROM_LOCAL ",\"dry_run\":true", true, "by 1 MiB to 17825792 bytes");
    call(manager_call_init, FROM_LOCAL, true, "no room for a label");
    assert_int_equal(offer().size, REMOTE_SIZE);
    assert_int_equal(fake.label.state, LABEL_ABSENT);
}

static void test_a_disk_fits_up_to_the_label_which_follows_its_size(void **state)
{
    (void)state;
    write_file("exact", "", REMOTE_SIZE);
    write_file("enough", "", REMOTE_SIZE - MIB);
    adopt_with_label();
    assert_int_equal(fake.label.record.data_size, REMOTE_SIZE / 2);
    set_complete(BOTH_SIDES);
    call(manager_call_retire, "", true, "retired");
    restart("exact");
    call(manager_call_init, FROM_LOCAL FORCE, false, "before its label");
    restart("enough");
    call(manager_call_init, FROM_LOCAL FORCE, true, "Overwriting 15 MiB");
    assert_int_equal(fake.label.record.data_size, REMOTE_SIZE - MIB);
}

static void test_the_generation_only_grows(void **state)
{
    uint64_t last;

    (void)state;
    adopt_with_label();
    assert_true(note()->present && note()->remote_stale);
    last = note()->generation;
    set_complete(BOTH_SIDES);
    assert_true(!note()->remote_stale && note()->generation > last);
    last = note()->generation;
    call(manager_call_retire, "", true, "retired");
    assert_true(!note()->present && note()->generation > last);
    last = note()->generation;
    restart("large");
    call(manager_call_init, FROM_REMOTE, true, "Overwriting");
    assert_true(note()->present && note()->generation > last);
    restart("large");
    assert_false(fake.restored);
}

static void test_metadata_behind_the_label_is_taken_for_restored(void **state)
{
    (void)state;
    adopt_with_label();
    set_complete(BOTH_SIDES);
    stop();
    label.record.mirror.generation++;
    start("small");
    assert_true(fake.restored);
    expect_kept("restored");
    label_is_late = true;
    restart("small");
    assert_false(fake.restored);
    set_complete(BOTH_SIDES);
    set_complete(BOTH_SIDES);
    settle_label();
    assert_true(fake.restored);
}

static void test_lost_state_is_refused_if_the_remote_may_be_stale(void **state)
{
    (void)state;
    adopt_with_label();
    lose_state();
    start(NULL);
    expect_refusal("by the label");
    expect_kept("nothing says");
    assert_true(note()->present);
    label_is_late = true;
    restart(NULL);
    use = DEVICE_IN_USE;
    settle_label();
    expect_refusal("by the label");
    assert_true(fake.failing);
    label_is_late = false;
    restart(NULL);
    call(manager_call_accept, REMOTE FORCE, true, "has no mirror");
    assert_false(note()->present);
    fake.label = label; /* as if a crash had come before it was written */
    restart(NULL);
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

static void test_lost_state_after_a_release_serves_the_remote(void **state)
{
    (void)state;
    adopt_with_label();
    fake_set_complete(BOTH_SIDES);
    expect_released();
    lose_state();
    start(NULL);
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

static void test_another_hosts_time_is_on_record_before_the_label_forgets_it(void **state)
{
    (void)state;
    adopt_with_label();
    label_is_late = true;
    restart("small");
    label.mirror_is_ours = false;
    fake.unrecorded = true;
    settle_label();
    fake_run(SEC);
    assert_true(fake.superseded && !fake.label.mirror_is_ours);
    assert_int_equal(offer().state, OFFER_REFUSED);
    fake.unrecorded = false;
    fake_run(SEC);
    assert_true(fake.label.mirror_is_ours && note()->remote_stale);
    expect_kept("conflict");
    call(manager_call_accept, LOCAL, false, "Another host has had the volume");
    call(manager_call_accept, LOCAL FORCE, true, "now serves");
    assert_int_equal(offer().state, OFFER_READY);
}

static void test_a_volume_that_overlaps_the_label_is_never_written(void **state)
{
    (void)state;
    start("large");
    call(manager_call_init, FROM_REMOTE, true, "Overwriting 16 MiB");
    label = (struct label_status){.state = LABEL_OWNED,
                                  .offset = REMOTE_SIZE - MIB,
                                  .record = {LABEL_KIND_OWNED, .data_size = REMOTE_SIZE / 2}};
    label_is_late = true;
    restart("large");
    settle_label();
    assert_true(fake.failing && fake.conflict);
    call(manager_call_accept, LOCAL FORCE, false, "detach");
    label_is_late = false;
    restart("large");
    expect_refusal("got a label");
    assert_false(fake.mirrored);
    call(manager_call_accept, LOCAL FORCE, false, "before its label");
    call(manager_call_accept, REMOTE FORCE, true, "has no mirror");
    restart("large");
    assert_int_equal(offer().state, OFFER_READY);
    assert_int_equal(offer().size, REMOTE_SIZE / 2);
}

static void test_a_mirror_that_opens_after_the_volume_was_taken_is_in_conflict(void **state)
{
    (void)state;
    adopt_with_label();
    stop();
    assert_int_equal(rename("mirror.meta", "away"), 0);
    start("small");
    fake.label.state = LABEL_FOREIGN;
    manager_note_disowned(manager);
    assert_int_equal(rename("away", "mirror.meta"), 0);
    fake_run(10 * SEC);
    assert_true(fake.conflict);
    assert_int_equal(fake.conflict_kind, CONFLICT_TAKEN);
    call(manager_call_accept, LOCAL FORCE, false, "another host has taken");
}

static void test_only_a_remote_that_is_known_complete_is_released(void **state)
{
    (void)state;
    adopt_with_label();
    expect_kept("caught up");
    set_complete(BOTH_SIDES);
    fake.differs = true;
    expect_kept("differ");
    fake.differs = false;
    fake.unclean = true;
    expect_kept("cleanly");
    fake.unclean = false;
    expect_released();
    fake.metadata.rolled_back = true;
    expect_kept("rolled back");
    assert_true(note()->remote_stale);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_new_volume_waits_for_init),
        TEST(test_a_signature_needs_force),
        TEST(test_an_exported_volume_stays_so),
        TEST(test_state_outranks_configuration),
        TEST(test_only_the_bound_disk_gets_io),
        TEST(test_a_disk_that_stays_in_use_after_a_crash_counts_as_changed),
        TEST(test_a_file_written_between_two_starts_counts_as_changed),
        TEST(test_bad_metadata_is_refused),
        TEST(test_unreadable_metadata_is_refused_also_without_the_record),
        TEST(test_an_init_that_a_stop_overtakes_keeps_its_files),
        TEST(test_accept_without_metadata),
        TEST(test_accept_spares_a_device_in_use),
        TEST(test_verify_and_retire_are_remembered),
        TEST(test_a_crash_at_each_step_of_init),
        TEST(test_a_crash_at_each_step_of_replace_and_retire),
        TEST(test_a_crash_in_recovery_never_exposes_the_remote),
        TEST(test_a_blank_namespace_gets_its_label_from_init),
        TEST(test_an_exported_volume_gets_no_label_from_init),
        TEST(test_an_adoption_without_room_goes_without_a_label),
        TEST(test_a_disk_fits_up_to_the_label_which_follows_its_size),
        TEST(test_the_generation_only_grows),
        TEST(test_metadata_behind_the_label_is_taken_for_restored),
        TEST(test_lost_state_is_refused_if_the_remote_may_be_stale),
        TEST(test_lost_state_after_a_release_serves_the_remote),
        TEST(test_another_hosts_time_is_on_record_before_the_label_forgets_it),
        TEST(test_a_volume_that_overlaps_the_label_is_never_written),
        TEST(test_a_mirror_that_opens_after_the_volume_was_taken_is_in_conflict),
        TEST(test_only_a_remote_that_is_known_complete_is_released),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
