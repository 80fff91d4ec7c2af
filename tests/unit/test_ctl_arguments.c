/* nvpathctl's command line, and the request that it becomes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/base/text.h"
#include "agent/ctl/help.h"
#include "policy/units.h"

static struct invocation invocation;
static struct cause cause;

static int parse(const char *line)
{
    static char storage[256];
    const char *words[16];
    size_t count = 0;
    char *rest = NULL;

    text_copy(storage, sizeof(storage), line);
    for (char *word = strtok_r(storage, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    invocation_done(&invocation);
    return invocation_parse(&invocation, words, count, &cause);
}

static void commands_become_requests(void **state)
{
    static const char *const cases[][2] = {
        {"status", "{'command':'status'}"},
        {"status /dev/nvpath/a", "{'command':'status','volume':'a'}"},
        {"status -- help", "{'command':'status','volume':'help'}"},
        {"reload", "{'command':'reload'}"},
        {"detach --force a", "{'command':'detach','volume':'a','force':true}"},
        {"attach a", "{'command':'attach','volume':'a'}"},
        {"takeover a --force", "{'command':'takeover','volume':'a','force':true}"},
        {"label a --dry-run --remove --force",
         "{'command':'label','volume':'a','dry_run':true,'remove':true,'force':true}"},
        {"wait a in_sync --timeout 2s",
         "{'command':'wait','volume':'a','condition':'in-sync','timeout':2000000000}"},
        {"path drain a p --for=1ms",
         "{'command':'path-drain','volume':'a','path':'p','for':1000000}"},
        {"path restore a ::1", "{'command':'path-restore','volume':'a','path':'::1'}"},
        {"path priority a p 0", "{'command':'path-priority','volume':'a','path':'p','priority':0}"},
        {"maintenance a --for 2h", "{'command':'maintenance','volume':'a','for':7200000000000}"},
        {"maintenance a --end", "{'command':'maintenance','volume':'a','end':true}"},
        {"mirror init a --dry-run --from local",
         "{'command':'mirror-init','volume':'a','from':'local','dry_run':true}"},
        {"mirror verify a --repair --from REMOTE",
         "{'command':'mirror-verify','volume':'a','from':'remote','repair':true}"},
        {"mirror retire a", "{'command':'mirror-retire','volume':'a'}"},
        {"mirror accept a local", "{'command':'mirror-accept','volume':'a','side':'local'}"},
        {"mirror accept a Node2", "{'command':'mirror-accept','volume':'a','side':'Node2'}"},
        {"mirror init a --from copy:n", "{'command':'mirror-init','volume':'a','from':'n'}"},
        {"grow a --dry-run", "{'command':'grow','volume':'a','dry_run':true}"},
        {"move a --to node2 --force", "{'command':'move','volume':'a','to':'node2','force':true}"},
        {"rollback a", "{'command':'rollback','volume':'a'}"},
        {"baseline learn a", "{'command':'baseline-learn','volume':'a'}"},
        {"discover -t tcp --json --traddr 127.0.0.1 -q nqn.me",
         "{'command':'discover','words':'-t tcp --traddr 127.0.0.1 -q nqn.me '}"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        json_object *expected = json_tokener_parse(cases[i][1]);

        if (parse(cases[i][0]) < 0)
            fail_msg("%s: %s", cases[i][0], cause.text);
        if (!json_object_equal(invocation.request, expected))
            fail_msg("%s gave %s", cases[i][0], json_object_to_json_string(invocation.request));
        json_object_put(expected);
    }
}

static void global_options_go_anywhere(void **state)
{
    static const char *const lines[] = {
        "--json --runtime-dir /r mirror retire a",
        "mirror --json retire --runtime-dir=/r a",
        "mirror retire a --runtime-dir /r --json",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        assert_int_equal(parse(lines[i]), 0);
        assert_true(invocation.json);
        assert_string_equal(invocation.runtime_dir, "/r");
        assert_string_equal(invocation.command->name, "mirror retire");
    }
    assert_int_equal(parse("--version"), 0);
    assert_true(invocation.version);
}

static void usage_errors_say_what_is_wrong(void **state)
{
    static const char *const cases[][2] = {
        {"", "no command"},
        {"stauts", "did you mean \"status\"?"},
        {"drain a p", "did you mean \"path drain\"?"},
        {"mirror verfy a", "did you mean \"mirror verify\"?"},
        {"path", "second word"},
        {"rollback", "needs VOLUME"},
        {"rollback a b", "one argument too many"},
        {"rollback a --force", "no option --force"},
        {"--force detach a", "follow it"},
        {"detach ../a --force", "not a volume's name"},
        {"detach a --force=no", "takes no value"},
        {"mirror init a", "needs --from"},
        {"mirror init a --from --force", "needs a value"},
        {"mirror init a --from /dev/sdb", "not local, remote or the NAME of a [copy NAME]"},
        {"mirror accept a both", "not local, remote or the NAME"},
        {"move a", "needs --to"},
        {"move a --to remote", "is not the NAME of a [copy NAME]"},
        {"mirror init a --from local --from remote", "given twice"},
        {"mirror init a --from local --dryrun", "did you mean --dry-run?"},
        {"mirror verify a --repair", "needs --from"},
        {"mirror verify a --from local", "goes with --repair"},
        {"maintenance a", "either"},
        {"maintenance a --end --for 1h", "either"},
        {"path drain a p --for 2", "needs a unit"},
        {"path drain a p --for 0", "out of range"},
        {"path priority a p 65536", "0 to 65535"},
        {"wait a \033[2J", "\\x1b[2J"},
        {"discover -t tcp", "add traddr="},
        {"discover -t tcp -a 127.0.0.1 -S DHHC-1:00:hidden:", "put the secret in a file"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (parse(cases[i][0]) == 0 || !strstr(cause.text, cases[i][1]))
            fail_msg("\"%s\" gave: %s", cases[i][0], cause.text);
        assert_null(strstr(cause.text, "hidden"));
    }
}

static const char *help_for(const char *line)
{
    static char text[8192];
    struct screen screen = {.out = fmemopen(text, sizeof(text), "w"), .width = 80};

    assert_int_equal(parse(line), 0);
    assert_true(invocation.help);
    print_help(&screen, &invocation);
    fclose(screen.out);
    for (const char *at = text; *at; at += strcspn(at, "\n") + 1)
        assert_in_range(strcspn(at, "\n"), 0, 80);
    return text;
}

static void help_covers_every_command_and_option(void **state)
{
    (void)state;
    for (const struct verb *command = commands; command->name; command++) {
        assert_non_null(strstr(help_for("-h"), command->name));

        const char *help = help_for(phrase("%s --help", command->name).text);

        for (const struct argument *argument = command->arguments; argument->field; argument++)
            assert_non_null(
                strstr(help, argument->option ? argument->option : argument->placeholder));
    }
    assert_non_null(strstr(help_for("help mirror"), "mirror retire VOLUME"));
    assert_null(strstr(help_for("help mirror"), "path drain"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_become_requests),
        cmocka_unit_test(global_options_go_anywhere),
        cmocka_unit_test(usage_errors_say_what_is_wrong),
        cmocka_unit_test(help_covers_every_command_and_option),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
