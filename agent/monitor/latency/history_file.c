#include "agent/monitor/latency/history_file.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "nvphist\n"
#define VERSION_1_TALLIES TALLY_REMOTE_DEMOTIONS
#define DIGIT_BITS 7
#define MORE_DIGITS (1U << DIGIT_BITS)

struct header {
    char magic[sizeof(MAGIC) - 1];
    uint32_t version;
    uint32_t checksum;
};

struct reader {
    const unsigned char *next;
    const unsigned char *end;
    bool failed;
};

static uint32_t checksum(const void *file, size_t size)
{
    return ~crc32_iscsi((unsigned char *)file + sizeof(struct header),
                        (int)(size - sizeof(struct header)), UINT32_MAX);
}

static void put(FILE *out, uint64_t value)
{
    for (; value >= MORE_DIGITS; value >>= DIGIT_BITS)
        putc_unlocked((int)(value % MORE_DIGITS | MORE_DIGITS), out);
    putc_unlocked((int)value, out);
}

static uint64_t get(struct reader *in)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64 && in->next < in->end; shift += DIGIT_BITS) {
        unsigned digit = *in->next++;

        value |= (uint64_t)(digit % MORE_DIGITS) << shift;
        if (digit < MORE_DIGITS)
            return value;
    }
    in->failed = true;
    return 0;
}

static void put_histogram(FILE *out, const struct histogram *histogram)
{
    unsigned used = 0;

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        used += histogram->buckets[i] != 0;
    put(out, histogram->sum);
    put(out, used);
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (histogram->buckets[i]) {
            put(out, i);
            put(out, histogram->buckets[i]);
        }
    }
}

static void get_histogram(struct reader *in, struct histogram *histogram)
{
    histogram->sum = get(in);
    for (uint64_t used = get(in); used > 0 && !in->failed; used--) {
        uint64_t bucket = get(in);
        uint64_t count = get(in);

        if (bucket >= HISTOGRAM_BUCKETS) {
            in->failed = true;
            return;
        }
        histogram->buckets[bucket] += count;
        histogram->count += count;
    }
}

static void put_period(FILE *out, const struct period *period)
{
    put(out, period->started);
    put(out, period->peak_iops);
    for (unsigned tally = 0; tally < TALLIES; tally++)
        put(out, period->tallies[tally]);
    for (unsigned i = 0; i < HISTORY_SOURCES; i++) {
        const struct source_history *source = &period->sources[i];

        put(out, source->lowest_minute);
        put(out, source->highest_minute);
        put(out, source->drift);
        put_histogram(out, &source->reads);
        put_histogram(out, &source->writes);
    }
}

static void get_period(struct reader *in, uint32_t version, struct history *history)
{
    struct period *period = history_extend(history, get(in));

    period->peak_iops = get(in);
    for (unsigned tally = 0; tally < (version == 1 ? VERSION_1_TALLIES : TALLIES); tally++)
        period->tallies[tally] = get(in);
    if (version == 1)
        period->tallies[TALLY_REMOTE_DEMOTIONS] = period->tallies[TALLY_REMOTE_FAULTS];
    for (unsigned i = 0; i < HISTORY_SOURCES; i++) {
        struct source_history *source = &period->sources[i];

        source->lowest_minute = get(in);
        source->highest_minute = get(in);
        source->drift = get(in);
        get_histogram(in, &source->reads);
        get_histogram(in, &source->writes);
    }
}

int history_encode(const struct history *history, char **ret_data, size_t *ret_size)
{
    struct header header = {.magic = MAGIC, .version = htole32(HISTORY_VERSION)};
    char *data = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&data, &size);
    bool failed;

    if (!out)
        return -ENOMEM;
    fwrite(&header, sizeof(header), 1, out);
    put(out, history_length(history));
    for (unsigned index = 0; index < history_length(history); index++)
        put_period(out, history_period(history, index));
    failed = ferror(out);
    if (fclose(out) != 0 || failed || !data) {
        free(data);
        return -ENOMEM;
    }
    header.checksum = htole32(checksum(data, size));
    memcpy(data, &header, sizeof(header));
    *ret_data = data;
    *ret_size = size;
    return 0;
}

int history_decode(const void *data, size_t size, struct history *history, struct cause *cause)
{
    struct header header;
    struct reader in;
    uint32_t version;
    uint64_t count;

    if (size < sizeof(header) || size > HISTORY_FILE_MAX ||
        memcmp(data, MAGIC, sizeof(header.magic)) != 0)
        return cause_set(cause, -EILSEQ, "it is not a history file");
    memcpy(&header, data, sizeof(header));
    version = le32toh(header.version);
    if (version == 0 || version > HISTORY_VERSION)
        return cause_set(cause, -EPROTONOSUPPORT,
                         "it has version %u, and this nvpathd reads up to %u", version,
                         HISTORY_VERSION);
    if (le32toh(header.checksum) != checksum(data, size))
        return cause_set(cause, -EBADMSG, "it is damaged: the checksum is wrong");

    in = (struct reader){.next = data, .end = (const unsigned char *)data + size};
    in.next += sizeof(header);
    count = get(&in);
    in.failed |= count > HISTORY_PERIODS;
    for (; count > 0 && !in.failed; count--)
        get_period(&in, version, history);
    if (!in.failed && in.next == in.end)
        return 0;
    history->period_count = 0;
    return cause_set(cause, -EBADMSG, "it is damaged: the contents do not add up");
}
