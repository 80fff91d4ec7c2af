#include "tests/unit/fake_machine.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "agent/ctl/screen.h"
#include "tests/unit/remove_tree.h"

#define ATTR_TRUST_TABLE 11

struct fake_machine machine;
static struct phrase root;
static uint64_t clock_now;

void put(const char *path, const char *line)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        (void)mkdir(phrase("%.*s", (int)(slash - path), path).text, 0700);

    FILE *file = fopen(path, "we");

    if (!file || fprintf(file, "%s\n", line) < 0 || fclose(file) != 0)
        abort();
}

static void put_under(const char *folder, const char *name, const char *line)
{
    put(phrase("%s/%s", folder, name).text, line);
}

static void put_port(unsigned n)
{
    struct phrase net = phrase("sys/class/net/eth%u", n);
    struct phrase port = phrase("sys/class/infiniband/mlx5_%u/ports/1", n);

    put_under(net.text, "operstate", "up");
    put_under(net.text, "mtu", "4200");
    put_under(net.text, "speed", "100000");
    put_under(net.text, "device/numa_node", "1");
    put_under(net.text, "device/uevent",
              phrase("DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:b%u:00.0", n).text);
    put_under(net.text, phrase("device/msi_irqs/10%u", n).text, "msix");
    put(phrase("proc/irq/10%u/effective_affinity_list", n).text, "9");
    put_under(net.text, "ecn/roce_np/enable/3", "1");
    put_under(net.text, "ecn/roce_rp/enable/3", "1");
    put_under(port.text, "state", "4: ACTIVE");
    put_under(port.text, "phys_state", "5: LinkUp");
    put_under(port.text, "rate", "100 Gb/sec (4X EDR)");
    put_under(port.text, "link_layer", "Ethernet");
    put_under(port.text, "hw_counters/np_cnp_sent", "0");
    for (unsigned i = 0; i < 2; i++) {
        put_under(port.text, phrase("gids/%u", i).text,
                  phrase("0000:0000:0000:0000:0000:ffff:c000:02%02x", 5 + 4 * n).text);
        put_under(port.text, phrase("gid_attrs/types/%u", i).text, i ? "RoCE v2" : "IB/RoCE v1");
        put_under(port.text, phrase("gid_attrs/ndevs/%u", i).text, phrase("eth%u", n).text);
    }
}

int fake_machine_set_up(void **state)
{
    static const struct probe_facts healthy = {
        .connected = true,
        .info = {.namespace_known = true, .ana = ANA_OPTIMIZED, .id.uuid = {1}, .size = GIB},
        .small = {.size = 4 * KIB, .count = PROBE_SMALL_READS, .median = 90 * USEC},
        .large = {.size = 128 * KIB, .count = 1, .median = 200 * USEC},
    };
    const char *base = getenv("TMPDIR");

    (void)state;
    root = phrase("%s/nvpath-doctor-XXXXXX", base ? base : "/tmp");
    if (!mkdtemp(root.text) || chdir(root.text) < 0)
        return -1;
    machine = (struct fake_machine){.driver = "mlx5_core",
                                    .coalesce.rx_coalesce_usecs = 8,
                                    .pfc = 1 << 3,
                                    .dscp_26_priority = 3,
                                    .rdma_mtu = 4096,
                                    .echo.largest = 4200,
                                    .probes = {healthy, healthy}};
    put_port(0);
    put_port(1);
    put("sys/block/sda/size", "1");
    put("sys/devices/system/node/has_cpu", "0-1");
    put("sys/devices/system/node/node1/cpulist", "8-15");
    put("proc/1/comm", "systemd");
    put("proc/sys/kernel/osrelease", "6.12.114+deb13-amd64");
    put("proc/self/limits", "Max locked memory         65536     unlimited     bytes     ");
    put("proc/self/status", "Name:\tnvpathctl\nCapEff:\t0000000000000000");
    put("nvme/hostnqn", "nqn.2014-08.org.nvmexpress:uuid:0a1b2c3d-0000-4000-8000-123456789abc");
    return 0;
}

int fake_machine_tear_down(void **state)
{
    (void)state;
    return chdir("/") || remove_tree(root.text);
}

static int statistics(const char *netdev, nic_statistic_fn *each, void *context)
{
    (void)netdev;
    if (machine.ethtool_refuses)
        return -EOPNOTSUPP;
    each(context, "rx_prio3_pause", machine.pauses);
    return 0;
}

static unsigned port_to(const struct endpoint *endpoint)
{
    return strcmp(endpoint->traddr, "192.0.2.10") == 0;
}

static int route(const struct endpoint *endpoint, union address *ret_local,
                 char ret_netdev[IF_NAMESIZE], struct cause *cause)
{
    const char *scope;

    if (strcmp(endpoint->traddr, "192.0.2.99") == 0)
        return cause_set(cause, -ENETUNREACH, "no route; add one");
    address_parse(port_to(endpoint) ? "192.0.2.9" : "192.0.2.5", ret_local, &scope);
    text_copy(ret_netdev, IF_NAMESIZE, port_to(endpoint) ? "eth1" : "eth0");
    return 0;
}

static int check_io_uring(struct cause *cause)
{
    return (*cause = machine.io_uring).error;
}

static int check_ublk(struct cause *cause)
{
    return (*cause = machine.ublk).error;
}

static int ublk_features(uint64_t *ret_features)
{
    *ret_features = machine.ublk_features;
    return 0;
}

static int ethtool(const char *netdev, void *request)
{
    struct ethtool_drvinfo *info = request;
    struct ethtool_value *value = request;

    (void)netdev;
    if (machine.ethtool_refuses)
        return -EOPNOTSUPP;
    if (value->cmd == ETHTOOL_GDRVINFO) {
        *info = (struct ethtool_drvinfo){.version = "24.10", .fw_version = "22.43.1014"};
        text_copy(info->driver, sizeof(info->driver), machine.driver);
    } else if (value->cmd == ETHTOOL_GCOALESCE) {
        memcpy(request, &machine.coalesce, sizeof(machine.coalesce));
    } else if (value->cmd == ETHTOOL_GFLAGS) {
        value->data = ETH_FLAG_RXHASH | (machine.lro ? ETH_FLAG_LRO : 0);
    } else if (value->cmd != ETHTOOL_GPAUSEPARAM) {
        value->data = 1;
    }
    return 0;
}

static void put_dcb_settings(struct nlmsghdr *message)
{
    const struct dcb_app entries[] = {
        {IEEE_8021QAZ_APP_SEL_DGRAM, 5, 26},
        {IEEE_8021QAZ_APP_SEL_DSCP, 1, 4000},
        {IEEE_8021QAZ_APP_SEL_DSCP, (uint8_t)machine.dscp_26_priority, 26},
    };
    struct nlattr *ieee = mnl_attr_nest_start(message, DCB_ATTR_IEEE);
    struct nlattr *table;

    mnl_attr_put(message, DCB_ATTR_IEEE_ETS, sizeof(struct ieee_ets), &(struct ieee_ets){0});
    mnl_attr_put(message, DCB_ATTR_IEEE_PFC, sizeof(struct ieee_pfc),
                 &(struct ieee_pfc){.pfc_cap = 8, .pfc_en = machine.pfc});
    table = mnl_attr_nest_start(message, DCB_ATTR_IEEE_APP_TABLE);
    for (size_t i = 0; i < ARRAY_SIZE(entries) - (machine.dscp_26_priority < 0); i++)
        mnl_attr_put(message, DCB_ATTR_IEEE_APP, sizeof(entries[i]), &entries[i]);
    mnl_attr_nest_end(message, table);
    if (machine.trusted) {
        table = mnl_attr_nest_start(message, ATTR_TRUST_TABLE);
        mnl_attr_put_u8(message, DCB_ATTR_IEEE_APP, machine.trusted);
        mnl_attr_nest_end(message, table);
    }
    mnl_attr_nest_end(message, ieee);
}

static ssize_t netlink(const void *request, size_t request_size, void *reply, size_t reply_size)
{
    const struct nlmsghdr *question = request;
    const struct dcbmsg *header = mnl_nlmsg_get_payload(question);
    struct nlmsghdr *message = mnl_nlmsg_put_header(memset(reply, 0, reply_size));

    if (request_size != question->nlmsg_len || question->nlmsg_type != RTM_GETDCB ||
        header->cmd != DCB_CMD_IEEE_GET)
        abort();
    if (machine.dcb_error) {
        struct nlmsgerr *error = mnl_nlmsg_put_extra_header(message, sizeof(*error));

        message->nlmsg_type = NLMSG_ERROR;
        error->error = machine.dcb_error;
    } else {
        message->nlmsg_type = RTM_GETDCB;
        mnl_nlmsg_put_extra_header(message, sizeof(*header));
        mnl_attr_put_strz(message, DCB_ATTR_IFNAME, "eth0");
        put_dcb_settings(message);
    }
    message->nlmsg_len += machine.dcb_excess;
    return (ssize_t)(message->nlmsg_len - machine.dcb_excess - machine.dcb_cut);
}

static int rdma_mtu(const char *device, unsigned port, unsigned *ret_active, unsigned *ret_most)
{
    (void)device, (void)port;
    *ret_active = machine.rdma_mtu;
    *ret_most = 4096;
    return 0;
}

static void echo(const union address *local, const char *traddr, unsigned mtu,
                 struct echo_facts *ret_facts)
{
    (void)local, (void)traddr, (void)mtu;
    *ret_facts = machine.echo;
}

static void probe(const struct probe_target *target, struct probe_facts *ret_facts)
{
    memcpy(machine.probed_as, target->host->nqn, NQN_SIZE);
    *ret_facts = machine.probes[port_to(&target->endpoint)];
}

static uint64_t now(void)
{
    return clock_now;
}

static void pass_time(uint64_t time)
{
    clock_now += time;
    machine.pauses += machine.pauses_per_second * time / SEC;
}

static const struct nic_source fake_nic = {
    .sysfs = "sys", .statistics = statistics, .route = route};

const struct doctor_source fake_source = {
    .nic = &fake_nic,
    .procfs = "proc",
    .nvme_dir = "nvme",
    .check_io_uring = check_io_uring,
    .check_ublk = check_ublk,
    .ublk_features = ublk_features,
    .ethtool = ethtool,
    .netlink = netlink,
    .rdma_mtu = rdma_mtu,
    .echo = echo,
    .probe = probe,
    .now = now,
    .sleep = pass_time,
};
