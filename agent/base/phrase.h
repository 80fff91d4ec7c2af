/* Text by value, for use within one expression. */
#pragma once

#include <stdint.h>

struct phrase {
    char text[1024];
};

struct phrase phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Rounded, for reading: "1.5 GiB", "1.20 ms", "2h 5min". */
struct phrase size_phrase(uint64_t bytes);
struct phrase latency_phrase(double microseconds);
struct phrase span_phrase(uint64_t seconds);
/* Nanoseconds, in one unit as the configuration writes it: "199us", "2.5min". */
struct phrase time_phrase(uint64_t time);
/* Seconds since 1970, in local time. */
struct phrase date_phrase(uint64_t time);
/* Rounded down, so that 100 means done. */
unsigned percent_of(uint64_t part, uint64_t whole);
