/*
 * A model NVMe-oF target that behaves as Linux's does. Commands given to its backend are never
 * cancelled: they may wait without limit while the host is connected, and for the whole hold after.
 */
#pragma once

#include "tests/sim/medium.h"
#include "tests/sim/network.h"

/* What sets one port apart from the others. */
struct port_quirks {
    bool own_ids;         /* it numbers its controllers by itself, as a second target would */
    bool unshared;        /* NMIC */
    bool alone;           /* CMIC: the subsystem has no other controller */
    bool blamable;        /* the host may call it faulty without failing the run */
    bool always_busy;     /* every I/O is to be tried again, after the longest delay there is */
    bool briefly_busy;    /* likewise, after 200 ms */
    bool fatal;           /* CSTS.CFS */
    uint64_t ready_after; /* from being enabled */
};

enum support {
    SUPPORT_FULL,
    SUPPORT_ABSENT,  /* from ONCS */
    SUPPORT_REFUSED, /* announced, but the backend lacks it */
    SUPPORTS,
};

/* What sets the whole target apart from Linux's. Controllers announce it as they connect. */
struct dialect {
    bool ignores_fua; /* and does not call itself Linux */
    bool deallocates; /* DLFEAT */
    enum support zeroes;
    enum support discards;
    uint8_t wzsl;
    uint32_t dmrsl;
    unsigned neighbours;   /* namespaces, each in an ANA group that is listed before ours */
    bool lists_namespaces; /* in the ANA log, even when asked for groups only */
};

/* What another host's reservation keeps from this one. */
enum reservation {
    RESERVATION_NONE,
    RESERVATION_WRITE_EXCLUSIVE, /* every change, and flushes */
    RESERVATION_EXCLUSIVE_ACCESS,
};

struct registrant {
    uint8_t hostid[16];
    uint64_t key; /* 0 if unused */
};

/* Springs as a command for the label, the journal or the reservation arrives or is executed. */
struct trap {
    unsigned countdown; /* of those moments; 0 if it is not set */
    bool changes_only;
    uint64_t straggle;  /* added to that command, if it is a change that has just arrived */
    struct event event; /* follows at once */
    unsigned host;      /* whose command it was */
    unsigned port;
};

/* Change `frozen`, `paused` and `ana` through the calls below. */
struct target {
    unsigned number;
    const char *subsystem;
    struct namespace_id id;
    uint64_t size;
    struct medium medium; /* the volume's data */
    struct medium tail;   /* and what lies beyond */
    struct dialect dialect;
    uint64_t delay;      /* added to each I/O */
    unsigned stragglers; /* writes to come that take up to `straggle` longer */
    uint64_t straggle;
    bool spares_tail;      /* those are all writes of the volume's data */
    uint64_t tail_delay;   /* added to each change of the label or the journal */
    unsigned busy_answers; /* I/Os to come that are told to try again */
    unsigned media_errors; /* I/Os to come that fail for good */
    bool flushes_fail;
    enum reservation reservation;
    struct registrant registrants[HOSTS_MAX]; /* the simulated hosts' own reservation */
    struct registrant *holder;
    uint32_t generation;
    struct trap trap;
    void (*tail_written)(void);
    void (*on_change)(const struct exchange *exchange, struct extent extent); /* as it lands */
    bool unexported;      /* Connect says do-not-retry */
    bool rotten;          /* the scenario changed the medium behind the host's back */
    bool cloned;          /* the namespace has another UUID */
    bool write_protected; /* as controllers learn when they connect */
    bool frozen;
    bool paused;
    bool down;
    enum ana_state ana[PORTS_MAX];
    struct port_quirks quirks[PORTS_MAX];

    uint64_t ana_changes;
    uint64_t last_error; /* when an I/O last failed other than by its path */
    uint64_t commands;   /* given to the backend */
    uint64_t conflicts;  /* commands that the reservation turned away */
    uint64_t flushes;
    uint64_t deallocations; /* discards, and zeroes with DEAC */
    uint64_t bytes_written;
    uint64_t tail_changes;
    unsigned backlog_peak;

    struct link associations;
    struct link backend; /* oldest first */
    unsigned backlog;
    struct link held_by_pause;
};

extern struct target target;
/* Another storage node of the same make. It has ports only with setup.two_nodes. */
extern struct target second_target;

/* Each node has a port on each of the host's setup.ports links. */
static inline unsigned node_port(const struct target *node, unsigned link)
{
    return node->number * setup.ports + link;
}

static inline struct target *target_at(unsigned port)
{
    return setup.two_nodes && port >= setup.ports ? &second_target : &target;
}

void target_init(uint32_t blank);
void target_done(void);

/* For a random run, before the daemon starts. */
void node_vary_dialect(struct target *node);
void target_set_ana(unsigned port, enum ana_state state);
void node_grow(struct target *node, uint64_t size);
void node_freeze(struct target *node, bool frozen);
/* As SPDK does to change a subsystem: every command is queued, keep-alives included. */
void node_pause(struct target *node, bool paused);
/* Loses every association and the cache, and refuses connections until `down` is cleared. */
void node_crash(struct target *node);
/* As a namespace that is disabled and enabled again does, with no connection lost. */
void node_forget_reservation(struct target *node);
/* The longest that a write may outlast its connection. */
uint64_t target_hold(void);

/* Most worlds have one node. */
#define target_vary_dialect() node_vary_dialect(&target)
#define target_freeze(frozen) node_freeze(&target, frozen)
#define target_pause(paused) node_pause(&target, paused)
#define target_crash() node_crash(&target)
#define target_forget_reservation() node_forget_reservation(&target)

/* For the network. */
void target_receive(struct exchange *exchange);
void target_host_left(struct association *association);
