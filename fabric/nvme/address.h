/* IPv4 and IPv6 socket addresses, and their text. Nothing here asks the network. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union address {
    struct sockaddr any; /* AF_UNSPEC: no address */
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#define ADDRESS_TEXT_SIZE INET6_ADDRSTRLEN

/*
 * Parses "192.0.2.6", "2001:db8::6" or "fe80::6%eth0". `ret_scope` points at what follows the '%',
 * or is NULL. An IPv4-mapped address becomes IPv4.
 */
bool address_parse(const char *text, union address *ret_address, const char **ret_scope);
/* False for NULL, and for any other family. */
bool address_from(const struct sockaddr *from, union address *ret_address);
/* Without port or scope. Returns `text`. */
const char *address_format(const union address *address, char text[ADDRESS_TEXT_SIZE]);
/* With `scope` if the address needs one. */
void address_format_scoped(const union address *address, const char *scope, char *text,
                           size_t size);
/* These two ignore ports and scopes. */
int address_compare(const union address *a, const union address *b);
bool address_equal(const union address *a, const union address *b);
bool address_needs_scope(const union address *address);
bool address_is_wildcard(const union address *address);
socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);
