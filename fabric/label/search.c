/* Finding a label, from the namespace's end downwards; or a place where one can be made. */
#include <errno.h>
#include <inttypes.h>

#include "fabric/label/internal.h"

/* The claim, the confirmation and the first record: any of them gives a label away. */
#define PROBE_SIZE (LABEL_HEAD_SIZE + LABEL_PAGE)
#define CHUNK (LABEL_JOURNAL / STEP_IOS / LABEL_PAGE * LABEL_PAGE)
#define FIRST_BLANK MIB
#define PASSES_MOST 3

static void check_blank(struct label *label);
static void probe(struct label *label);

/* Where it would be made, and the data that leaves. */
static void plan(struct label *label)
{
    const struct label_goal *goal = &label->claim.goal;
    uint64_t size = label_source(label).namespace_size;

    label->planned = label_place_in(size);
    if (goal->making == LABEL_MAKE_NONE || label->binding.disk.read_only ||
        (goal->making == LABEL_MAKE_IF_BLANK ? size < LABEL_NAMESPACE_LEAST
                                             : label->planned.offset < goal->data_size))
        label->planned = (struct extent){0};
}

static void refuse(struct label *label, int error)
{
    uint64_t size = label_source(label).namespace_size;
    struct cause cause;

    if (error == -ENOTEMPTY)
        cause_set(&cause, error,
                  "bytes %" PRIu64 " to %" PRIu64 " of the namespace, beyond the volume's data, "
                  "are not blank",
                  label->planned.offset, extent_end(label->planned));
    else if (label->binding.disk.read_only)
        cause_set(&cause, -EROFS, "the namespace is write-protected");
    else
        cause_set(&cause, error,
                  "the namespace has %" PRIu64 " bytes, and needs %" PRIu64 " to have room for a "
                  "label beyond the volume's data",
                  size, label_needs_namespace(label->claim.goal.data_size));
    procedure_end(label, &cause);
}

static void begin_making(struct label *label)
{
    label->offset = label->planned.offset;
    label->claim.making = true;
    acquire_read(label);
}

static void erase(struct label *label)
{
    label_erase(label, (struct extent){label->planned.offset, LABEL_JOURNAL}, begin_making);
}

static void make(struct label *label, bool blank)
{
    if (label->claim.goal.dry_run) {
        procedure_end(label, NULL);
    } else if (blank) {
        begin_making(label);
    } else {
        label->procedure.quiet = label->planned;
        procedure_then(label, erase);
    }
}

static void found_data(struct label *label)
{
    if (label->claim.goal.making == LABEL_MAKE_IF_BLANK) {
        /* It may be a label that another host has only just begun. */
        label->offset = label->planned.offset;
        label->claim.trail.last_resort = true;
        label->planned = (struct extent){0};
        acquire_read(label);
    } else if (label->claim.goal.erase) {
        make(label, false);
    } else {
        refuse(label, -ENOTEMPTY);
    }
}

/* Everything that the device loses must be blank, and not only the label's own place. */
static struct extent next_unchecked(const struct label *label, uint64_t from)
{
    bool takes_end = label->claim.goal.making == LABEL_MAKE_IF_BLANK;
    uint64_t end = takes_end ? label_source(label).namespace_size : extent_end(label->planned);

    if (takes_end && from < FIRST_BLANK)
        end = FIRST_BLANK;
    else
        from = max_u64(from, label->planned.offset);
    return (struct extent){from, from < end ? min_u64(end - from, CHUNK) : 0};
}

static void chunks_read(struct label *label)
{
    if (label_is_blank(label->image, LABEL_JOURNAL))
        check_blank(label);
    else
        found_data(label);
}

static void check_blank(struct label *label)
{
    struct procedure *procedure = &label->procedure;

    if (next_unchecked(label, procedure->cursor).length == 0) {
        make(label, true);
        return;
    }
    memset(label->image, 0, LABEL_JOURNAL);
    for (unsigned i = 0; i < STEP_IOS; i++) {
        struct extent chunk = next_unchecked(label, procedure->cursor);

        if (chunk.length)
            procedure_read(label, chunk, label->image + i * CHUNK);
        procedure->cursor = extent_end(chunk);
    }
    procedure_then(label, chunks_read);
}

static void make_or_do_without(struct label *label)
{
    label->offset = 0;
    plan(label);
    label->procedure.cursor = 0;
    if (label->planned.length)
        check_blank(label);
    else if (label->claim.goal.making == LABEL_MAKE_BEYOND)
        refuse(label, -ENOSPC);
    else
        acquire_unlabelled(label);
}

static void begin_pass(struct label *label)
{
    struct trail *trail = &label->claim.trail;

    trail->started = loop_now(label->loop);
    trail->connects = remote_connects(label->params.remote);
    trail->namespace_size = label_source(label).namespace_size;
    trail->passes++;
    label->procedure.cursor = label_place_in(trail->namespace_size).offset;
    probe(label);
}

/*
 * A label that moves up past the search leaves a mark for a takeover time. A host whose clock
 * stood still for that long has had to connect again.
 */
static bool may_have_missed_move(const struct label *label)
{
    const struct trail *trail = &label->claim.trail;

    return trail->namespace_size != label_source(label).namespace_size ||
           (trail->passes < PASSES_MOST &&
            (trail->connects != remote_connects(label->params.remote) ||
             loop_now(label->loop) - trail->started >= label_hold(label)));
}

static void found_none(struct label *label)
{
    struct trail *trail = &label->claim.trail;

    if (may_have_missed_move(label)) {
        begin_pass(label);
    } else if (trail->base) {
        label->offset = trail->searched_above = trail->base;
        trail->base = 0;
        acquire_read(label);
    } else if (label->binding.known_offset) {
        label->offset = label->binding.known_offset;
        acquire_refuse(label, LABEL_MISSING);
    } else {
        make_or_do_without(label);
    }
}

/* Where one was made unless the namespace has grown, even its last record is enough. */
static uint64_t probe_size(const struct label *label, uint64_t offset)
{
    return offset == label_place_in(label_source(label).namespace_size).offset ? LABEL_JOURNAL
                                                                               : PROBE_SIZE;
}

static bool is_candidate(const struct label *label, uint64_t offset)
{
    return offset > label->claim.trail.base && offset >= label->binding.search_from;
}

/* The candidates from the cursor down that fit into the image together. */
static unsigned batch(const struct label *label, struct extent ret_probes[STEP_IOS])
{
    uint64_t offset = label->procedure.cursor;
    uint64_t used = 0;
    unsigned count = 0;

    for (; count < STEP_IOS && is_candidate(label, offset); offset = label_place_before(offset)) {
        used += probe_size(label, offset);
        if (used > LABEL_JOURNAL)
            break;
        ret_probes[count++] = (struct extent){offset, probe_size(label, offset)};
    }
    return count;
}

static void probed(struct label *label)
{
    const char *bytes = label->image;

    for (unsigned i = 0; i < label->claim.probe_count; i++) {
        struct extent at = label->claim.probes[i];

        if (label_may_be_at(bytes, at.length, at.offset) && !label_is_removed(bytes, at.offset)) {
            label->offset = at.offset;
            acquire_read(label);
            return;
        }
        bytes += at.length;
        label->procedure.cursor = label_place_before(at.offset);
    }
    probe(label);
}

static void probe(struct label *label)
{
    struct claim *claim = &label->claim;
    char *bytes = label->image;

    claim->probe_count = batch(label, claim->probes);
    if (claim->probe_count == 0) {
        found_none(label);
        return;
    }
    for (unsigned i = 0; i < claim->probe_count; i++) {
        if (claim->probes[i].offset < label->binding.served_size ||
            (claim->trail.base && claim->trail.base_verdict == LABEL_IS_VALID))
            procedure_try_read(label, claim->probes[i], bytes);
        else
            procedure_read(label, claim->probes[i], bytes);
        bytes += claim->probes[i].length;
    }
    procedure_then(label, probed);
}

void search_begin(struct label *label)
{
    label->claim.trail.passes = 0;
    label->claim.trail.last_resort = false;
    begin_pass(label);
}

void search_below(struct label *label, uint64_t offset)
{
    label->procedure.cursor = label_place_before(offset);
    probe(label);
}
