/*
 * Finds the connections in a shell script, following its variables and `for` loops. A line of
 * discovery.conf is a command that starts with a flag.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/lines.h"
#include "agent/ctl/import/internal.h"

#define DEPTH_MAX 32
#define REREAD_MAX (4 * CONFIG_FILE_MAX) /* bytes, in all the turns of all loops */

struct block {
    bool is_function; /* or a group in braces, which looks the same */
    /* The rest is for a loop over known words. */
    char variable[VARIABLE_NAME_SIZE];
    char items[CONFIG_LINE_MAX]; /* each ends with a newline */
    size_t next_item;
    struct shell body;
};

struct script {
    struct import *import;
    char place[PLACE_SIZE];
    struct shell shell;
    struct shell_command command;
    struct variables variables;
    struct block blocks[DEPTH_MAX + 1]; /* the first stands for the top level */
    unsigned depth;
    size_t reread;
    bool too_deep;
};

/* `list` has a space on both sides of each word. */
static bool is_one_of(const struct shell_word *word, const char *list)
{
    char padded[32] = "";

    text_append(padded, sizeof(padded), " %s ", word->text);
    return word->text[0] && !strchr(word->text, ' ') && strstr(list, padded);
}

static struct block *open_block(struct script *script, bool is_function)
{
    bool inherited = script->blocks[script->depth].is_function;

    script->too_deep |= script->depth == DEPTH_MAX;
    script->depth += !script->too_deep;
    script->blocks[script->depth] = (struct block){.is_function = is_function || inherited};
    return &script->blocks[script->depth];
}

static void end_branch(struct script *script)
{
    if (script->depth > 0)
        variables_forget(&script->variables, script->depth);
}

static void close_block(struct script *script)
{
    end_branch(script);
    script->depth -= script->depth > 0;
}

static bool next_turn(struct script *script, struct block *loop)
{
    char *item = loop->items + loop->next_item;
    size_t length = strcspn(item, "\n");

    if (!item[length])
        return false;
    item[length] = '\0';
    loop->next_item += length + 1;
    variable_set(&script->variables, loop->variable, strlen(loop->variable), item, script->depth);
    script->reread += (size_t)(script->shell.at - loop->body.at);
    script->shell = loop->body;
    return true;
}

/* The words are NAME in ITEM... Over items that are not known, the body is read once. */
static void open_loop(struct script *script, const struct shell_word *words, size_t count)
{
    struct block *loop = open_block(script, false);

    if (count == 0 || !text_copy(loop->variable, sizeof(loop->variable), words[0].text))
        return;
    variable_set(&script->variables, loop->variable, strlen(loop->variable), NULL, script->depth);
    for (size_t i = 2; i < count; i++) {
        if (words[i].unexpanded[0] || strpbrk(words[i].text, "*?\n") ||
            strlen(loop->items) + strlen(words[i].text) + 2 > sizeof(loop->items)) {
            loop->items[0] = '\0';
            return;
        }
        if (words[i].text[0])
            text_append(loop->items, sizeof(loop->items), "%s\n", words[i].text);
    }
    loop->body = script->shell;
    next_turn(script, loop);
}

/* Returns how many words it has dealt with. */
static size_t follow_keywords(struct script *script)
{
    const struct shell_command *command = &script->command;

    for (size_t i = 0; i < command->count; i++) {
        const struct shell_word *word = &command->words[i];

        if (is_one_of(word, " for ")) {
            open_loop(script, word + 1, command->count - i - 1);
            break;
        }
        if (is_one_of(word, " if while until case select { "))
            open_block(script, word->text[0] == '{');
        else if (is_one_of(word, " else elif "))
            end_branch(script);
        else if (is_one_of(word, " function "))
            i++;
        else if (is_one_of(word, " done ") && next_turn(script, &script->blocks[script->depth]))
            break;
        else if (is_one_of(word, " fi esac done } "))
            close_block(script);
        else if (!is_one_of(word, " then do ! "))
            return i;
    }
    return command->count;
}

static bool is_assignment(const struct shell_word *word)
{
    size_t length = variable_name_length(word->text);

    return length > 0 && word->text[length] && strchr("=+[", word->text[length]) &&
           strchr(word->text, '=');
}

static void assign(struct script *script, const struct shell_word *word)
{
    const struct shell_command *command = &script->command;
    size_t length = variable_name_length(word->text);
    bool certain = word->text[length] == '=' && !word->unexpanded[0] && !command->conditional &&
                   !command->too_long;
    struct variable *variable =
        variable_set(&script->variables, word->text, length,
                     certain ? word->text + length + 1 : NULL, script->depth);

    if (!variable)
        return;
    variable->is_array = word->is_array;
    if (variable->read_by_function && !script->blocks[script->depth].is_function)
        import_note(script->import, script->place,
                    "this value of $%s is not carried into the function above, which was read "
                    "with the earlier one",
                    variable->name);
}

/* A unit file's Environment=NAME=VALUE NAME=VALUE... */
static bool follow_environment(struct script *script, const struct shell_word *words, size_t count)
{
    static const char key[] = "Environment=";
    struct shell_word first = words[0];

    if (strncmp(first.text, key, strlen(key)) != 0)
        return false;
    first.text += strlen(key);
    for (size_t i = 0; i < count; i++)
        if (is_assignment(i ? &words[i] : &first))
            assign(script, i ? &words[i] : &first);
    return true;
}

/* Returns whether the command only sets variables. */
static bool follow_variables(struct script *script, const struct shell_word *words, size_t count)
{
    bool declares = is_one_of(words, " export local readonly declare typeset ");
    bool overwrites = is_one_of(words, " read unset mapfile readarray getopts let ");

    if (is_one_of(words, " . source eval "))
        variables_forget(&script->variables, 0);
    for (size_t i = 0; i < count && !declares && !overwrites; i++)
        if (!is_assignment(&words[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        if (is_assignment(&words[i]) ||
            (overwrites && i > 0 && variable_name_length(words[i].text)))
            assign(script, &words[i]);
    return true;
}

/* Also in a unit file's ExecStart=, or behind a variable. */
static bool names_nvme(const struct shell_word *word)
{
    size_t length = strlen(word->text);

    if (length < 4)
        return length == 0 && word->unexpanded[0];
    return strcmp(word->text + length - 4, "nvme") == 0 &&
           (length == 4 || strchr("/=-", word->text[length - 5]));
}

static void find_connection(struct script *script, const struct shell_word *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct shell_word *verb = &words[i + 1];

        if (is_one_of(&words[i], " echo printf logger grep man "))
            return;
        script->command.hides_connection |= strstr(words[i].text, "nvme connect") != NULL;
        if (i + 1 == count || !names_nvme(&words[i]))
            continue;
        if (is_one_of(verb, " discover ")) {
            import_note(script->import, script->place,
                        "this is left out: nvme discover connects no disk");
        } else if (is_one_of(verb, " connect connect-all ")) {
            if (script->command.too_long || is_one_of(words, " ssh "))
                import_note(script->import, script->place, "this connection is left out: %s",
                            script->command.too_long ? "the command is too long"
                                                     : "it is made on another host");
            else
                import_flags(script->import, script->place, is_one_of(verb, " connect-all "),
                             verb + 1, count - i - 2);
            return;
        }
    }
}

static void read_command(struct script *script)
{
    const struct shell_command *command = &script->command;
    size_t first = follow_keywords(script);
    const struct shell_word *words = command->words + first;
    size_t count = command->count - first;

    if (count > 0 && words[0].text[0] == '-' && !command->too_long)
        import_flags(script->import, script->place, true, words, count);
    else if (count > 0 && !follow_environment(script, words, count) &&
             !follow_variables(script, words, count))
        find_connection(script, words, count);
    if (command->hides_connection)
        import_note(script->import, script->place,
                    "this is left out: connections inside quotes, $(...) or a here-document are "
                    "not read; give each a line of its own");
    if (command->defaulted[0])
        import_note(script->import, script->place,
                    "$%s cannot be expanded, so its default is taken", command->defaulted);
    if (command->ends_branch)
        end_branch(script);
    script->shell.in_function = script->blocks[script->depth].is_function;
}

static int read_commands(struct script *script, const char *file, struct cause *cause)
{
    while (shell_next(&script->shell)) {
        struct origin here = {file, script->command.line};

        if (script->shell.unclosed_line)
            return refuse_at((struct origin){file, script->shell.unclosed_line}, cause,
                             "a quote, bracket or here-document is not closed; close it");
        script->place[0] = '\0';
        text_append(script->place, PLACE_SIZE, "%.200s:%u", file, here.line);
        read_command(script);
        if (script->too_deep || script->reread > REREAD_MAX)
            return refuse_at(here, cause,
                             "the script nests or loops too much to follow; import only its nvme "
                             "connect lines");
    }
    return 0;
}

int read_script(struct import *import, const char *file, const char *text, struct cause *cause)
{
    struct script *script = calloc(1, sizeof(*script));

    if (!script)
        return cause_set(cause, -ENOMEM, "out of memory");
    script->import = import;
    script->shell = (struct shell){
        .at = text, .line = 1, .variables = &script->variables, .command = &script->command};

    int error = read_commands(script, file, cause);

    variables_forget(&script->variables, 0);
    free(script);
    return error;
}
