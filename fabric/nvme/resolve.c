#include "fabric/nvme/resolve.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_MAX 1024

/* One endpoint's lookups share a job, so a dead name server ties up one thread, not one a retry. */
struct name {
    struct link link;
    struct link waiting;
    struct job job;
    bool busy;
    bool orphaned; /* the resolver is gone */

    /* The job's while it is busy. */
    struct endpoint endpoint;
    union address previous;
    struct ip_route route;
    struct cause cause;
};

/* Steps through the addresses in sorted order, because name servers shuffle their answers. */
static union address next_address(const struct addrinfo *answers, const union address *previous)
{
    union address lowest = {.v6 = {0}};
    union address next = {.v6 = {0}};
    union address address;

    for (const struct addrinfo *at = answers; at; at = at->ai_next) {
        if (!address_from(at->ai_addr, &address))
            continue;
        if (!lowest.any.sa_family || address_compare(&address, &lowest) < 0)
            lowest = address;
        if (address_compare(&address, previous) > 0 &&
            (!next.any.sa_family || address_compare(&address, &next) < 0))
            next = address;
    }
    return next.any.sa_family ? next : lowest;
}

static int find_target(struct name *name)
{
    struct addrinfo hints = {.ai_family = name->route.source.any.sa_family,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *answers;
    int status = getaddrinfo(name->endpoint.traddr, NULL, &hints, &answers);

    if (status)
        return cause_set(&name->cause, -EHOSTUNREACH,
                         "cannot resolve %s: %s; check the name and this host's resolver, or give "
                         "an address",
                         name->endpoint.traddr,
                         status == EAI_SYSTEM ? strerror(errno) : gai_strerror(status));
    name->previous = next_address(answers, &name->previous);
    name->route.target = name->previous;
    freeaddrinfo(answers);
    return 0;
}

static bool same_subnet(const union address *a, const union address *b, const struct sockaddr *raw)
{
    union address mask;
    uint32_t differs = 0;

    if (!address_from(raw, &mask))
        return false;
    if (a->any.sa_family == AF_INET)
        return !((a->v4.sin_addr.s_addr ^ b->v4.sin_addr.s_addr) & mask.v4.sin_addr.s_addr);
    for (size_t i = 0; i < ARRAY_SIZE(mask.v6.sin6_addr.s6_addr32); i++)
        differs |= (a->v6.sin6_addr.s6_addr32[i] ^ b->v6.sin6_addr.s6_addr32[i]) &
                   mask.v6.sin6_addr.s6_addr32[i];
    return !differs;
}

/* RDMA cannot bind to an interface, only to one of its addresses. */
static int find_source(struct ip_route *route, const char *interface, struct cause *cause)
{
    bool given = route->source.any.sa_family != AF_UNSPEC;
    union address best = {.v6 = {0}};
    char text[ADDRESS_TEXT_SIZE];
    struct ifaddrs *list;
    union address address;

    if (getifaddrs(&list))
        return cause_set(cause, -errno, "cannot list this host's addresses: %s", strerror(errno));
    for (const struct ifaddrs *at = list; at; at = at->ifa_next) {
        if (!address_from(at->ifa_addr, &address) ||
            address.any.sa_family != route->target.any.sa_family ||
            if_nametoindex(at->ifa_name) != route->interface)
            continue;
        if (given ? !address_equal(&address, &route->source)
                  : address_needs_scope(&address) != address_needs_scope(&route->target))
            continue;
        best = address;
        if (same_subnet(&address, &route->target, at->ifa_netmask))
            break;
    }
    freeifaddrs(list);
    if (!best.any.sa_family && given)
        return cause_set(cause, -EADDRNOTAVAIL,
                         "%s does not have the address %s; add it, or correct host-traddr",
                         interface, address_format(&route->source, text));
    if (!best.any.sa_family)
        return cause_set(cause, -EADDRNOTAVAIL,
                         "%s has no address from which to reach %s; bring it up and give it one",
                         interface, address_format(&route->target, text));
    route->source = best;
    return 0;
}

/* Fills in whatever is numeric, and returns the name of the interface, if any. */
static const char *parse_endpoint(const struct endpoint *endpoint, struct ip_route *route)
{
    const char *target_scope = NULL;
    const char *source_scope = NULL;

    memset(route, 0, sizeof(*route));
    address_parse(endpoint->traddr, &route->target, &target_scope);
    address_parse(endpoint->host_traddr, &route->source, &source_scope);
    if (target_scope || source_scope)
        return target_scope ? target_scope : source_scope;
    return endpoint->host_iface[0] ? endpoint->host_iface : NULL;
}

static void finish_route(const struct endpoint *endpoint, struct ip_route *route)
{
    address_set_port(&route->target, (uint16_t)strtoul(endpoint->trsvcid, NULL, 10));
    if (address_needs_scope(&route->target))
        route->target.v6.sin6_scope_id = route->interface;
    if (address_needs_scope(&route->source))
        route->source.v6.sin6_scope_id = route->interface;
}

static int find_interface(struct name *name, const char *interface)
{
    char text[IF_NAMESIZE];
    char *end;
    unsigned long number = strtoul(interface, &end, 10);

    name->route.interface = if_nametoindex(interface);
    if (!name->route.interface && !*end && if_indextoname((unsigned)number, text))
        name->route.interface = (unsigned)number;
    if (!name->route.interface)
        return cause_set(&name->cause, -ENODEV,
                         "this host has no interface %s; see `ip link` for the names", interface);
    return 0;
}

static void resolve(struct job *job)
{
    struct name *name = container_of(job, struct name, job);
    struct ip_route *route = &name->route;
    const char *interface = parse_endpoint(&name->endpoint, route);

    name->cause.error = 0;
    if (interface && find_interface(name, interface))
        return;
    if (!route->target.any.sa_family && find_target(name))
        return;
    if (!interface && address_needs_scope(&route->target)) {
        cause_set(&name->cause, -EINVAL, "%s is link-local and has no scope; set host-iface",
                  name->endpoint.traddr);
        return;
    }
    if (interface && name->endpoint.transport == TRANSPORT_RDMA &&
        find_source(route, interface, &name->cause))
        return;
    finish_route(&name->endpoint, route);
}

static void resolved(struct task *task)
{
    struct name *name = container_of(task, struct name, job.done);

    list_drain (struct lookup, lookup, &name->waiting)
        lookup->done(lookup, name->cause.error ? NULL : &name->route, &name->cause);
    name->busy = false;
    if (name->orphaned)
        free(name);
}

static void forget_names(struct resolver *resolver, unsigned keep)
{
    list_each_safe (struct name, name, &resolver->names) {
        if (resolver->name_count <= keep)
            return;
        list_remove(&name->link);
        resolver->name_count--;
        name->orphaned = true;
        if (!name->busy)
            free(name);
    }
}

static struct name *find_name(struct resolver *resolver, const struct endpoint *endpoint)
{
    struct name *name;

    list_each (struct name, known, &resolver->names) {
        if (endpoint_same_path(&known->endpoint, endpoint)) {
            list_move(&resolver->names, &known->link);
            return known;
        }
    }
    forget_names(resolver, NAMES_MAX - 1);
    name = calloc(1, sizeof(*name));
    if (!name)
        return NULL;
    name->endpoint = *endpoint;
    list_init(&name->waiting);
    list_append(&resolver->names, &name->link);
    resolver->name_count++;
    return name;
}

void resolver_init(struct resolver *resolver, struct loop *control)
{
    *resolver = (struct resolver){.control = control};
    list_init(&resolver->names);
}

void resolver_done(struct resolver *resolver)
{
    forget_names(resolver, 0);
}

void lookup_init(struct lookup *lookup,
                 void (*done)(struct lookup *, const struct ip_route *, const struct cause *))
{
    list_init(&lookup->link);
    lookup->done = done;
}

void lookup_start(struct resolver *resolver, struct lookup *lookup, const struct endpoint *endpoint)
{
    struct cause cause = {0};
    struct ip_route route;
    struct name *name;

    if (!parse_endpoint(endpoint, &route) && route.target.any.sa_family) {
        finish_route(endpoint, &route);
        lookup->done(lookup, &route, &cause);
        return;
    }
    name = find_name(resolver, endpoint);
    if (!name) {
        cause_set(&cause, -ENOMEM, "out of memory for a name lookup");
        lookup->done(lookup, NULL, &cause);
        return;
    }
    list_append(&name->waiting, &lookup->link);
    if (!name->busy) {
        name->busy = true;
        loop_offload(resolver->control, &name->job, resolve, resolved);
    }
}

void lookup_cancel(struct lookup *lookup)
{
    list_remove(&lookup->link);
}

int route_explain(const struct ip_route *route, int error, struct cause *cause)
{
    char target[ADDRESS_TEXT_SIZE];
    char source[ADDRESS_TEXT_SIZE];

    address_format(&route->target, target);
    address_format(&route->source, source);
    if (error == -EADDRNOTAVAIL && source[0])
        return cause_set(cause, error,
                         "this host does not have the address %s; add it to an interface that is "
                         "up, or correct host-traddr",
                         source);
    switch (error) {
    case -ECONNREFUSED:
        return cause_set(cause, error,
                         "nothing listens on %s port %u; check trsvcid and the transport, and that "
                         "the target has a subsystem on that port",
                         target, address_port(&route->target));
    case -EADDRNOTAVAIL:
    case -ENETUNREACH:
    case -ENETDOWN:
        return cause_set(cause, error,
                         "no route to %s; check that the interface is up and has its address "
                         "(`ip route get %s`)",
                         target, target);
    case -EHOSTUNREACH:
    case -EHOSTDOWN:
    case -ETIMEDOUT:
        return cause_set(cause, error,
                         "%s does not answer; check the cable, the switch, the target and traddr",
                         target);
    case -EACCES:
    case -EPERM:
        return cause_set(cause, error,
                         "this host forbids connecting to %s; check its firewall and the "
                         "service's restrictions",
                         target);
    default:
        return cause_set(cause, error, "the connection to %s failed: %s", target, strerror(-error));
    }
}
