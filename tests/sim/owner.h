/* One host's label layer, driven as nvpathd drives it, and what the host remembers of it. */
#pragma once

#include "fabric/label/label.h"
#include "tests/sim/setup.h"

struct owner {
    unsigned host;
    struct label_host identity;
    struct label_session session;
    uint64_t booted;
    uint64_t known_offset;
    bool removing; /* the label, so its place is not to be remembered */
    /* On the control loop; either may be NULL. */
    void (*settled)(struct owner *owner);
    void (*changed)(struct owner *owner);

    struct label *label;        /* NULL while no daemon runs */
    struct label_status status; /* as of its last step */
};

void owner_init(struct owner *owner, unsigned host);
struct host_identity owner_nvme_identity(const struct owner *owner);
void owner_forget_session(struct owner *owner);
void owner_reboot(struct owner *owner);

/* These need the control thread. */
void owner_create(struct owner *owner, const struct loops *loops, struct buffer_arena *arena,
                  struct remote *remote);
void owner_open(struct owner *owner, const struct remote_disk *disk);
void owner_acquire(struct owner *owner, struct label_goal goal, label_done_fn *done);
/* `done` gets the owner as its context, here and above. */
void owner_stop(struct owner *owner, enum label_farewell farewell, label_done_fn *done);

/* The daemon has ended. */
void owner_end(struct owner *owner, bool orderly);
