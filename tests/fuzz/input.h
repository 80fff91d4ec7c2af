/* Takes a fuzzer's input apart. Past its end there are zeroes, which targets read as "valid". */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct input {
    const uint8_t *next;
    size_t left;
};

void take_bytes(struct input *input, void *bytes, size_t size);
uint8_t take_u8(struct input *input);
uint16_t take_u16(struct input *input);
uint32_t take_u32(struct input *input);
uint64_t take_u64(struct input *input);
/* Up to the next `separator`, which is dropped, or to the end. */
struct input take_until(struct input *input, uint8_t separator);
/* A line, cut to `size` and not terminated. Returns its length. */
size_t take_line(struct input *input, char *line, size_t size);
/* All the rest, with no byte to spare, so that ASan sees any read past it. Free it. */
void *take_rest(struct input *input, size_t *ret_size);
/* All the rest and a NUL. Free it. */
char *take_text(struct input *input);

/*
 * Changes a few places of something valid, which finds the fields of a mostly reserved page far
 * sooner than random bytes do. The input has a count, and for each an offset (2), a length and
 * bytes.
 */
void take_patches(struct input *input, void *data, size_t size);
