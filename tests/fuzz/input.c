#include "tests/fuzz/input.h"

#include <endian.h>
#include <string.h>

#include "tests/fuzz/harness.h"

void take_bytes(struct input *input, void *bytes, size_t size)
{
    size_t taken = min_u64(size, input->left);

    memcpy(bytes, input->next, taken);
    memset((uint8_t *)bytes + taken, 0, size - taken);
    input->next += taken;
    input->left -= taken;
}

static uint64_t take_number(struct input *input, size_t size)
{
    uint64_t number = 0;

    take_bytes(input, &number, size);
    return le64toh(number);
}

uint8_t take_u8(struct input *input)
{
    return (uint8_t)take_number(input, sizeof(uint8_t));
}

uint16_t take_u16(struct input *input)
{
    return (uint16_t)take_number(input, sizeof(uint16_t));
}

uint32_t take_u32(struct input *input)
{
    return (uint32_t)take_number(input, sizeof(uint32_t));
}

uint64_t take_u64(struct input *input)
{
    return take_number(input, sizeof(uint64_t));
}

struct input take_until(struct input *input, uint8_t separator)
{
    const uint8_t *end = memchr(input->next, separator, input->left);
    struct input part = {input->next, end ? (size_t)(end - input->next) : input->left};
    size_t taken = part.left + (end != NULL);

    input->next += taken;
    input->left -= taken;
    return part;
}

size_t take_line(struct input *input, char *line, size_t size)
{
    struct input part = take_until(input, '\n');
    size_t length = min_u64(part.left, size);

    take_bytes(&part, line, length);
    return length;
}

void *take_rest(struct input *input, size_t *ret_size)
{
    void *rest = allocate(input->left);

    *ret_size = input->left;
    take_bytes(input, rest, input->left);
    return rest;
}

char *take_text(struct input *input)
{
    char *text = allocate(input->left + 1);

    take_bytes(input, text, input->left);
    return text;
}

void take_patches(struct input *input, void *data, size_t size)
{
    for (unsigned count = take_u8(input) % 16; count > 0 && size > 0; count--) {
        size_t offset = take_u16(input) % size;
        size_t length = take_u8(input) % 32;

        take_bytes(input, (uint8_t *)data + offset, min_u64(length, size - offset));
    }
}
