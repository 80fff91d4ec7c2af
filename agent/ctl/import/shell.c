#include "agent/ctl/import/shell.h"

#include <string.h>

#include "agent/base/text.h"

#define WORD_ENDS " \n;&|()<>"

static char advance(struct shell *shell)
{
    char c = *shell->at;

    shell->at += c != '\0';
    shell->line += c == '\n';
    return c;
}

static bool take(struct shell *shell, const char *text)
{
    if (strncmp(shell->at, text, strlen(text)) != 0)
        return false;
    shell->at += strlen(text);
    return true;
}

static void begin_word(struct shell *shell)
{
    struct shell_command *command = shell->command;

    if (shell->word)
        return;
    command->too_long |= command->count == SHELL_WORDS_MAX;
    shell->word = command->too_long ? &command->spare : &command->words[command->count++];
    *shell->word = (struct shell_word){.text = command->text + command->used};
}

static void put(struct shell *shell, char c)
{
    struct shell_command *command = shell->command;

    begin_word(shell);
    if (command->used + 1 < SHELL_TEXT_MAX)
        command->text[command->used++] = c;
    else
        command->too_long = true;
    command->text[command->used] = '\0';
}

static void end_word(struct shell *shell)
{
    if (shell->word)
        put(shell, '\0');
    shell->word = NULL;
}

static void give_up(struct shell *shell, const char *lead, const char *name, size_t length)
{
    begin_word(shell);
    if (!shell->word->unexpanded[0])
        text_append(shell->word->unexpanded, UNEXPANDED_SIZE, "%s%.*s", lead, (int)length, name);
}

static void look_for_connection(struct shell *shell, const char *start)
{
    static const char *const signs[] = {"nvme connect", "--traddr", "\"traddr\"", "-t tcp",
                                        "-t rdma"};

    for (size_t i = 0; i < sizeof(signs) / sizeof(*signs); i++)
        if (memmem(start, (size_t)(shell->at - start), signs[i], strlen(signs[i])))
            shell->command->hides_connection = true;
}

/* Goes past the `close` that matches an `open` just taken. */
static void skip_nested(struct shell *shell, char open, char close)
{
    const char *start = shell->at;
    unsigned line = shell->line;
    char quote = 0;

    for (unsigned depth = 1; depth > 0;) {
        char c = advance(shell);

        if (!c) {
            shell->unclosed_line = line;
            break;
        }
        if (c == '\\' && quote != '\'')
            advance(shell);
        else if (quote)
            quote = (char)(c == quote ? 0 : quote);
        else if (c == '"' || c == '\'')
            quote = c;
        else if (c == close)
            depth--;
        else if (c == open)
            depth++;
    }
    look_for_connection(shell, start);
}

static bool in_assignment(const struct shell *shell)
{
    const char *text = shell->word ? shell->word->text : "";
    size_t length = variable_name_length(text);

    return length > 0 && text[length] == '=';
}

static void put_value(struct shell *shell, const char *value, size_t length, bool split)
{
    split = split && !in_assignment(shell);
    for (size_t i = 0; i < length; i++) {
        if (split && strchr(" \n", value[i]))
            end_word(shell);
        else
            put(shell, value[i]);
    }
}

/* `rest` is what follows the name inside braces. */
static void expand(struct shell *shell, const char *name, size_t length, const char *rest,
                   size_t rest_length, bool quoted)
{
    struct variable *variable = variable_find(shell->variables, name, length);
    const char *value = variable ? variable->value : NULL;
    bool items = rest_length == 3 && (strncmp(rest, "[@]", 3) == 0 || strncmp(rest, "[*]", 3) == 0);
    bool has_default = rest_length >= 2 && rest[0] == ':' && strchr("-=", rest[1]);

    if (value &&
        (items || (!variable->is_array && (rest_length == 0 || (has_default && *value))))) {
        variable->read_by_function |= shell->in_function;
        put_value(shell, value, strlen(value), items || !quoted);
    } else if (has_default && (!variable || (value && !*value)) &&
               strcspn(rest, "$`\"'\\") >= rest_length) {
        shell->command->defaulted[0] = '\0';
        text_append(shell->command->defaulted, VARIABLE_NAME_SIZE, "%.*s", (int)length, name);
        put_value(shell, rest + 2, rest_length - 2, !quoted);
    } else {
        give_up(shell, "$", name, length);
    }
}

/* Also $1, $@ and the like. */
static size_t parameter_length(const char *text)
{
    return *text && strchr("0123456789@*#?$!", *text) ? 1 : variable_name_length(text);
}

static void scan_dollar(struct shell *shell, bool quoted)
{
    const char *name = shell->at;
    size_t length = parameter_length(name);

    if (take(shell, "(")) {
        skip_nested(shell, '(', ')');
        give_up(shell, "$(...)", "", 0);
    } else if (take(shell, "{")) {
        length = parameter_length(++name);
        skip_nested(shell, '{', '}');
        if (!shell->unclosed_line)
            expand(shell, name, length, name + length, (size_t)(shell->at - 1 - name) - length,
                   quoted);
    } else if (length > 0) {
        shell->at += length;
        expand(shell, name, length, "", 0, quoted);
    } else if (!quoted && take(shell, "'")) {
        while (*shell->at && !take(shell, "'"))
            if (advance(shell) == '\\')
                advance(shell);
        give_up(shell, "$'...'", "", 0);
    } else {
        put(shell, '$');
    }
}

/* Blanks after the backslash are taken for an editor's slip. */
static bool take_continuation(struct shell *shell)
{
    if (*shell->at != '\\')
        return false;

    const char *end = shell->at + 1 + strspn(shell->at + 1, " ");

    if (*end && *end != '\n')
        return false;
    shell->at = end;
    advance(shell);
    return true;
}

/* One character, escape or expansion, outside single quotes. */
static void scan_piece(struct shell *shell, bool quoted)
{
    if (take_continuation(shell))
        return;

    char c = advance(shell);

    if (c == '$') {
        scan_dollar(shell, quoted);
    } else if (c == '`') {
        skip_nested(shell, '`', '`');
        give_up(shell, "`...`", "", 0);
    } else if (c == '\\' && (!quoted || strchr("$`\"\\", *shell->at))) {
        put(shell, advance(shell));
    } else {
        if (c == '{' && !quoted && !strchr(WORD_ENDS, *shell->at))
            give_up(shell, "{...}", "", 0);
        put(shell, c);
    }
}

static void scan_quoted(struct shell *shell)
{
    unsigned line = shell->line;
    char quote = advance(shell);

    begin_word(shell);
    while (*shell->at && *shell->at != quote) {
        if (quote == '"')
            scan_piece(shell, true);
        else
            put(shell, advance(shell));
    }
    if (!advance(shell))
        shell->unclosed_line = line;
}

static void scan_text(struct shell *shell)
{
    while (!strchr(WORD_ENDS, *shell->at)) {
        if (*shell->at == '"' || *shell->at == '\'')
            scan_quoted(shell);
        else
            scan_piece(shell, false);
    }
}

static void skip_comment(struct shell *shell)
{
    shell->at += strcspn(shell->at, "\n");
}

static void scan_array(struct shell *shell)
{
    unsigned line = shell->line;

    shell->word->is_array = true;
    while (*shell->at && *shell->at != ')') {
        if (*shell->at == '#') {
            skip_comment(shell);
        } else if (strchr(WORD_ENDS, *shell->at)) {
            advance(shell);
            put(shell, ' ');
        } else {
            scan_text(shell);
        }
    }
    if (!advance(shell))
        shell->unclosed_line = line;
}

static void scan_word(struct shell *shell)
{
    scan_text(shell);
    if (shell->word && shell->at[-1] == '=' && take(shell, "("))
        scan_array(shell);
    end_word(shell);
}

static bool skip_redirection(struct shell *shell)
{
    struct shell_command *command = shell->command;
    const char *sign = shell->at + strspn(shell->at, "0123456789");
    size_t count = command->count;

    if (*sign != '<' && *sign != '>' && strncmp(sign, "&>", 2) != 0)
        return false;

    size_t length = strspn(sign, "<>&|");
    bool here = length == 2 && strncmp(sign, "<<", 2) == 0;

    shell->at = sign + length + (here && sign[length] == '-');
    shell->at += strspn(shell->at, " ");
    if (take(shell, "("))
        skip_nested(shell, '(', ')');
    else
        scan_word(shell);
    /* In $((...)) and ((...)), << shifts by a number. */
    if (here && command->count > count && variable_name_length(command->words[count].text))
        text_copy(shell->here_end, sizeof(shell->here_end), command->words[count].text);
    command->count = count;
    return true;
}

static void skip_here_document(struct shell *shell)
{
    const char *start = shell->at;
    unsigned line = shell->line - 1;

    while (shell->here_end[0] && *shell->at) {
        shell->at += strspn(shell->at, " ");
        if (take(shell, shell->here_end) && strchr("\n", shell->at[strspn(shell->at, " ")]))
            shell->here_end[0] = '\0';
        skip_comment(shell);
        advance(shell);
    }
    if (shell->here_end[0])
        shell->unclosed_line = line;
    look_for_connection(shell, start);
}

static void scan_separator(struct shell *shell)
{
    if (take(shell, "&&") || take(shell, "||")) {
        shell->conditional = true;
        return;
    }
    if (shell->command->count > 0)
        shell->conditional = false;
    if (take(shell, ";;"))
        shell->command->ends_branch = true;
    else if (advance(shell) == '\n')
        skip_here_document(shell);
}

bool shell_next(struct shell *shell)
{
    struct shell_command *command = shell->command;

    if (!*shell->at)
        return false;
    command->count = command->used = 0;
    command->ends_branch = command->hides_connection = command->too_long = false;
    command->defaulted[0] = command->text[0] = '\0';
    command->line = shell->line;
    command->conditional = shell->conditional;
    for (;;) {
        if (take(shell, " ") || take_continuation(shell) || skip_redirection(shell))
            continue;
        if (*shell->at == '#')
            skip_comment(shell);
        if (strchr(WORD_ENDS, *shell->at))
            break;
        scan_word(shell);
        shell->in_function |= command->count > 0 && strcmp(command->text, "{") == 0;
    }
    scan_separator(shell);
    return true;
}
