/*
 * Zeroing a label's place. The mark of a removal goes last and by itself, since a claim or a record
 * that outlived it would look like a damaged label.
 */
#include "fabric/label/internal.h"

static void zero_then(struct label *label, uint64_t at, uint64_t length, label_step_fn *next)
{
    procedure_write(label, (struct extent){label->erasure.offset + at, length}, NULL,
                    loop_now(label->loop) + IO_TIMEOUT);
    procedure_then(label, next);
}

static void erase_mark(struct label *label)
{
    zero_then(label, LABEL_CONFIRMATION, LABEL_PAGE, label->erasure.next);
}

static void erase_claim(struct label *label)
{
    zero_then(label, LABEL_CLAIM, LABEL_PAGE, erase_mark);
}

void label_erase(struct label *label, struct extent place, label_step_fn *next)
{
    label->erasure = (struct erasure){place.offset, next};
    zero_then(label, LABEL_HEAD_SIZE, place.length - LABEL_HEAD_SIZE, erase_claim);
}
