#include "fabric/label/report.h"

#include <endian.h>
#include <nvme/types.h>
#include <string.h>

#define HOLDS_RESERVATION 1

void reservation_parse(const void *bytes, size_t size, const uint8_t hostid[16],
                       struct reservation_report *ret_report)
{
    struct reservation_report report = {0};
    struct nvme_registered_ctrl_ext entry;
    struct nvme_resv_status status;
    size_t count;

    memcpy(&status, bytes, sizeof(status));
    report.generation = le32toh(status.gen);
    report.type = status.rtype;
    count = status.regctl[0] | (size_t)status.regctl[1] << 8;
    report.registrants = (unsigned)count;
    for (size_t at = sizeof(status); count > 0 && at + sizeof(entry) <= size;
         at += sizeof(entry), count--) {
        bool holds;

        memcpy(&entry, (const char *)bytes + at, sizeof(entry));
        holds = report.type && (entry.rcsts & HOLDS_RESERVATION);
        if (memcmp(entry.hostid, hostid, sizeof(entry.hostid)) == 0) {
            report.registered = true;
            report.holds |= holds;
            report.own_key = le64toh(entry.rkey);
        }
        if (holds) {
            /* Where every registrant holds it, no one key would do. */
            report.holder_key = report.type < NVME_RESERVATION_RTYPE_WEAR ? le64toh(entry.rkey) : 0;
            memcpy(report.holder, entry.hostid, sizeof(report.holder));
        }
    }
    *ret_report = report;
}
