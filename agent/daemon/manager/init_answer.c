/* What `mirror init`, and `mirror accept` in place of lost state, tell the operator. */
#include <errno.h>
#include <inttypes.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/daemon/manager/init.h"
#include "agent/runtime/log.h"

#define SUMMARY_MAX (3 * PATH_MAX + 1024)

static const char *holding(const struct init_plan *plan, enum side side)
{
    return *plan->holds[side].text ? plan->holds[side].text : "no data found";
}

static const char *destination_holds(const struct init *init)
{
    return init->recovering ? "the other copy"
                            : init->plan.holds[other_side(init->plan.source)].text;
}

bool init_needs_force(const struct init *init)
{
    return *destination_holds(init) || *init->plan.store_holds || *init->plan.owner.name ||
           init->source_may_be_stale;
}

static void name_owner(const struct init_plan *plan, char *text)
{
    static const char *const standing[] = {
        [0] = "may have writes that it lacks",
        [SIDE_BIT(SIDE_REMOTE)] = "is older than it",
        [SIDE_BIT(SIDE_LOCAL)] = "is the newer copy: it alone has every write",
        [BOTH_SIDES] = "is a complete copy of it",
    };

    if (*plan->owner.name)
        text_append(text, SUMMARY_MAX, ". %s is the mirror of another namespace, %s, and %s",
                    plan->site.disk, plan->owner.name, standing[plan->owner.complete]);
}

static void summarise(const struct init *init, const char *verb, char *text)
{
    const struct init_plan *plan = &init->plan;
    bool from_local = plan->source == SIDE_LOCAL;

    snprintf(text, SUMMARY_MAX, "%s %s of %s (%s) with %s", verb, size_phrase(plan->size).text,
             from_local ? "the remote" : plan->site.disk,
             *destination_holds(init) ? destination_holds(init) : "no data found",
             from_local ? plan->site.disk : "the remote");
    if (*plan->store_holds)
        text_append(text, SUMMARY_MAX, ", and %.400s (%s) with metadata",
                    site_metadata_path(&plan->site, plan->site.metadata), plan->store_holds);
}

static void warn(const struct init *init, const char *verb, char *text)
{
    const struct init_plan *plan = &init->plan;

    summarise(init, verb, text);
    name_owner(plan, text);
    if (init->source_may_be_stale)
        text_append(text, SUMMARY_MAX, ". By its label, %s had another copy, which may be newer",
                    plan->site.disk);
    if (mirror_copy_name(plan->site.disk))
        return;
    if (*plan->owner.name)
        text_append(text, SUMMARY_MAX, "; `nvpathctl mirror accept %s local` keeps its data",
                    plan->name);
    else if (*destination_holds(init) && !init->manager->record.exported)
        text_append(text, SUMMARY_MAX,
                    ". If the volume had a mirror and its state was lost, that may be the newer "
                    "copy; `nvpathctl mirror accept %s %s` keeps it",
                    plan->name, side_name(other_side(plan->source)));
}

/* 0 unless the volume goes without a label for lack of room. */
static uint64_t room_needed(const struct init *init)
{
    return init->wants_label && !init->label_place && init->kind == FROM_LOCAL
               ? label_needs_namespace(init->plan.size)
               : 0;
}

static void describe_label(const struct init *init, char *text)
{
    if (init->label_place)
        text_append(text, SUMMARY_MAX, ". The namespace %s a label at byte %" PRIu64,
                    init->dry_run ? "would get" : "has got", init->label_place);
    else if (room_needed(init))
        text_append(text, SUMMARY_MAX,
                    ". The namespace has no room for a label, with which no write would wait after "
                    "a failover, and no other host would export the volume or a stale copy of it. "
                    "For that, grow it by %s to %" PRIu64 " bytes%s",
                    size_phrase(room_needed(init) - init->plan.remote_size).text, room_needed(init),
                    init->dry_run ? " first" : ", and run `nvpathctl label`");
}

static void describe_recovery(const struct init *init, char *text)
{
    const struct init_plan *plan = &init->plan;
    const struct metadata *left = &plan->left;
    bool local = plan->source == SIDE_LOCAL;

    if (init->manager->refusal.error == -EXDEV)
        snprintf(text, SUMMARY_MAX, "By its label, %s", init->manager->refusal.text);
    else if (left->complete && left->complete != BOTH_SIDES)
        snprintf(text, SUMMARY_MAX,
                 "The metadata that is left, which may be out of date, calls the %s copy the newer",
                 sides_name(left->complete));
    else
        snprintf(text, SUMMARY_MAX, "This namespace's state does not say which copy is newer");
    name_owner(plan, text);
    text_append(text, SUMMARY_MAX, ". Any writes that only the %s copy has are lost: ",
                init->manager->refusal.error == -EXDEV ? "other"
                                                       : side_name(other_side(plan->source)));
    if (local)
        text_append(text, SUMMARY_MAX, "the remote is overwritten with %s (%s)", plan->site.disk,
                    holding(plan, SIDE_LOCAL));
    else
        text_append(text, SUMMARY_MAX, "the mirror ends, and the %s is left as it is",
                    init->manager->refusal.error == -EXDEV ? "other copy" : "local disk");
    if (*plan->store_holds)
        text_append(text, SUMMARY_MAX, ", and %.400s (%s) with new metadata",
                    site_metadata_path(&plan->site, plan->site.metadata), plan->store_holds);
    if (plan->left_names_another_disk)
        text_append(text, SUMMARY_MAX, ". The metadata names another disk as the mirror");
    text_append(text, SUMMARY_MAX, ". The volume gets %s in %u-byte blocks",
                size_phrase(plan->size).text, plan->block_size);
    if (local && plan->left_out >= plan->block_size)
        text_append(text, SUMMARY_MAX,
                    ". The last %s of the disk is left out, which is right only if the disk was "
                    "this volume's mirror",
                    size_phrase(plan->left_out).text);
}

static json_object *describe(const struct init *init)
{
    const struct init_plan *plan = &init->plan;
    json_object *fields = json_object_new_object();

    field_add_flag(fields, "dry_run", init->dry_run);
    field_add_text(fields, "from", manager_side_name(init->manager, plan->source));
    field_add_flag(fields, "disk_in_use", init->disk_in_use);
    field_add_text(fields, "disk", plan->site.disk);
    field_add_number(fields, "size", plan->size);
    field_add_number(fields, "block_size", plan->block_size);
    field_add_text(fields, "overwrites", destination_holds(init));
    field_add_text(fields, "mirror_of", plan->owner.name);
    field_add_flag(fields, "needs_force", init_needs_force(init));
    field_add_flag(fields, "label", init->label_place || plan->label_offset);
    field_add_optional(fields, "label_needs_bytes", room_needed(init) != 0, room_needed(init));
    return fields;
}

static void answer_declined(const struct init *init)
{
    char text[SUMMARY_MAX];

    if (init->recovering)
        describe_recovery(init, text);
    else
        warn(init, "this would overwrite", text);
    call_fail(init->call, "%s. Nothing was changed; add --force to go ahead", text);
}

void init_answer(const struct init *init)
{
    struct mirror_manager *manager = init->manager;
    char summary[SUMMARY_MAX];

    if (init->result < 0) {
        call_fail(init->call, "%s", init->cause.text);
    } else if (init->declined) {
        answer_declined(init);
    } else if (init->dry_run) {
        warn(init, "This would overwrite", summary);
        describe_label(init, summary);
        if (init->disk_in_use)
            text_append(summary, SUMMARY_MAX,
                        ". %s is in use now, and must be unmounted or released first",
                        init->plan.site.disk);
        call_succeed(init->call, describe(init), "%s.%s%s Nothing was changed", summary,
                     init->plan.current_store ? " The present mirror would be retired first." : "",
                     init_needs_force(init) ? " That needs --force." : "");
    } else if (init->recovering && init->plan.source == SIDE_REMOTE) {
        log_event(LOG_EVENT_NOTE, manager->name, NULL, "The operator accepted the remote copy");
        call_succeed(init->call, NULL,
                     "%s now serves the remote copy's data and has no mirror; `mirror init --from "
                     "remote` sets up a new one",
                     manager->name);
    } else {
        summarise(init, "Overwriting", summary);
        describe_label(init, summary);
        log_event(LOG_EVENT_NOTE, manager->name, NULL, "%s", summary);
        call_succeed(init->call, describe(init),
                     "%s. The volume can be used meanwhile; `nvpathctl wait %s in-sync` waits for "
                     "the end%s",
                     summary, manager->name,
                     manager->disk && disk_info(manager->disk)->weak_identity
                         ? ". The disk has no serial number, so another one in its place would "
                           "not be told from it"
                         : "");
    }
}
