#include "agent/monitor/metrics/page.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"

#define VALUE_SIZE 1664 /* the longest path name with every byte escaped */

struct labels labels_and(const char *labels, const char *name, const char *value)
{
    struct labels all;
    char text[VALUE_SIZE];
    char quoted[2 * VALUE_SIZE];
    size_t end = 0;

    /* Prometheus drops a whole page for one byte that is not UTF-8. */
    text_printable(text, sizeof(text), value);
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == '\\')
            quoted[end++] = '\\';
        quoted[end++] = *at;
    }
    quoted[end] = '\0';
    if (snprintf(all.text, LABELS_SIZE, "%s%s%s=\"%s\"", labels, *labels ? "," : "", name,
                 quoted) >= LABELS_SIZE)
        text_copy(all.text, LABELS_SIZE, labels);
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

void page_sample(struct page *page, const struct family *family, const char *part,
                 const char *labels, const char *value)
{
    struct evbuffer *text = text_of(page, family, part);

    if (!text || evbuffer_add_printf(text, "%s%s{%s} %s\n", family->name, part, labels, value) < 0)
        page->incomplete = true;
}

void page_count(struct page *page, const struct family *family, const char *labels, uint64_t value)
{
    page_sample(page, family, "", labels, phrase("%" PRIu64, value).text);
}

void page_real(struct page *page, const struct family *family, const char *labels, double value)
{
    page_sample(page, family, "", labels, phrase("%.15g", value).text);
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
