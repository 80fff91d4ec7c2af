/*
 * Reading a label that may have moved. A mark at the old place leads to the new one, and makes a
 * provisional record there count. Once the old place is erased, only a search finds the label.
 */
#include "fabric/label/internal.h"

/* Marks that no move has written could lead in a circle. */
#define HOPS_MOST 16

void trail_read_mark(struct label *label)
{
    struct trail *trail = &label->claim.trail;

    /* Each time anew, since the target may lose a mark that was only in its cache. */
    trail->mark_read = trail->mark_at;
    if (trail->mark_at)
        procedure_read(label, (struct extent){trail->mark_at + LABEL_CONFIRMATION, LABEL_PAGE},
                       trail->mark);
}

static bool mark_leads_here(const struct label *label)
{
    const struct trail *trail = &label->claim.trail;

    return trail->mark_read && label_moved_to(trail->mark, trail->mark_read) == label->offset;
}

bool trail_leads_here(const struct label *label)
{
    return label->claim.trail.mark_read == label->contents.record.other_place.offset &&
           mark_leads_here(label);
}

enum label_verdict trail_parse(struct label *label)
{
    struct label_source source = label_source(label);
    struct label_contents *contents = &label->contents;
    enum label_verdict verdict = label_parse(label->image, &source, contents);

    if (verdict != LABEL_IS_PROVISIONAL)
        return verdict;
    if (trail_leads_here(label))
        return LABEL_IS_VALID;
    label->claim.trail.mark_at = contents->record.other_place.offset;
    contents->record = (struct label_record){0};
    contents->head = (struct label_head){0};
    return verdict;
}

static void follow_mark(struct label *label, struct extent place)
{
    struct trail *trail = &label->claim.trail;
    bool fits = extent_fits(place, label_source(label).namespace_size);

    if (!fits && !trail->size_refreshed) {
        trail->size_refreshed = true;
        remote_disconnect(label->params.remote, "disconnected, since the namespace has grown");
        acquire_again(label);
    } else if (!fits) {
        acquire_refuse(label, LABEL_MISSING);
    } else if (trail->hops++ == HOPS_MOST) {
        acquire_refuse(label, LABEL_DAMAGED);
    } else {
        trail->mark_at = label->offset;
        label->offset = place.offset;
        acquire_read(label);
    }
}

/* Above the known place, only a label of this very namespace can be the one that has moved. */
static bool is_stray(const struct label *label, enum label_verdict verdict)
{
    const struct trail *trail = &label->claim.trail;

    if (!trail->base || label->offset == trail->base)
        return false;
    if (verdict == LABEL_IS_VALID)
        return !label->contents.record.kind || label_is_clone(label);
    return trail->base_verdict == LABEL_IS_VALID;
}

/* What is at a remembered place may be data by now, even if it looks like a label. */
static bool may_have_moved(const struct label *label, enum label_verdict verdict)
{
    const struct trail *trail = &label->claim.trail;
    const struct label_record *record = &label->contents.record;
    bool searched = trail->searched_above == label->offset;

    if (label->claim.making ||
        label_place_in(label_source(label).namespace_size).offset <= label->offset)
        return false;
    if (verdict == LABEL_IS_ABSENT)
        return !searched || trail->base_verdict != LABEL_IS_ABSENT;
    return !searched && label->offset == label->binding.known_offset &&
           !(record->kind && same_id(record->owner.session, label->binding.session->id));
}

static void pass_over(struct label *label, uint64_t offset)
{
    label->claim.trail.mark_at = 0;
    label->contents.record = (struct label_record){0};
    label->contents.head = (struct label_head){0};
    search_below(label, offset);
}

bool trail_follow(struct label *label, enum label_verdict verdict)
{
    struct trail *trail = &label->claim.trail;
    const struct label_record *mark = &label->contents.head.confirmation;
    /* A search or a mark has led here, but a leftover has been wiped or the label has left. */
    bool gone = verdict == LABEL_IS_ABSENT && !label->claim.making && !trail->last_resort &&
                label->offset != label->binding.known_offset;
    bool passed_over =
        verdict == LABEL_IS_PROVISIONAL ? !trail->last_resort : is_stray(label, verdict);

    if (label_is_forwarded(mark)) {
        follow_mark(label, mark->other_place);
    } else if (verdict == LABEL_IS_PROVISIONAL && trail->mark_read != trail->mark_at) {
        acquire_read(label);
    } else if (gone && mark_leads_here(label)) {
        pass_over(label, trail->mark_read); /* it was removed from there by force */
    } else if (!passed_over && may_have_moved(label, verdict)) {
        trail->base = label->offset;
        trail->base_verdict = verdict;
        search_begin(label);
    } else if (passed_over || gone) {
        pass_over(label, label->offset);
    } else {
        trail->base = 0;
        if (!label->contents.record.provisional)
            trail->mark_at = 0;
        return false;
    }
    return true;
}
