/* Single values and path lines. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/config/value.h"

static struct cause cause;

static void assert_refused(int error, const char *input, const char *words)
{
    if (error >= 0 || !strstr(cause.text, words))
        fail_msg("\"%s\" gave %d, \"%s\", not \"%s\"", input, error, cause.text, words);
}

static void times_in_any_spelling(void **state)
{
    static const struct {
        const char *text;
        uint64_t duration;
    } cases[] = {
        {"3min", 3 * MINUTE},   {"3m", 3 * MINUTE},
        {"180s", 3 * MINUTE},   {"3 Minutes", 3 * MINUTE},
        {"0.05h", 3 * MINUTE},  {"2min 60s", 3 * MINUTE},
        {"180us", 180 * USEC},  {"180\xc2\xb5s", 180 * USEC},
        {".18ms", 180 * USEC},  {"180 \xce\xbcs", 180 * USEC},
        {"250MS", 250 * MSEC},  {"180\xb5s", 180 * USEC},
        {"1h30m", 90 * MINUTE}, {"0", 0},
    };
    uint64_t duration = 1;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(parse_duration(cases[i].text, &duration, &cause), 0);
        assert_int_equal(duration, cases[i].duration);
        assert_int_equal(parse_duration(duration_text(duration).text, &duration, &cause), 0);
        assert_int_equal(duration, cases[i].duration);
    }
}

static void doubtful_times_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"5", "needs a unit"},     {"1,5s", "point for decimals"},
        {"-1s", "not a time"},     {"", "not a time"},
        {"1min 30", "not a time"}, {"1.2.3s", "not a time"},
        {"s", "not a time"},       {"999999999999d", "not a time"},
        {"1e3ms", "not a time"},   {"200000d 200000d", "not a time"},
        {"1 000ms", "not a time"}, {"99999999999999999999999s", "not a time"},
    };
    uint64_t duration = 0;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(parse_duration(cases[i][0], &duration, &cause), cases[i][0], cases[i][1]);
}

static void rates_percentages_and_numbers(void **state)
{
    uint64_t number = 0;
    double fraction = 0;

    (void)state;
    assert_int_equal(parse_rate("200 mib/s", &number, &cause), 0);
    assert_int_equal(number, 200 * MIB);
    assert_int_equal(parse_rate("1.5GB", &number, &cause), 0);
    assert_int_equal(number, 1500000000);
    assert_refused(parse_rate("10Gb/s", &number, &cause), "10Gb/s", "bits or bytes");
    assert_refused(parse_rate("200", &number, &cause), "200", "not a rate");
    assert_refused(parse_rate("1GiB/min", &number, &cause), "1GiB/min", "not a rate");

    assert_int_equal(parse_percent("+12.5 %", &fraction, &cause), 0);
    assert_true(fraction == 0.125);
    assert_refused(parse_percent("0.3", &fraction, &cause), "0.3", "like 30%");

    assert_int_equal(parse_number("010", 0, 99, &number, &cause), 0);
    assert_int_equal(number, 10);
    assert_int_equal(parse_number("0x10", 0, 99, &number, &cause), 0);
    assert_int_equal(number, 16);
    assert_refused(parse_number("-1", 0, NEVER, &number, &cause), "-1", "whole number");
    assert_refused(parse_number("100", 0, 99, &number, &cause), "100", "0 to 99");
}

static void cpu_lists(void **state)
{
    static const char *const bad[] = {"3-1", "1,,2", "1024", "a", "1-", "1.5"};
    cpu_set_t cpus;

    (void)state;
    assert_int_equal(parse_cpus("0-2, 8 1023", &cpus, &cause), 0);
    assert_int_equal(CPU_COUNT(&cpus), 5);
    assert_true(CPU_ISSET(2, &cpus) && CPU_ISSET(8, &cpus) && CPU_ISSET(1023, &cpus));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused(parse_cpus(bad[i], &cpus, &cause), bad[i], "0-3,8");
}

static void listening_addresses(void **state)
{
    static const char *const bad[] = {"14420",       ":14420",  "::1:80",
                                      "127.0.0.1:0", "name:80", "[]:1"};
    struct listen_config listen;

    (void)state;
    assert_int_equal(parse_listen("[::1]:9", &listen, &cause), 0);
    assert_int_equal(listen.address.ss_family, AF_INET6);
    assert_int_equal(parse_listen("localhost:9", &listen, &cause), 0);
    assert_string_equal(listen.text, "127.0.0.1:9");
    assert_int_equal(parse_listen("OFF", &listen, &cause), 0);
    assert_int_equal(listen.length, 0);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused(parse_listen(bad[i], &listen, &cause), bad[i], "127.0.0.1:14420");
}

static void assert_path(const char *text, bool discovery, const char *expected)
{
    struct path_syntax syntax = {.discovery = discovery};
    struct path_config path;
    char printed[512] = "";

    if (path_parse(text, &syntax, &path, &cause) < 0)
        fail_msg("\"%s\": %s", text, cause.text);

    FILE *out = fmemopen(printed, sizeof(printed), "w");

    path_print(&path, out);
    fclose(out);
    assert_string_equal(printed, expected);
}

static void one_path_in_every_form(void **state)
{
    static const char *const forms[] = {
        "transport=rdma traddr=192.0.2.6 host-traddr=192.0.2.5",
        "TRANSPORT = RDMA\tTraddr = \"192.0.2.6\" host_traddr='192.0.2.5' host_iface=none",
        "-t rdma -a 192.0.2.6 -s 4420 -w 192.0.2.5 -T -1",
        "-trdma -a192.0.2.6 -w=192.0.2.5",
        "sudo nvme connect --transport=rdma --traddr 192.0.2.6 --host-traddr=192.0.2.5",
        "transport=rdma,traddr=192.0.2.6,trsvcid=4420,host_traddr=192.0.2.5",
        "+- nvme0 rdma traddr=192.0.2.6,host_traddr=192.0.2.5,src_addr=192.0.2.5 live optimized",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
        assert_path(forms[i], false,
                    "transport=rdma traddr=192.0.2.6 trsvcid=4420 host-traddr=192.0.2.5");
}

static void path_options_and_default_ports(void **state)
{
    (void)state;
    assert_path("-t tcp -a 192.0.2.6", true, "transport=tcp traddr=192.0.2.6 trsvcid=8009");
    assert_path("-t rdma -a 192.0.2.6", true, "transport=rdma traddr=192.0.2.6 trsvcid=4420");
    assert_path("-g -t tcp -G -a 2001:DB8:0::6 -T 0xc0 name=left priority=0", false,
                "transport=tcp traddr=2001:db8::6 trsvcid=4420 name=left priority=0 dscp=48 "
                "hdr-digest=yes data-digest=yes");
    assert_path("tcp traddr=192.0.2.6 tos=106 hdr-digest=no", false,
                "transport=tcp traddr=192.0.2.6 trsvcid=4420 tos=106");
}

static void bad_paths_say_what_to_do(void **state)
{
    static const char *const cases[][2] = {
        {"traddr=192.0.2.6", "add transport="},
        {"transport=tcp", "add traddr="},
        {"transport=roce traddr=192.0.2.6", "use rdma"},
        {"tcp tradr=192.0.2.6", "did you mean traddr?"},
        {"tcp 192.0.2.6", "write it like"},
        {"tcp -a", "traddr has no value"},
        {"-a -t tcp", "traddr has no value"},
        {"tcp traddr= trsvcid=4420", "traddr has no value"},
        {"tcp traddr=192.0.2.6 -a 192.0.2.7", "given twice"},
        {"tcp traddr=\"192.0.2.6", "not closed"},
        {"tcp traddr=192.0.2.6 trsvcid=65536", "1 to 65535"},
        {"tcp traddr=192.0.2.6 dscp=64", "0 to 63"},
        {"tcp traddr=192.0.2.6 dscp=1 tos=4", "only one"},
        {"rdma traddr=192.0.2.6 -g", "only on TCP"},
        {"tcp traddr=192.0.2.6 -f an-overlong-interface", "limit of 15"},
        {"tcp traddr=192.0.2.6 name=a\033[2J", "a\\x1b[2J"},
        {"tcp traddr=192.0.2.6 -l 600", "no-path-timeout"},
        {"tcp traddr=192.0.2.6 -S DHHC-1:00:hidden:", "dhchap-secret-file"},
        {"tcp traddr=192.0.2.6 DHHC-1:00:hidden:", "dhchap-secret-file"},
        {"tcp traddr=DHHC-1:00:hidden:", "secret"},
    };
    struct path_syntax syntax = {0};
    struct path_config path;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_refused(path_parse(cases[i][0], &syntax, &path, &cause), cases[i][0], cases[i][1]);
        assert_null(strstr(cause.text, "hidden"));
    }
}

static void outside_text_is_made_printable(void **state)
{
    char small[16];

    (void)state;
    assert_string_equal(EXCERPT("gr\xc3\xbcn \xe6\x97\xa5"), "gr\xc3\xbcn \xe6\x97\xa5");
    assert_string_equal(EXCERPT("\033]0;x\a\n"), "\\x1b]0;x\\x07\\x0a");
    assert_string_equal(EXCERPT("\xc2\x9b \xc0\xaf \xff \xe6\x97"),
                        "\\xc2\\x9b \\xc0\\xaf \\xff \\xe6\\x97");
    assert_false(text_is_printable((const char[]){'\xe2', '\x80', '\xae', 0})); /* right-to-left */
    assert_string_equal(text_printable(small, sizeof(small), "0123456789abcdefgh"), "012345678...");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_in_any_spelling),
        cmocka_unit_test(doubtful_times_are_refused),
        cmocka_unit_test(rates_percentages_and_numbers),
        cmocka_unit_test(cpu_lists),
        cmocka_unit_test(listening_addresses),
        cmocka_unit_test(one_path_in_every_form),
        cmocka_unit_test(path_options_and_default_ports),
        cmocka_unit_test(bad_paths_say_what_to_do),
        cmocka_unit_test(outside_text_is_made_printable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
