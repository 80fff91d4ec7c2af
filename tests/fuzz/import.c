/* `nvpathctl import`: discovery.conf, config.json and shell scripts, none of which is run. */
#include "agent/ctl/import/import.h"

#include <stdlib.h>
#include <string.h>

#include "agent/ctl/import/settings.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/load_config.h"

static void require_fit_to_show(const char *text)
{
    require_lines(text, strlen(text));
    require_no_secret(text);
}

static void require_loads(const struct capture *printed)
{
    struct cause cause = {0};
    struct config *config = load_config(printed->text, printed->size, &cause);

    if (!config)
        fputs(printed->text, stderr);
    REQUIRE_OF(config, cause.text);
    config_free(config);
}

void fuzz(struct input *input)
{
    const char *nqn = input->left % 2 ? "nqn.2025-09.example:disk" : NULL;
    struct cause cause = {0};
    struct capture printed;
    struct import *import;
    size_t size;
    char *text = take_with_secrets(input, &size);
    int result;

    if (!text)
        return;
    import = import_new(nqn, &cause);
    REQUIRE_OF(import, cause.text);
    capture_begin(&printed);
    result = import_file(import, scratch_write("settings", text, size), &cause);
    if (result == 0)
        result = import_print(import, NULL, printed.out, &cause);
    capture_end(&printed);
    if (refused(result, &cause)) {
        REQUIRE_OF(printed.size == 0, printed.text);
        require_fit_to_show(cause.text);
    } else {
        require_fit_to_show(printed.text);
        require_loads(&printed);
    }
    for (size_t i = 0; import_note_at(import, i); i++)
        require_fit_to_show(import_note_at(import, i));
    import_free(import);
    free(printed.text);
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
