/* mirror show: which copies are complete, from the saved state alone. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/control/answer.h"
#include "agent/ctl/actions.h"
#include "agent/mirror/remains.h"

#define TEXT_COLUMN 14

static bool add_mirror(void *mirrors, const struct remains *remains)
{
    const struct metadata *metadata = &remains->metadata;
    json_object *mirror = json_object_new_object();
    bool intact = remains->problem.error == 0;

    field_add_text(mirror, "namespace", remains->name);
    field_add_text(mirror, "disk", remains->disk);
    field_add_text(mirror, "disk_id", remains->binding.local_id);
    field_add_optional(mirror, "size", remains->has_mirror, remains->binding.size);
    field_add_optional(mirror, "block_size", remains->has_mirror, remains->binding.block_size);
    field_add_text(mirror, "complete", intact ? sides_name(metadata->complete) : NULL);
    field_add_flag(mirror, "rolled_back", intact && metadata->rolled_back);
    field_add_text(mirror, "problem", remains->problem.text);
    json_object_array_add(mirrors, mirror);
    return true;
}

json_object *run_mirror_show(const struct invocation *invocation, struct cause *cause)
{
    const char *state_dir = get_optional_text(invocation->request, "state-dir");
    json_object *answer = answer_new("");
    json_object *mirrors = json_object_new_array();
    char volumes[PATH_MAX] = "";

    if (!answer || !mirrors) {
        cause_set(cause, -ENOMEM, "out of memory");
    } else {
        text_append(volumes, sizeof(volumes), "%s/" STATE_VOLUMES,
                    state_dir ? state_dir : DEFAULT_STATE_DIR);
        if (remains_each(volumes, add_mirror, mirrors, cause) == 0) {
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
    if (!get_member(mirror, "complete"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_BAD,
                    "not known, so either copy may be stale: %s", get_text(mirror, "problem"));
    else if (member_is(mirror, "complete", "remote"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_WARNING,
                    "remote. The local disk is stale and may be inconsistent; do not mount it.");
    else if (member_is(mirror, "complete", "local"))
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_WARNING,
                    "local%s. The local disk has every acknowledged write; the remote is stale.",
                    get_flag(mirror, "rolled_back") ? ", after a rollback" : "");
    else
        screen_item(screen, TEXT_COLUMN, "Complete", TONE_GOOD,
                    "both. The local disk has every acknowledged write, and so has the remote.");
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
        screen_item(screen, TEXT_COLUMN, "Local disk", TONE_PLAIN, "%s",
                    disk[0] ? disk : "not known");
        show_verdict(screen, mirror);
    }
}
