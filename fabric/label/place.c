#include "fabric/label/place.h"

#define STEP_LEAST MIB
#define STEP_MOST (32 * MIB)
#define STEPS_TO_A_DOUBLING 32

static uint64_t step_at(uint64_t offset)
{
    uint64_t step = STEP_LEAST;

    while (step < STEP_MOST && 2 * step * STEPS_TO_A_DOUBLING <= offset)
        step *= 2;
    return step;
}

static uint64_t round_down(uint64_t offset)
{
    return offset - offset % step_at(offset);
}

uint64_t label_place_before(uint64_t offset)
{
    return offset ? round_down(offset - 1) : 0;
}

struct extent label_place_in(uint64_t namespace_size)
{
    uint64_t offset;

    if (namespace_size < STEP_LEAST + LABEL_SIZE_LEAST)
        return (struct extent){0};
    offset = round_down(namespace_size - LABEL_SIZE_LEAST);
    return (struct extent){offset, min_u64((namespace_size - offset) / MIB * MIB, LABEL_SIZE_MOST)};
}

uint64_t label_needs_namespace(uint64_t data_size)
{
    uint64_t before = label_place_before(data_size);

    return before + step_at(before) + LABEL_SIZE_LEAST;
}
