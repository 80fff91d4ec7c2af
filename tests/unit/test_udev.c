#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/netlink.h"
#include "agent/udev/mirror_links.h"

#include <linux/if.h> /* after <net/if.h>, for IFF_LOWER_UP */

static _Alignas(struct nlmsghdr) char datagram[1024];
static size_t datagram_size;

static void on_lost(void *context, unsigned interface, const union address *address)
{
    char text[ADDRESS_TEXT_SIZE];

    if (address)
        fprintf(context, "%s on %u;", address_format(address, text), interface);
    else
        fprintf(context, "link %u;", interface);
}

static void on_gained(void *context)
{
    fputs("gained;", context);
}

static struct nlmsghdr *begin_message(uint16_t type)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(datagram + datagram_size);

    message->nlmsg_type = type;
    return message;
}

static void put_link(uint16_t type, unsigned char family, int index, unsigned flags)
{
    struct nlmsghdr *message = begin_message(type);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(message, sizeof(*link));

    *link = (struct ifinfomsg){.ifi_family = family, .ifi_index = index, .ifi_flags = flags};
    datagram_size += message->nlmsg_len;
}

/* `local` may be NULL. */
static void put_address(uint16_t type, unsigned char family, const char *address, const char *local)
{
    struct nlmsghdr *message = begin_message(type);
    struct ifaddrmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    size_t size = family == AF_INET ? 4 : 16;
    char bytes[16];

    *header = (struct ifaddrmsg){.ifa_family = family, .ifa_index = 7};
    assert_int_equal(inet_pton(family, address, bytes), 1);
    mnl_attr_put(message, IFA_ADDRESS, size, bytes);
    if (local && inet_pton(family, local, bytes) == 1)
        mnl_attr_put(message, IFA_LOCAL, size, bytes);
    datagram_size += message->nlmsg_len;
}

static void expect_news(const char *expected)
{
    static const struct netlink_events events = {on_lost, on_gained, NULL};
    char text[256] = "";
    FILE *news = fmemopen(text, sizeof(text), "w");

    netlink_read_datagram(datagram, datagram_size, &events, news);
    fclose(news);
    datagram_size = 0;
    assert_string_equal(text, expected);
}

static void a_link_works_only_when_up_with_carrier(void **state)
{
    (void)state;
    put_link(RTM_NEWLINK, AF_UNSPEC, 1, IFF_UP);
    put_link(RTM_NEWLINK, AF_UNSPEC, 2, IFF_LOWER_UP);
    put_link(RTM_NEWLINK, AF_UNSPEC, 3, IFF_UP | IFF_LOWER_UP);
    put_link(RTM_DELLINK, AF_UNSPEC, 4, IFF_UP | IFF_LOWER_UP);
    put_link(RTM_DELLINK, AF_BRIDGE, 5, IFF_UP | IFF_LOWER_UP);
    expect_news("link 1;link 2;gained;link 4;");
}

static void a_lost_address_is_this_hosts_own(void **state)
{
    (void)state;
    put_address(RTM_DELADDR, AF_INET, "192.0.2.6", "192.0.2.5");
    put_address(RTM_DELADDR, AF_INET6, "2001:db8::1", NULL);
    put_address(RTM_NEWADDR, AF_INET, "192.0.2.5", NULL);
    expect_news("192.0.2.5 on 7;2001:db8::1 on 7;gained;");
}

static void short_messages_say_nothing(void **state)
{
    (void)state;
    datagram_size += begin_message(RTM_DELLINK)->nlmsg_len;
    datagram_size += begin_message(RTM_DELADDR)->nlmsg_len;
    put_link(RTM_DELLINK, AF_UNSPEC, 4, 0);
    datagram_size--;
    expect_news("");
}

static void a_message_cannot_be_longer_than_its_datagram(void **state)
{
    (void)state;
    put_link(RTM_DELLINK, AF_UNSPEC, 4, 0);
    memcpy(datagram, &(uint32_t){3U << 30}, sizeof(uint32_t));
    expect_news("");
}

static void expect_links(const char *links, enum mirror_role role, const char *expected)
{
    char text[256] = "";
    FILE *output = fmemopen(text, sizeof(text), "w");

    print_safe_links(output, links, role);
    fclose(output);
    assert_string_equal(text, expected);
}

static void a_mirror_keeps_only_the_names_of_the_disk_itself(void **state)
{
    const char *links = "/dev/disk/by-uuid/1 /dev/disk/by-id/a  /dev/disk/by-label/x\\x20y "
                        "/dev/disk/by-partuuid/2 /dev/disk/by-partlabel/p";

    (void)state;
    expect_links(links, IS_MIRROR, "disk/by-id/a disk/by-partuuid/2 disk/by-partlabel/p\n");
    expect_links(links, INSIDE_MIRROR, "disk/by-id/a\n");
    expect_links("", IS_MIRROR, "\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_link_works_only_when_up_with_carrier),
        cmocka_unit_test(a_lost_address_is_this_hosts_own),
        cmocka_unit_test(short_messages_say_nothing),
        cmocka_unit_test(a_message_cannot_be_longer_than_its_datagram),
        cmocka_unit_test(a_mirror_keeps_only_the_names_of_the_disk_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
