/* What `mirror init` tells the operator. */
#include <errno.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/mirror/init.h"
#include "agent/telemetry/log.h"

#define SUMMARY_MAX (2 * PATH_MAX + 1024)

static const char *destination_name(const struct init *init)
{
    return init->plan.source == SIDE_LOCAL ? "the remote" : init->plan.site.disk;
}

static bool needs_force(const struct init *init)
{
    return *init->plan.destination_holds || *init->plan.store_holds;
}

static void summarise(const struct init *init, const char *verb, char *text)
{
    const struct init_plan *plan = &init->plan;
    int length = snprintf(text, SUMMARY_MAX, "%s %s of %s (%s) with %s", verb,
                          size_phrase(plan->size).text, destination_name(init),
                          *plan->destination_holds ? plan->destination_holds : "no signature",
                          plan->source == SIDE_LOCAL ? plan->site.disk : "the remote");

    if (*plan->store_holds)
        snprintf(text + length, SUMMARY_MAX - (size_t)length, ", and %.400s (%s) with metadata",
                 site_metadata_path(&plan->site, plan->site.metadata), plan->store_holds);
}

static json_object *describe(const struct init *init)
{
    const struct init_plan *plan = &init->plan;
    json_object *fields = json_object_new_object();

    field_add_flag(fields, "dry_run", init->dry_run);
    field_add_text(fields, "from", side_name(plan->source));
    field_add_text(fields, "disk", plan->site.disk);
    field_add_number(fields, "size", plan->size);
    field_add_number(fields, "block_size", plan->block_size);
    field_add_text(fields, "overwrites", plan->destination_holds);
    field_add_flag(fields, "needs_force", needs_force(init));
    return fields;
}

int init_check_force(const struct init *init, struct cause *cause)
{
    char summary[SUMMARY_MAX];

    if (!needs_force(init) || init->force)
        return 0;
    summarise(init, "this would overwrite", summary);
    return cause_set(cause, -EEXIST, "%.580s. Nothing was changed; add --force to go ahead",
                     summary);
}

void init_answer(const struct init *init)
{
    struct keeper *keeper = init->keeper;
    char summary[SUMMARY_MAX];

    if (init->result < 0) {
        call_fail(init->call, "%s", init->cause.text);
    } else if (init->dry_run) {
        summarise(init, "This would overwrite", summary);
        call_succeed(init->call, describe(init), "%s.%s%s Nothing was changed", summary,
                     init->plan.current_store ? " The present mirror would be retired first." : "",
                     needs_force(init) ? " That needs --force." : "");
    } else {
        summarise(init, "Overwriting", summary);
        log_event(LOG_EVENT_NOTE, keeper->name, NULL, "%s", summary);
        call_succeed(init->call, describe(init),
                     "%s. The volume can be used meanwhile; `nvpathctl wait %s in-sync` waits for "
                     "the end%s",
                     summary, keeper->name,
                     disk_info(keeper->disk)->weak_identity
                         ? ". The disk has no serial number, so another one in its place would "
                           "not be told from it"
                         : "");
    }
}
