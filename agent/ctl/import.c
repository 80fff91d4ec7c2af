#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/config/config.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/import/import.h"
#include "agent/runtime/answer.h"

static int read_files(struct import *import, json_object *request, struct cause *cause)
{
    static const char *const usual[] = {NVME_CLI_DIR "/config.json",
                                        NVME_CLI_DIR "/discovery.conf"};
    size_t count = get_count(request, "files");

    for (size_t i = 0; i < count; i++)
        if (import_file(import, json_object_get_string(get_item(request, "files", i)), cause) < 0)
            return cause->error;
    for (size_t i = 0; count == 0 && i < ARRAY_SIZE(usual); i++)
        if (import_file(import, usual[i], cause) < 0 && cause->error != -ENOENT)
            return cause->error;
    return 0;
}

static int add_configuration(struct import *import, const char *name, json_object *answer,
                             struct cause *cause)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return cause_set(cause, -ENOMEM, "out of memory");

    int error = import_print(import, name, out, cause);

    if (fclose(out) != 0)
        error = cause_set(cause, -ENOMEM, "out of memory");
    if (error == 0)
        json_object_object_add(answer, "configuration", json_object_new_string(text));
    free(text);
    return error;
}

json_object *run_import(const struct invocation *invocation, struct cause *cause)
{
    json_object *request = invocation->request;
    struct import *import = import_new(get_optional_text(request, "nqn"), cause);

    if (!import)
        return NULL;

    json_object *answer = answer_new("");
    json_object *notes = json_object_new_array();

    if (read_files(import, request, cause) < 0 ||
        add_configuration(import, get_optional_text(request, "name"), answer, cause) < 0)
        answer_fail(answer, cause->text);

    /* The configuration has the notes too, so a terminal that shows it needs no second copy. */
    bool tell = !invocation->json && !(get_flag(answer, "ok") && isatty(STDOUT_FILENO));

    for (size_t i = 0; import_note_at(import, i); i++) {
        json_object_array_add(notes, json_object_new_string(import_note_at(import, i)));
        if (tell)
            print_problem("%s", import_note_at(import, i));
    }
    json_object_object_add(answer, "notes", notes);
    import_free(import);
    return answer;
}

void show_import(struct screen *screen, json_object *answer)
{
    print_lines(screen->out, get_text(answer, "configuration"));
}
