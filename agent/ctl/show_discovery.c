#include <inttypes.h>

#include "agent/base/fields.h"
#include "agent/ctl/show.h"
#include "agent/ctl/table.h"
#include "policy/units.h"

static bool is_first_of_subsystem(json_object *answer, size_t index)
{
    const char *nqn = get_text(get_item(answer, "entries", index), "nqn");

    for (size_t i = 0; i < index; i++)
        if (member_is(get_item(answer, "entries", i), "nqn", nqn))
            return false;
    return true;
}

static void show_subsystem(struct screen *screen, json_object *answer, const char *nqn)
{
    static const struct table_column columns[] = {
        {.heading = "TRANSPORT"}, {.heading = "TRADDR", .wraps = true},
        {.heading = "TRSVCID"},   {.heading = "PORT", .right = true},
        {.heading = "TLS"},
    };
    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    screen_text(screen, 0, TONE_STRONG, "%s", nqn);
    for (size_t i = 0; i < get_count(answer, "entries"); i++) {
        json_object *entry = get_item(answer, "entries", i);

        if (!member_is(entry, "nqn", nqn))
            continue;
        table_cell(table, TONE_PLAIN, get_text(entry, "transport"));
        table_cell(table, TONE_PLAIN, get_text(entry, "traddr"));
        table_cell(table, TONE_PLAIN, get_text(entry, "trsvcid"));
        table_cell(table, TONE_PLAIN, phrase("%" PRIu64, get_number(entry, "port_id")).text);
        table_cell(table, TONE_PLAIN, get_text(entry, "tls"));
    }
    table_finish(table);
    fputc('\n', screen->out);
}

void show_discovery(struct screen *screen, json_object *answer)
{
    size_t count = get_count(answer, "entries");

    for (size_t i = 0; i < count; i++)
        if (is_first_of_subsystem(answer, i))
            show_subsystem(screen, answer, get_text(get_item(answer, "entries", i), "nqn"));
    for (size_t i = 0; i < get_count(answer, "problems"); i++) {
        json_object *problem = get_item(answer, "problems", i);

        screen_text(screen, 0, TONE_WARNING, "The referral to %s %s port %s was not read: %s",
                    get_text(problem, "transport"), get_text(problem, "traddr"),
                    get_text(problem, "trsvcid"), get_text(problem, "error"));
    }
    if (count == 0)
        screen_text(screen, 0, TONE_WARNING,
                    "The target offers this host no subsystem. Check that one is linked to the "
                    "port, and that it allows this host.");
    screen_text(screen, 0, TONE_PLAIN, "Asked as %s", get_text(answer, "hostnqn"));
}
