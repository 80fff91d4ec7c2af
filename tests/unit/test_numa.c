#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/config/value.h"
#include "agent/monitor/nic/numa.h"
#include "tests/unit/fake_machine.h"

#define NET "sys/class/net/"
#define NODES "sys/devices/system/node/"
#define VOLUME(name) "[volume " name "]\nnqn = " FAKE_NQN name "\n"
#define VIA_ETH0 "path = transport=rdma traddr=192.0.2.6"
#define VIA_ETH1 "path = transport=rdma traddr=192.0.2.10"
#define TCP_VIA_ETH1 "path = transport=tcp traddr=192.0.2.10"
#define UNROUTED "traddr=192.0.2.99"

static sem_t name_server;

/* A name such as "bond0.example" leads through that net device. */
static int route(const struct endpoint *endpoint, union address *ret_local,
                 char ret_netdev[IF_NAMESIZE], struct cause *cause)
{
    const char *domain = strstr(endpoint->traddr, ".example");

    if (strcmp(endpoint->traddr, "slow.example") == 0) {
        sem_wait(&name_server);
        return cause_set(cause, -EHOSTUNREACH, "no answer");
    }
    if (!domain)
        return fake_source.nic->route(endpoint, ret_local, ret_netdev, cause);
    snprintf(ret_netdev, IF_NAMESIZE, "%.*s", (int)(domain - endpoint->traddr), endpoint->traddr);
    return 0;
}

static const struct nic_source source = {.sysfs = "sys", .route = route};

/* eth0 is on node 0, and eth1 on node 1. */
static int set_up(void **state)
{
    if (fake_machine_set_up(state) < 0)
        return -1;
    put(NODES "has_cpu", "0-2");
    put(NODES "node0/cpulist", "0-7");
    put(NODES "node2/cpulist", "16-23");
    put(NET "eth0/device/numa_node", "0");
    return 0;
}

static cpu_set_t cpus_of(const char *list)
{
    struct cause cause;
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    if (*list)
        assert_int_equal(parse_cpus(list, &cpus, &cause), 0);
    return cpus;
}

static bool is_list(const cpu_set_t *cpus, const char *list)
{
    cpu_set_t wanted = cpus_of(list);

    return CPU_EQUAL(cpus, &wanted);
}

static bool is_near_within(uint64_t timeout, const char *volumes, const char *list)
{
    struct config *config;
    struct cause cause;
    cpu_set_t near;

    put("nvpath.conf", volumes);
    assert_int_equal(config_load("nvpath.conf", &config, &cause), 0);
    numa_near_paths(&source, config, timeout, &near);
    config_free(config);
    return is_list(&near, list);
}

static bool is_near(const char *volumes, const char *list)
{
    return is_near_within(10 * MINUTE, volumes, list);
}

static void only_preferred_paths_count(void **state)
{
    (void)state;
    assert_true(is_near(VOLUME("a") VIA_ETH1, "8-15"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 "\n" VIA_ETH1, "0-15"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 " priority=2\n" VIA_ETH1, "8-15"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 "\n" TCP_VIA_ETH1, "0-7"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 " priority=2\n" TCP_VIA_ETH1, "8-15"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 " priority=2\n" VOLUME("b") VIA_ETH1, "0-15"));
    assert_true(is_near(VOLUME("a") "discover = transport=tcp traddr=192.0.2.10", "8-15"));
    assert_true(is_near("", ""));
}

static void a_copy_counts_once_it_is_a_mirror(void **state)
{
#define COPY "\n[copy c]\nnqn = nqn.copy\n" VIA_ETH1 " priority=2"
    (void)state;
    assert_true(is_near(VOLUME("a") VIA_ETH0 COPY, "0-7"));
    assert_true(is_near(VOLUME("a") VIA_ETH0 "\nmirror = copy:c" COPY, "0-15"));
    assert_true(is_near("[volume a]\ndevice = /dev/absent", ""));
}

static void looks_below_vlans_bonds_and_virtio(void **state)
{
    (void)state;
    put(NET "vlan7/lower_bond0", "");
    put(NET "bond0/lower_eth1", "");
    assert_true(is_near(VOLUME("a") "path = transport=tcp traddr=vlan7.example", "8-15"));
    put(NET "bond0/lower_eth0", "");
    assert_true(is_near(VOLUME("a") "path = transport=tcp traddr=vlan7.example", "0-15"));

    put("sys/devices/pci/numa_node", "2");
    put("sys/devices/pci/virtio0/status", "");
    put(NET "ens3/mtu", "1500");
    assert_int_equal(symlink("../../../devices/pci/virtio0", NET "ens3/device"), 0);
    assert_true(is_near(VOLUME("a") "path = transport=tcp traddr=ens3.example", "16-23"));
}

static void an_unknown_node_gives_no_preference(void **state)
{
    static const char *const nodes[] = {"-1", "", "1x", "7", "99999999999999999999"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
        put(NET "eth1/device/numa_node", nodes[i]);
        assert_true(is_near(VOLUME("a") VIA_ETH1, ""));
        assert_true(is_near(VOLUME("a") VIA_ETH0 "\n" VIA_ETH1, "0-7"));
    }
    put(NODES "node3/cpulist", ""); /* memory only */
    put(NET "eth1/device/numa_node", "3");
    assert_true(is_near(VOLUME("a") VIA_ETH1, ""));
    put(NODES "has_cpu", "0");
    assert_true(is_near(VOLUME("a") VIA_ETH0, ""));
    assert_int_equal(remove(NODES "has_cpu"), 0);
    assert_true(is_near(VOLUME("a") VIA_ETH0, ""));
}

static void without_a_route_the_rdma_devices_decide(void **state)
{
    (void)state;
    put("sys/class/infiniband/mlx5_0/device/numa_node", "2");
    put(NET "office/device/numa_node", "0");
    assert_true(is_near(VOLUME("a") "path = transport=rdma " UNROUTED "\n" TCP_VIA_ETH1, "16-23"));
    assert_true(is_near(VOLUME("a") "path = transport=rdma traddr=office.example", "16-23"));
    assert_true(is_near(VOLUME("a") "path = transport=rdma " UNROUTED "\n" VIA_ETH1, "8-15"));
    assert_true(is_near(VOLUME("a") "path = transport=tcp " UNROUTED, ""));
}

static void a_silent_name_server_does_not_hold_up_the_start(void **state)
{
    (void)state;
    sem_init(&name_server, 0, 0);
    assert_true(is_near_within(MSEC, VOLUME("a") "path = transport=tcp traddr=slow.example", ""));
    sem_post(&name_server);
}

static void configured_cpus_stand_for_their_nodes(void **state)
{
    cpu_set_t cpus = cpus_of("3,17"), near;

    (void)state;
    numa_near_cpus("sys", &cpus, &near);
    assert_true(is_list(&near, "0-7,16-23"));
    numa_near_cpus("nowhere", &cpus, &near);
    assert_true(is_list(&near, ""));
}

static void stays_within_the_allowed_cpus_and_crowds_no_worker(void **state)
{
    static const struct {
        const char *allowed;
        unsigned workers;
        bool fits;
        const char *chosen;
    } cases[] = {
        {"0-15", 2, true, "8-15"},  {"0-9", 2, true, "8-9"},  {"0-8", 2, false, "0-8"},
        {"0-15", 9, false, "0-15"}, {"0-7", 1, false, "0-7"}, {"8", 2, true, "8"},
    };
    const cpu_set_t near = cpus_of("8-15");

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cpu_set_t allowed = cpus_of(cases[i].allowed), chosen;

        assert_int_equal(numa_choose(&near, &allowed, cases[i].workers, &chosen), cases[i].fits);
        assert_true(is_list(&chosen, cases[i].chosen));
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, fake_machine_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_preferred_paths_count),
        TEST(a_copy_counts_once_it_is_a_mirror),
        TEST(looks_below_vlans_bonds_and_virtio),
        TEST(an_unknown_node_gives_no_preference),
        TEST(without_a_route_the_rdma_devices_decide),
        TEST(a_silent_name_server_does_not_hold_up_the_start),
        TEST(configured_cpus_stand_for_their_nodes),
        TEST(stays_within_the_allowed_cpus_and_crowds_no_worker),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
