#include "agent/monitor/metrics/page.h"

#include <inttypes.h>
#include <stdio.h>

#include "agent/base/text.h"

#define VALUE_SIZE 1664 /* the longest path name with every byte escaped */

size_t labels_add(struct labels *labels, const char *name, const char *value)
{
    size_t before = labels->length;
    size_t room = LABELS_SIZE - before;
    char text[VALUE_SIZE];
    char quoted[2 * VALUE_SIZE];
    size_t end = 0;
    int length;

    /* Prometheus drops a whole page for one byte that is not UTF-8. */
    text_printable(text, sizeof(text), value);
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == '\\')
            quoted[end++] = '\\';
        quoted[end++] = *at;
    }
    quoted[end] = '\0';
    length = snprintf(labels->text + before, room, "%s%s=\"%s\"", before ? "," : "", name, quoted);
    labels_cut(labels, (size_t)length < room ? before + (size_t)length : before);
    return before;
}

void labels_cut(struct labels *labels, size_t length)
{
    labels->length = length;
    labels->text[length] = '\0';
}

static struct evbuffer *text_of(struct page *page, const struct family *family)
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
                            family->name, family->type) < 0)
        page->incomplete = true;
    return text;
}

static void add_sample(struct page *page, const struct family *family, const char *suffix,
                       const struct labels *labels, const char *value)
{
    struct evbuffer *text = text_of(page, family);

    if (!text ||
        evbuffer_add_printf(text, "%s%s{%s} %s\n", family->name, suffix, labels->text, value) < 0)
        page->incomplete = true;
}

void page_count(struct page *page, const struct family *family, const char *suffix,
                const struct labels *labels, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    add_sample(page, family, suffix, labels, text);
}

void page_real(struct page *page, const struct family *family, const char *suffix,
               const struct labels *labels, double value)
{
    char text[32];

    snprintf(text, sizeof(text), "%.15g", value);
    add_sample(page, family, suffix, labels, text);
}

void page_count_by(struct page *page, const struct family *family, struct labels *labels,
                   const char *name, const char *label, uint64_t value)
{
    size_t before = labels_add(labels, name, label);

    page_count(page, family, "", labels, value);
    labels_cut(labels, before);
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
