/* A Reservation Report, cut anywhere after its header. */
#include <stdlib.h>
#include <string.h>

#include "fabric/label/report.h"
#include "tests/fuzz/harness.h"

#define HEADER_SIZE 64
#define ENTRY_SIZE 64
#define HOSTID_AT 16

static const uint8_t hostid[16] = {1};
static const uint8_t nobody[16];

static bool is_listed(const uint8_t *bytes, size_t size, const uint8_t id[16])
{
    size_t count = bytes[5] | (size_t)bytes[6] << 8;

    for (size_t i = 0; i < count && HEADER_SIZE + (i + 1) * ENTRY_SIZE <= size; i++)
        if (memcmp(bytes + HEADER_SIZE + i * ENTRY_SIZE + HOSTID_AT, id, 16) == 0)
            return true;
    return false;
}

void fuzz(struct input *input)
{
    struct reservation_report report;
    uint8_t *bytes;
    size_t size;

    if (input->left < HEADER_SIZE)
        return;
    bytes = take_rest(input, &size);
    reservation_parse(bytes, size, hostid, &report);
    REQUIRE(report.type == bytes[4]);
    REQUIRE(report.registered == is_listed(bytes, size, hostid));
    REQUIRE(report.registered || (!report.holds && !report.own_key));
    if (memcmp(report.holder, nobody, sizeof(nobody)) != 0)
        REQUIRE(report.type && is_listed(bytes, size, report.holder));
    REQUIRE(report.type || (!report.holds && !report.holder_key));
    free(bytes);
}

void write_seeds(void)
{
    for (uint8_t type = 0; type <= 6; type++) {
        uint8_t bytes[HEADER_SIZE + 2 * ENTRY_SIZE] = {7, [4] = type, 2};

        for (uint8_t i = 0; i < 2; i++) {
            uint8_t *entry = bytes + HEADER_SIZE + (size_t)i * ENTRY_SIZE;

            entry[2] = type % 2 == i;
            entry[8] = entry[HOSTID_AT] = i + 1;
        }
        seed_bytes(bytes, sizeof(bytes));
        seed_end();
    }
}
