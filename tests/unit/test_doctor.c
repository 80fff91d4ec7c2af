#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <limits.h>
#include <linux/dcbnl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/ctl/doctor/doctor.h"
#include "agent/ctl/show.h"
#include "tests/unit/fake_machine.h"

#define PORT "sys/class/infiniband/mlx5_0/ports/1/"
#define NET "sys/class/net/eth0/"
#define FIRST "path = transport=rdma traddr=192.0.2.6 dscp=26\n"
#define SECOND "path = transport=rdma traddr=192.0.2.10 dscp=26\n"
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, fake_machine_tear_down)

static struct doctor_request request;

static void configure(const char *paths)
{
    put("nvpath.conf", phrase("[agent]\nworkers = 2\ncpus = 8-9,20\n[volume match]\nnqn = " FAKE_NQN
                              "\nnsid = 1\n%s",
                              paths)
                           .text);
}

static int set_up(void **state)
{
    if (fake_machine_set_up(state) != 0)
        return -1;
    request = (struct doctor_request){.config_file = "nvpath.conf",
                                      .state_dir = "state",
                                      .sample = 2 * SEC,
                                      .status_trouble.error = -ECONNREFUSED};
    configure(FIRST SECOND);
    return 0;
}

static void expect_fit_for_a_terminal(json_object *answer)
{
    char *text = NULL;
    size_t size = 0;
    struct screen screen = {.out = open_memstream(&text, &size), .width = 80};

    show_doctor(&screen, answer);
    assert_int_equal(fclose(screen.out), 0);
    assert_null(strchr(text, '\033'));
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1)
        assert_in_range(strcspn(line, "\n"), 0, 80);
    free(text);
}

static json_object *examine(void)
{
    struct cause cause = {0};
    json_object *answer = doctor_examine(&fake_source, &request, &cause);
    bool failed = false;

    assert_non_null(answer);
    for (size_t i = 0; i < get_count(answer, "checks"); i++) {
        json_object *check = get_item(answer, "checks", i);

        assert_true(get_text(check, "value")[0]);
        assert_int_equal(member_is(check, "result", "pass"), !get_text(check, "remedy")[0]);
        failed |= member_is(check, "result", "fail");
    }
    assert_int_equal(get_flag(answer, "ok"), !failed);
    expect_fit_for_a_terminal(answer);
    return answer;
}

/* Examines the machine as it is now. `words` are in that check's value or remedy. */
static void expect(const char *name, const char *result, const char *words)
{
    json_object *answer = examine();
    bool found = false;

    for (size_t i = 0; i < get_count(answer, "checks"); i++) {
        json_object *check = get_item(answer, "checks", i);

        found |=
            member_is(check, "check", name) && member_is(check, "result", result) &&
            (strstr(get_text(check, "value"), words) || strstr(get_text(check, "remedy"), words));
    }
    if (!found)
        show_doctor(&(struct screen){.out = stderr, .width = 200}, answer);
    json_object_put(answer);
    if (!found)
        fail_msg("expected %s to %s with \"%s\"", name, result, words);
}

static void a_sound_machine_passes_all_but_the_daemon(void **state)
{
    json_object *answer = examine();
    json_object *summary = get_member(answer, "summary");

    (void)state;
    assert_int_equal(get_number(summary, "warn"), 1);
    assert_int_equal(get_number(summary, "pass"), get_count(answer, "checks") - 1);
    json_object_put(answer);
    expect("daemon", "warn", "not running");
    expect("driver", "pass", "mlx5_core 24.10, firmware 22.43.1014");
    expect("port", "pass", "ACTIVE (LinkUp), 100 Gb/sec");
}

static void only_a_kernel_with_sound_recovery_passes(void **state)
{
    static const char *const verdicts[][2] = {
        {"6.5.0-45-generic", "fail"},
        {"6.6.130", "fail"},
        {"6.11.11", "fail"},
        {"6.12.9-amd64", "fail"},
        {"6.12.113+deb13-amd64", "fail"},
        {"6.12.114", "pass"},
        {"6.13.2", "fail"},
        {"6.15.0", "pass"},
        {"6.17.0-24-generic", "pass"},
        {"7.3.1+deb13-amd64", "pass"},
        {"10.0.1", "pass"},
        {"6.8.0-90-generic", "warn"},
        {"6.12.0-55.el10.x86_64", "warn"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++) {
        put("proc/sys/kernel/osrelease", verdicts[i][0]);
        expect("kernel", verdicts[i][1], verdicts[i][0]);
    }
    machine.ublk_features = 0x3fff; /* the driver of 6.16, under the last one's number */
    expect("kernel", "pass", "el10");
}

static void host_lacks_are_named(void **state)
{
    (void)state;
    put("proc/sys/kernel/osrelease", "5.14.0-570.el9");
    expect("kernel", "warn", "ask its vendor");
    cause_set(&machine.ublk, -EOPNOTSUPP, "too old. Boot another");
    expect("kernel", "fail", "6.15");
    expect("ublk-recovery", "fail", "Boot another");
    cause_set(&machine.ublk, -EACCES, "no permission. Run as root");
    expect("ublk", "unknown", "root");
    cause_set(&machine.ublk, -EPERM, "disabled. Enable it");
    machine.io_uring = machine.ublk;
    expect("io-uring", "fail", "Enable it");
    expect("ublk", "unknown", "without io_uring");
    put("proc/self/limits", "Max locked memory         65536     65536     bytes");
    expect("memlock", "fail", "64 KiB");
    put("proc/self/status", "CapEff:\t0000000000004000");
    expect("memlock", "pass", "CAP_IPC_LOCK");
}

static void no_identity_is_generated(void **state)
{
    (void)state;
    put("state/other", "");
    put("nvme/hostnqn", "nqn.2025-09.example:host");
    expect("host-nqn", "pass", "example:host");
    assert_string_equal(machine.probed_as, "nqn.2025-09.example:host");
    assert_int_equal(remove("nvme/hostnqn"), 0);
    expect("host-nqn", "warn", "temporary");
    assert_int_equal(access("state/host.json", F_OK), -1);
    put("state/host.json", "damaged");
    expect("host-nqn", "fail", "host.json");
    expect("connect", "unknown", "not tried");
}

static void a_running_daemon_is_what_counts(void **state)
{
    (void)state;
    request.status = json_tokener_parse(
        "{\"pid\": 77, \"hostnqn\": \"nqn.2025-09.example:old\", \"config_file\": \"own.conf\"}");
    put("proc/77/limits", "Max locked memory         65536     65536     bytes");
    put("proc/77/status", "CapEff:\t0");
    put("proc/77/task/78/comm", "nvpath-io0");
    put("proc/77/task/78/status", "Cpus_allowed:\t4\nCpus_allowed_list:\t2");
    expect("memlock", "fail", "for nvpathd");
    expect("numa-workers", "warn", "workers run on 2");
    expect("host-nqn", "warn", "after a restart");
    assert_string_equal(machine.probed_as, "nqn.2025-09.example:old");
    request.config_file = NULL;
    put("proc/77/cwd/own.conf", "[agent]\nwrokers = 1");
    expect("configuration", "fail", "own.conf:2");
    json_object_put(request.status);
}

static void an_unknown_volume_is_refused(void **state)
{
    struct cause cause = {0};

    (void)state;
    request.volume = "other";
    assert_null(doctor_examine(&fake_source, &request, &cause));
    assert_non_null(strstr(cause.text, "no volume other"));
}

static void the_kernel_initiator_is_found(void **state)
{
    (void)state;
    put("sys/block/nvme1n1/device/subsysnqn", FAKE_NQN);
    put("sys/block/nvme1n1/nsid", "2");
    expect("kernel-initiator", "pass", "not attached");
    put("sys/block/nvme2n1/uuid", "01000000-0000-0000-0000-000000000000");
    expect("kernel-initiator", "fail", "/dev/nvme2n1");
    put("sys/block/nvme2n1/hidden", "1");
    put("sys/block/nvme1n1/nsid", "1");
    expect("kernel-initiator", "fail", "/dev/nvme1n1");
}

static void daemon_says(const char *members)
{
    json_object_put(request.status);
    request.status = json_tokener_parse(
        phrase("{'pid':77,'hostnqn':'nqn.host','volumes':[{'name':'match','nqn':'" FAKE_NQN
               "','nsid':2,'label':{'state':'lost'}},{'nqn':'" FAKE_NQN "','nsid':1,%s}]}",
               members)
            .text);
    assert_non_null(request.status);
}

static uint64_t count_of(const char *result)
{
    json_object *answer = examine();
    uint64_t count = get_number(get_member(answer, "summary"), result);

    json_object_put(answer);
    return count;
}

static void the_label_and_the_reservation(void **state)
{
    (void)state;
    daemon_says("'ready':true"); /* an older one */

    uint64_t passes = count_of("pass");

    assert_int_equal(count_of("fail"), 0);
    daemon_says("'ready':true,'label':null,'label_advice':'grow the namespace'");
    expect("label", "warn", "grow the namespace");
    assert_int_equal(count_of("fail"), 0);
    daemon_says("'ready':true,'label':{'state':'owned','epoch':2},'reservation':{'state':'held'}");
    expect("label", "pass", "this host, epoch 2");
    assert_int_equal(count_of("pass"), passes + 2);
    daemon_says("'ready':true,'label':{'state':'owned'},'reservation':{'state':'none'}");
    expect("reservation", "warn", "other initiators");
    daemon_says("'label':{'state':'foreign','owner':'b\\u001b'},'reservation':{'state':'foreign'}");
    expect("label", "fail", "host \"b\\x1b\"");
    expect("reservation", "fail", "takeover");
    daemon_says("'state':'detached','label':{'state':'foreign'},'reservation':{'state':'foreign'}");
    assert_int_equal(count_of("fail"), 0);
    daemon_says("'label':{'state':'lost','reason':'detach it'}");
    expect("label", "fail", "detach it");
    daemon_says("'label':{'state':'damaged'}");
    expect("label", "fail", "damaged");
    daemon_says("'label':{'state':'read-only'}");
    expect("label", "pass", "read-only");
    daemon_says("'label':{'state':'unknown'}");
    expect("label", "unknown", "no path");
    configure(FIRST SECOND "label = no\nreservation = no\n");
    daemon_says("'ready':true,'label':null");
    expect("label", "pass", "as configured");
    expect("reservation", "pass", "as configured");
    daemon_says("'kernel_devices':[{'device':'/dev/nvme3n1','problem':'it is mounted'}]");
    expect("kernel-initiator", "fail", "/dev/nvme3n1; nvpathd does NOT hold it: it is mounted");
    assert_int_equal(count_of("fail"), 1);
    json_object_put(request.status);
}

#define COPY "mirror = copy:node2\n[copy node2]\nnqn = nqn.b\n"

static unsigned checks_of(const char *name, const char *copy)
{
    json_object *answer = examine();
    unsigned count = 0;

    for (size_t i = 0; i < get_count(answer, "checks"); i++) {
        json_object *check = get_item(answer, "checks", i);

        count += member_is(check, "check", name) && strcmp(get_text(check, "copy"), copy) == 0;
    }
    json_object_put(answer);
    return count;
}

static void a_volume_without_tls_beside_a_copy_with_it_is_a_warning(void **state)
{
    char key[PATH_MAX];

    (void)state;
    put("psk", "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:");
    assert_int_equal(chmod("psk", 0600), 0);
    assert_non_null(realpath("psk", key));
    configure(phrase(SECOND COPY "path = tcp traddr=192.0.2.6\ntls-key-file = %s\n", key).text);
    expect("tls", "warn", "also travels in plain text");
}

static void a_copy_is_checked_like_its_volume(void **state)
{
    (void)state;
    configure(FIRST COPY SECOND);
    machine.probes[1].info.id.uuid[0]++; /* another disk, as it should be */
    assert_int_equal(count_of("fail"), 0);
    assert_int_equal(checks_of("connect", ""), 1);
    assert_int_equal(checks_of("connect", "node2"), 1);
    assert_int_equal(checks_of("driver", "node2"), 0);
    expect("separate-nodes", "pass", "no target address");
    configure(FIRST COPY FIRST SECOND);
    expect("separate-nodes", "warn", "at 192.0.2.6");
    expect("namespace", "fail", "shows");

    configure(FIRST COPY SECOND);
    daemon_says("'copies':[{'nqn':'nqn.b','nsid':1,'label':{'state':'foreign','owner':'c'}}]");
    expect("label", "fail", "host \"c\"");
    daemon_says("'copies':[{'nqn':'nqn.b','nsid':1,'label':null,'usable_paths':1}]");
    expect("label", "pass", "before the mirror is set up");
    daemon_says("'nqn':'nqn.b','moved_to':'node2'");
    expect("moved", "warn", "moved to node2");
    assert_int_equal(checks_of("connect", ""), 0);
    assert_int_equal(checks_of("connect", "node2"), 1);
    json_object_put(request.status);
}

static void a_device_must_exist(void **state)
{
    char here[256];

    (void)state;
    assert_non_null(getcwd(here, sizeof(here)));
    put("nvpath.conf", phrase("[volume fc]\ndevice = %s/disk", here).text);
    expect("device", "fail", "No such file");
    put("disk", "");
    expect("device", "pass", "/disk exists");
    expect("fence", "pass", "own retries are outside the fence");
    assert_int_equal(count_of("fail"), 0);
    put("nvpath.conf", phrase("[volume fc]\ndevice = %s/sys", here).text);
    expect("device", "fail", "is not a disk");
}

static void ports_and_gids(void **state)
{
    (void)state;
    put(PORT "state", "1: DOWN\033[2J");
    expect("port", "fail", "cable");
    put("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "IB/RoCE v1");
    expect("gid", "warn", "default to v1");
    put(PORT "gids/1", "fe80:0000:0000:0000:0000:0000:0000:0001");
    expect("gid", "fail", "only a RoCE v1");
    put(PORT "gids/0", "nonsense");
    expect("gid", "fail", "none of the port's 2");
    put(PORT "link_layer", "InfiniBand");
    expect("link-layer", "pass", "InfiniBand");
    put(PORT "gid_attrs/ndevs/0", "eth7");
    put(PORT "gid_attrs/ndevs/1", "eth7");
    expect("interface", "fail", "no RDMA device");
    configure(FIRST "path = transport=tcp traddr=192.0.2.99");
    expect("interface", "fail", "no route");
    expect("separate-nics", "unknown", "1 of 2");
}

static void mtus(void **state)
{
    (void)state;
    machine.echo = (struct echo_facts){.largest = 1500, .lost = 2200};
    expect("path-mtu", "warn", "1500 bytes get through and of 2200 do not");
    machine.probes[0].large = (struct read_facts){.trouble = {-ETIMEDOUT, "no answer"}};
    expect("path-mtu", "fail", "same MTU");
    expect("large-read", "fail", "see path-mtu");
    machine.rdma_mtu = 1024;
    expect("mtu", "warn", "RDMA 1024 of a possible 4096");
    expect("path-mtu", "pass", "1500");
    machine.echo.largest = 0;
    expect("path-mtu", "unknown", "no echo");
    expect("large-read", "fail", "agree on the MTU");
}

static void what_the_target_shows(void **state)
{
    (void)state;
    machine.probes[1].info.id.uuid[0] = 2;
    expect("namespace", "fail", "rdma:192.0.2.6:4420 shows");
    machine.probes[0].small.median = 3 * MSEC;
    expect("small-read", "warn", "3.00 ms");
    expect("small-read", "warn", "cause is the target's disk");
    machine.probes[0].info.round_trip = (struct round_trip){2 * MSEC, 2 * MSEC, 0};
    expect("small-read", "warn", "take 2.00 ms, so the likelier cause is the network");
    machine.probes[0].info.ana = ANA_PERSISTENT_LOSS;
    expect("ana", "fail", "persistent-loss");
    machine.probes[0] = (struct probe_facts){.connected = true, .info.ana = ANA_INACCESSIBLE};
    expect("namespace", "fail", "nsid");
    expect("small-read", "unknown", "not tried");
    machine.probes[1] = (struct probe_facts){.failure = {FAILURE_AUTH, {-1, "bad key; change it"}}};
    expect("connect", "fail", "change it");
    expect("readable", "fail", "0 of 2");
}

static void paths_that_share_a_nic(void **state)
{
    (void)state;
    put("sys/class/net/eth1/device/uevent", "PCI_SLOT_NAME=0000:b0:00.1");
    expect("separate-nics", "warn", "the card at 0000:b0:00");
    configure(FIRST "path = transport=tcp traddr=192.0.2.6");
    expect("separate-nics", "warn", "port eth0");
    configure(FIRST);
    expect("separate-nics", "warn", "only one");
}

static void priority_flow_control(void **state)
{
    (void)state;
    machine.pfc = 0xff;
    expect("pfc", "warn", "prio-pfc all:off 3:on");
    machine.pfc = 1 << 4;
    expect("pfc", "fail", "on for priority 4, but RoCE has priority 3");
    machine.pfc = 0;
    expect("pfc", "warn", "lossy");
    machine.dcb_cut = 9;
    expect("pfc", "unknown", "cannot be asked");
    machine.dcb_cut = 0;
    machine.dcb_excess = 3U << 30;
    expect("pfc", "unknown", "cannot be asked");
    machine.dcb_excess = 0;
    machine.dcb_error = -EOPNOTSUPP;
    expect("pfc", "unknown", "does not report");
    expect("dscp-trust", "unknown", "does not report");
}

static void dscp_trust_and_mapping(void **state)
{
    (void)state;
    machine.dscp_26_priority = -1;
    expect("dscp-trust", "fail", "dscp-prio 26:3");
    expect("pfc", "unknown", "may not be RoCE's");
    machine.driver = "other";
    expect("dscp-trust", "unknown", "does not report");
    machine.trusted = IEEE_8021QAZ_APP_SEL_DSCP;
    expect("dscp-trust", "pass", "trusts DSCP");
    expect("dscp-priority", "warn", "DSCP 26 has no entry");
    machine.dscp_26_priority = 3;
    configure("path = transport=rdma traddr=192.0.2.6");
    expect("dscp-priority", "unknown", "set dscp=");
    put("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "106");
    expect("dscp-priority", "pass", "DSCP 26 maps to priority 3");
    configure("path = transport=rdma traddr=192.0.2.6 dscp=40");
    put("sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=106");
    expect("dscp-priority", "warn", "forces DSCP 26");
    machine.trusted = UINT8_MAX;
    expect("dscp-trust", "fail", "apptrust");
}

static void ecn(void **state)
{
    (void)state;
    put(NET "ecn/roce_rp/enable/3", "0");
    expect("ecn", "fail", "off for priority 3");
    put(NET "ecn/roce_rp/enable/3", "n/a");
    expect("ecn", "unknown", "counted no CNP");
    put(PORT "hw_counters/np_cnp_sent", "12");
    expect("ecn", "pass", "np_cnp_sent is 12");
    put(PORT "hw_counters/rp_cnp_ignored", "5");
    expect("ecn", "warn", "ignored 5");
}

static void pauses(void **state)
{
    (void)state;
    machine.pauses = 50000;
    expect("pause-rate", "pass", "0 frames a second");
    expect("pause-without-ecn", "warn", "50000 pause frames and 0");
    configure(FIRST);
    put(PORT "hw_counters/np_cnp_sent", "12");
    expect("pause-without-ecn", "pass", "12 ECN marks");
    machine.pauses_per_second = 200;
    expect("pause-rate", "warn", "200 frames a second");
    expect("pause-without-ecn", "warn", "in the sample");
    machine.pauses_per_second = 5000;
    expect("pause-rate", "fail", "rx_prio3_pause");
    machine.ethtool_refuses = true;
    expect("pause-rate", "unknown", "no pause counter");
    expect("pause-without-ecn", "unknown", "no pause counter");
}

static void offloads_and_coalescing(void **state)
{
    (void)state;
    machine.lro = true;
    machine.coalesce.use_adaptive_rx_coalesce = 1;
    expect("offloads", "pass", "lro on; RDMA does not depend");
    expect("coalescing", "pass", "RDMA does not depend");
    configure("path = transport=tcp traddr=192.0.2.6");
    expect("offloads", "warn", "ethtool -K eth0 lro off");
    expect("coalescing", "warn", "adaptive-rx on");
    machine.coalesce = (struct ethtool_coalesce){.rx_coalesce_usecs = 200};
    expect("coalescing", "warn", "rx-usecs 200");
    machine.ethtool_refuses = true;
    expect("offloads", "unknown", "rx unknown");
    expect("coalescing", "unknown", "does not report");
    expect("driver", "unknown", "not reported");
}

static void placement(void **state)
{
    (void)state;
    put("proc/irq/100/effective_affinity_list", "");
    put("proc/irq/100/smp_affinity_list", "0-15");
    expect("numa-interrupts", "warn", "8-15 to /proc/irq/100/");
    put("sys/devices/system/node/node0/cpulist", "0-7");
    put(NET "device/numa_node", "0");
    expect("numa-workers", "warn", "node 0 (CPUs 0-7); workers will run on 8-9");
    put("nvpath.conf", "[volume match]\nnqn = " FAKE_NQN "\n" FIRST);
    expect("numa-workers", "pass", "workers will run on 0-7");
    put("nvpath.conf", "[agent]\nworkers = 9\n[volume match]\nnqn = " FAKE_NQN "\n" FIRST);
    expect("numa-workers", "warn", "workers will run on any CPU");
    put(NET "device/numa_node", "-1");
    expect("numa-workers", "unknown", "not reported");
    put("sys/devices/system/node/has_cpu", "0");
    expect("numa-workers", "pass", "one node");
    assert_int_equal(remove("proc/1/comm"), 0);
    expect("irqbalance", "unknown", "hidden");
    put("proc/612/comm", "irqbalance");
    expect("irqbalance", "warn", "612");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_sound_machine_passes_all_but_the_daemon),
        TEST(only_a_kernel_with_sound_recovery_passes),
        TEST(host_lacks_are_named),
        TEST(no_identity_is_generated),
        TEST(a_running_daemon_is_what_counts),
        TEST(an_unknown_volume_is_refused),
        TEST(the_kernel_initiator_is_found),
        TEST(the_label_and_the_reservation),
        TEST(a_copy_is_checked_like_its_volume),
        TEST(a_volume_without_tls_beside_a_copy_with_it_is_a_warning),
        TEST(a_device_must_exist),
        TEST(ports_and_gids),
        TEST(mtus),
        TEST(what_the_target_shows),
        TEST(paths_that_share_a_nic),
        TEST(priority_flow_control),
        TEST(dscp_trust_and_mapping),
        TEST(ecn),
        TEST(pauses),
        TEST(offloads_and_coalescing),
        TEST(placement),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
