/* Follows referrals from the first discovery controller, and merges what all of them list. */
#include "fabric/nvme/discovery.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/discovery_source.h"

#define CONTROLLERS_MAX 32
#define LIST_RETRY_DELAY SEC

struct discovery {
    struct discovery_params params;
    struct link members; /* the first controller, then the referrals */
    struct link leaving;
    struct timer review;
    bool overflowed; /* at the last review, so it has been reported */
    bool stopping;
};

static void source_stopped(struct discovery_source *source)
{
    struct discovery *discovery = container_of(source->params, struct discovery, params);

    list_remove(&source->link);
    free(source);
    if (!discovery->stopping || !list_empty(&discovery->leaving))
        return;
    discovery->params.events->stopped(discovery->params.context);
    explicit_bzero(discovery, sizeof(*discovery));
    free(discovery);
}

static struct discovery_source *add_member(struct discovery *discovery,
                                           const struct endpoint *endpoint)
{
    struct discovery_source *member = calloc(1, sizeof(*member));

    if (!member)
        return NULL;
    source_start(member, &discovery->params, endpoint, &discovery->review, source_stopped);
    list_append(&discovery->members, &member->link);
    return member;
}

static void dismiss(struct discovery *discovery, struct link *members)
{
    list_each_safe (struct discovery_source, source, members) {
        list_move(&discovery->leaving, &source->link);
        source_stop(source);
    }
}

static struct discovery_source *find_member(struct link *members, const struct endpoint *endpoint)
{
    list_each (struct discovery_source, source, members)
        if (endpoint_same_path(&source->endpoint, endpoint))
            return source;
    return NULL;
}

/* Linux's referrals cannot say that a port offers TLS, so any over TCP is tried. */
static bool is_to_follow(const struct discovery *discovery, const struct discovery_record *record)
{
    return record->kind == RECORD_REFERRAL && (record->entry.endpoint.transport == TRANSPORT_TCP ||
                                               discovery->params.credentials.tls.length == 0);
}

/*
 * Rebuilds the membership breadth first, so that controllers that only refer to each other drop
 * out. Returns a referral that could not be followed, if any.
 */
static const struct endpoint *follow_referrals(struct discovery *discovery)
{
    const struct endpoint *left_out = NULL;
    struct link unreached;
    unsigned count = 1;

    list_take_all(&unreached, &discovery->members);
    list_move(&discovery->members, unreached.next);
    list_each (struct discovery_source, source, &discovery->members) {
        const struct discovery_listing *listing = &source->listing;

        for (size_t i = 0; i < listing->count; i++) {
            const struct endpoint *endpoint = &listing->records[i].entry.endpoint;
            struct discovery_source *member;

            if (!is_to_follow(discovery, &listing->records[i]) ||
                find_member(&discovery->members, endpoint))
                continue;
            member = find_member(&unreached, endpoint);
            if (count == CONTROLLERS_MAX || (!member && !add_member(discovery, endpoint))) {
                left_out = endpoint;
                continue;
            }
            if (member)
                list_move(&discovery->members, &member->link);
            count++;
        }
    }
    dismiss(discovery, &unreached);
    return left_out;
}

static int compare_entries(const void *left, const void *right)
{
    const struct discovery_entry *a = left;
    const struct discovery_entry *b = right;
    const char *texts[][2] = {
        {a->subsystem, b->subsystem},
        {transport_kind_name(a->endpoint.transport), transport_kind_name(b->endpoint.transport)},
        {a->endpoint.traddr, b->endpoint.traddr},
        {a->endpoint.trsvcid, b->endpoint.trsvcid},
        {a->endpoint.host_traddr, b->endpoint.host_traddr},
        {a->endpoint.host_iface, b->endpoint.host_iface},
    };
    int order = 0;

    for (size_t i = 0; i < ARRAY_SIZE(texts) && order == 0; i++)
        order = strcmp(texts[i][0], texts[i][1]);
    return order ? order : a->port_id - b->port_id;
}

static struct discovery_entry *merge(struct discovery *discovery, size_t *ret_count)
{
    struct discovery_entry *entries;
    size_t room = 1;
    size_t count = 0;
    size_t unique = 0;

    list_each (struct discovery_source, source, &discovery->members)
        room += source->listing.count;
    entries = calloc(room, sizeof(*entries));
    if (!entries)
        return NULL;
    list_each (struct discovery_source, source, &discovery->members) {
        const struct discovery_listing *listing = &source->listing;

        for (size_t i = 0; i < listing->count; i++)
            if (listing->records[i].kind == RECORD_SUBSYSTEM)
                entries[count++] = listing->records[i].entry;
    }
    qsort(entries, count, sizeof(*entries), compare_entries);
    for (size_t i = 0; i < count; i++)
        if (unique == 0 || strcmp(entries[unique - 1].subsystem, entries[i].subsystem) != 0 ||
            !endpoint_same_path(&entries[unique - 1].endpoint, &entries[i].endpoint))
            entries[unique++] = entries[i];
    *ret_count = unique;
    return entries;
}

static void report_overflow(const struct discovery_params *params, const struct endpoint *endpoint)
{
    struct failure failure;

    failure_set(&failure, FAILURE_PROTOCOL,
                "no room to follow this referral: at most %d discovery controllers are used; "
                "remove some referrals, or list the paths by hand",
                CONTROLLERS_MAX);
    params->events->failed(params->context, endpoint, failure.kind, &failure.cause);
}

static void review(struct timer *timer)
{
    struct discovery *discovery = container_of(timer, struct discovery, review);
    const struct discovery_params *params = &discovery->params;
    const struct endpoint *left_out = follow_referrals(discovery);
    bool all_tried = true;
    bool complete = !left_out;
    struct discovery_entry *entries;
    size_t count;

    if (left_out && !discovery->overflowed)
        report_overflow(params, left_out);
    discovery->overflowed = left_out != NULL;
    list_each (struct discovery_source, source, &discovery->members) {
        all_tried = all_tried && source->tried;
        complete = complete && source->has_listing;
    }
    if (discovery->stopping || (!params->persistent && !all_tried))
        return;
    entries = merge(discovery, &count);
    if (!entries) {
        struct loop *loop = params->fabric.loops->control;

        loop_timer_by(loop, timer, loop_now(loop) + LIST_RETRY_DELAY);
        return;
    }
    params->events->listed(params->context, entries, count, complete);
    free(entries);
    if (!params->persistent)
        discovery_stop(discovery);
}

int discovery_start(const struct discovery_params *params, struct discovery **ret_discovery)
{
    struct discovery *discovery = calloc(1, sizeof(*discovery));

    if (!discovery)
        return -ENOMEM;
    discovery->params = *params;
    list_init(&discovery->members);
    list_init(&discovery->leaving);
    timer_init(&discovery->review, review);
    if (!add_member(discovery, &params->endpoint)) {
        explicit_bzero(discovery, sizeof(*discovery));
        free(discovery);
        return -ENOMEM;
    }
    *ret_discovery = discovery;
    return 0;
}

void discovery_stop(struct discovery *discovery)
{
    discovery->stopping = true;
    timer_stop(&discovery->review);
    dismiss(discovery, &discovery->members);
}
