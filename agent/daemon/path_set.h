/*
 * Which paths a namespace has: those configured and those discovered, as steered by the operator.
 * Control loop; no callback runs from inside a call.
 */
#pragma once

#include "agent/config/config.h"
#include "agent/state/overrides.h"
#include "agent/state/saver.h"
#include "fabric/nvme/address.h"
#include "fabric/nvme/discovery.h"

/* Where on this host a path's connection starts. */
struct origin {
    unsigned interface; /* 0 if unknown */
    char interface_name[IF_NAMESIZE];
    union address address;
};

struct member {
    struct link link;
    struct path *path;
    struct path_config config;
    struct origin origin;
    bool discovered;
    bool listed; /* false for one kept only because nothing else works */
    bool has_tls;
    bool old_key; /* its connection began before the TLS key changed */
};

/* One `discover =` line. */
struct source {
    struct link link;
    struct path_set *set;
    struct path_config config;
    struct credentials credentials;
    struct discovery *discovery;
    struct endpoint found[REMOTE_PATHS_MAX];
    size_t found_count;
    size_t plain_count; /* ports that are left out for lack of TLS */
    bool tried;
    struct cause problem;
};

struct path_set {
    const struct fabric_access *fabric;
    const struct storage_config *config;
    const char *volume_name;
    struct remote *remote;
    bool (*other_copy_serves)(void *context);
    void *context;
    struct task *changed; /* deferred when a discovery controller has been tried */

    struct link members;
    struct link sources;
    unsigned sources_leaving; /* off the list, and not yet stopped */
    struct task review;
    bool overflowed;
    struct secret tls_key; /* as last configured */
    struct task *closed;

    struct overrides overrides;
    struct saver *saver; /* NULL until the volume is bound */
    struct timer expiry;
};

/* The caller has set the first group of fields, which must outlive the set, and `overrides`. */
void path_set_start(struct path_set *set);
/* `config` has new contents. */
void path_set_configure(struct path_set *set);
/* A path has come or gone, so one that was kept as the last may no longer be needed. */
void path_set_look_again(struct path_set *set);
/* Right before remote_stop(). The set is empty afterwards; `closed` is posted once it may go. */
void path_set_close(struct path_set *set, struct task *closed);

bool path_set_all_tried(const struct path_set *set);
/*
 * Discovery pairs every port with the local address that asked. On isolated subnets some pairs can
 * never connect, which is no fault while another address has reached their port.
 */
bool path_set_can_spare(const struct path_set *set, const struct member *member);
/* Whether a path that is not drained is slow or suspect, or has lately gone down. */
bool path_set_impaired(const struct path_set *set);
/* Whether a path other than `except` could carry I/O now. */
bool path_set_has_usable(const struct path_set *set, const struct member *except);

static inline struct path_status member_status(const struct member *member)
{
    struct path_status status;

    path_status(member->path, &status);
    return status;
}

static inline bool member_is_usable(const struct member *member)
{
    enum path_use use = member_status(member).use;

    return use != PATH_DRAINED && use != PATH_NO_ACCESS && use != PATH_DOWN;
}
