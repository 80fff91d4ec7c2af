/* Turns an endpoint's names into addresses without blocking. Everything is on the control loop. */
#pragma once

#include "fabric/base/loop.h"
#include "fabric/nvme/address.h"
#include "fabric/nvme/endpoint.h"

struct ip_route {
    union address target;
    union address source; /* AF_UNSPEC: the system's choice */
    unsigned interface;   /* 0: any */
};

struct resolver {
    struct loop *control;
    struct link names; /* least recently used first */
    unsigned name_count;
};

struct lookup {
    struct link link;
    /* `route` is NULL on failure. May run from inside lookup_start(). */
    void (*done)(struct lookup *lookup, const struct ip_route *route, const struct cause *cause);
};

void resolver_init(struct resolver *resolver, struct loop *control);
/* No lookup may be waiting. Does not wait for a name server. */
void resolver_done(struct resolver *resolver);

void lookup_init(struct lookup *lookup,
                 void (*done)(struct lookup *, const struct ip_route *, const struct cause *));
/* A name with several addresses gives each in turn. */
void lookup_start(struct resolver *resolver, struct lookup *lookup,
                  const struct endpoint *endpoint);
/* Takes effect at once; harmless on a lookup that is not waiting. */
void lookup_cancel(struct lookup *lookup);

/* Explains an errno that means the same on every transport, or else quotes it. */
int route_explain(const struct ip_route *route, int error, struct cause *cause);
