#include "tests/unit/fake_engine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/runtime/exchange.h"
#include "tests/unit/remove_tree.h"

struct fake_engine fake;

static struct loop loop;
static uint64_t now;
static struct link jobs;
static json_object *answer;
static char directory[PATH_MAX];

static struct {
    struct job job;
    bool writes;
    mirror_done_fn *done;
    void *context;
} pending;

static uint64_t read_clock(struct loop *unused)
{
    (void)unused;
    return now;
}

static void wake(struct loop *unused)
{
    (void)unused;
}

static void offload(struct loop *unused, struct job *job)
{
    (void)unused;
    list_append(&jobs, &job->link);
}

void fake_start(void)
{
    static const struct loop_ops ops = {.now = read_clock, .wake = wake, .offload = offload};

    memset(&fake, 0, sizeof(fake));
    now = SEC;
    list_init(&jobs);
    loop_init(&loop, &ops);
    fake.loops.control = &loop;
    fake.label.state = LABEL_ABSENT;
}

void fake_run(uint64_t duration)
{
    for (uint64_t end = now + duration;;) {
        uint64_t due = loop_turn(&loop);

        if (!list_empty(&jobs)) {
            struct job *job = container_of(jobs.next, struct job, link);

            list_remove(&job->link);
            job->work(job);
            if (fake.crash_countdown && --fake.crash_countdown == 0)
                _exit(FAKE_CRASH_STATUS);
            loop_post(&loop, &job->done);
        } else if (due <= end) {
            now = max_u64(now, due);
        } else {
            now = end;
            return;
        }
    }
}

int fake_setup(void **state)
{
    const char *base = getenv("TMPDIR");

    (void)state;
    snprintf(directory, sizeof(directory), "%s/nvpath-test.XXXXXX", base ? base : "/var/tmp");
    return mkdtemp(directory) ? chdir(directory) : -1;
}

int fake_teardown(void **state)
{
    (void)state;
    json_object_put(answer);
    answer = NULL;
    return chdir("/") || remove_tree(directory);
}

void write_file(const char *path, const char *text, uint64_t size)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    assert_int_equal(ftruncate(fd, (off_t)(size ? size : strlen(text))), 0);
    close(fd);
}

static void answered(void *context, char *line)
{
    (void)context;
    answer = json_tokener_parse(line);
    free(line);
}

struct call *fake_call(const char *arguments)
{
    struct cause cause;
    struct call *call;
    char text[256];

    json_object_put(answer);
    answer = NULL;
    snprintf(text, sizeof(text), "{\"command\":\"test\"%s%s}", *arguments ? "," : "", arguments);
    assert_int_equal(call_parse(text, strlen(text), answered, NULL, &call, &cause), 0);
    return call;
}

json_object *fake_expect(bool ok, const char *text)
{
    const char *said;

    fake_run(0);
    said = json_object_get_string(json_object_object_get(answer, ok ? "message" : "error"));
    if (!said || !strstr(said, text))
        fail_msg("expected \"%s\", got %s", text, json_object_to_json_string(answer));
    return answer;
}

void log_event(enum log_event event, const char *volume, const char *path, const char *format, ...)
{
    va_list arguments;

    (void)volume, (void)path;
    va_start(arguments, format);
    vsnprintf(fake.last_logged, sizeof(fake.last_logged), format, arguments);
    va_end(arguments);
    fake.logged[event]++;
}

static void write_metadata(void)
{
    fake.metadata.sequence =
        max_u64(max_u64(fake.metadata.sequence, fake.generation) + 1, fake.least_sequence);
    fake.generation = fake.metadata.sequence;
    assert_int_equal(metadata_write(fake.store, &fake.metadata), 0);
}

void fake_set_complete(unsigned sides)
{
    fake.metadata.complete = sides;
    write_metadata();
}

static void pending_work(struct job *job)
{
    (void)job;
    if (pending.writes)
        write_metadata();
}

static void pending_done(struct task *task)
{
    (void)task;
    fake.mirrored = fake.store && !fake.metadata.retired;
    pending.done(pending.context, NULL);
}

static int later(bool writes, mirror_done_fn *done, void *context)
{
    pending.writes = writes;
    pending.done = done;
    pending.context = context;
    loop_offload(&loop, &pending.job, pending_work, pending_done);
    return 0;
}

void mirror_set_host(struct volume *volume, struct mirror_host *host)
{
    (void)volume, (void)host;
}

int mirror_open(struct volume *volume, struct copy *local, struct store *store,
                const struct metadata *metadata, const struct mirror_past *past,
                struct cause *cause)
{
    (void)volume, (void)cause;
    fake.local_writes = past ? past->local_writes : OUTSIDE_WRITES_NONE;
    fake.restored = past && past->restored;
    assert_false(fake.mirrored);
    fake.mirrored = true;
    fake.has_local = local != NULL;
    fake.store = store;
    fake.metadata = *metadata;
    return 0;
}

int mirror_init(struct volume *volume, struct copy *local, struct store *store,
                const struct mirror_binding *binding, enum side source, mirror_done_fn *done,
                void *context, struct cause *cause)
{
    struct metadata metadata = {.binding = *binding, .complete = SIDE_BIT(source)};
    static const struct cause stopping = {-ESHUTDOWN, "the volume is stopping"};

    mirror_open(volume, local, store, &metadata, NULL, cause);
    if (fake.stop_overtakes_init) {
        done(context, &stopping);
        return 0;
    }
    return later(true, done, context);
}

int mirror_attach_local(struct volume *volume, struct copy *local, enum outside_writes writes,
                        struct cause *cause)
{
    (void)volume, (void)cause;
    fake.local_writes = writes;
    fake.has_local = local != NULL;
    return 0;
}

int mirror_retire(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    (void)volume;
    if (!(fake.metadata.complete & SIDE_BIT(SIDE_REMOTE)))
        return cause_set(cause, -EBUSY, "the remote is incomplete");
    fake.metadata.retired = true;
    return later(true, done, context);
}

int mirror_accept(struct volume *volume, enum side side, mirror_done_fn *done, void *context,
                  struct cause *cause)
{
    (void)volume, (void)cause;
    fake.metadata.complete = SIDE_BIT(side);
    fake.conflict = fake.restored = false;
    return later(true, done, context);
}

int mirror_check_rollback(const struct volume *volume, struct cause *cause)
{
    (void)volume;
    return fake.has_local ? 0 : cause_set(cause, -ENODEV, "the local disk is missing");
}

int mirror_rollback(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    if (mirror_check_rollback(volume, cause) < 0)
        return cause->error;
    fake.metadata.rolled_back = true;
    fake.metadata.complete = SIDE_BIT(SIDE_LOCAL);
    return later(true, done, context);
}

int mirror_rollforward(struct volume *volume, mirror_done_fn *done, void *context,
                       struct cause *cause)
{
    (void)volume, (void)cause;
    fake.metadata.rolled_back = false;
    return later(true, done, context);
}

int mirror_verify(struct volume *volume, bool repair, enum side source, mirror_done_fn *done,
                  void *context, struct cause *cause)
{
    (void)volume, (void)repair, (void)source, (void)cause;
    return later(false, done, context);
}

void mirror_note_conflict(struct volume *volume, enum conflict_kind kind)
{
    (void)volume;
    fake.conflict |= fake.mirrored;
    fake.conflict_kind = kind;
}

void mirror_note_restored(struct volume *volume)
{
    (void)volume;
    fake.restored = true;
}

bool mirror_note_superseded(struct volume *volume)
{
    fake.superseded = true;
    if (!(fake.metadata.complete & SIDE_BIT(SIDE_REMOTE)))
        mirror_note_conflict(volume, CONFLICT_TAKEN);
    return !fake.conflict;
}

uint64_t volume_generation(const struct volume *volume)
{
    (void)volume;
    return fake.generation;
}

void volume_pass_generation(struct volume *volume, uint64_t generation)
{
    (void)volume;
    fake.least_sequence = max_u64(fake.least_sequence, generation + 1);
}

/* A second namespace, and growing, are tested with the real engine. */

void mirror_set_pair(struct volume *volume, const struct pair *pair)
{
    (void)volume;
    assert_null(pair);
}

int mirror_grow(struct volume *volume, uint64_t size, mirror_done_fn *done, void *context,
                struct cause *cause)
{
    (void)volume, (void)size, (void)done, (void)context;
    return cause_set(cause, -ENOSYS, "the fake cannot");
}

int mirror_move(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    return mirror_grow(volume, 0, done, context, cause);
}

void label_make_room(struct label *label, label_done_fn *done, void *context)
{
    (void)label;
    done(context, &(struct cause){-ENOSYS, "the fake cannot"});
}

void label_remove(struct label *label, label_done_fn *done, void *context)
{
    label_make_room(label, done, context);
}

const char *volume_copy_name(const struct volume *volume, enum side side)
{
    (void)volume;
    return side_name(side);
}

void volume_fail_requests(struct volume *volume)
{
    (void)volume;
    fake.failing = true;
}

void mirror_note_learning(struct volume *volume, unsigned classes)
{
    (void)volume;
    (void)classes;
}

void mirror_yield(struct volume *volume, bool yielding)
{
    (void)volume;
    fake.yielding = yielding;
}

int volume_peek(struct volume *volume, struct copy *copy, struct extent extent, void *data,
                uint64_t timeout, mirror_done_fn *done, void *context)
{
    int fd = open(FAKE_REMOTE_FILE, O_RDONLY | O_CLOEXEC);

    (void)volume, (void)copy, (void)timeout;
    assert_int_equal(pread(fd, data, extent.length, (off_t)extent.offset), extent.length);
    close(fd);
    return later(false, done, context);
}

bool mirror_status(const struct volume *volume, struct mirror_status *ret_status)
{
    (void)volume;
    *ret_status = (struct mirror_status){
        .ready = fake.has_local || fake.metadata.complete & SIDE_BIT(SIDE_REMOTE),
        .complete = fake.metadata.complete,
        .in_sync = fake.metadata.complete == BOTH_SIDES && !fake.in_doubt,
        .in_doubt = fake.in_doubt,
        .differs = fake.differs,
        .conflict = fake.conflict,
        .conflict_kind = fake.conflict_kind,
        .restored = fake.restored,
        .recorded = !fake.unrecorded,
        .closed = !fake.unclean,
        .doubt = "in doubt: the host crashed",
        .demotions = {fake.demotions[0], fake.demotions[1]},
        .rolled_back = fake.metadata.rolled_back,
        .yielding = fake.yielding,
        .verify.running = fake.verifying,
        .local_present = fake.has_local,
        .size = fake.metadata.binding.size,
    };
    return fake.mirrored;
}

bool volume_is_idle(const struct volume *volume)
{
    (void)volume;
    return true;
}

void volume_stats(const struct volume *volume, struct volume_stats *ret_stats)
{
    (void)volume;
    *ret_stats = fake.stats;
}

void volume_incidents(struct volume *volume, struct volume_incidents *ret_incidents)
{
    (void)volume;
    *ret_incidents = fake.incidents;
}

void remote_bind(struct remote *remote, const struct remote_disk *disk)
{
    (void)remote, (void)disk;
}

const struct remote_disk *remote_disk(const struct remote *remote)
{
    (void)remote;
    return NULL;
}

void remote_status(struct remote *remote, struct remote_status *ret_status)
{
    (void)remote;
    *ret_status = (struct remote_status){.usable_paths = 1};
}

void label_status(struct label *label, struct label_status *ret_status)
{
    (void)label;
    *ret_status = fake.label;
    ret_status->room = fake.label.offset;
}

struct label_note label_note(const struct label *label)
{
    (void)label;
    return (struct label_note){.state = fake.label.state,
                               .mirror = fake.label.record.mirror,
                               .data_size = fake.label.record.data_size};
}

void label_acquire(struct label *label, const struct label_goal *goal, label_done_fn *done,
                   void *context)
{
    struct label_status *status = &fake.label;
    bool beyond = goal->making == LABEL_MAKE_BEYOND;
    struct stat remote;

    (void)label;
    assert_true(status->state == LABEL_ABSENT && !status->busy && goal->erase == beyond);
    assert_int_equal(stat(FAKE_REMOTE_FILE, &remote), 0);
    if (beyond || fake.makes_labels)
        status->planned = label_place_in((uint64_t)remote.st_size);
    if (status->planned.length && !goal->dry_run) {
        status->state = LABEL_OWNED;
        status->offset = status->planned.offset;
        status->record.kind = LABEL_KIND_OWNED;
        status->record.data_size = beyond ? goal->data_size : status->offset;
        status->mirror_is_ours = true;
        fake.label_settled();
    }
    later(false, done, context);
}

void label_set_mirror(struct label *label, const struct label_mirror *mirror)
{
    (void)label;
    assert_true(mirror->generation >= fake.label.record.mirror.generation);
    fake.label.record.mirror = *mirror;
    fake.label.mirror_is_ours = true;
}

void label_set_data_size(struct label *label, uint64_t size)
{
    (void)label;
    assert_in_range(size, 1, fake.label.offset);
    fake.label.record.data_size = size;
}
