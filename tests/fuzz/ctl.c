/* nvpathctl's command line, which is parsed and never run, and its views of the daemon's answers.
 */
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/ctl/help.h"
#include "agent/ctl/show.h"
#include "agent/ctl/top_view.h"
#include "tests/fuzz/harness.h"

#define WORDS_MAX 32

enum view {
    VIEW_STATUS,
    VIEW_TOP,
    VIEW_BASELINE,
    VIEW_REPORT,
    VIEW_DISCOVERY,
    VIEW_DOCTOR,
    VIEW_JSON,
    VIEW_COMMAND_LINE,
    VIEWS
};

static void parse_command_line(struct screen *screen, char *line)
{
    const char *words[WORDS_MAX];
    struct invocation invocation;
    struct cause cause = {0};
    size_t count = 0;

    while (line && count < WORDS_MAX)
        words[count++] = strsep(&line, " ");
    if (invocation_parse(&invocation, words, count, &cause) < 0) {
        REQUIRE(cause.text[0]);
        require_no_secret(cause.text);
        print_lines(screen->out, cause.text);
        print_usage_hint(screen->out, &invocation);
    } else if (invocation.help) {
        print_help(screen, &invocation);
    } else if (!invocation.version) {
        REQUIRE(invocation.command && *get_text(invocation.request, "command"));
        for (const struct argument *argument = invocation.command->arguments; argument->field;
             argument++)
            REQUIRE_OF(!argument->required || get_member(invocation.request, argument->field),
                       argument->field);
    }
    invocation_done(&invocation);
}

static void show_top(struct screen *screen, json_object *answer)
{
    struct trend trend = {0};
    enum tone tone;

    trend_add(&trend, json_object_get(answer), SEC);
    trend_add(&trend, json_object_get(answer), 2 * SEC);
    screen_line(screen, TONE_PLAIN, "%s", top_summary(answer, &tone).text);
    top_show_volumes(screen, &trend);
    top_show_events(screen, answer, 4);
    trend_done(&trend);
}

static void show_json(struct screen *screen, json_object *answer)
{
    print_json(screen->out, answer);
}

static void show_answer(struct screen *screen, enum view view, const char *text)
{
    static void (*const views[])(struct screen *, json_object *) = {
        [VIEW_STATUS] = show_status,       [VIEW_TOP] = show_top,
        [VIEW_BASELINE] = show_baseline,   [VIEW_REPORT] = show_report,
        [VIEW_DISCOVERY] = show_discovery, [VIEW_DOCTOR] = show_doctor,
        [VIEW_JSON] = show_json,
    };
    json_object *answer = json_tokener_parse(text);

    if (json_object_is_type(answer, json_type_object))
        views[view](screen, answer);
    json_object_put(answer);
}

void fuzz(struct input *input)
{
    static const size_t widths[] = {80, 40, 20, 200};
    enum view view = take_u8(input) % VIEWS;
    unsigned options = take_u8(input);
    struct screen screen = {.width = widths[options % ARRAY_SIZE(widths)], .unicode = options & 4};
    struct capture shown;
    size_t size;
    char *text = view == VIEW_COMMAND_LINE ? take_with_secrets(input, &size) : take_text(input);

    if (!text)
        return;
    REQUIRE(setlocale(LC_CTYPE, screen.unicode ? "C.UTF-8" : "C"));
    capture_begin(&shown);
    screen.out = shown.out;
    if (view == VIEW_COMMAND_LINE)
        parse_command_line(&screen, text);
    else
        show_answer(&screen, view, text);
    capture_end(&shown);
    require_lines(shown.text, shown.size);
    free(shown.text);
    free(text);
}

static void seed_answer(enum view view, const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), "tests/tools/answers/%s.json", name);
    SEED_BYTES((uint8_t)view, view == VIEW_TOP ? 4 : 0);
    seed_file(path);
    seed_end();
}

static void seed_command_line(const struct verb *command)
{
    SEED_BYTES(VIEW_COMMAND_LINE, 0);
    seed_text(command->name);
    for (const struct argument *argument = command->arguments; argument->field; argument++) {
        if (argument->option) {
            seed_text(" ");
            seed_text(argument->option);
        }
        if (argument->type == ARGUMENT_CHOICE) {
            seed_text(" ");
            seed_bytes(argument->placeholder, strcspn(argument->placeholder, "|"));
        } else if (argument->type != ARGUMENT_FLAG) {
            seed_text(argument->type >= ARGUMENT_TIME ? " 2s" : " 2");
        }
    }
    seed_end();
}

void write_seeds(void)
{
    static const char *const statuses[] = {"breach",  "first-copy", "needs-init",
                                           "no-path", "resyncing",  "rolled-back"};

    for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
        seed_answer(VIEW_STATUS, statuses[i]);
        seed_answer(VIEW_TOP, statuses[i]);
    }
    SEED_BYTES(VIEW_STATUS, 0);
    seed_text("{\"volumes\": [{\"label\": {\"state\": \"foreign\", \"owner\": \"b\", \"epoch\": 2, "
              "\"journal_bytes\": 512, \"reason\": \"b has it\"}, \"reservation\": {\"state\": "
              "\"foreign\", \"holder\": \"1\"}, \"kernel_devices\": [{\"device\": \"d\", "
              "\"problem\": \"busy\"}]}, {\"label_advice\": \"grow it\"}]}");
    seed_end();
    seed_answer(VIEW_BASELINE, "baseline");
    seed_answer(VIEW_JSON, "baseline");
    seed_answer(VIEW_REPORT, "report");
    SEED_BYTES(VIEW_DISCOVERY, 0);
    seed_text(
        "{\"entries\": [{\"nqn\": \"nqn.a\", \"transport\": \"tcp\", \"traddr\": \"192.0.2.6\", "
        "\"trsvcid\": \"4420\", \"port_id\": 1}], \"problems\": [{\"error\": \"refused\"}]}");
    seed_end();
    SEED_BYTES(VIEW_DOCTOR, 0);
    seed_text(
        "{\"summary\": {\"fail\": 1}, \"checks\": [{\"group\": \"path\", \"subject\": \"a\", "
        "\"volume\": \"v\", \"result\": \"fail\", \"value\": \"1\", \"remedy\": \"mend it\"}]}");
    seed_end();
    for (const struct verb *command = commands; command->name; command++)
        seed_command_line(command);
    SEED_BYTES(VIEW_COMMAND_LINE, 0);
    seed_text("--runtime-dir=run --json path --help");
    seed_end();
}
