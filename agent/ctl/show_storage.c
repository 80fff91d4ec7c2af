/* Where a volume's data is: its device or its copy, and whether that is moving or has grown. */
#include <inttypes.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/ctl/show.h"

struct phrase move_phrase(json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");
    const char *to = mirror_side(mirror);

    if (get_flag(mirror, "copying"))
        return phrase("to %s: %s", to, copy_phrase(mirror).text);
    if (get_flag(mirror, "in_sync") || member_is(mirror, "complete", to))
        return phrase("to %s: handing over", to);
    return phrase("to %s, and waiting: %s", to, get_text(mirror, "reason"));
}

static void show_growth(struct screen *screen, json_object *volume)
{
    if (get_member(volume, "size_at_next_attach"))
        screen_item(screen, LABEL_WIDTH, "Size", TONE_WARNING, "%s from the next attach",
                    size_phrase(get_number(volume, "size_at_next_attach")).text);
    if (get_member(volume, "can_grow_to"))
        screen_item(screen, LABEL_WIDTH, "Grow", TONE_PLAIN,
                    "there is room for %s; run nvpathctl grow %s",
                    size_phrase(get_number(volume, "can_grow_to")).text, get_text(volume, "name"));
}

void show_storage(struct screen *screen, json_object *volume)
{
    bool open = get_number(volume, "usable_paths") > 0;

    if (get_member(volume, "storage_device"))
        screen_item(screen, LABEL_WIDTH, "Disk", open ? TONE_PLAIN : TONE_BAD, "%s, %s",
                    get_text(volume, "storage_device"),
                    open ? "attached by the kernel" : "which is NOT open");
    if (get_flag(get_member(volume, "mirror"), "moving"))
        screen_item(screen, LABEL_WIDTH, "Moving", TONE_PLAIN, "%s", move_phrase(volume).text);
    if (get_member(volume, "moved_to"))
        screen_item(screen, LABEL_WIDTH, "Moved", TONE_PLAIN,
                    "to %s, which is now its only storage", get_text(volume, "moved_to"));
    show_growth(screen, volume);
}

void show_fence(struct screen *screen, json_object *storage, const char *name)
{
    uint64_t fenced = get_number(storage, "fenced_bytes");

    if (fenced > 0)
        screen_item(screen, LABEL_WIDTH, "Fenced", TONE_WARNING,
                    "%s of %s, until unanswered writes can no longer land",
                    get_flag(storage, "wholly_fenced") ? "all" : size_phrase(fenced).text, name);
}

void show_copy(struct screen *screen, json_object *volume, json_object *copy)
{
    const char *problem = get_text(copy, "problem");

    fputc('\n', screen->out);
    screen_text(screen, 2, TONE_STRONG, "Copy %s: %s, namespace %" PRIu64, get_text(copy, "name"),
                get_text(copy, "nqn"), get_number(copy, "nsid"));
    if (*problem && !member_is(get_member(volume, "mirror"), "disk_problem", problem))
        screen_item(screen, LABEL_WIDTH, "Problem", TONE_BAD, "%s", problem);
    show_owner(screen, copy);
    show_fence(screen, copy, get_text(copy, "name"));
}
