#include "agent/base/phrase.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "policy/units.h"

struct phrase phrase(const char *format, ...)
{
    struct phrase result;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

struct phrase size_phrase(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    uint64_t size = 1;

    for (; bytes / size >= KIB; size *= KIB)
        unit++;
    return phrase("%.*f %s", bytes % size == 0 || bytes / size >= 100 ? 0 : 1,
                  (double)bytes / (double)size, units[unit]);
}

struct phrase latency_phrase(double microseconds)
{
    if (microseconds < 1e3)
        return phrase("%.0f us", microseconds);
    if (microseconds < 1e6)
        return phrase("%.*f ms", microseconds < 1e4 ? 2 : microseconds < 1e5, microseconds / 1e3);
    return phrase("%.2f s", microseconds / 1e6);
}

struct phrase span_phrase(uint64_t seconds)
{
    static const struct {
        uint64_t seconds;
        const char *name;
    } units[] = {{86400, "d"}, {3600, "h"}, {60, "min"}, {1, "s"}};

    for (size_t i = 0; i + 1 < ARRAY_SIZE(units); i++) {
        uint64_t whole = seconds / units[i].seconds;
        uint64_t rest = seconds % units[i].seconds / units[i + 1].seconds;

        if (whole > 0 && rest > 0)
            return phrase("%" PRIu64 "%s %" PRIu64 "%s", whole, units[i].name, rest,
                          units[i + 1].name);
        if (whole > 0)
            return phrase("%" PRIu64 "%s", whole, units[i].name);
    }
    return phrase("%" PRIu64 "s", seconds);
}

struct phrase time_phrase(uint64_t time)
{
    static const struct {
        uint64_t from;
        uint64_t length;
        const char *name;
    } units[] = {{2 * HOUR, HOUR, "h"},
                 {2 * MINUTE, MINUTE, "min"},
                 {SEC, SEC, "s"},
                 {MSEC, MSEC, "ms"},
                 {0, USEC, "us"}};
    size_t unit = 0;
    double value;

    while (time < units[unit].from)
        unit++;
    value = (double)time / (double)units[unit].length;
    return phrase(value < 100 ? "%.3g%s" : "%.0f%s", value, units[unit].name);
}

struct phrase date_phrase(uint64_t time)
{
    time_t seconds = (time_t)time;
    struct phrase result;
    struct tm date;

    if (!localtime_r(&seconds, &date) ||
        strftime(result.text, sizeof(result.text), "%F %T %Z", &date) == 0)
        return phrase("an unknown time");
    return result;
}

unsigned percent_of(uint64_t part, uint64_t whole)
{
    return part >= whole ? 100 : (unsigned)((unsigned __int128)part * 100 / whole);
}
