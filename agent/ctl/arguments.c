#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/value.h"
#include "agent/ctl/command.h"
#include "agent/ublk/export.h"

#define TIME_MAX (366 * DAY)

struct parser {
    struct invocation *invocation;
    const char *const *words;
    size_t count;
    size_t next;
    bool options_ended;
    char free_words[CONFIG_LINE_MAX];
};

bool command_in_group(const struct verb *command, const char *group)
{
    size_t length = strlen(group);

    return strncmp(command->name, group, length) == 0 && command->name[length] == ' ';
}

static const char *label(const struct argument *argument)
{
    return argument->option ? argument->option : argument->placeholder;
}

static int parse_choice(const char *choices, const char *text, json_object **ret_value,
                        struct cause *cause)
{
    for (const char *at = choices; *at; at += *at == '|') {
        char choice[32] = "";

        text_append(choice, sizeof(choice), "%.*s", (int)strcspn(at, "|"), at);
        if (keyword_is(text, choice)) {
            *ret_value = json_object_new_string(choice);
            return 0;
        }
        at += strlen(choice);
    }
    return cause_set(cause, -EINVAL, "\"%s\" is not one of %s", EXCERPT(text), choices);
}

/* Whether the volume has such a copy is for the daemon to say. */
static int parse_copy(const struct argument *argument, const char *text, json_object **ret_value,
                      struct cause *cause)
{
    const char *name = mirror_copy_name(text) ? mirror_copy_name(text) : text;

    if (argument->type == ARGUMENT_SIDE &&
        parse_choice("local|remote", text, ret_value, cause) == 0)
        return 0;
    if (check_copy_name(name, cause) < 0)
        return cause_set(cause, -EINVAL, "\"%s\" is not %sthe NAME of a [copy NAME] section",
                         EXCERPT(text), argument->type == ARGUMENT_SIDE ? "local, remote or " : "");
    *ret_value = json_object_new_string(name);
    return 0;
}

static int parse_time(enum argument_type type, const char *text, uint64_t *ret_time,
                      struct cause *cause)
{
    if (type == ARGUMENT_TIMEOUT && keyword_is(text, "forever")) {
        *ret_time = NEVER;
        return 0;
    }
    if (parse_duration(text, ret_time, cause) < 0)
        return cause->error;
    if (*ret_time > TIME_MAX || (*ret_time == 0 && type == ARGUMENT_TIME))
        return cause_set(cause, -EINVAL, "%s is out of range; give more than 0 and at most %s",
                         EXCERPT(text), duration_text(TIME_MAX).text);
    return 0;
}

static int parse_value(const struct argument *argument, const char *text, json_object **ret_value,
                       struct cause *cause)
{
    static const char link_prefix[] = EXPORT_LINK_DIRECTORY "/";
    uint64_t number = 0;
    int error;

    switch (argument->type) {
    case ARGUMENT_FLAG:
        *ret_value = json_object_new_boolean(true);
        return 0;
    case ARGUMENT_TEXT:
        *ret_value = json_object_new_string(text);
        return 0;
    case ARGUMENT_VOLUME:
        if (strncmp(text, link_prefix, strlen(link_prefix)) == 0)
            text += strlen(link_prefix);
        if (!is_volume_name(text))
            return cause_set(cause, -EINVAL,
                             "\"%s\" is not a volume's name; nvpathctl status lists them",
                             EXCERPT(text));
        *ret_value = json_object_new_string(text);
        return 0;
    case ARGUMENT_CHOICE:
        return parse_choice(argument->placeholder, text, ret_value, cause);
    case ARGUMENT_COPY:
    case ARGUMENT_SIDE:
        return parse_copy(argument, text, ret_value, cause);
    case ARGUMENT_PRIORITY:
        error = parse_number(text, 0, PATH_PRIORITY_MAX, &number, cause);
        break;
    case ARGUMENT_COUNT:
        error = parse_number(text, 1, UINT32_MAX, &number, cause);
        break;
    default:
        error = parse_time(argument->type, text, &number, cause);
        break;
    }
    if (error == 0)
        *ret_value = json_object_new_uint64(number);
    return error;
}

static int set_argument(json_object *request, const struct argument *argument, const char *text,
                        struct cause *cause)
{
    json_object *value = NULL;

    if (get_member(request, argument->field))
        return cause_set(cause, -EINVAL, "%s is given twice", label(argument));
    if (parse_value(argument, text, &value, cause) < 0)
        return argument->option ? cause_set(cause, -EINVAL, "%s: %s", argument->option, cause->text)
                                : cause->error;
    if (!value || json_object_object_add(request, argument->field, value) < 0)
        return cause_set(cause, -ENOMEM, "out of memory");
    return 0;
}

static int add_file(json_object *request, const struct argument *argument, const char *text,
                    struct cause *cause)
{
    if (!get_member(request, argument->field))
        json_object_object_add(request, argument->field, json_object_new_array());

    json_object *files = get_member(request, argument->field);

    if (!files || json_object_array_add(files, json_object_new_string(text)) < 0)
        return cause_set(cause, -ENOMEM, "out of memory");
    return 0;
}

static const struct argument *find_option(const struct argument *options, const char *name,
                                          struct suggestion *suggestion)
{
    for (; options->field; options++) {
        if (!options->option)
            continue;
        if (strcmp(options->option, name) == 0)
            return options;
        suggestion_offer(suggestion, options->option);
    }
    return NULL;
}

static void set_global(struct invocation *invocation, const char *name, const char *value)
{
    if (strcmp(name, "runtime-dir") == 0)
        invocation->runtime_dir = value;
    invocation->json |= strcmp(name, "json") == 0;
    invocation->help |= strcmp(name, "help") == 0;
    invocation->version |= strcmp(name, "version") == 0;
}

static int add_free_word(struct parser *parser, const char *word, struct cause *cause)
{
    if (strlen(parser->free_words) + strlen(word) + 2 > sizeof(parser->free_words))
        return cause_set(cause, -EINVAL, "the arguments are longer than the limit of %d bytes",
                         CONFIG_LINE_MAX);
    text_append(parser->free_words, sizeof(parser->free_words), "%s ", word);
    return 0;
}

static int take_option(struct parser *parser, const char *word, struct cause *cause)
{
    const struct verb *command = parser->invocation->command;
    const char *equals = strchr(word, '=');
    const char *value = equals ? equals + 1 : NULL;
    char name[64] = "";
    struct suggestion suggestion = {.word = name};

    text_append(name, sizeof(name), "%.*s", (int)strcspn(word, "="), word);

    const struct argument *global = find_option(global_options, name, &suggestion);
    const struct argument *option =
        global || !command ? global : find_option(command->arguments, name, &suggestion);

    if (!option && command && command->free_words)
        return add_free_word(parser, word, cause);
    if (!option && suggestion.best)
        return cause_set(cause, -EINVAL, "unknown option %s; did you mean %s?", EXCERPT(name),
                         suggestion.best);
    if (!option && command)
        return cause_set(cause, -EINVAL, "%s has no option %s", command->name, EXCERPT(name));
    if (!option)
        return cause_set(cause, -EINVAL, "unknown option %s; a command's own options follow it",
                         EXCERPT(name));

    bool takes_value = option->type != ARGUMENT_FLAG;

    if (value && !takes_value)
        return cause_set(cause, -EINVAL, "%s takes no value", name);
    if (!value && takes_value && parser->next < parser->count &&
        strncmp(parser->words[parser->next], "--", 2) != 0)
        value = parser->words[parser->next++];
    if (takes_value && (!value || !*value))
        return cause_set(cause, -EINVAL, "%s needs a value: %s", name, option->placeholder);
    if (!global)
        return set_argument(parser->invocation->request, option, value ? value : "", cause);
    set_global(parser->invocation, option->field, value);
    return 0;
}

static int refuse_command(const char *group, const char *name, struct cause *cause)
{
    struct suggestion suggestion = {.word = name};

    for (const struct verb *command = commands; command->name; command++)
        if (!group || command_in_group(command, group))
            suggestion_offer(&suggestion, command->name);
    if (suggestion.best)
        return cause_set(cause, -EINVAL, "unknown command \"%s\"; did you mean \"%s\"?",
                         EXCERPT(name), suggestion.best);
    return cause_set(cause, -EINVAL, "unknown command \"%s\"", EXCERPT(name));
}

static int take_command_word(struct invocation *invocation, const char *word, struct cause *cause)
{
    const char *group = invocation->group;
    char name[64] = "";

    if (!group && strcmp(word, "help") == 0) {
        invocation->help = true;
        return 0;
    }
    text_append(name, sizeof(name), "%s%s%s", group ? group : "", group ? " " : "", word);
    for (const struct verb *command = commands; command->name; command++) {
        if (strcmp(command->name, name) == 0) {
            invocation->command = command;
            name[strcspn(name, " ")] = strchr(name, ' ') ? '-' : '\0';
            return json_object_object_add(invocation->request, "command",
                                          json_object_new_string(name));
        }
        if (!group && command_in_group(command, word)) {
            invocation->group = word;
            return 0;
        }
    }
    return refuse_command(group, name, cause);
}

static int take_operand(struct parser *parser, const char *word, struct cause *cause)
{
    struct invocation *invocation = parser->invocation;

    if (!invocation->command)
        return take_command_word(invocation, word, cause);
    if (invocation->command->free_words)
        return add_free_word(parser, word, cause);
    for (const struct argument *argument = invocation->command->arguments; argument->field;
         argument++) {
        if (argument->type == ARGUMENT_FILES)
            return add_file(invocation->request, argument, word, cause);
        if (!argument->option && !get_member(invocation->request, argument->field))
            return set_argument(invocation->request, argument, word, cause);
    }
    return cause_set(cause, -EINVAL, "\"%s\" is one argument too many", EXCERPT(word));
}

static int check_complete(const struct parser *parser, struct cause *cause)
{
    const struct invocation *invocation = parser->invocation;
    const struct verb *command = invocation->command;

    if (!command && invocation->group)
        return cause_set(cause, -EINVAL, "%s needs a second word", invocation->group);
    if (!command)
        return cause_set(cause, -EINVAL, "no command given; try nvpathctl status");
    for (const struct argument *argument = command->arguments; argument->field; argument++)
        if (argument->required && !get_member(invocation->request, argument->field))
            return cause_set(cause, -EINVAL, "%s needs %s", command->name, label(argument));
    if (command->free_words)
        json_object_object_add(invocation->request, "words",
                               json_object_new_string(parser->free_words));
    return command->check ? command->check(invocation, cause) : 0;
}

int invocation_parse(struct invocation *invocation, const char *const *words, size_t count,
                     struct cause *cause)
{
    struct parser parser = {.invocation = invocation, .words = words, .count = count};

    *invocation = (struct invocation){
        .runtime_dir = DEFAULT_RUNTIME_DIR,
        .request = json_object_new_object(),
    };
    if (!invocation->request)
        return cause_set(cause, -ENOMEM, "out of memory");
    while (parser.next < count) {
        const char *word = words[parser.next++];
        int error = 0;

        if (parser.options_ended || word[0] != '-' || !word[1])
            error = take_operand(&parser, word, cause);
        else if (strcmp(word, "--") == 0)
            parser.options_ended = true;
        else
            error = take_option(&parser, strcmp(word, "-h") == 0 ? "--help" : word, cause);
        if (error < 0)
            return error;
    }
    return invocation->help || invocation->version ? 0 : check_complete(&parser, cause);
}

void invocation_done(struct invocation *invocation)
{
    json_object_put(invocation->request);
    invocation->request = NULL;
}
