#include "agent/monitor/metrics/page.h"

#include <stdio.h>
#include <string.h>

#include "agent/base/text.h"
#include "policy/units.h"

#define VALUE_SIZE 1664 /* the longest path name with every byte escaped */
#define NUMBER_SIZE 32

static bool needs_escape(char c)
{
    return c == '"' || c == '\\';
}

struct labels labels_and(const char *labels, const char *name, const char *value)
{
    struct labels all;
    char text[VALUE_SIZE];
    char *end = stpcpy(all.text, labels);
    size_t needed = strlen(name) + sizeof(",=\"\"");

    /* Prometheus drops a whole page for one byte that is not UTF-8. */
    text_printable(text, sizeof(text), value);
    for (const char *at = text; *at; at++)
        needed += 1U + needs_escape(*at);
    if ((size_t)(end - all.text) + needed > LABELS_SIZE)
        return all;
    if (*labels)
        *end++ = ',';
    end = stpcpy(stpcpy(end, name), "=\"");
    for (const char *at = text; *at; at++) {
        if (needs_escape(*at))
            *end++ = '\\';
        *end++ = *at;
    }
    memcpy(end, "\"", sizeof("\""));
    return all;
}

static const char *type_of(const struct family *family, const char *part)
{
    if (*part)
        return "histogram";
    return strcmp(strrchr(family->name, '_'), "_total") == 0 ? "counter" : "gauge";
}

static struct evbuffer *text_of(struct page *page, const struct family *family, const char *part)
{
    struct evbuffer *text;

    for (size_t i = 0; i < page->count; i++) {
        if (page->parts[i].family == family)
            return page->parts[i].text;
    }
    text = page->count < PAGE_FAMILIES_MAX ? evbuffer_new() : NULL;
    if (!text)
        return NULL;
    page->parts[page->count].family = family;
    page->parts[page->count++].text = text;
    if (evbuffer_add_printf(text, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help,
                            family->name, type_of(family, part)) < 0)
        page->incomplete = true;
    return text;
}

/* A page has hundreds of lines for each volume, and printf() would be half of its cost. */
static void add_line(struct page *page, const struct family *family, const char *part,
                     const char *labels, const char *more_labels, const char *value)
{
    const char *const pieces[] = {family->name, part, "{", labels, more_labels, "} ", value, "\n"};
    struct evbuffer *text = text_of(page, family, part);
    size_t lengths[ARRAY_SIZE(pieces)];
    struct evbuffer_iovec room;
    size_t length = 0;
    char *end;

    for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
        length += lengths[i] = strlen(pieces[i]);
    if (!text || evbuffer_reserve_space(text, (ev_ssize_t)length, &room, 1) < 0) {
        page->incomplete = true;
        return;
    }
    end = room.iov_base;
    for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
        end = mempcpy(end, pieces[i], lengths[i]);
    room.iov_len = length;
    page->incomplete |= evbuffer_commit_space(text, &room, 1) < 0;
}

void page_count_part(struct page *page, const struct family *family, const char *part,
                     const char *labels, const char *more_labels, uint64_t value)
{
    char digits[NUMBER_SIZE] = "";
    char *first = &digits[NUMBER_SIZE - 1];

    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    add_line(page, family, part, labels, more_labels, first);
}

void page_real_part(struct page *page, const struct family *family, const char *part,
                    const char *labels, const char *more_labels, double value)
{
    char digits[NUMBER_SIZE];

    (void)snprintf(digits, sizeof(digits), "%.15g", value);
    add_line(page, family, part, labels, more_labels, digits);
}

void page_count(struct page *page, const struct family *family, const char *labels, uint64_t value)
{
    page_count_part(page, family, "", labels, "", value);
}

void page_real(struct page *page, const struct family *family, const char *labels, double value)
{
    page_real_part(page, family, "", labels, "", value);
}

struct evbuffer *page_take(struct page *page)
{
    struct evbuffer *whole = page->incomplete ? NULL : evbuffer_new();

    for (size_t i = 0; i < page->count; i++) {
        if (whole && evbuffer_add_buffer(whole, page->parts[i].text) < 0) {
            evbuffer_free(whole);
            whole = NULL;
        }
        evbuffer_free(page->parts[i].text);
    }
    page->count = 0;
    page->incomplete = false;
    return whole;
}
