/* The flags of one `nvme connect`, `nvme connect-all` or line of discovery.conf. */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/ctl/import/internal.h"

struct flag_reader {
    struct import *import;
    struct connection connection;
    const struct shell_word *next;
    const struct shell_word *end;
};

static bool value_follows(const struct flag_reader *reader)
{
    const char *text = reader->next < reader->end ? reader->next->text : "-";

    return text[0] != '-' || isdigit((unsigned char)text[1]);
}

/* `joined` is a value in the flag's own word, or NULL. As in nvme-cli, the last value counts. */
static int take_value(struct flag_reader *reader, const struct setting *setting,
                      const struct shell_word *word, const char *joined, struct cause *cause)
{
    size_t id = (size_t)(setting - nvme_settings);
    const char *value = joined;

    if (!value && (setting->is_switch || word->unexpanded[0])) {
        value = "yes";
    } else if (!value) {
        if (!value_follows(reader))
            return cause_set(cause, -EINVAL, "%s has no value", setting->name);
        word = reader->next++;
        value = word->text;
    }
    reader->connection.values[id] = value;
    reader->connection.unexpanded[id] = word->unexpanded[0] ? word->unexpanded : NULL;
    return 0;
}

/* Its value is not quoted, since it may be a secret. */
static int skip_unknown(struct flag_reader *reader, const char *name, struct cause *cause)
{
    struct suggestion suggestion = {.word = name + strspn(name, "-")};

    for (const struct setting *setting = nvme_settings; setting->name; setting++)
        if (setting->fate == FATE_ADDRESS)
            suggestion_offer(&suggestion, setting->name);
    if (suggestion.best)
        return cause_set(cause, -EINVAL, "unknown flag %s; did you mean --%s?", EXCERPT(name),
                         suggestion.best);
    import_note(reader->import, reader->connection.place,
                "%s is not carried over: nvpath does not know this flag", EXCERPT(name));
    reader->next += value_follows(reader);
    return 0;
}

/* Two letters mean something else to connect-all, depending on nvme-cli's version. */
static const struct setting *find_letter(const struct flag_reader *reader, const char *letter)
{
    bool has_value = letter[1] || value_follows(reader);

    if (reader->connection.discovery && *letter == 'S' && !has_value)
        return setting_by_flag("quiet");
    if (reader->connection.discovery && *letter == 'd' && has_value)
        return setting_by_flag("device");
    return setting_by_letter(*letter);
}

static int take_letters(struct flag_reader *reader, const struct shell_word *word,
                        struct cause *cause)
{
    for (const char *at = word->text + 1; *at; at++) {
        const struct setting *setting = find_letter(reader, at);

        if (!setting)
            return skip_unknown(reader, (char[]){'-', *at, '\0'}, cause);
        if (!setting->is_switch)
            return take_value(reader, setting, word, at[1] ? at + 1 + (at[1] == '=') : NULL, cause);
        reader->connection.values[setting - nvme_settings] = "yes";
    }
    return 0;
}

static int take_word(struct flag_reader *reader, struct cause *cause)
{
    const struct shell_word *word = reader->next++;
    const char *equals = strchr(word->text, '=');
    size_t dashes = strspn(word->text, "-");
    char name[64] = "";

    if (word->unexpanded[0] && (!word->text[dashes] || dashes == 0 || (dashes > 1 && !equals)))
        return cause_set(
            cause, -EINVAL,
            "its flags depend on %s, which cannot be expanded; write them in its place",
            word->unexpanded);
    if (dashes == 0 || !word->text[dashes])
        return cause_set(cause, -EINVAL, "%s is neither a flag nor a flag's value",
                         reader->connection.values[SETTING_SECRET] ||
                                 reader->connection.values[SETTING_CTRL_SECRET] ||
                                 text_has_secret(word->text)
                             ? "a word"
                             : EXCERPT(word->text));
    text_append(name, sizeof(name), "%.*s", (int)strcspn(word->text, "="), word->text);

    /* nvme-cli also takes a long flag with one dash. */
    const struct setting *setting =
        dashes > 1 ? setting_by_flag(name + strspn(name, "-")) : setting_by_member(name + 1);

    if (setting)
        return take_value(reader, setting, word, equals ? equals + 1 : NULL, cause);
    return dashes > 1 ? skip_unknown(reader, name, cause) : take_letters(reader, word, cause);
}

void import_flags(struct import *import, const char *place, bool discovery,
                  const struct shell_word *words, size_t count)
{
    struct flag_reader reader = {import, {.discovery = discovery}, words, words + count};
    struct connection *connection = &reader.connection;
    struct cause cause = {0};

    text_copy(connection->place, PLACE_SIZE, place);
    while (reader.next < reader.end) {
        if (take_word(&reader, &cause) < 0) {
            import_note(import, place, "this connection is left out: %s", cause.text);
            return;
        }
    }
    if (discovery && !connection->values[SETTING_TRANSPORT] && !connection->values[SETTING_TRADDR])
        import_note(import, place,
                    "this is left out: without an address, nvme-cli uses its discovery.conf and "
                    "config.json; import those");
    else
        import_connection(import, connection);
}
