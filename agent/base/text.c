#include "agent/base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistr.h>

#include "policy/units.h"

#define SUGGESTION_WORD_MAX 40
#define REPLACEMENT_CHARACTER 0xfffd

static int fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '_' ? '-' : c;
}

bool keyword_is(const char *text, const char *keyword)
{
    for (; *text && fold(*text) == fold(*keyword); text++)
        keyword++;
    return !*text && !*keyword;
}

bool keyword_among(const char *text, const char *const *keywords)
{
    for (; *keywords; keywords++)
        if (keyword_is(text, *keywords))
            return true;
    return false;
}

/* Insertions, deletions, changes and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[SUGGESTION_WORD_MAX + 1][SUGGESTION_WORD_MAX + 1];

    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));

            best = min_u64(best, min_u64(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
                fold(a[i - 2]) == fold(b[j - 1]))
                best = min_u64(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

/* Whether the keyword starts with the word, dashes aside. */
static bool abbreviates(const char *word, const char *keyword)
{
    for (word += strspn(word, "-_ "); *word; word += strspn(word, "-_ ")) {
        keyword += strspn(keyword, "-_ ");
        if (fold(*word++) != fold(*keyword++))
            return false;
    }
    return true;
}

void suggestion_offer(struct suggestion *suggestion, const char *keyword)
{
    const char *word = suggestion->word;
    size_t length = strlen(word);
    size_t keyword_length = strlen(keyword);

    if (length > SUGGESTION_WORD_MAX || keyword_length > SUGGESTION_WORD_MAX)
        return;

    size_t distance = edit_distance(word, length, keyword, keyword_length);
    bool close = distance <= (length + 1) / 3 ||
                 (length >= 4 && (strcasestr(keyword, word) || abbreviates(word, keyword)));

    if (close && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = keyword;
        suggestion->distance = distance;
    }
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;

    size_t length = strlen(text);

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text;
}

bool text_copy(char *out, size_t size, const char *text)
{
    size_t length = strlen(text);

    if (length >= size)
        return false;
    memcpy(out, text, length + 1);
    return true;
}

void text_append(char *out, size_t size, const char *format, ...)
{
    size_t used = strlen(out);
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(out + used, size - used, format, arguments);
    va_end(arguments);
}

bool text_has_secret(const char *text)
{
    return strcasestr(text, "DHHC-1:") || strcasestr(text, "NVMeTLSkey-1:");
}

static bool is_visible(uint32_t code)
{
    /* Ranges, in ascending order. */
    static const uint32_t hidden[][2] = {
        {0x00, 0x1f},     {0x7f, 0x9f},     {0x061c, 0x061c}, {0x200b, 0x200f},
        {0x2028, 0x202e}, {0x2060, 0x206f}, {0xfeff, 0xfeff},
    };

    for (size_t i = 0; i < ARRAY_SIZE(hidden) && code >= hidden[i][0]; i++)
        if (code <= hidden[i][1])
            return false;
    return true;
}

static size_t visible_length(const char *text)
{
    ucs4_t code;
    int length = u8_strmbtouc(&code, (const uint8_t *)text);

    return length > 0 && is_visible(code) ? (size_t)length : 0;
}

const char *text_printable(char *out, size_t size, const char *text)
{
    size_t used = 0;

    while (*text && used + sizeof("\\xNN...") <= size) {
        size_t length = visible_length(text);

        if (length > 0) {
            memcpy(out + used, text, length);
            used += length;
            text += length;
        } else {
            used += (size_t)snprintf(out + used, size - used, "\\x%02x", (unsigned char)*text++);
        }
    }
    (void)snprintf(out + used, size - used, "%s", *text ? "..." : "");
    return out;
}

const char *text_excerpt(char *out, size_t size, const char *text)
{
    return text_printable(out, size, text_has_secret(text) ? "(a secret, not shown)" : text);
}

bool text_is_printable(const char *text)
{
    for (size_t length = 0; *text; text += length) {
        length = visible_length(text);
        if (length == 0)
            return false;
    }
    return true;
}

void text_write_json(const char *json, FILE *out)
{
    const char *unwritten = json;

    while (*json) {
        ucs4_t code;
        int length = u8_strmbtouc(&code, (const uint8_t *)json);

        if (length > 0 && (code == '\n' || is_visible(code))) {
            json += length;
            continue;
        }
        fwrite(unwritten, 1, (size_t)(json - unwritten), out);
        fprintf(out, "\\u%04x", length > 0 ? code : REPLACEMENT_CHARACTER);
        json += length > 0 ? length : 1;
        unwritten = json;
    }
    fputs(unwritten, out);
}
