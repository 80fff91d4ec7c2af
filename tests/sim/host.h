/*
 * Several hosts that share the namespace, each with the shipped remote, label and volume but no
 * mirror. The run fails if one's write lands after a later owner has begun to serve.
 */
#pragma once

#include "tests/sim/daemon.h"
#include "tests/sim/scheduler.h"

struct host {
    unsigned number;
    enum daemon_state state;
    const struct loops *loops;
    struct remote *remote;
    struct volume *volume;
    struct owner owner;
    bool has_device;
    uint64_t restart_delay; /* after it ends; NEVER to stay down */
    bool forces;            /* at its next start */
    bool moving;            /* its label */
    uint64_t claimed_at;    /* when it sent its last confirmation */
    uint64_t deposed_at;    /* when another host last began to serve in its place */

    struct buffer_arena *arena;
    void *fences;
    size_t fences_size;
    atomic_bool writes_lost;
    bool quiet;
    bool bound;
    struct remote_disk disk;
    enum label_farewell farewell;
    struct event restart;
    struct event exit;
};

extern struct host hosts[HOSTS_MAX];
/* The last to have begun to serve, or NULL. */
extern struct host *latest_owner;

#define each_host(at) for (struct host * (at) = hosts; (at) < hosts + setup.hosts; (at)++)

void hosts_init(struct transport *transport);
void hosts_done(void);
/* Fails if a late write has replaced the latest owner's record, or a move has gone wrong. */
void hosts_check_label(void);

static inline unsigned host_port(const struct host *host, unsigned path)
{
    return host->number * setup.ports + path;
}

/* As `attach` and `takeover`. It starts the daemon, or starts it anew if it has lost the volume. */
void host_claim(struct host *host, bool force);
/* Unless it keeps the volume for the next daemon, its device goes. */
void host_stop(struct host *host, enum label_farewell farewell);
/* As `grow`, but the device keeps its size. Only an owner that is not busy does anything. */
void host_grow(struct host *host);
/* Changes the label's note of a mirror. The run fails if one that was recorded is lost. */
void host_note(struct host *host);
/* Not from inside a daemon's own code. */
void host_die(struct host *host, enum death death);
void host_pause(struct host *host, uint64_t duration, bool clock_stops);
void host_silence(const struct host *host, unsigned silence);

/* In its own opinion. */
bool host_owns(const struct host *host);
bool host_is_claiming(const struct host *host);
bool host_has_reservation(const struct host *host);
unsigned hosts_owning(void);
