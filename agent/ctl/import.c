#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/import/import.h"

json_object *run_import(const struct invocation *invocation, struct cause *cause)
{
    json_object *answer = import_convert(invocation->request);
    /* The configuration has the notes too, so a terminal that shows it needs no second copy. */
    bool tell = !invocation->json && !(get_flag(answer, "ok") && isatty(STDOUT_FILENO));

    (void)cause;
    for (size_t i = 0; tell && i < get_count(answer, "notes"); i++)
        print_problem("%s", json_object_get_string(get_item(answer, "notes", i)));
    return answer;
}

void show_import(struct screen *screen, json_object *answer)
{
    print_lines(screen->out, get_text(answer, "configuration"));
}
