#include "fabric/nvme/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

bool address_parse(const char *text, union address *ret_address, const char **ret_scope)
{
    size_t length = strcspn(text, "%");
    char bare[ADDRESS_TEXT_SIZE] = "";
    union address address = {.v6 = {0}};
    struct in6_addr v6;

    if (length >= sizeof(bare))
        return false;
    memcpy(bare, text, length);
    if (inet_pton(AF_INET, bare, &address.v4.sin_addr) == 1) {
        address.v4.sin_family = AF_INET;
    } else if (inet_pton(AF_INET6, bare, &v6) != 1) {
        return false;
    } else if (IN6_IS_ADDR_V4MAPPED(&v6)) {
        address.v4.sin_family = AF_INET;
        memcpy(&address.v4.sin_addr, &v6.s6_addr[12], sizeof(address.v4.sin_addr));
    } else {
        address.v6.sin6_family = AF_INET6;
        address.v6.sin6_addr = v6;
    }
    *ret_address = address;
    *ret_scope = text[length] ? text + length + 1 : NULL;
    return true;
}

bool address_from(const struct sockaddr *from, union address *ret_address)
{
    if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
        return false;
    *ret_address = (union address){.v6 = {0}};
    memcpy(ret_address, from,
           from->sa_family == AF_INET ? sizeof(ret_address->v4) : sizeof(ret_address->v6));
    return true;
}

const char *address_format(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
    text[0] = '\0';
    if (address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address->v4.sin_addr, text, ADDRESS_TEXT_SIZE);
    else if (address->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address->v6.sin6_addr, text, ADDRESS_TEXT_SIZE);
    return text;
}

void address_format_scoped(const union address *address, const char *scope, char *text, size_t size)
{
    char bare[ADDRESS_TEXT_SIZE];

    address_format(address, bare);
    if (address_needs_scope(address))
        (void)snprintf(text, size, "%s%%%s", bare, scope);
    else
        (void)snprintf(text, size, "%s", bare);
}

int address_compare(const union address *a, const union address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return a->any.sa_family - b->any.sa_family;
    if (a->any.sa_family == AF_INET)
        return memcmp(&a->v4.sin_addr, &b->v4.sin_addr, sizeof(a->v4.sin_addr));
    return memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof(a->v6.sin6_addr));
}

bool address_equal(const union address *a, const union address *b)
{
    return address_compare(a, b) == 0;
}

bool address_needs_scope(const union address *address)
{
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

bool address_is_wildcard(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

socklen_t address_size(const union address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

void address_set_port(union address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

uint16_t address_port(const union address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}
