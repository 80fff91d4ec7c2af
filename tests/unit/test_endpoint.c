/* Endpoints, and turning them into addresses. */
#include <errno.h>
#include <netdb.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "fabric/nvme/resolve.h"

static struct cause cause;

static struct endpoint make(const char *traddr, const char *trsvcid, const char *host_traddr,
                            const char *host_iface)
{
    struct endpoint endpoint = {.transport = TRANSPORT_RDMA, .tos = -1};

    (void)snprintf(endpoint.traddr, sizeof(endpoint.traddr), "%s", traddr);
    (void)snprintf(endpoint.trsvcid, sizeof(endpoint.trsvcid), "%s", trsvcid);
    (void)snprintf(endpoint.host_traddr, sizeof(endpoint.host_traddr), "%s", host_traddr);
    (void)snprintf(endpoint.host_iface, sizeof(endpoint.host_iface), "%s", host_iface);
    return endpoint;
}

static void assert_says(const char *words)
{
    if (!strstr(cause.text, words))
        fail_msg("\"%s\" lacks \"%s\"", cause.text, words);
}

static void spellings_have_one_name(void **state)
{
    static const char *const cases[][5] = {
        {"192.0.2.6", "04420", "192.0.2.5", "", "rdma:192.0.2.6:4420@192.0.2.5"},
        {"::ffff:192.0.2.6", "", "0.0.0.0", "", "rdma:192.0.2.6:4420"},
        {"192.0.2.6", "1", "192.0.2.5", "eth0", "rdma:192.0.2.6:1@192.0.2.5%eth0"},
        {"192.0.2.6", "65535", "", "eth0", "rdma:192.0.2.6:65535@eth0"},
        {"[2001:DB8:0:0::06]", "4420", "", "", "rdma:[2001:db8::6]:4420"},
        {"FE80::6%eth0", "", "fe80::5", "", "rdma:[fe80::6%eth0]:4420@fe80::5%eth0"},
        {"fe80::6", "", "fe80::5%eth0", "", "rdma:[fe80::6%eth0]:4420@fe80::5%eth0"},
        {"fe80::6", "", "", "eth0", "rdma:[fe80::6%eth0]:4420"},
        {"Target-1.Example", "", "", "", "rdma:target-1.example:4420"},
    };
    char name[ENDPOINT_NAME_SIZE];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct endpoint endpoint = make(cases[i][0], cases[i][1], cases[i][2], cases[i][3]);
        struct endpoint again;

        assert_int_equal(endpoint_normalize(&endpoint, &cause), 0);
        endpoint_name(&endpoint, name);
        assert_string_equal(name, cases[i][4]);
        again = endpoint;
        again.tos = 192;
        assert_int_equal(endpoint_normalize(&again, &cause), 0);
        assert_true(endpoint_same_path(&endpoint, &again));
        again.transport = TRANSPORT_TCP;
        assert_false(endpoint_same_path(&endpoint, &again));
    }
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][5] = {
        {"", "", "", "", "traddr is missing"},
        {"192.0.2", "", "", "", "not an IP address"},
        {"192.0.2.256", "", "", "", "not an IP address"},
        {"a..example", "", "", "", "not an IP address"},
        {"192.0.2.6:4420", "", "", "", "belongs in trsvcid"},
        {"::", "", "", "", "any address"},
        {"fe80::6", "", "", "", "fe80::6%eth0"},
        {"fe80::6%", "", "", "", "interface name"},
        {"fe80::6%eth0", "", "", "eth1", "two interfaces"},
        {"2001:db8::6%eth0", "", "", "", "not link-local"},
        {"192.0.2.6", "0", "", "", "not a port"},
        {"192.0.2.6", "65536", "", "", "not a port"},
        {"192.0.2.6", "+80", "", "", "not a port"},
        {"192.0.2.6", "", "eth0", "", "belongs in host-iface"},
        {"192.0.2.6", "", "2001:db8::5", "", "both IPv4 or both IPv6"},
        {"192.0.2.6", "", "", "a/b", "not an interface name"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct endpoint endpoint = make(cases[i][0], cases[i][1], cases[i][2], cases[i][3]);

        assert_int_equal(endpoint_normalize(&endpoint, &cause), -EINVAL);
        assert_says(cases[i][4]);
    }
}

/* Stands in for the name server: "two.example" has two addresses, in a changing order. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    static union address addresses[2];
    static struct addrinfo answers[2];
    static unsigned turn;
    const char *scope;

    (void)service;
    (void)req;
    if (strcmp(name, "two.example") != 0)
        return EAI_NONAME;
    turn ^= 1;
    address_parse("127.0.0.1", &addresses[turn], &scope);
    address_parse("127.0.0.2", &addresses[turn ^ 1], &scope);
    answers[0] = (struct addrinfo){.ai_addr = &addresses[0].any, .ai_next = &answers[1]};
    answers[1] = (struct addrinfo){.ai_addr = &addresses[1].any};
    *pai = answers;
    return 0;
}

void freeaddrinfo(struct addrinfo *ai)
{
    (void)ai;
}

static struct loop loop;
static struct resolver resolver;
static struct lookup lookup;
static struct job *held_job;
static struct ip_route found;
static unsigned answers;

static void hold_job(struct loop *origin, struct job *job)
{
    (void)origin;
    assert_null(held_job);
    held_job = job;
}

static void finish_job(void)
{
    struct job *job = held_job;

    held_job = NULL;
    if (!job)
        return;
    job->work(job);
    job->done.run(&job->done);
}

static void note_answer(struct lookup *asker, const struct ip_route *route, const struct cause *why)
{
    (void)asker;
    answers++;
    cause = *why;
    found = route ? *route : (struct ip_route){0};
}

static int make_resolver(void **state)
{
    static const struct loop_ops ops = {.offload = hold_job};

    (void)state;
    loop.ops = &ops;
    answers = 0;
    resolver_init(&resolver, &loop);
    lookup_init(&lookup, note_answer);
    return 0;
}

static void look_up(const char *traddr, const char *host_traddr, const char *host_iface)
{
    struct endpoint endpoint = make(traddr, "4420", host_traddr, host_iface);

    lookup_start(&resolver, &lookup, &endpoint);
    finish_job();
}

static void addresses_take_turns(void **state)
{
    char text[ADDRESS_TEXT_SIZE];

    (void)state;
    for (unsigned i = 0; i < 4; i++) {
        look_up("two.example", "", "");
        assert_string_equal(address_format(&found.target, text), i % 2 ? "127.0.0.2" : "127.0.0.1");
        assert_int_equal(address_port(&found.target), 4420);
    }
    look_up("none.example", "", "");
    assert_says("cannot resolve none.example");
    resolver_done(&resolver);
}

static void an_interface_gives_rdma_its_source(void **state)
{
    char text[ADDRESS_TEXT_SIZE];

    (void)state;
    look_up("127.0.0.9", "", "lo");
    assert_string_equal(address_format(&found.source, text), "127.0.0.1");
    look_up("127.0.0.9", "192.0.2.5", "lo");
    assert_says("lo does not have the address 192.0.2.5");
    look_up("127.0.0.9", "", "absent0");
    assert_says("no interface absent0");
    resolver_done(&resolver);
}

static void a_stuck_name_server_holds_up_nothing(void **state)
{
    struct endpoint endpoint = make("two.example", "4420", "", "");

    (void)state;
    for (unsigned i = 0; i < 3; i++) {
        lookup_start(&resolver, &lookup, &endpoint); /* hold_job() refuses a second job */
        lookup_cancel(&lookup);
    }
    resolver_done(&resolver);
    finish_job();
    assert_int_equal(answers, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_have_one_name),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test_setup(addresses_take_turns, make_resolver),
        cmocka_unit_test_setup(an_interface_gives_rdma_its_source, make_resolver),
        cmocka_unit_test_setup(a_stuck_name_server_holds_up_nothing, make_resolver),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
