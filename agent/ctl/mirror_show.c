/* mirror show: which copies are complete, from the saved state alone. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/ctl/actions.h"
#include "agent/runtime/answer.h"
#include "agent/runtime/boot_file.h"
#include "agent/state/remains.h"

#define TEXT_COLUMN 14

struct listing {
    const char *runtime_dir;
    json_object *mirrors;
};

/* The runtime directory is in no backup, so within a boot it shows what a restore has undone. */
static bool is_out_of_date(const struct listing *listing, const struct remains *remains)
{
    struct tracking *tracking = NULL;
    struct cause ignored;
    char path[PATH_MAX];
    bool older;

    if (boot_file_path(path, listing->runtime_dir, remains->name, ".mirror", &ignored) == 0)
        tracking = remains_read_tracking(path);
    older = tracking && remains->metadata.sequence < tracking->committed;
    free(tracking);
    return older || remains->metadata.doubt.restored;
}

static const char *doubt_in(const struct metadata *metadata, bool on_copy)
{
    static const uint64_t none[INTENT_WORDS];
    const struct doubt *doubt = &metadata->doubt;

    if (metadata->conflict)
        return "another host has reserved the namespace, and may have written to it";
    if (metadata->changed & SIDE_BIT(SIDE_LOCAL))
        return on_copy ? "the copy was written outside nvpath"
                       : "the local disk was written outside nvpath";
    if (metadata->changed)
        return "the remote was written outside nvpath";
    if (memcmp(doubt->differing, none, sizeof(none)) != 0)
        return "a comparison has found differences";
    if (memcmp(doubt->unchecked, none, sizeof(none)) != 0 || doubt->rechecks[0].length)
        return "a comparison is due";
    return NULL;
}

static bool add_mirror(void *context, const struct remains *remains)
{
    const struct listing *listing = context;
    const struct metadata *metadata = &remains->metadata;
    const char *problem = remains->problem.text;
    const char *copy = mirror_copy_name(remains->disk);
    const char *complete =
        copy && metadata->complete == SIDE_BIT(SIDE_LOCAL) ? copy : sides_name(metadata->complete);
    json_object *mirror = json_object_new_object();
    bool intact;

    if (!problem[0] && is_out_of_date(listing, remains))
        problem = "the metadata seems to be restored from a backup";
    intact = !problem[0];
    field_add_text(mirror, "namespace", remains->name);
    field_add_text(mirror, "disk", remains->disk);
    field_add_text(mirror, "copy", copy);
    field_add_text(mirror, "disk_id", remains->binding.local_id);
    field_add_optional(mirror, "size", remains->has_mirror, remains->binding.size);
    field_add_optional(mirror, "block_size", remains->has_mirror, remains->binding.block_size);
    field_add_text(mirror, "complete", intact ? complete : NULL);
    field_add_flag(mirror, "rolled_back", intact && metadata->rolled_back);
    field_add_text(mirror, "doubt", intact ? doubt_in(metadata, copy != NULL) : NULL);
    field_add_text(mirror, "problem", problem);
    json_object_array_add(listing->mirrors, mirror);
    return true;
}

json_object *run_mirror_show(const struct invocation *invocation, struct cause *cause)
{
    const char *state_dir = get_optional_text(invocation->request, "state-dir");
    json_object *answer = answer_new("");
    json_object *mirrors = json_object_new_array();
    struct listing listing = {invocation->runtime_dir, mirrors};
    char volumes[PATH_MAX] = "";

    if (!answer || !mirrors) {
        cause_set(cause, -ENOMEM, "out of memory");
    } else {
        text_append(volumes, sizeof(volumes), "%s/" STATE_VOLUMES,
                    state_dir ? state_dir : DEFAULT_STATE_DIR);
        if (remains_each(volumes, add_mirror, &listing, cause) == 0) {
            json_object_object_add(answer, "mirrors", mirrors);
            return answer;
        }
        cause_set(cause, cause->error, "%s. Run this as root, with nvpathd's --state-dir",
                  cause->text);
    }
    json_object_put(mirrors);
    json_object_put(answer);
    return NULL;
}

static void show_verdict(struct screen *screen, json_object *mirror)
{
    bool on_copy = get_member(mirror, "copy");
    const char *side = mirror_side(mirror);
    struct phrase it = on_copy ? phrase("Copy %s", side) : phrase("The local disk");

    if (!get_member(mirror, "complete"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_BAD,
                    "not known, so either copy may be stale: %s", get_text(mirror, "problem"));
    else if (member_is(mirror, "complete", "remote"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_WARNING,
                    "remote. %s is stale and may be inconsistent; do not mount it.", it.text);
    else if (get_member(mirror, "doubt"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_WARNING,
                    "%s, but in doubt: %s. %s was given every acknowledged write.",
                    get_text(mirror, "complete"), get_text(mirror, "doubt"), it.text);
    else if (member_is(mirror, "complete", side))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_WARNING,
                    "%s%s. %s has every acknowledged write; the remote is stale.", side,
                    get_flag(mirror, "rolled_back") ? ", after a rollback" : "", it.text);
    else
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_GOOD,
                    "both. %s has every acknowledged write, and so has the remote.", it.text);
}

void show_mirrors(struct screen *screen, json_object *answer)
{
    if (get_count(answer, "mirrors") == 0)
        screen_text(screen, 0, TONE_PLAIN, "The saved state has no mirror.");
    for (size_t i = 0; i < get_count(answer, "mirrors"); i++) {
        json_object *mirror = get_item(answer, "mirrors", i);
        const char *disk = get_text(mirror, get_member(mirror, "disk") ? "disk" : "disk_id");

        if (i > 0)
            fputc('\n', screen->out);
        screen_text(screen, 0, TONE_STRONG, "%s", get_text(mirror, "namespace"));
        if (get_member(mirror, "copy"))
            screen_item(screen, TEXT_COLUMN, "Copy", TONE_PLAIN, "%s", get_text(mirror, "copy"));
        else
            screen_item(screen, TEXT_COLUMN, "Local disk", TONE_PLAIN, "%s",
                        disk[0] ? disk : "not known");
        show_verdict(screen, mirror);
    }
}
