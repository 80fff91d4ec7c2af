/* A page in Prometheus's text format. Samples may come in any order: it groups them by family. */
#pragma once

#include <event2/buffer.h>
#include <stdbool.h>
#include <stdint.h>

#define PAGE_FAMILIES_MAX 128
#define LABELS_SIZE 4096

/* Static, and known by its address. It is a counter if its name ends in _total. */
struct family {
    const char *name;
    const char *help;
};

/* What stands between a sample's braces. */
struct labels {
    char text[LABELS_SIZE];
};

/* Starts zeroed. */
struct page {
    size_t count;
    struct {
        const struct family *family;
        struct evbuffer *text;
    } parts[PAGE_FAMILIES_MAX];
    bool incomplete;
};

/* `labels`, which is empty or came from here, and one more, whose `value` may be any bytes. */
struct labels labels_and(const char *labels, const char *name, const char *value);

void page_count(struct page *page, const struct family *family, const char *labels, uint64_t value);
void page_real(struct page *page, const struct family *family, const char *labels, double value);
/*
 * `part` is empty, or one of a histogram's "_bucket", "_sum" and "_count". `more_labels` is empty,
 * or is written as it is after `labels`, comma and all.
 */
void page_count_part(struct page *page, const struct family *family, const char *part,
                     const char *labels, const char *more_labels, uint64_t value);
void page_real_part(struct page *page, const struct family *family, const char *part,
                    const char *labels, const char *more_labels, double value);

/* Empties the page. The caller frees the text, which is NULL if memory ran out. */
struct evbuffer *page_take(struct page *page);
