#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/monitor/metrics/series.h"
#include "agent/monitor/nic/trend.h"
#include "tests/unit/remove_tree.h"

#define PORT "infiniband/mlx5_1/ports/1/"

/* A host with a fixture tree for sysfs, whose clock and helper threads move only when told. */
static struct host {
    char root[32];
    struct nic_source source;
    struct loop loop;
    uint64_t now;
    struct link jobs;
    bool hung;
    bool routed;
    bool has_path;
    bool busy;
    uint64_t pauses, pause_rate, paused, paused_rate;
    unsigned reads, storms;
    char storm[CAUSE_TEXT_MAX];
    struct nic_watch *watch;
} host;

static const struct endpoint rdma = {TRANSPORT_RDMA, "192.0.2.6", "4420", .tos = -1};

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    FILE *file;

    snprintf(path, sizeof(path), "%s/class/%s", host.root, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static int statistics(const char *netdev, nic_statistic_fn *each, void *context)
{
    if (strcmp(netdev, "ens1") != 0)
        return -EOPNOTSUPP;
    host.reads++;
    each(context, "rx_packets", 1);
    each(context, "rx_pause_ctrl_phy", host.pauses);
    each(context, "rx_prio3_pause", host.pauses);
    each(context, "rx_prio3_pause_duration", host.paused);
    each(context, "rx_prio9_pause", 1);
    each(context, "tx_prio0_pause", 0);
    return 0;
}

static int route(const struct endpoint *endpoint, union address *ret_local,
                 char ret_netdev[IF_NAMESIZE], struct cause *cause)
{
    (void)endpoint;
    (void)ret_local;
    snprintf(ret_netdev, IF_NAMESIZE, "bond0.7");
    return host.routed ? 0 : cause_set(cause, -ENETUNREACH, "no route");
}

static uint64_t fake_now(struct loop *loop)
{
    (void)loop;
    return host.now;
}

static void fake_wake(struct loop *loop)
{
    (void)loop;
}

static void fake_offload(struct loop *loop, struct job *job)
{
    (void)loop;
    list_append(&host.jobs, &job->link);
}

static void settle(void)
{
    loop_turn(&host.loop);
    while (!host.hung && !list_empty(&host.jobs)) {
        struct job *job = container_of(list_pop(&host.jobs), struct job, link);

        job->work(job);
        loop_post(&host.loop, &job->done);
        loop_turn(&host.loop);
    }
}

static void pass(unsigned seconds)
{
    while (seconds--) {
        host.now += SEC;
        host.pauses += host.pause_rate;
        host.paused += host.paused_rate;
        settle();
    }
}

static uint64_t list_paths(void *context, struct nic_watch *watch)
{
    (void)context;
    if (host.has_path)
        nic_watch_want(watch, &rdma);
    return host.busy ? host.now : 0;
}

static void on_storm(void *context, const char *text)
{
    (void)context;
    host.storms++;
    snprintf(host.storm, sizeof(host.storm), "%s", text);
}

static int set_up(void **state)
{
    static const struct loop_ops ops = {
        .now = fake_now, .wake = fake_wake, .offload = fake_offload};
    const struct nic_watch_params params = {&host.loop, &host.source, list_paths, on_storm, NULL};

    (void)state;
    host = (struct host){"/tmp/nvpath-nic-XXXXXX",
                         {host.root, statistics, route},
                         .now = SEC,
                         .routed = true,
                         .has_path = true,
                         .busy = true};
    assert_non_null(mkdtemp(host.root));
    loop_init(&host.loop, &ops);
    list_init(&host.jobs);
    put("net/bond0.7/lower_bond0", "");
    put("net/bond0/lower_ens1", "");
    put("net/bond0/lower_ens2", "");
    put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "other");
    put(PORT "gid_attrs/ndevs/0", "bond0");
    put(PORT "gid_attrs/ndevs/1", "");
    put(PORT "gid_attrs/ndevs/2", "bond0.7");
    put(PORT "hw_counters/np_ecn_marked_roce_packets", "100");
    put(PORT "hw_counters/packet_seq_err", "50");
    return nic_watch_create(&params, &host.watch);
}

static int tear_down(void **state)
{
    (void)state;
    nic_watch_free(host.watch);
    host.hung = false;
    settle();
    loop_done(&host.loop);
    return remove_tree(host.root);
}

static const char *description(void)
{
    static char text[NIC_TEXT_SIZE];
    const struct endpoint *endpoints[] = {&rdma, &rdma};

    nic_watch_describe(host.watch, endpoints, 2, text);
    return text;
}

static bool page_has(const char *wanted)
{
    struct page page = {0};
    struct evbuffer *text;
    bool found;

    series_of_nics(&page, host.watch);
    text = page_take(&page);
    found = evbuffer_search(text, wanted, strlen(wanted), NULL).pos >= 0;
    evbuffer_free(text);
    return found;
}

static void finds_the_ports_under_a_vlan_on_a_bond(void **state)
{
    struct endpoint tcp = {.transport = TRANSPORT_TCP};
    struct nic_location found;
    struct cause cause;

    (void)state;
    assert_int_equal(nic_locate(&host.source, &rdma, &found, &cause), 0);
    assert_string_equal(found.device, "mlx5_1");
    assert_int_equal(found.port, 1);
    assert_int_equal(found.link_count, 2);
    assert_string_equal(found.links[1], "ens2");
    assert_int_equal(nic_locate(&host.source, &tcp, &found, &cause), 0);
    assert_string_equal(found.device, "");

    put(PORT "gid_attrs/ndevs/2", "");
    put("net/ens1/device/infiniband/mlx4_0", "");
    put("net/ens1/dev_port", "1");
    assert_int_equal(nic_locate(&host.source, &rdma, &found, &cause), 0);
    assert_string_equal(found.device, "mlx4_0");
    assert_int_equal(found.port, 2);
}

static void asks_the_kernel_for_a_route(void **state)
{
    struct endpoint endpoint = {TRANSPORT_TCP, "127.0.0.1", "4420", .tos = -1};
    struct nic_location found;
    struct cause cause;

    (void)state;
    assert_int_equal(nic_locate(&nic_this_host, &endpoint, &found, &cause), 0);
    assert_string_equal(found.netdev, "lo");
    snprintf(endpoint.host_traddr, sizeof(endpoint.host_traddr), "127.9.9.9");
    assert_int_equal(nic_locate(&nic_this_host, &endpoint, &found, &cause), -EADDRNOTAVAIL);
}

static void a_bad_counter_is_absent_and_harms_no_other(void **state)
{
    static const char *const bad[] = {"N/A", "", "-1", "12x", "18446744073709551616"};

    (void)state;
    host.paused = 1500000;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        put(PORT "hw_counters/np_cnp_sent", "18446744073709551615");
        pass(1);
        assert_true(page_has("direction=\"tx\",priority=\"all\"} 18446744073709551615\n"));
        put(PORT "hw_counters/np_cnp_sent", bad[i]);
        pass(1);
        assert_false(page_has("cnp"));
        assert_true(page_has(
            "nvpath_nic_ecn_marks_total{device=\"mlx5_1/"
            "1\",counter=\"np_ecn_marked_roce_packets\",direction=\"rx\",priority=\"all\"} 100\n"));
    }
    assert_true(page_has("nvpath_nic_pause_seconds_total{device=\"ens1\",counter=\"rx_prio3_pause_"
                         "duration\",direction=\"rx\",priority=\"3\"} 1.5\n"));
    assert_false(page_has("prio9"));
    assert_false(page_has("ens2"));
}

static void describes_the_last_seconds_across_a_reset(void **state)
{
    (void)state;
    assert_string_equal(description(), "");
    host.pause_rate = 7;
    pass(15);
    put(PORT "hw_counters/packet_seq_err", "2");
    pass(1);
    put(PORT "hw_counters/packet_seq_err", "5");
    pass(1);
    assert_string_equal(description(), "mlx5_1/1 in 10 s: 3 retransmits (packet_seq_err), no ECN "
                                       "marks; ens1 in 10 s: 70 pause frames (rx_prio3_pause)");
    host.pause_rate = 0;
    host.routed = false;
    pass(60);
    assert_string_equal(
        description(),
        "mlx5_1/1 in 10 s: no ECN marks, no retransmits; ens1 in 10 s: no pause frames");
}

static void a_storm_must_last_and_is_announced_sparingly(void **state)
{
    (void)state;
    host.pause_rate = NIC_STORM_FRAMES_PER_SECOND - 1;
    pass(20);
    host.pause_rate = 5000;
    pass(2);
    host.pause_rate = 0;
    pass(1);
    assert_int_equal(host.storms, 0);
    assert_true(page_has("nvpath_nic_pause_storm{device=\"ens1\"} 0"));
    host.pause_rate = 5000;
    pass(500);
    assert_int_equal(host.storms, 1);
    assert_non_null(
        strstr(host.storm, "ens1 is receiving 5000 pause frames a second (rx_prio3_pause)"));
    assert_true(page_has("nvpath_nic_pause_storm{device=\"ens1\"} 1"));
    host.pause_rate = 300;
    host.paused_rate = 900000;
    pass(200);
    assert_int_equal(host.storms, 2);
    assert_non_null(strstr(host.storm, "is paused 90% of the time"));
}

static void reads_seldom_when_idle_and_never_without_paths(void **state)
{
    (void)state;
    host.busy = false;
    pass(2);
    host.reads = 0;
    pass(100);
    assert_int_equal(host.reads, 10);
    host.has_path = false;
    pass(100);
    assert_int_equal(host.reads, 10);
    assert_null(nic_watch_location(host.watch, &rdma));
}

static void a_hung_read_is_not_repeated_and_its_figures_expire(void **state)
{
    unsigned jobs = 0;

    (void)state;
    pass(3);
    host.hung = true;
    pass(40);
    list_each (struct job, job, &host.jobs)
        jobs++;
    assert_int_equal(jobs, 4); /* three ports and one search */
    assert_false(page_has("nvpath_nic"));
    assert_string_equal(description(), "");
}

static void a_path_may_go_while_it_is_looked_up(void **state)
{
    (void)state;
    host.hung = true;
    pass(1);
    host.has_path = false;
    pass(2);
    host.hung = false;
    pass(2);
    assert_null(nic_watch_location(host.watch, &rdma));
    assert_false(page_has("nvpath_nic"));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static int without_pfc(const char *netdev, nic_statistic_fn *each, void *context)
{
    (void)netdev;
    each(context, "rx_global_pause_duration", 1);
    each(context, "tx_global_pause_duration", 2);
    each(context, "rx_out_of_buffer", 3);
    return 0;
}

static void global_pause_is_read_like_pfc(void **state)
{
    const struct nic_source plain = {.sysfs = "/nonexistent", .statistics = without_pfc};
    struct nic_counters counters = {0};

    (void)state;
    nic_read_link(&plain, "ens1", &counters);
    assert_int_equal(counters.count, 3);
    for (unsigned i = 0; i < counters.count; i++) {
        assert_int_equal(counters.items[i].kind, i < 2 ? NIC_PAUSE_TIME : NIC_DROPS);
        assert_int_equal(counters.items[i].direction, i == 1 ? NIC_TX : NIC_RX);
        assert_int_equal(counters.items[i].priority, NIC_NO_PRIORITY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(global_pause_is_read_like_pfc),
        CASE(finds_the_ports_under_a_vlan_on_a_bond),
        CASE(asks_the_kernel_for_a_route),
        CASE(a_bad_counter_is_absent_and_harms_no_other),
        CASE(describes_the_last_seconds_across_a_reset),
        CASE(a_storm_must_last_and_is_announced_sparingly),
        CASE(reads_seldom_when_idle_and_never_without_paths),
        CASE(a_hung_read_is_not_repeated_and_its_figures_expire),
        CASE(a_path_may_go_while_it_is_looked_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
