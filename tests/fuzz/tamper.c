#include "tests/fuzz/tamper.h"

static struct input *script;

void __real_queue_complete(struct queue *queue, struct command *command, const struct cqe *cqe,
                           enum command_outcome outcome);

void __wrap_queue_complete(struct queue *queue, struct command *command, const struct cqe *cqe,
                           enum command_outcome outcome)
{
    unsigned tampering = script ? take_u8(script) : 0;
    struct cqe answer = *cqe;

    if (tampering & TAMPER_STATUS)
        answer.status = htole16((uint16_t)(take_u16(script) << 1));
    if (tampering & TAMPER_RESULT)
        answer.result = htole64(take_u64(script));
    if (tampering & TAMPER_DATA && command->direction == DATA_FROM_TARGET)
        take_patches(script, command->data, command->length);
    if (tampering & TAMPER_CORRUPT && command->direction == DATA_FROM_TARGET)
        outcome = COMMAND_CORRUPT;
    if (!(tampering & TAMPER_DROP))
        __real_queue_complete(queue, command, &answer, outcome);
}

void tamper_begin(struct input *input)
{
    scripted_reset();
    script = input;
}

void tamper_end(void)
{
    script = NULL;
    scripted_run(5 * SEC);
    REQUIRE(scripted_is_quiet());
}
