/* nvme-cli 3's nvme-fabrics.conf: each `controller` line inherits from up to three sections. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/lines.h"
#include "agent/ctl/import/internal.h"

enum heading {
    HEADING_HOST,
    HEADING_IO_DEFAULTS,
    HEADING_DISCOVERY_DEFAULTS,
    HEADING_SUBSYSTEM,
    HEADING_DISCOVERY,
    HEADING_OTHER,
};

static const char *const headings[] = {
    [HEADING_HOST] = "[Host]",
    [HEADING_IO_DEFAULTS] = "[I/O Controller Defaults]",
    [HEADING_DISCOVERY_DEFAULTS] = "[Discovery Controller Defaults]",
    [HEADING_SUBSYSTEM] = "[Subsystem]",
    [HEADING_DISCOVERY] = "[Discovery Controller]",
};

/* A heading has no key. */
struct entry {
    enum heading section;
    unsigned line;
    const char *key;
    char *value;
};

struct reader {
    struct import *import;
    const char *file;
    struct entry *entries;
    size_t count;
    struct connection shared[HEADING_SUBSYSTEM];
};

static enum heading section_at(const char *line)
{
    enum heading section = HEADING_HOST;

    while (section < HEADING_OTHER &&
           strncasecmp(line, headings[section], strlen(headings[section])) != 0)
        section++;
    return section;
}

bool looks_like_fabrics_conf(const char *text)
{
    for (text += strspn(text, " \n"); *text == '#'; text += strspn(text, " \n"))
        text += strcspn(text, "\n");
    return section_at(text) != HEADING_OTHER;
}

static int split(struct reader *reader, char *text, struct cause *cause)
{
    struct entry entry = {.section = HEADING_OTHER};

    for (char *line; (line = strsep(&text, "\n"));) {
        entry.line++;
        entry.value = text_trim(strsep(&line, "#"));
        entry.key = NULL;
        if (!*entry.value)
            continue;
        if (*entry.value == '[')
            entry.section = section_at(entry.value);
        else
            entry.key = text_trim(strsep(&entry.value, "="));
        if (!entry.value)
            return refuse_at((struct origin){reader->file, entry.line}, cause,
                             "this is neither a [section] nor KEY = VALUE; correct it");
        reader->entries[reader->count++] = entry;
    }
    return 0;
}

static void place_at(const struct reader *reader, const struct entry *entry,
                     struct connection *connection)
{
    connection->place[0] = '\0';
    text_append(connection->place, PLACE_SIZE, "%.200s:%u", reader->file, entry->line);
}

static void take_entry(struct reader *reader, const struct entry *entry,
                       struct connection *connection)
{
    place_at(reader, entry, connection);
    connection_set(reader->import, connection, entry->key, text_trim(entry->value));
}

static void inherit(struct connection *connection, const struct connection *from)
{
    for (size_t id = 0; id < SETTINGS; id++)
        if (!connection->values[id])
            connection->values[id] = from->values[id];
}

static void take_controller(struct reader *reader, const struct entry *entry,
                            const struct connection *section)
{
    struct connection connection = *section;
    char *rest = entry->value;

    place_at(reader, entry, &connection);
    for (char *value; (value = strsep(&rest, ";"));) {
        const char *key = text_trim(strsep(&value, "="));

        if (*key)
            connection_set(reader->import, &connection, key, value ? text_trim(value) : "yes");
    }
    import_connection(reader->import, &connection);
}

static void take_endpoint(struct reader *reader, const struct entry *heading)
{
    struct connection section = {.discovery = heading->section == HEADING_DISCOVERY};
    const struct entry *end = heading + 1;
    bool has_controller = false;

    for (; end < reader->entries + reader->count && end->key; end++)
        if (!keyword_is(end->key, "controller"))
            take_entry(reader, end, &section);
    inherit(&section, &reader->shared[HEADING_HOST]);
    inherit(&section,
            &reader->shared[section.discovery ? HEADING_DISCOVERY_DEFAULTS : HEADING_IO_DEFAULTS]);
    for (const struct entry *entry = heading + 1; entry < end; entry++) {
        if (keyword_is(entry->key, "controller")) {
            take_controller(reader, entry, &section);
            has_controller = true;
        }
    }
    place_at(reader, heading, &section);
    if (!has_controller)
        import_note(reader->import, section.place, "this is left out: it has no controller line");
}

static void take_entries(struct reader *reader)
{
    const struct entry *end = reader->entries + reader->count;

    for (const struct entry *entry = reader->entries; entry < end; entry++)
        if (entry->key && entry->section < HEADING_SUBSYSTEM)
            take_entry(reader, entry, &reader->shared[entry->section]);
    for (const struct entry *entry = reader->entries; entry < end; entry++) {
        struct connection unknown;

        if (entry->key || entry->section < HEADING_SUBSYSTEM)
            continue;
        place_at(reader, entry, &unknown);
        if (entry->section == HEADING_OTHER)
            import_note(reader->import, unknown.place,
                        "this section is left out: nvme-cli has none of that name");
        else
            take_endpoint(reader, entry);
    }
}

int read_fabrics_conf(struct import *import, const char *file, const char *text,
                      struct cause *cause)
{
    /* A line that counts has a character and an end. */
    struct entry *entries = calloc(strlen(text) / 2 + 1, sizeof(*entries));
    struct reader reader = {import, file, entries, .count = 0};
    char *copy = strdup(text);
    int error =
        copy && entries ? split(&reader, copy, cause) : cause_set(cause, -ENOMEM, "out of memory");

    if (!error)
        take_entries(&reader);
    free(entries);
    free(copy);
    return error;
}
