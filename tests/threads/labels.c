#include "tests/threads/labels.h"

#include <string.h>

#include "fabric/label/format.h"
#include "tests/threads/target.h"

static void write_pair(char *bytes, unsigned pair, const struct label_record *record)
{
    for (unsigned half = 0; half < 2; half++)
        label_encode(record, NULL, bytes + label_slot(pair, half));
}

static void compose(char *bytes, enum rig_label kind)
{
    struct label_record record = {
        .kind = LABEL_KIND_CLAIM,
        .place = label_place_in(RIG_NAMESPACE_SIZE),
        .epoch = kind == RIG_LABEL_FOREIGN,
        .sequence = 1,
        .nonce = 1,
        .id = {1},
        .namespace.nguid = {1},
        .data_size = RIG_SIZE,
        .owner = {.token = {2}, .machine = {2}, .hostid = {2}, .name = "elsewhere"},
        .lease = 10 * MSEC,
        .hold = 10 * MSEC,
    };

    label_encode(&record, NULL, bytes + LABEL_CLAIM);
    label_encode(&record, NULL, bytes + LABEL_CONFIRMATION);
    record.kind = kind == RIG_LABEL_FOREIGN ? LABEL_KIND_OWNED : LABEL_KIND_RELEASED;
    write_pair(bytes, kind == RIG_LABEL_FOREIGN ? 1 : LABEL_RELEASE_PAIR, &record);
    if (kind == RIG_LABEL_DAMAGED)
        memset(bytes + label_slot(1, 0), 1, 2 * LABEL_SLOT_SIZE);
}

void rig_write_label(enum rig_label kind)
{
    static char bytes[RIG_LABEL_SIZE];

    memset(bytes, 0, sizeof(bytes));
    if (kind != RIG_LABEL_NONE)
        compose(bytes, kind);
    target_set_label(bytes);
}
