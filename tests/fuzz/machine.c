/*
 * The text of /proc and /sys, as `doctor` and the NIC watch read it. The input has a set-up, and
 * then for each file to spoil its number and its new content.
 */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/ctl/doctor/doctor.h"
#include "agent/ctl/show.h"
#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
#include "tests/fuzz/harness.h"
#include "tests/unit/fake_machine.h"

#define PORT "sys/class/infiniband/mlx5_0/ports/1/"
#define VOLUME                                                                                     \
    "[volume match]\nnqn = " FAKE_NQN "\nnsid = 1\n"                                               \
    "path = transport=rdma traddr=192.0.2.6\npath = transport=rdma traddr=192.0.2.10 dscp=26"
#define END_OF_FILE 0x1e

enum set_up {
    CPUS_CONFIGURED = 1,
    DAEMON_RUNS = 2,
    ETHTOOL_REFUSES = 4,
    SET_UPS = 8
};

static struct file {
    struct phrase path;
    char *sound;
    size_t size;
    bool spoilt;
} files[UINT8_MAX];
static size_t file_count;
static int machine_folder, first_folder;

/* What only some machines have. */
static void put_rarer_files(void)
{
    static const char *const rarer[][2] = {
        {"proc/77/limits", "Max locked memory         65536     65536     bytes"},
        {"proc/77/status", "CapEff:\t0000000000004000"},
        {"proc/77/task/78/comm", "nvpath-io0"},
        {"proc/77/task/78/status", "Cpus_allowed:\t4\nCpus_allowed_list:\t2"},
        {"proc/612/comm", "irqbalance"},
        {"proc/irq/100/smp_affinity_list", "0-15"},
        {"sys/block/nvme1n1/device/subsysnqn", FAKE_NQN},
        {"sys/block/nvme1n1/hidden", "0"},
        {"sys/block/nvme1n1/nsid", "2"},
        {"sys/block/nvme1n1/uuid", "02000000-0000-0000-0000-000000000000"},
        {"sys/class/infiniband/mlx5_0/fw_ver", "22.43.1014"},
        {"sys/class/infiniband/mlx5_0/node_type", "1: CA"},
        {"sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=106"},
        {"sys/class/net/eth0/dev_port", "0"},
        {"sys/class/net/eth0/device/infiniband/mlx5_0/node_type", "1: CA"},
        {"sys/devices/system/node/node0/cpulist", "0-7"},
        {"sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "RoCE v2"},
        {"sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "106"},
        {PORT "counters/symbol_error", "0"},
        {PORT "hw_counters/np_ecn_marked_roce_packets", "7"},
        {PORT "hw_counters/rp_cnp_ignored", "0"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rarer); i++)
        put(rarer[i][0], rarer[i][1]);
}

static int by_name(const FTSENT **one, const FTSENT **other)
{
    return strcmp((*one)->fts_name, (*other)->fts_name);
}

static void remember_files(void)
{
    FTS *tree = fts_open((char *[]){(char[]){"proc"}, (char[]){"sys"}, NULL},
                         FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    struct cause cause;

    REQUIRE(tree);
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        struct file *file = &files[file_count];

        if (entry->fts_info != FTS_F)
            continue;
        REQUIRE(++file_count < ARRAY_SIZE(files));
        file->path = phrase("%s", entry->fts_path);
        REQUIRE(file_read(file->path.text, KIB, &file->sound, &file->size, &cause) == 0);
    }
    fts_close(tree);
}

static void remove_machine(void)
{
    fake_machine_tear_down(NULL);
}

/* libFuzzer's own paths are relative, so each input must end in the folder where it began. */
static void build_machine(void)
{
    first_folder = open(".", O_DIRECTORY | O_CLOEXEC);
    REQUIRE(fake_machine_set_up(NULL) == 0 && atexit(remove_machine) == 0);
    machine_folder = open(".", O_DIRECTORY | O_CLOEXEC);
    put("default.conf", VOLUME);
    put("cpus.conf", "[agent]\nworkers = 2\ncpus = 8-9,20\n" VOLUME);
    put_rarer_files();
    remember_files();
    REQUIRE(fchdir(first_folder) == 0 && setlocale(LC_CTYPE, "C.UTF-8"));
}

static void rewrite(struct file *file, const void *data, size_t size)
{
    int fd = open(file->path.text, O_WRONLY | O_TRUNC | O_CLOEXEC);

    REQUIRE(fd >= 0 && write_all_at(fd, data, size, 0) == 0);
    close(fd);
    file->spoilt = data != file->sound;
}

static void require_sound(json_object *answer)
{
    struct capture shown;

    REQUIRE(get_count(answer, "checks") > 0);
    for (size_t i = 0; i < get_count(answer, "checks"); i++) {
        json_object *check = get_item(answer, "checks", i);

        REQUIRE_OF(get_text(check, "value")[0], get_text(check, "check"));
        REQUIRE_OF(member_is(check, "result", "pass") == !get_text(check, "remedy")[0],
                   get_text(check, "check"));
    }
    capture_begin(&shown);
    print_json(shown.out, answer);
    show_doctor(&(struct screen){.out = shown.out, .width = 80, .unicode = true}, answer);
    capture_end(&shown);
    require_lines(shown.text, shown.size);
    free(shown.text);
}

static void examine(unsigned set_up)
{
    struct doctor_request request = {
        .config_file = set_up & CPUS_CONFIGURED ? "cpus.conf" : "default.conf",
        .state_dir = "state",
        .sample = SEC,
        .status = set_up & DAEMON_RUNS ? json_tokener_parse("{\"pid\": 77}") : NULL,
        .status_trouble.error = set_up & DAEMON_RUNS ? 0 : -ECONNREFUSED,
    };
    struct cause cause = {0};
    json_object *answer;

    machine.ethtool_refuses = set_up & ETHTOOL_REFUSES;
    answer = doctor_examine(&fake_source, &request, &cause);
    REQUIRE_OF(answer, cause.text);
    require_sound(answer);
    json_object_put(answer);
    json_object_put(request.status);
}

void fuzz(struct input *input)
{
    unsigned set_up = take_u8(input);

    if (!file_count)
        build_machine();
    REQUIRE(fchdir(machine_folder) == 0);
    while (input->left) {
        struct file *file = &files[take_u8(input) % file_count];
        struct input content = take_until(input, END_OF_FILE);

        rewrite(file, content.next, content.left);
    }
    examine(set_up);
    for (struct file *file = files; file < files + file_count; file++) {
        if (file->spoilt)
            rewrite(file, file->sound, file->size);
    }
    REQUIRE(fchdir(first_folder) == 0);
}

void write_seeds(void)
{
    build_machine();
    for (size_t i = 0; i < file_count; i++) {
        SEED_BYTES((uint8_t)(i % SET_UPS), (uint8_t)i);
        seed_bytes(files[i].sound, files[i].size);
        SEED_BYTES(END_OF_FILE);
        seed_end();
    }
}
