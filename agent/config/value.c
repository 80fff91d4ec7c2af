#include "agent/config/value.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

#include "agent/base/text.h"

#define UNIT_SIZE 16

struct unit {
    uint64_t size;
    const char *names[8]; /* the first is the one printed */
};

/* Largest first. The micro sign comes as U+00B5, as Greek mu, and in Latin-1. */
static const struct unit time_units[] = {
    {DAY, {"d", "day", "days"}},
    {HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE, {"min", "m", "mins", "minute", "minutes"}},
    {SEC, {"s", "sec", "secs", "second", "seconds"}},
    {MSEC, {"ms", "msec", "millisecond", "milliseconds"}},
    {USEC, {"us", "usec", "\xc2\xb5s", "\xce\xbcs", "\xb5s", "microsecond", "microseconds"}},
    {1, {"ns", "nsec"}},
    {0},
};

static const struct unit size_units[] = {
    {GIB, {"GiB", "G"}}, {1000000000, {"GB"}}, {MIB, {"MiB", "M"}}, {1000000, {"MB"}},
    {KIB, {"KiB", "K"}}, {1000, {"kB"}},       {1, {"B"}},          {0},
};

/* A decimal number, kept exact. */
struct decimal {
    uint64_t digits;
    uint64_t divisor;
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static bool scan_decimal(const char **text, struct decimal *ret_number)
{
    struct decimal number = {.divisor = 1};
    const char *at = *text;
    bool point = false;
    unsigned count = 0;

    for (; isdigit((unsigned char)*at) || (*at == '.' && !point); at++) {
        if (*at == '.') {
            point = true;
            continue;
        }
        if (++count > 18)
            return false;
        number.digits = number.digits * 10 + (uint64_t)(*at - '0');
        number.divisor *= point ? 10 : 1;
    }
    *text = skip_blanks(at);
    *ret_number = number;
    return count > 0;
}

/* Reads a number and its unit. */
static bool scan_quantity(const char **text, const struct unit *units, uint64_t *ret_value)
{
    struct decimal number;
    char name[UNIT_SIZE] = "";

    if (!scan_decimal(text, &number))
        return false;

    size_t length = strcspn(*text, "0123456789./ \t");

    if (length >= sizeof(name))
        return false;
    memcpy(name, *text, length);
    *text = skip_blanks(*text + length);
    for (; units->size; units++) {
        if (!keyword_among(name, units->names))
            continue;

        unsigned __int128 value = (unsigned __int128)number.digits * units->size / number.divisor;

        *ret_value = (uint64_t)value;
        return value < NEVER;
    }
    return false;
}

static struct phrase quantity_text(uint64_t value, const struct unit *units)
{
    while (value % units->size != 0)
        units++;
    return phrase("%" PRIu64 "%s", value / units->size, units->names[0]);
}

static bool is_bare_number(const char *text)
{
    struct decimal number;

    return scan_decimal(&text, &number) && !*text;
}

static const char *comma_advice(const char *text)
{
    const char *comma = strchr(text, ',');

    if (!comma || !isdigit((unsigned char)comma[1]))
        return "";
    return ", with a point for decimals and no thousands separator";
}

int parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *ret_number,
                 struct cause *cause)
{
    char *end = NULL;

    errno = 0;

    uint64_t number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);

    if (!isdigit((unsigned char)*text) || *end || errno || number < least || number > most)
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not a whole number from %" PRIu64 " to %" PRIu64, EXCERPT(text),
                         least, most);
    *ret_number = number;
    return 0;
}

int parse_switch(const char *text, bool *ret_on, struct cause *cause)
{
    bool on = keyword_among(text, (const char *[]){"yes", "on", "true", "1", NULL});

    if (!on && !keyword_among(text, (const char *[]){"no", "off", "false", "0", NULL}))
        return cause_set(cause, -EINVAL, "\"%s\" is neither yes nor no", EXCERPT(text));
    *ret_on = on;
    return 0;
}

int parse_duration(const char *text, uint64_t *ret_duration, struct cause *cause)
{
    const char *at = text;
    uint64_t total = 0;

    if (strcmp(text, "0") == 0) {
        *ret_duration = 0;
        return 0;
    }
    if (is_bare_number(text))
        return cause_set(cause, -EINVAL, "\"%s\" needs a unit, as in %ss or %sms", EXCERPT(text),
                         EXCERPT(text), EXCERPT(text));
    do {
        uint64_t part = 0;

        if (!scan_quantity(&at, time_units, &part) || time_after(total, part) == NEVER)
            return cause_set(cause, -EINVAL,
                             "\"%s\" is not a time; write it like 180us, 250ms, 2s, 3min or 2h%s",
                             EXCERPT(text), comma_advice(text));
        total += part;
    } while (*at);
    *ret_duration = total;
    return 0;
}

int parse_rate(const char *text, uint64_t *ret_rate, struct cause *cause)
{
    static const char *const endings[] = {"", "/s", "/sec", "/second", NULL};
    const char *at = text;
    uint64_t rate = 0;

    if (strstr(text, "Kb") || strstr(text, "Mb") || strstr(text, "Gb"))
        return cause_set(cause, -EINVAL,
                         "\"%s\" could mean bits or bytes; give bytes a second, like 200MiB",
                         EXCERPT(text));
    if (!scan_quantity(&at, size_units, &rate) || !keyword_among(at, endings))
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not a rate; give bytes a second, like 200MiB or 1GB/s%s",
                         EXCERPT(text), comma_advice(text));
    *ret_rate = rate;
    return 0;
}

int parse_power_of_two(const char *text, uint64_t least, uint64_t most, uint64_t *ret_size,
                       struct cause *cause)
{
    const char *at = text;
    uint64_t size = 0;

    if (!scan_quantity(&at, size_units, &size) || *at || size < least || size > most ||
        (size & (size - 1)))
        return cause_set(cause, -EINVAL, "\"%s\" is not a power of two from %s to %s",
                         EXCERPT(text), quantity_text(least, size_units).text,
                         quantity_text(most, size_units).text);
    *ret_size = size;
    return 0;
}

int parse_percent(const char *text, double *ret_fraction, struct cause *cause)
{
    const char *at = text + (*text == '+');
    struct decimal number;

    if (!scan_decimal(&at, &number) || strcmp(at, "%") != 0)
        return cause_set(cause, -EINVAL, "\"%s\" is not a percentage; write it like 30%%%s",
                         EXCERPT(text), comma_advice(text));
    *ret_fraction = (double)number.digits / ((double)number.divisor * 100);
    return 0;
}

bool is_volume_name(const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789_.-";
    size_t length = strspn(name, allowed);

    return !name[length] && length <= VOLUME_NAME_MAX && isalnum((unsigned char)name[0]);
}

int check_copy_name(const char *name, struct cause *cause)
{
    static const char *const taken[] = {"remote", "local", "both", "none", NULL};

    if (!*name)
        return cause_set(cause, -EINVAL, "the copy has no name; give one, such as node2");
    if (!is_volume_name(name))
        return cause_set(cause, -EINVAL,
                         "\"%s\" cannot name a copy; use up to %d ASCII letters, digits, dots, "
                         "dashes and underscores, starting with a letter or digit",
                         EXCERPT(name), VOLUME_NAME_MAX);
    if (keyword_among(name, taken))
        return cause_set(cause, -EINVAL,
                         "\"%s\" cannot name a copy, since commands and status use remote, local, "
                         "both and none themselves; choose another name, such as node2",
                         name);
    return 0;
}

int parse_nqn(const char *text, char ret_nqn[NQN_SIZE], struct cause *cause)
{
    size_t length = strlen(text);

    if (text_has_secret(text))
        return cause_set(cause, -EINVAL,
                         "a secret is not an NQN; give a name like nqn.2025-09.com.example:disk");
    if (length == 0 || length > NQN_MAX)
        return cause_set(cause, -EINVAL, "an NQN has 1 to %d bytes, and this one has %zu", NQN_MAX,
                         length);
    if (!text_is_printable(text) || strpbrk(text, " \"'") || strchr(",;", text[length - 1]) ||
        strncasecmp(text, "nqn=", 4) == 0)
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not an NQN; give the name alone, without spaces, like "
                         "nqn.2025-09.com.example:disk",
                         EXCERPT(text));
    memcpy(ret_nqn, text, length + 1);
    return 0;
}

int parse_host_id(const char *text, uint8_t ret_id[16], struct cause *cause)
{
    uuid_t id;

    if (uuid_parse(text, id) < 0 || uuid_is_null(id))
        return cause_set(cause, -EINVAL, "\"%s\" is not a usable UUID; uuidgen prints one",
                         EXCERPT(text));
    uuid_copy(ret_id, id);
    return 0;
}

static bool scan_cpu(const char **text, uint64_t *ret_cpu)
{
    struct decimal number;

    if (!scan_decimal(text, &number) || number.divisor != 1)
        return false;
    *ret_cpu = number.digits;
    return number.digits < CPU_SETSIZE;
}

int parse_cpus(const char *text, cpu_set_t *ret_cpus, struct cause *cause)
{
    const char *at = text;
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    do {
        uint64_t first = 0;
        bool valid = scan_cpu(&at, &first);
        uint64_t last = first;

        if (valid && *at == '-') {
            at = skip_blanks(at + 1);
            valid = scan_cpu(&at, &last);
        }
        if (!valid || last < first)
            return cause_set(cause, -EINVAL,
                             "\"%s\" is not a list of CPUs below %d; write it like 0-3,8",
                             EXCERPT(text), CPU_SETSIZE);
        for (uint64_t cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, &cpus);
        at = skip_blanks(at + (*at == ','));
    } while (*at);
    *ret_cpus = cpus;
    return 0;
}

void print_cpus(const cpu_set_t *cpus, FILE *out)
{
    const char *separator = "";

    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        size_t first = cpu;

        if (!CPU_ISSET(cpu, cpus))
            continue;
        while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, cpus))
            cpu++;
        fprintf(out, "%s%zu", separator, first);
        if (cpu > first)
            fprintf(out, "-%zu", cpu);
        separator = ",";
    }
}

static bool set_listen_address(struct listen_config *listen, char *host, uint16_t port)
{
    size_t length = strlen(host);

    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        struct sockaddr_in6 *address = (struct sockaddr_in6 *)&listen->address;

        host[length - 1] = '\0';
        *address = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        listen->length = sizeof(*address);
        text_append(listen->text, sizeof(listen->text), "[%s]:%u", host + 1, port);
        return inet_pton(AF_INET6, host + 1, &address->sin6_addr) == 1;
    }

    struct sockaddr_in *address = (struct sockaddr_in *)&listen->address;
    const char *numeric = keyword_is(host, "localhost") ? "127.0.0.1" : host;

    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    listen->length = sizeof(*address);
    text_append(listen->text, sizeof(listen->text), "%s:%u", numeric, port);
    return inet_pton(AF_INET, numeric, &address->sin_addr) == 1;
}

int parse_listen(const char *text, struct listen_config *ret_listen, struct cause *cause)
{
    struct listen_config listen = {0};
    char host[sizeof(listen.text)] = "";
    uint64_t port = 0;

    if (keyword_is(text, "off")) {
        *ret_listen = (struct listen_config){.text = "off"};
        return 0;
    }

    char *colon = text_copy(host, sizeof(host), text) ? strrchr(host, ':') : NULL;

    if (colon)
        *colon = '\0';
    if (!colon || parse_number(colon + 1, 1, UINT16_MAX, &port, cause) < 0 ||
        !set_listen_address(&listen, host, (uint16_t)port))
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not a numeric address and a port from 1 to 65535; write it "
                         "like 127.0.0.1:14420 or [::1]:14420, or write off",
                         EXCERPT(text));
    *ret_listen = listen;
    return 0;
}

struct phrase duration_text(uint64_t duration)
{
    return duration == 0 ? phrase("0s") : quantity_text(duration, time_units);
}

struct phrase rate_text(uint64_t rate)
{
    return rate == 0 ? phrase("0B") : quantity_text(rate, size_units);
}
