#include "fabric/nvme/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/address.h"

#define DIGITS "0123456789"
#define DEFAULT_PORT "4420"
#define HOST_NAME_LENGTH_MAX 253
#define LABEL_LENGTH_MAX 63

/* An address with the interface that a link-local one is on. */
struct scoped {
    union address address;
    char scope[IF_NAMESIZE];
};

const char *transport_kind_name(enum transport_kind kind)
{
    return kind == TRANSPORT_RDMA ? "rdma" : "tcp";
}

static bool is_interface_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (*at <= ' ' || *at > '~' || strchr("/:%", *at))
            return false;
    return name[0] && strlen(name) < IF_NAMESIZE;
}

/* A numeric last label is refused: resolvers would read "192.0.2" or "0x7f.1" as an address. */
static bool is_host_name(const char *name)
{
    if (strlen(name) > HOST_NAME_LENGTH_MAX)
        return false;
    for (;;) {
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz-_" DIGITS);

        if (length == 0 || length > LABEL_LENGTH_MAX || name[0] == '-')
            return false;
        if (strcmp(name + length, "") == 0 || strcmp(name + length, ".") == 0)
            return strspn(name, DIGITS) < length;
        if (name[length] != '.')
            return false;
        name += length + 1;
    }
}

static void lower_case(char *text)
{
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z')
            *text = (char)(*text - 'A' + 'a');
}

static void strip_brackets(char *text)
{
    size_t length = strlen(text);

    if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
        memmove(text, text + 1, length - 2);
        text[length - 2] = '\0';
    }
}

/* Leaves `ret` without an address if `text` is not a numeric one. */
static int parse_scoped(const char *key, const char *text, struct scoped *ret, struct cause *cause)
{
    const char *scope = NULL;

    if (!address_parse(text, &ret->address, &scope) || !scope)
        return 0;
    if (!address_needs_scope(&ret->address))
        return cause_set(cause, -EINVAL,
                         "%s \"%s\" has a scope but is not link-local IPv6; remove it, and choose "
                         "the interface with host-iface",
                         key, text);
    if (!is_interface_name(scope))
        return cause_set(cause, -EINVAL, "%s \"%s\" needs an interface name after the %%", key,
                         text);
    (void)snprintf(ret->scope, sizeof(ret->scope), "%s", scope);
    return 0;
}

static int normalize_port(struct endpoint *endpoint, struct cause *cause)
{
    const char *text = endpoint->trsvcid[0] ? endpoint->trsvcid : DEFAULT_PORT;
    unsigned long port = strtoul(text, NULL, 10);

    if (text[strspn(text, DIGITS)] || port == 0 || port > UINT16_MAX)
        return cause_set(cause, -EINVAL, "trsvcid \"%s\" is not a port; use 1 to 65535", text);
    (void)snprintf(endpoint->trsvcid, sizeof(endpoint->trsvcid), "%hu", (uint16_t)port);
    return 0;
}

static int check_target(struct endpoint *endpoint, struct scoped *target, struct cause *cause)
{
    int error;

    if (!endpoint->traddr[0])
        return cause_set(cause, -EINVAL, "traddr is missing; give the target's address or name");
    strip_brackets(endpoint->traddr);
    error = parse_scoped("traddr", endpoint->traddr, target, cause);
    if (error)
        return error;
    if (target->address.any.sa_family != AF_UNSPEC) {
        if (address_is_wildcard(&target->address))
            return cause_set(cause, -EINVAL, "traddr %s means any address; give the target's own",
                             endpoint->traddr);
        return 0;
    }
    lower_case(endpoint->traddr);
    if (!is_host_name(endpoint->traddr))
        return cause_set(cause, -EINVAL, "traddr \"%s\" is not an IP address or a host name%s",
                         endpoint->traddr,
                         strchr(endpoint->traddr, ':') ? "; a port belongs in trsvcid" : "");
    return 0;
}

static int check_host(struct endpoint *endpoint, const struct scoped *target, struct scoped *host,
                      struct cause *cause)
{
    sa_family_t family = target->address.any.sa_family;
    int error;

    if (endpoint->host_iface[0] && !is_interface_name(endpoint->host_iface))
        return cause_set(cause, -EINVAL, "host-iface \"%s\" is not an interface name",
                         endpoint->host_iface);
    if (!endpoint->host_traddr[0])
        return 0;
    strip_brackets(endpoint->host_traddr);
    error = parse_scoped("host-traddr", endpoint->host_traddr, host, cause);
    if (error)
        return error;
    if (host->address.any.sa_family == AF_UNSPEC)
        return cause_set(cause, -EINVAL,
                         "host-traddr \"%s\" is not an IP address; an interface's name belongs in "
                         "host-iface",
                         endpoint->host_traddr);
    if (family != AF_UNSPEC && family != host->address.any.sa_family)
        return cause_set(cause, -EINVAL,
                         "traddr %s and host-traddr %s must be both IPv4 or both IPv6",
                         endpoint->traddr, endpoint->host_traddr);
    if (address_is_wildcard(&host->address))
        host->address.any.sa_family = AF_UNSPEC;
    return 0;
}

/* Either address's scope or host-iface may name the link, as long as they agree. */
static int find_link(const struct endpoint *endpoint, const struct scoped *target,
                     const struct scoped *host, const char **ret_link, struct cause *cause)
{
    const char *names[] = {target->scope, host->scope, endpoint->host_iface};
    const char *link = "";

    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        if (link[0] && names[i][0] && strcmp(link, names[i]) != 0)
            return cause_set(cause, -EINVAL, "the path names two interfaces, %s and %s; use one",
                             link, names[i]);
        if (names[i][0])
            link = names[i];
    }
    if (!link[0] &&
        (address_needs_scope(&target->address) || address_needs_scope(&host->address))) {
        const char *text =
            address_needs_scope(&target->address) ? endpoint->traddr : endpoint->host_traddr;

        return cause_set(cause, -EINVAL,
                         "%s is link-local and has no scope; add the interface, as in %s%%eth0",
                         text, text);
    }
    *ret_link = link;
    return 0;
}

int endpoint_normalize(struct endpoint *endpoint, struct cause *cause)
{
    struct endpoint result = *endpoint;
    struct scoped target = {0};
    struct scoped host = {0};
    const char *link = "";
    int error = check_target(&result, &target, cause);

    if (!error)
        error = check_host(&result, &target, &host, cause);
    if (!error)
        error = find_link(&result, &target, &host, &link, cause);
    if (!error)
        error = normalize_port(&result, cause);
    if (error)
        return error;
    if (result.tos > UINT8_MAX)
        return cause_set(cause, -EINVAL, "tos %d is too large; use 0 to 255", result.tos);
    if (target.address.any.sa_family != AF_UNSPEC)
        address_format_scoped(&target.address, link, result.traddr, sizeof(result.traddr));
    address_format_scoped(&host.address, link, result.host_traddr, sizeof(result.host_traddr));
    if (address_needs_scope(&target.address) || address_needs_scope(&host.address))
        memset(result.host_iface, 0, sizeof(result.host_iface)); /* the scope says it all */
    *endpoint = result;
    return 0;
}

bool endpoint_same_port(const struct endpoint *a, const struct endpoint *b)
{
    return a->transport == b->transport && strcmp(a->traddr, b->traddr) == 0 &&
           strcmp(a->trsvcid, b->trsvcid) == 0;
}

bool endpoint_same_source(const struct endpoint *a, const struct endpoint *b)
{
    return strcmp(a->host_traddr, b->host_traddr) == 0 && strcmp(a->host_iface, b->host_iface) == 0;
}

bool endpoint_same_path(const struct endpoint *a, const struct endpoint *b)
{
    return endpoint_same_port(a, b) && endpoint_same_source(a, b);
}

void endpoint_name(const struct endpoint *endpoint, char name[ENDPOINT_NAME_SIZE])
{
    bool bracketed = strchr(endpoint->traddr, ':') != NULL;
    bool has_address = endpoint->host_traddr[0] != '\0';
    bool has_interface = endpoint->host_iface[0] != '\0';

    (void)snprintf(name, ENDPOINT_NAME_SIZE, "%s:%s%s%s:%s%s%s%s%s",
                   transport_kind_name(endpoint->transport), bracketed ? "[" : "", endpoint->traddr,
                   bracketed ? "]" : "", endpoint->trsvcid, has_address || has_interface ? "@" : "",
                   endpoint->host_traddr, has_address && has_interface ? "%" : "",
                   endpoint->host_iface);
}
