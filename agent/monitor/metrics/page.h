/* A page in Prometheus's text format. Samples may come in any order: it groups them by family. */
#pragma once

#include <event2/buffer.h>
#include <stdbool.h>
#include <stdint.h>

#define PAGE_FAMILIES_MAX 96
#define LABELS_SIZE 4096

/* Static, and known by its address. */
struct family {
    const char *name;
    const char *type;
    const char *help;
};

/* Starts zeroed. */
struct labels {
    size_t length;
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

/* `value` may be any bytes. Returns the length before, for labels_cut(). */
size_t labels_add(struct labels *labels, const char *name, const char *value);
void labels_cut(struct labels *labels, size_t length);

/* `suffix` follows the family's name, as a histogram's "_sum" does. */
void page_count(struct page *page, const struct family *family, const char *suffix,
                const struct labels *labels, uint64_t value);
void page_real(struct page *page, const struct family *family, const char *suffix,
               const struct labels *labels, double value);
/* A count with one more label. */
void page_count_by(struct page *page, const struct family *family, struct labels *labels,
                   const char *name, const char *label, uint64_t value);

/* Empties the page. The caller frees the text, which is NULL if memory ran out. */
struct evbuffer *page_take(struct page *page);
