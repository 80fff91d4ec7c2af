#include <locale.h>
#include <stdlib.h>

#include "agent/base/fields.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/help.h"
#include "agent/runtime/answer.h"

static int execute(const struct invocation *invocation, struct screen *screen)
{
    const struct verb *command = invocation->command;
    struct cause cause = {0};
    json_object *answer = (command->run ? command->run : run_request)(invocation, &cause);

    if (!answer) {
        answer = answer_new("");
        answer_fail(answer, cause.text);
    }

    bool ok = get_flag(answer, "ok");

    if (invocation->json)
        print_json(screen->out, answer);
    else if (command->show && (ok || command->shows_failure))
        command->show(screen, answer);
    else if (ok)
        print_lines(screen->out, get_text(answer, "message"));
    if (!ok)
        print_problem("%s", get_text(answer, "error"));
    json_object_put(answer);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    (void)setlocale(LC_CTYPE, ""); /* for the terminal's characters and their widths */

    struct screen screen = screen_for(stdout);
    struct invocation invocation;
    struct cause cause = {0};
    size_t count = argc > 0 ? (size_t)argc - 1 : 0;
    int status = EXIT_SUCCESS;

    if (invocation_parse(&invocation, (const char *const *)argv + 1, count, &cause) < 0) {
        print_problem("%s", cause.text);
        print_usage_hint(stderr, &invocation);
        status = EXIT_USAGE;
    } else if (invocation.help) {
        print_help(&screen, &invocation);
    } else if (invocation.version) {
        puts("nvpathctl " PACKAGE_VERSION);
    } else if (invocation.command->take_over && !invocation.json) {
        status = invocation.command->take_over(&invocation, &screen);
    } else {
        status = execute(&invocation, &screen);
    }
    invocation_done(&invocation);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_problem("cannot write the output: %m");
        return EXIT_FAILURE;
    }
    return status;
}
