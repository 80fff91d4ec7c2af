#pragma once

#include <stddef.h>
#include <stdint.h>

/* The length of the UTF-8 character that starts a terminated string, or 0 if it is broken. */
size_t utf8_decode(const char *text, uint32_t *ret_code);
