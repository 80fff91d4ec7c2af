/* nvme-cli's config.json: hosts have subsystems, which have ports. */
#include <errno.h>
#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/lines.h"
#include "agent/ctl/import/internal.h"

#define BLANKS " \n"

static const struct level {
    const char *list;
    const char *item;
} levels[] = {{"hosts", "host"}, {"subsystems", "subsystem"}, {"ports", "port"}};

/* Also comments, and the fence around text that was pasted from Markdown. */
static const char *skip_blanks(const char *text)
{
    for (text += strspn(text, BLANKS);; text += strspn(text, BLANKS)) {
        if (*text == '#' || strncmp(text, "//", 2) == 0 || strncmp(text, "```", 3) == 0)
            text += strcspn(text, "\n");
        else if (strncmp(text, "/*", 2) == 0 && strstr(text + 2, "*/"))
            text = strstr(text + 2, "*/") + 2;
        else
            return text;
    }
}

/* A script may start with a test or a group, and a unit file with a section. */
bool looks_like_json(const char *text)
{
    text = skip_blanks(text);
    if (*text == '[')
        return strchr("{]", *skip_blanks(text + 1));
    return *text == '{' && strchr("\"}", *skip_blanks(text + 1));
}

/* JSON has one kind of number, so a program that rewrites the file may turn 5 into 5.0. */
static const char *text_of(json_object *value)
{
    if (json_object_is_type(value, json_type_double) && fmod(json_object_get_double(value), 1) == 0)
        json_object_set_serializer(value, json_object_double_to_json_string, "%.0f", NULL);
    if (json_object_is_type(value, json_type_string)) {
        char *copy = strdup(json_object_get_string(value));

        /* Targets pad their fields with spaces, and some tools save them so. */
        if (copy)
            json_object_set_string(value, text_trim(copy));
        free(copy);
    }
    return json_object_get_string(value);
}

static void take_member(struct import *import, struct connection *connection, const char *name,
                        json_object *value)
{
    const char *text = value ? text_of(value) : "none";

    if (keyword_is(name, "discovery"))
        connection->discovery = means_yes(text);
    else if (strcmp(text, "none") != 0)
        connection_set(import, connection, name, text);
}

/* Each item inherits the settings of the one that it is in. */
static int read_list(struct import *import, json_object *list, size_t depth,
                     const struct connection *parent, struct cause *cause)
{
    const char *inner = depth + 1 < ARRAY_SIZE(levels) ? levels[depth + 1].list : NULL;

    if (!json_object_is_type(list, json_type_array))
        return cause_set(cause, -EINVAL, "%s: expected an array of %s, as nvme-cli writes it",
                         parent->place, levels[depth].list);
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        json_object *children = NULL;
        struct connection connection = *parent;

        text_append(connection.place, PLACE_SIZE, ", %s %zu", levels[depth].item, i + 1);
        if (!json_object_is_type(item, json_type_object))
            return cause_set(cause, -EINVAL, "%s: expected an object, as nvme-cli writes it",
                             connection.place);

        json_object_object_foreach (item, name, value) {
            if (inner && keyword_is(name, inner))
                children = value;
            else
                take_member(import, &connection, name, value);
        }
        if (!inner)
            import_connection(import, &connection);
        else if (children && read_list(import, children, depth + 1, &connection, cause) < 0)
            return cause->error;
        else if (!children || json_object_array_length(children) == 0)
            import_note(import, connection.place, "this is left out: it has no %s", inner);
    }
    return 0;
}

static unsigned line_at(const char *text, size_t offset)
{
    unsigned line = 1;

    for (size_t i = 0; i < offset && text[i]; i++)
        line += text[i] == '\n';
    return line;
}

int read_json(struct import *import, const char *file, const char *text, struct cause *cause)
{
    json_tokener *tokener = json_tokener_new();
    struct connection top = {0};

    if (!tokener)
        return cause_set(cause, -ENOMEM, "out of memory");

    const char *start = skip_blanks(text);
    json_object *root = json_tokener_parse_ex(tokener, start, (int)strlen(start) + 1);
    size_t end =
        (size_t)(start - text) + min_u64(json_tokener_get_parse_end(tokener), strlen(start));
    json_object *hosts = root;
    int error;

    text_printable(top.place, PLACE_SIZE / 2, file);
    if (json_object_is_type(root, json_type_object))
        hosts = json_object_object_get(root, "hosts");
    if (json_object_object_get_ex(root, "ports", NULL) &&
        json_object_object_get_ex(root, "subsystems", NULL))
        error = cause_set(cause, -EINVAL,
                          "%s is a target's file, from nvmetcli; import a host's, or run "
                          "`nvpathctl discover` with one of its ports",
                          top.place);
    else if (root && !*skip_blanks(text + end))
        error = read_list(import, hosts, 0, &top, cause);
    else
        error = refuse_at((struct origin){file, line_at(text, end)}, cause,
                          "this is not valid JSON (%s); correct it here or just before",
                          root ? "text after the end"
                               : json_tokener_error_desc(json_tokener_get_error(tokener)));
    json_object_put(root);
    json_tokener_free(tokener);
    return error;
}
