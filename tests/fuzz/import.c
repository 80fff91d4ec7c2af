/* `nvpathctl import`: discovery.conf, config.json and shell scripts, none of which is run. */
#include "agent/ctl/import/import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/ctl/import/settings.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/load_config.h"

static void require_fit_to_show(const char *text)
{
    require_lines(text, strlen(text));
    require_no_secret(text);
}

static void require_loads(const char *printed)
{
    struct cause cause = {0};
    struct config *config = load_config(printed, strlen(printed), &cause);

    if (!config)
        fputs(printed, stderr);
    REQUIRE_OF(config, cause.text);
    config_free(config);
}

void fuzz(struct input *input)
{
    const char *nqn = input->left % 2 ? "nqn.2025-09.example:disk" : NULL;
    json_object *request;
    json_object *answer;
    const char *printed;
    struct cause cause;
    size_t size;
    char *text = take_with_secrets(input, &size);

    if (!text)
        return;
    request = json_tokener_parse("{'files': []}");
    json_object_array_add(get_member(request, "files"),
                          json_object_new_string(scratch_write("settings", text, size)));
    field_add_text(request, "nqn", nqn);
    answer = import_convert(request);
    printed = get_text(answer, "configuration");
    cause_set(&cause, get_flag(answer, "ok") ? 0 : -EINVAL, "%s", get_text(answer, "error"));
    if (refused(cause.error, &cause)) {
        REQUIRE_OF(!*printed, printed);
        require_fit_to_show(cause.text);
    } else {
        require_fit_to_show(printed);
        require_loads(printed);
    }
    for (size_t i = 0; i < get_count(answer, "notes"); i++)
        require_fit_to_show(json_object_get_string(get_item(answer, "notes", i)));
    json_object_put(answer);
    json_object_put(request);
    free(text);
}

void write_seeds(void)
{
    for (const struct setting *setting = nvme_settings; setting->name; setting++) {
        seed_text("nvme connect -t tcp -a 192.0.2.6 -n nqn.a --");
        seed_text(setting->name);
        seed_text(setting->is_switch ? "\n" : "=8\n");
        seed_end();
    }
}
