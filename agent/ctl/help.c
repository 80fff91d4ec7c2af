#include "agent/ctl/help.h"

#include <string.h>

#define SYNOPSIS_WIDTH 80
#define OPTION_WIDTH 28
#define COMMAND_WIDTH 18

static struct phrase argument_text(const struct argument *argument)
{
    if (argument->option && argument->placeholder)
        return phrase("%s %s", argument->option, argument->placeholder);
    return phrase("%s", argument->option ? argument->option : argument->placeholder);
}

static void print_synopsis(FILE *out, const char *lead, const struct verb *command)
{
    int indent = fprintf(out, "%s nvpathctl %s", lead, command->name);
    int used = indent;

    for (const struct argument *argument = command->arguments; argument->field; argument++) {
        struct phrase part =
            phrase(argument->required ? " %s" : " [%s]", argument_text(argument).text);

        if (used + (int)strlen(part.text) > SYNOPSIS_WIDTH)
            used = fprintf(out, "\n%*s", indent, "") - 1;
        used += fprintf(out, "%s", part.text);
    }
    if (command->free_words)
        fprintf(out, " %s", command->free_words);
    fputc('\n', out);
}

static void print_options(struct screen *screen, const struct argument *options)
{
    for (; options->field; options++)
        if (options->option)
            screen_item(screen, OPTION_WIDTH, argument_text(options).text, TONE_PLAIN, "%s",
                        options->help);
}

static void print_group(FILE *out, const char *group)
{
    const char *lead = "Usage:";

    for (const struct verb *command = commands; command->name; command++) {
        if (command_in_group(command, group)) {
            print_synopsis(out, lead, command);
            lead = "      ";
        }
    }
}

static void print_command_help(struct screen *screen, const struct verb *command)
{
    print_synopsis(screen->out, "Usage:", command);
    fputc('\n', screen->out);
    screen_text(screen, 0, TONE_PLAIN, "%s. %s", command->summary,
                command->details ? command->details : "");
    fputs("\nOptions:\n", screen->out);
    print_options(screen, command->arguments);
    print_options(screen, global_options);
}

void print_help(struct screen *screen, const struct invocation *invocation)
{
    const char *group = invocation->group;

    if (invocation->command) {
        print_command_help(screen, invocation->command);
        return;
    }
    if (group)
        print_group(screen->out, group);
    else
        fputs("Usage: nvpathctl [--runtime-dir DIR] [--json] COMMAND\n\n"
              "Shows and controls the volumes that nvpathd exports.\n",
              screen->out);
    fputs("\nCommands:\n", screen->out);
    for (const struct verb *command = commands; command->name; command++)
        if (!group || command_in_group(command, group))
            screen_item(screen, COMMAND_WIDTH, command->name, TONE_PLAIN, "%s", command->summary);
    fputs("\nOptions:\n", screen->out);
    print_options(screen, global_options);
    fputs("\nA TIME is written like 90s, 15min or 2h.\n"
          "Exit status: 0 done, 1 failed or refused, 2 usage.\n",
          screen->out);
}

void print_usage_hint(FILE *out, const struct invocation *invocation)
{
    if (invocation->command)
        print_synopsis(out, "Usage:", invocation->command);
    else if (invocation->group)
        print_group(out, invocation->group);
    else
        fputs("nvpathctl --help lists the commands.\n", out);
}
