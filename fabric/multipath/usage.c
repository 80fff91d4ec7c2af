/* The operator's view of the paths: why each is or is not used, and announcing what changed. */
#include <stdio.h>
#include <string.h>

#include "fabric/multipath/internal.h"

/* Paths are suspect for a few probes now and then; only longer spells are news. */
#define DEGRADED_NEWS_AFTER SEC

static enum health_state worst_health(const struct path *path)
{
    int worst = HEALTH_GOOD;

    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++) {
        int health = path->routes[i].shown_health;

        worst = health > worst ? health : worst;
    }
    return (enum health_state)worst;
}

static uint32_t shown_rank(const struct path *path)
{
    return path->told_degraded ? path->rank | RANK_DEGRADED : path->rank;
}

static bool is_removed(const struct path *path)
{
    return path->departure == DEPARTURE_REMOVAL;
}

static enum path_use use_of(const struct path *path, uint32_t best, bool rdma_lost)
{
    uint32_t rank = shown_rank(path);

    if (path->state != PATH_LIVE || path->departure != DEPARTURE_NONE)
        return PATH_DOWN;
    if (path->drained)
        return PATH_DRAINED;
    if (rank >= RANK_UNUSABLE)
        return PATH_NO_ACCESS;
    if (rank == best) {
        if (rank >= RANK_HELD_DOWN)
            return PATH_LAST_RESORT;
        return (rank & RANK_FALLBACK_TRANSPORT) && rdma_lost ? PATH_FALLBACK : PATH_IN_USE;
    }
    if (rank & RANK_DEGRADED)
        return worst_health(path) == HEALTH_SLOW ? PATH_SLOW : PATH_SUSPECT;
    if (rank & RANK_HELD_DOWN)
        return PATH_HELD_DOWN;
    if ((rank ^ best) & RANK_NON_OPTIMIZED)
        return PATH_STANDBY_ANA;
    return (rank ^ best) >> RANK_PRIORITY_SHIFT ? PATH_STANDBY_PRIORITY : PATH_STANDBY_TCP;
}

void remote_decide_uses(struct remote *remote)
{
    uint32_t best = RANK_UNUSABLE;
    bool has_rdma = false;
    bool rdma_fit = false;

    list_each (const struct path, path, &remote->paths) {
        best = (uint32_t)min_u64(best, shown_rank(path));
        if (path->endpoint.transport == TRANSPORT_RDMA && !is_removed(path)) {
            has_rdma = true;
            rdma_fit |= shown_rank(path) < RANK_HELD_DOWN || !path->tried;
        }
    }
    list_each (struct path, path, &remote->paths) {
        bool was_serving = path_use_serves(path->use);

        path->use = use_of(path, best, has_rdma && !rdma_fit);
        if (was_serving && !is_removed(path) && remote->state == REMOTE_RUNNING &&
            (path->use == PATH_DOWN || path->use == PATH_NO_ACCESS || path->use == PATH_SLOW ||
             path->use == PATH_SUSPECT))
            remote->failovers++;
    }
}

static void tell(struct path *path, enum path_event event)
{
    const struct remote *remote = path->remote;

    if (!is_removed(path) && remote->state == REMOTE_RUNNING)
        remote->params.events->path_event(remote->params.context, path, event);
}

/* Returns whether the path has become, or has ceased to be, degraded for long enough to say so. */
static bool review_degradation(struct path *path, uint64_t now)
{
    struct remote *remote = path->remote;
    bool was_told = path->told_degraded;

    if (path->state != PATH_LIVE || worst_health(path) == HEALTH_GOOD)
        path->degraded_since = 0;
    else if (path->degraded_since == 0)
        path->degraded_since = now;
    path->told_degraded = path->degraded_since && now >= path->degraded_since + DEGRADED_NEWS_AFTER;
    if (path->degraded_since && !path->told_degraded)
        loop_timer_by(remote->params.loops->control, &remote->review_timer,
                      path->degraded_since + DEGRADED_NEWS_AFTER);
    return path->told_degraded != was_told;
}

static void announce(struct path *path, bool degradation_changed)
{
    bool live = path->state == PATH_LIVE;
    bool fallback = path->use == PATH_FALLBACK;

    if (live != path->told_live) {
        path->told_live = live;
        path->told_ana = path->info.ana;
        tell(path, live ? PATH_EVENT_UP : PATH_EVENT_DOWN);
    } else if (live && path->info.ana != path->told_ana) {
        path->told_ana = path->info.ana;
        tell(path, PATH_EVENT_ANA);
    }
    if (path->failure_untold && !live)
        tell(path, PATH_EVENT_CONNECT_FAILED);
    path->failure_untold = false;
    if (degradation_changed && live)
        tell(path, path->told_degraded ? PATH_EVENT_DEGRADED : PATH_EVENT_RECOVERED);
    if (fallback && !path->told_fallback)
        tell(path, PATH_EVENT_FALLBACK);
    path->told_fallback = fallback;
}

void remote_review_paths(struct remote *remote)
{
    uint64_t now = loop_now(remote->params.loops->control);
    uint64_t degradation_changed = 0;

    list_each (struct path, path, &remote->paths) {
        path_review_departure(path);
        if (review_degradation(path, now))
            degradation_changed |= path_bit(path);
    }
    remote_decide_uses(remote);
    list_each (struct path, path, &remote->paths)
        announce(path, degradation_changed & path_bit(path));
}

static void explain_absence(const struct path *path, char *text, size_t size)
{
    const uint32_t *others = path->info.others;
    char list[NAMESPACES_NAMED * sizeof(", 4294967295")] = "";

    for (unsigned i = 0; i < NAMESPACES_NAMED && others[i]; i++)
        (void)snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%u", i ? ", " : "",
                       others[i]);
    (void)snprintf(text, size,
                   "no access: the target does not show namespace %u; enable it there, or "
                   "correct nsid%s%s%s",
                   path->remote->params.nsid, others[0] ? ". It shows " : "", list,
                   others[NAMESPACES_NAMED - 1] ? " and maybe more" : "");
}

static void explain(const struct path *path, enum path_use use, char *text, size_t size)
{
    static const char *const words[] = {
        [PATH_IN_USE] = "in use",
        [PATH_FALLBACK] = "in use as a TCP fallback: no RDMA path can serve",
        [PATH_LAST_RESORT] = "in use as a last resort: it is slow or has flapped",
        [PATH_STANDBY_ANA] = "standby: an optimized path serves",
        [PATH_STANDBY_PRIORITY] = "standby: a path of better priority serves",
        [PATH_STANDBY_TCP] = "standby: an RDMA path serves",
        [PATH_SUSPECT] = "suspect: its commands were late; it gets probes only",
        [PATH_SLOW] = "slow: far behind another path; it gets probes only",
        [PATH_DRAINED] = "drained by the operator",
    };
    uint64_t now = loop_now(path->remote->params.loops->control);
    enum ana_state ana = path->info.ana;

    if (use == PATH_DOWN && path->state == PATH_LIVE)
        (void)snprintf(text, size, "%s", path->reset_cause.text);
    else if (use == PATH_DOWN)
        (void)snprintf(text, size, "%s",
                       path->tried ? path->failure.text : "connecting for the first time");
    else if (use == PATH_HELD_DOWN)
        (void)snprintf(text, size, "held down for %u s more: it has flapped",
                       (unsigned)((max_u64(path->held_until, now) - now) / SEC + 1));
    else if (use != PATH_NO_ACCESS)
        (void)snprintf(text, size, "%s", words[use]);
    else if (ana == ANA_INACCESSIBLE || ana == ANA_PERSISTENT_LOSS || ana == ANA_CHANGE)
        (void)snprintf(text, size, "no access: the target reports ANA %s", ana_state_name(ana));
    else
        explain_absence(path, text, size);
}

void path_latency(const struct path *path, struct histogram *reads, struct histogram *writes)
{
    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++) {
        live_histogram_collect(&path->routes[i].read_latency, reads);
        live_histogram_collect(&path->routes[i].write_latency, writes);
    }
}

void path_add_counts(const struct path *path, uint64_t *commands, uint64_t *early_retries)
{
    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++) {
        *commands += path->routes[i].commands;
        *early_retries += path->routes[i].early_retries;
    }
}

void path_status(const struct path *path, struct path_status *ret_status)
{
    bool live = path->state == PATH_LIVE;
    struct path_status status = {
        .name = path->name,
        .endpoint = &path->endpoint,
        .state = path->state,
        .ana = live ? path->info.ana : ANA_UNKNOWN,
        .last_failure = path->failure_kind,
        .priority = path->priority,
        .drained = path->drained,
        .tried = path->tried,
        .has_connected = path->times_live > 0,
        .last_live = path->last_live,
        .since = path->since,
        .reconnects = path->times_live > 0 ? path->times_live - 1 : 0,
    };

    /* The caller may have changed a path since the last review. */
    remote_decide_uses(path->remote);
    status.use = path->use;
    if (live)
        status.round_trip = controller_group_round_trip(path->controllers);
    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++) {
        const struct route *route = &path->routes[i];

        status.latency = live ? max_u64(status.latency, route->shown_latency) : 0;
        status.probes += route->probes;
        status.failovers += route->failovers;
        status.digest_errors += route->digest_errors;
    }
    path_add_counts(path, &status.commands, &status.early_retries);
    explain(path, status.use, status.reason, sizeof(status.reason));
    *ret_status = status;
}
