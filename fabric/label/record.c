/*
 * The one place where a record is written. It goes into both slots of a pair, so that later damage
 * to one cannot bring an older record back; never into the pair of the last good one, and never
 * where an abandoned write could land on it.
 */
#include "fabric/label/internal.h"

bool record_is_being_written(const struct label *label)
{
    return label->commit.ios[0].running || label->commit.ios[1].running;
}

static void half_done(struct label_io *io)
{
    struct label *label = io->label;
    struct commit *commit = &label->commit;
    const struct label_io *worse;

    if (record_is_being_written(label))
        return;
    worse = &commit->ios[commit->ios[0].error == 0];
    if (!worse->error) {
        label->contents.record = commit->staged;
        commit->recorded_notes = commit->staged_notes;
        if (commit->pair != LABEL_RELEASE_PAIR)
            commit->good_pair = commit->pair;
        journal_committed(label, commit->staged_version);
    }
    commit->done(label, worse->error ? worse : NULL);
}

static bool is_fenced(const struct label *label, unsigned pair)
{
    return remote_is_fenced(label->params.remote,
                            label_part(label, label_slot(pair, 0), 2 * LABEL_SLOT_SIZE));
}

static bool choose_pair(struct label *label)
{
    struct commit *commit = &label->commit;

    if (label->wanted.kind == LABEL_KIND_RELEASED) {
        commit->pair = LABEL_RELEASE_PAIR;
        return !is_fenced(label, commit->pair);
    }
    for (unsigned i = 1; i <= LABEL_PAIRS; i++) {
        unsigned pair = (commit->pair + i) % LABEL_PAIRS;

        if (pair != LABEL_RELEASE_PAIR && pair != commit->good_pair && !is_fenced(label, pair)) {
            commit->pair = pair;
            return true;
        }
    }
    return false;
}

/* Above what an earlier process may have left on its way, too. */
uint64_t record_next_sequence(struct label *label)
{
    struct label_session *session = label->binding.session;

    session->sequence = max_u64(label->wanted.sequence, session->sequence) + 1;
    return session->sequence;
}

bool record_start(struct label *label, uint64_t deadline,
                  void (*done)(struct label *label, const struct label_io *failed))
{
    struct commit *commit = &label->commit;
    size_t size;

    if (!choose_pair(label))
        return false;
    label->wanted.sequence = record_next_sequence(label);
    commit->staged = label->wanted;
    commit->staged_notes = commit->notes;
    commit->wanted = false;
    commit->done = done;
    size = journal_stage(label, &commit->staged, commit->bytes, &commit->staged_version);
    for (unsigned half = 0; half < 2; half++) {
        commit->ios[half] = (struct label_io){
            .op = IO_WRITE,
            .extent = label_part(label, label_slot(commit->pair, half), size),
            .data = commit->bytes,
            .deadline = deadline,
            .done = half_done,
        };
        label_io_start(label, &commit->ios[half]);
    }
    return true;
}

static void committed(struct label *label, const struct label_io *failed)
{
    if (!failed)
        return;
    label_note_trouble(label, failed);
    label->commit.wanted = true;
    label->commit.retry_at = loop_now(label->loop) + RETRY_AFTER;
}

/* A taker must wait as long as this host could still write for. */
static void follow_timeouts(struct label *label)
{
    struct label_record *wanted = &label->wanted;
    uint64_t lease = label_lease_for(label->keep_alive);
    uint64_t hold = label_hold(label);

    label->commit.wanted |= lease > wanted->lease || hold > wanted->hold;
    wanted->lease = max_u64(wanted->lease, lease);
    wanted->hold = max_u64(wanted->hold, hold);
}

void record_step(struct label *label)
{
    /* Only this thread changes the journal's versions. */
    const struct journal *journal = &label->journal;

    if (label->state != LABEL_OWNED || label->leaving || label->move.frozen)
        return;
    follow_timeouts(label);
    if (!record_is_being_written(label) &&
        (label->commit.wanted || journal->version != journal->committed) &&
        label_reached(label, label->commit.retry_at))
        record_start(label, NEVER, committed);
}
