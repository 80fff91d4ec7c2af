/* Discovery logs, read and merged across referrals. The transport is in memory and resolves
 * nothing. */
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "fabric/nvme/discovery_log.h"
#include "tests/fuzz/tamper.h"

#define ENTRIES_MAX 40
#define NOTICES_MAX 4

static const struct endpoint first_controllers[] = {
    {TRANSPORT_TCP, "192.0.2.6", "8009", .tos = -1, .header_digest = true},
    {TRANSPORT_RDMA, "192.0.2.6", "4420", .host_traddr = "192.0.2.5", .tos = 8},
    {TRANSPORT_TCP, "fe80::6%eth0", "8009", .tos = -1},
    {TRANSPORT_TCP, "2001:db8::6", "8009", .host_iface = "eth1", .tos = -1},
};

static struct {
    struct nvmf_disc_log_entry record;
    uint8_t hidden_from; /* a bit for each port number modulo 8, so that controllers differ */
} entries[ENTRIES_MAX];
static size_t entry_count;
static uint64_t generation;
static struct discovery *discovery; /* NULL once stopped */
static unsigned listings;

static void read_log(const struct endpoint *endpoint, uint64_t offset, uint8_t *data,
                     uint32_t length)
{
    static uint8_t log[(1 + ENTRIES_MAX) * DISCOVERY_RECORD_SIZE];
    unsigned port_bit = 1U << strtoul(endpoint->trsvcid, NULL, 10) % 8;
    struct nvmf_discovery_log header = {.genctr = htole64(generation)};
    size_t size = sizeof(header);

    for (size_t i = 0; i < entry_count; i++) {
        if (entries[i].hidden_from & port_bit)
            continue;
        memcpy(log + size, &entries[i].record, DISCOVERY_RECORD_SIZE);
        size += DISCOVERY_RECORD_SIZE;
    }
    header.numrec = htole64(size / DISCOVERY_RECORD_SIZE - 1);
    memcpy(log, &header, sizeof(header));
    memset(data, 0, length);
    if (offset < size)
        memcpy(data, log + offset, min_u64(length, size - offset));
}

/* It goes into names, files and a connect(), so it must be what a configuration could hold. */
static void require_normal(const struct endpoint *endpoint)
{
    struct endpoint again = *endpoint;
    char name[ENDPOINT_NAME_SIZE];
    struct cause cause;

    endpoint_name(endpoint, name);
    REQUIRE_OF(endpoint_normalize(&again, &cause) == 0, cause.text);
    REQUIRE_OF(endpoint_same_path(&again, endpoint) && text_is_printable(name), name);
    REQUIRE(endpoint->transport == TRANSPORT_TCP || !endpoint->header_digest);
    /* A target cannot make this host look a name up. */
    REQUIRE_OF(strchr(endpoint->traddr, ':') ||
                   !endpoint->traddr[strspn(endpoint->traddr, "0123456789.")],
               name);
}

static void on_listed(void *context, const struct discovery_entry *listed, size_t count,
                      bool complete)
{
    (void)context, (void)complete;
    listings++;
    for (size_t i = 0; i < count; i++) {
        require_normal(&listed[i].endpoint);
        REQUIRE(listed[i].subsystem[0] && strnlen(listed[i].subsystem, NQN_SIZE) <= NQN_MAX);
        for (size_t j = 0; j < i; j++)
            REQUIRE(!endpoint_same_path(&listed[i].endpoint, &listed[j].endpoint) ||
                    strcmp(listed[i].subsystem, listed[j].subsystem) != 0);
    }
}

static void on_failed(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                      const struct cause *cause)
{
    (void)context;
    require_normal(endpoint);
    REQUIRE(kind != FAILURE_NONE && refused(-1, cause));
}

static void on_stopped(void *context)
{
    (void)context;
    discovery = NULL;
}

static void take_entry(struct input *input, size_t index)
{
    struct nvmf_disc_log_entry *record = &entries[index].record;

    memset(record, 0, sizeof(*record));
    entries[index].hidden_from = take_u8(input);
    take_bytes(input, record, offsetof(struct nvmf_disc_log_entry, rsvd12));
    take_line(input, record->trsvcid, sizeof(record->trsvcid));
    take_line(input, record->traddr, sizeof(record->traddr));
    take_line(input, record->subnqn, sizeof(record->subnqn));
}

void fuzz(struct input *input)
{
    static const struct discovery_events events = {on_listed, on_failed, on_stopped};
    unsigned options = take_u8(input);
    struct discovery_params params = {
        .fabric.loops = &scripted_loops,
        .fabric.transports = {options & 4 ? NULL : &scripted_transport, &scripted_transport},
        .endpoint = first_controllers[options % ARRAY_SIZE(first_controllers)],
        .fabric.host.nqn = "nqn.2025-09.example:host",
        .connect_timeout = 3 * SEC,
        .persistent = options & 8,
        .events = &events,
    };

    entry_count = take_u8(input) % (ENTRIES_MAX + 1);
    for (size_t i = 0; i < entry_count; i++)
        take_entry(input, i);
    generation = listings = 0;
    tamper_begin(input);
    target.read_discovery_log = read_log;
    REQUIRE(discovery_start(&params, &discovery) == 0);
    scripted_run(SEC);
    for (unsigned i = 0; i < NOTICES_MAX && input->left && entry_count && params.persistent; i++) {
        take_entry(input, take_u8(input) % entry_count);
        generation++;
        scripted_notice(NVME_AER_NOTICE_DISC_CHANGED);
        scripted_run(4 * SEC);
    }
    if (params.persistent) {
        discovery_stop(discovery);
    } else {
        scripted_run(HOUR);
        REQUIRE(listings == 1);
    }
    tamper_end();
    REQUIRE(!discovery);
}

static void seed_entry(uint8_t transport, uint8_t family, uint8_t kind, const char *lines)
{
    SEED_BYTES(0, transport, family, kind, 0, 1, 0, 0xff, 0xff, 32, 0, 0, 0);
    seed_text(lines);
}

void write_seeds(void)
{
    for (uint8_t options = 0; options < 16; options += 3) {
        SEED_BYTES(options, 5);
        seed_entry(NVMF_TRTYPE_TCP, NVMF_ADDR_FAMILY_IP4, NVME_NQN_NVME,
                   "4420  \n192.0.2.10  \nnqn.a\n");
        seed_entry(NVMF_TRTYPE_RDMA, NVMF_ADDR_FAMILY_IP6, NVME_NQN_NVME,
                   "4420\nfe80::2%ib0\nnqn.b\n");
        seed_entry(NVMF_TRTYPE_TCP, NVMF_ADDR_FAMILY_IP4, NVME_NQN_NVME, "4421\n0.0.0.0\nnqn.a\n");
        seed_entry(NVMF_TRTYPE_TCP, NVMF_ADDR_FAMILY_IP6, NVME_NQN_DISC, "\n2001:db8::7\n\n");
        seed_entry(NVMF_TRTYPE_TCP, NVMF_ADDR_FAMILY_IP4, NVME_NQN_CURR, "8010\n192.0.2.6\n\n");
        seed_bytes((const uint8_t[48]){0}, 48);
        seed_end();
    }
    SEED_BYTES(0, ENTRIES_MAX); /* more referrals than are followed */
    for (unsigned i = 0; i < ENTRIES_MAX; i++) {
        char lines[32];

        snprintf(lines, sizeof(lines), "8009\n192.0.2.%u\n\n", i);
        seed_entry(NVMF_TRTYPE_TCP, NVMF_ADDR_FAMILY_IP4, NVME_NQN_DISC, lines);
    }
    seed_end();
}
