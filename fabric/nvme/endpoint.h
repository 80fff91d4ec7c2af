/* Where a path leads, and how to get there. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "fabric/base/cause.h"

enum transport_kind {
    TRANSPORT_RDMA,
    TRANSPORT_TCP,
    TRANSPORT_KINDS,
};

#define TRADDR_SIZE 256
#define ENDPOINT_NAME_SIZE 400

struct endpoint {
    enum transport_kind transport;
    char traddr[TRADDR_SIZE]; /* IPv4, IPv6 (link-local with %scope) or a host name */
    char trsvcid[8];
    char host_traddr[64]; /* empty: any */
    char host_iface[16];  /* empty: any */
    int tos;              /* the whole byte; negative: the system's */
    bool header_digest;
    bool data_digest;
    bool requires_tls; /* as a discovery record says; it only explains a failure */
};

const char *transport_kind_name(enum transport_kind kind);

/*
 * Checks the addresses and rewrites them in canonical form, so that one address written two ways
 * compares equal. Asks nothing of the network or of this host's interfaces.
 */
int endpoint_normalize(struct endpoint *endpoint, struct cause *cause);
/* Whether two normalised endpoints lead to one port of a target. */
bool endpoint_same_port(const struct endpoint *a, const struct endpoint *b);
/* Whether they leave this host by the same address and interface. */
bool endpoint_same_source(const struct endpoint *a, const struct endpoint *b);
/* Whether two normalised endpoints are one path, whatever their ToS and digests. */
bool endpoint_same_path(const struct endpoint *a, const struct endpoint *b);
/* A path's default name, such as "rdma:192.0.2.6:4420@192.0.2.5". */
void endpoint_name(const struct endpoint *endpoint, char name[ENDPOINT_NAME_SIZE]);
