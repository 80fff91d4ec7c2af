/* Follows RoCE traffic from its DSCP to a priority, and asks whether that has PFC and ECN. */
#include <errno.h>
#include <inttypes.h>
#include <linux/ethtool.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/files.h"

#define NO_DCB "check it with the adapter's own tools, and on the switch"
#define SEE_PRIORITY "see the dscp-trust and dscp-priority checks"

enum trust {
    TRUST_UNKNOWN,
    TRUST_PCP,
    TRUST_DSCP,
};

static struct phrase list_bits(uint64_t bits)
{
    struct phrase list = {""};

    for (unsigned i = 0; i < 64; i++) {
        if (bits >> i & 1)
            text_append(list.text, sizeof(list.text), "%s%u", list.text[0] ? ", " : "", i);
    }
    return list;
}

static struct phrase priority_phrase(unsigned bits)
{
    return phrase("%s %s", bits & (bits - 1) ? "priorities" : "priority", list_bits(bits).text);
}

static unsigned lowest_bit(uint64_t bits, unsigned otherwise)
{
    return bits ? (unsigned)__builtin_ctzll(bits) : otherwise;
}

/* For remedies: 26 and 3 are the usual choices where the host shows none. */
static struct phrase map_command(const struct adapter_facts *facts, uint64_t dscps)
{
    return phrase("`dcb app replace dev %s dscp-prio %u:%u`", facts->link, lowest_bit(dscps, 26),
                  lowest_bit(facts->dcb.pfc, 3));
}

static struct phrase pfc_command(const struct adapter_facts *facts, unsigned priorities)
{
    return phrase("`dcb pfc set dev %s prio-pfc all:off %u:on`", facts->link,
                  lowest_bit(priorities, 3));
}

static void find_no_dcb(const struct examination *exam, const struct adapter_facts *facts,
                        const char *check)
{
    if (facts->dcb.error == -EOPNOTSUPP || facts->dcb.error == 0)
        find(exam, check, RESULT_UNKNOWN, NO_DCB, "the driver does not report it over DCB");
    else
        find(exam, check, RESULT_UNKNOWN, NO_DCB, "DCB cannot be asked: %s",
             strerror(-facts->dcb.error));
}

/* mlx5 has no trust table: it trusts DSCP exactly while it has DSCP entries. */
static enum trust trust_of(const struct adapter_facts *facts)
{
    const struct dcb_facts *dcb = &facts->dcb;

    if (dcb->has_trust_table)
        return dcb->trust_table_has_dscp ? TRUST_DSCP : TRUST_PCP;
    if (dcb->error == 0 && strcmp(facts->driver, "mlx5_core") == 0)
        return dcb->dscp_entries > 0 ? TRUST_DSCP : TRUST_PCP;
    return TRUST_UNKNOWN;
}

/* 0 if any path's is unknown. Only NVIDIA's own mlx5 driver has the tc folder. */
static uint64_t dscps_in_use(const char *sysfs, const struct adapter_facts *facts)
{
    struct phrase forcing =
        phrase("%s/class/infiniband/%s/tc/%u/traffic_class", sysfs, facts->device, facts->port);
    long tos = read_number("%s/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", sysfs,
                           facts->device, facts->port);
    char forced[16];

    if (read_field(forced, sizeof(forced), "Global tclass=", forcing.text) && forced[0] != '-')
        return UINT64_C(1) << (strtoul(forced, NULL, 10) >> 2 & 63);
    if (!facts->uses_default_dscp)
        return facts->dscps;
    return tos == ABSENT ? 0 : facts->dscps | UINT64_C(1) << (tos >> 2 & 63);
}

static void check_trust(const struct examination *exam, const struct adapter_facts *facts,
                        uint64_t dscps)
{
    /* Without a tag, every packet then has priority 0. */
    bool misses_pfc = facts->untagged_roce && facts->dcb.pfc && !(facts->dcb.pfc & 1);

    if (trust_of(facts) == TRUST_DSCP)
        find(exam, "dscp-trust", RESULT_PASS, NULL, "the port trusts DSCP");
    else if (trust_of(facts) == TRUST_PCP)
        find(exam, "dscp-trust", misses_pfc ? RESULT_FAIL : RESULT_WARN,
             phrase("run %s, and trust DSCP on the switch too",
                    facts->dcb.has_trust_table
                        ? phrase("`dcb apptrust set dev %s order dscp`", facts->link).text
                        : map_command(facts, dscps).text)
                 .text,
             "the port trusts only VLAN priorities%s",
             misses_pfc ? ", and the path has no VLAN, so RoCE misses the lossless priority" : "");
    else
        find_no_dcb(exam, facts, "dscp-trust");
}

/* Returns the priorities that RoCE takes, a bit each, or 0 if that is unknown. */
static unsigned check_priority(const struct examination *exam, const struct adapter_facts *facts,
                               uint64_t dscps)
{
    uint64_t unmapped = 0;
    unsigned priorities = 0;

    for (unsigned i = 0; i < DSCP_VALUES; i++) {
        if (!(dscps >> i & 1))
            continue;
        priorities |= facts->dcb.dscp_priorities[i];
        unmapped |= (uint64_t)!facts->dcb.dscp_priorities[i] << i;
    }
    if (facts->dcb.error < 0) {
        find_no_dcb(exam, facts, "dscp-priority");
    } else if (trust_of(facts) == TRUST_PCP) {
        find(exam, "dscp-priority", RESULT_UNKNOWN, "see the dscp-trust check",
             "DSCP does not choose the priority");
    } else if (!dscps) {
        find(exam, "dscp-priority", RESULT_UNKNOWN, "set dscp= on each path",
             "a path sets no DSCP, and the port's default cannot be read");
    } else if (unmapped) {
        find(exam, "dscp-priority", RESULT_WARN,
             phrase("run %s", map_command(facts, unmapped).text).text,
             "DSCP %s has no entry, so the adapter's default decides", list_bits(unmapped).text);
    } else if (facts->dscps & ~dscps) {
        find(exam, "dscp-priority", RESULT_WARN,
             "make dscp= agree with the device's tc/PORT/traffic_class, or clear that",
             "the device forces DSCP %s (%s) in place of %s", list_bits(dscps).text,
             priority_phrase(priorities).text, list_bits(facts->dscps & ~dscps).text);
        return priorities;
    } else {
        find(exam, "dscp-priority", priorities & (priorities - 1) ? RESULT_WARN : RESULT_PASS,
             "give all RoCE paths on this port one DSCP, with one entry", "DSCP %s maps to %s",
             list_bits(dscps).text, priority_phrase(priorities).text);
        return priorities;
    }
    return 0;
}

static bool has_global_pause(const struct doctor_source *source, const char *link)
{
    struct ethtool_pauseparam pause = {.cmd = ETHTOOL_GPAUSEPARAM};

    return source->ethtool(link, &pause) >= 0 && (pause.rx_pause || pause.tx_pause);
}

static void check_pfc(const struct examination *exam, const struct adapter_facts *facts,
                      unsigned roce)
{
    unsigned pfc = facts->dcb.pfc;
    struct phrase only_roce = phrase("run %s with the RoCE priority, and match it on the switch",
                                     pfc_command(facts, roce).text);

    if (!facts->dcb.has_pfc)
        find_no_dcb(exam, facts, "pfc");
    else if (!pfc)
        find(exam, "pfc", RESULT_WARN,
             phrase("unless the network is meant to be lossy, %s", only_roce.text).text, "off%s",
             has_global_pause(exam->source, facts->link)
                 ? ", and global pause stops all traffic at once"
                 : "");
    else if (roce & ~pfc)
        find(exam, "pfc", RESULT_FAIL,
             phrase("set dscp= to a value that maps to a lossless priority, or %s", only_roce.text)
                 .text,
             "on for %s, but RoCE has %s", priority_phrase(pfc).text, priority_phrase(roce).text);
    else if (roce ? pfc != roce : (pfc & (pfc - 1)) != 0)
        find(exam, "pfc", RESULT_WARN, only_roce.text,
             "on for %s, so other traffic can cause and suffer pauses", priority_phrase(pfc).text);
    else if (!roce)
        find(exam, "pfc", RESULT_UNKNOWN, SEE_PRIORITY, "on for %s, which may not be RoCE's",
             priority_phrase(pfc).text);
    else
        find(exam, "pfc", RESULT_PASS, NULL, "on for %s only, which is RoCE's",
             priority_phrase(pfc).text);
}

/* Without the switches, only a CNP that was sent or acted on proves anything. */
static void check_ecn_by_counters(const struct examination *exam, const struct adapter_facts *facts)
{
    const struct nic_counter *ignored = adapter_leader(&facts->totals, NIC_CNPS_IGNORED);
    const struct nic_counter *cnps = adapter_leader(&facts->totals, NIC_CNPS);
    const char *remedy = "see that the adapter's firmware has congestion control on for the RoCE "
                         "priority (with mlxconfig: ROCE_CC_PRIO_MASK)";

    if (ignored && ignored->value > 0)
        find(exam, "ecn", RESULT_WARN, remedy, "the adapter has ignored %" PRIu64 " CNPs",
             ignored->value);
    else if (cnps && cnps->value > 0)
        find(exam, "ecn", RESULT_PASS, NULL, "at work: %s is %" PRIu64, cnps->name, cnps->value);
    else
        find(exam, "ecn", RESULT_UNKNOWN, cnps ? remedy : NO_DCB,
             "the driver does not show the setting, and has counted no CNP");
}

/* Only NVIDIA's own mlx5 driver has the ecn folder. */
static void check_ecn(const struct examination *exam, const struct adapter_facts *facts,
                      unsigned roce)
{
    unsigned wanted = roce ? roce : (1U << PRIORITIES) - 1;
    unsigned off = 0;
    unsigned on = 0;

    for (unsigned i = 0; i < PRIORITIES; i++) {
        long notifies =
            read_number("%s/class/net/%s/ecn/roce_np/enable/%u", exam->sysfs, facts->link, i);
        long reacts =
            read_number("%s/class/net/%s/ecn/roce_rp/enable/%u", exam->sysfs, facts->link, i);

        off |= (unsigned)(notifies == 0 || reacts == 0) << i;
        on |= (unsigned)(notifies > 0 && reacts > 0) << i;
    }
    if ((on & wanted) == wanted)
        find(exam, "ecn", RESULT_PASS, NULL, "on for %s", priority_phrase(wanted).text);
    else if (roce ? (off & roce) != 0 : off == wanted)
        find(exam, "ecn", RESULT_FAIL,
             phrase("write 1 to roce_np/enable/%1$u and roce_rp/enable/%1$u in "
                    "/sys/class/net/%2$s/ecn",
                    lowest_bit(off & roce, 3), facts->link)
                 .text,
             "off for %s", priority_phrase(off & wanted).text);
    else if (!roce && off)
        find(exam, "ecn", RESULT_UNKNOWN, SEE_PRIORITY, "off for %s, which may be RoCE's",
             priority_phrase(off).text);
    else
        check_ecn_by_counters(exam, facts);
}

void check_lossless(const struct examination *exam, struct adapter_facts *facts)
{
    uint64_t dscps = dscps_in_use(exam->sysfs, facts);

    dcb_gather(exam->source, facts->link, &facts->dcb);
    check_trust(exam, facts, dscps);

    unsigned roce = check_priority(exam, facts, dscps);

    check_pfc(exam, facts, roce);
    check_ecn(exam, facts, roce);
}
