#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

#include "fabric/tcp/psk.h"

#define KEY_32 "VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define KEY_48 "VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/w0S89ELi3W2LxIcLXVsDn8kXZQ==:"
#define HOST "nqn.psk-test-host"
#define SUBSYSTEM "nqn.psk-test-subsys"
#define NAMES " " HOST " " SUBSYSTEM

/*
 * The inputs, and the version 1 identities of transformed keys, are those of libnvme's test/psk.c.
 * The rest is what libnvme's derive_nvme_keys() gives for them, at its commit 03297d8b.
 */
static const struct {
    const char *configured;
    enum psk_form form;
    const char *identity;
    const char *key; /* in base64 */
} vectors[] = {
    {"NVMeTLSkey-1:01:" KEY_32, PSK_VERSION_1,
     "NVMe1R01" NAMES " iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU=",
     "j8PAut/UwMZvo8ozqt0DFPhVNsybxHM4tg8+blY3hso="},
    {"NVMeTLSkey-1:01:" KEY_32, PSK_VERSION_0, "NVMe0R01" NAMES,
     "BcZQNVGtE25u4y5u6z9tUAtpcB2E7HHjKPZcf1FWb2g="},
    {"NVMeTLSkey-1:01:" KEY_32, PSK_VERSION_1_COMPAT,
     "NVMe1R01" NAMES " 66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM=",
     "ufWrKkG6bnKiOhIGYwKi93X6bAlCyOCxjKisB+3zBeI="},
    {"NVMeTLSkey-1:01:" KEY_32, PSK_VERSION_0_COMPAT, "NVMe0R01" NAMES,
     "CfsZg6xtbQNT58rk8j2t3WUcNn+jR8WdnPaTb1qD6vs="},
    {"NVMeTLSkey-1:02:" KEY_48, PSK_VERSION_1,
     "NVMe1R02" NAMES " QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a",
     "orL5Q/R5/GglVc7ImFfIDtAEzpLzKpc9V2QVW7fjaxeoU2igZm0lCvrJKC3aLmLK"},
    {"NVMeTLSkey-1:02:" KEY_48, PSK_VERSION_0, "NVMe0R02" NAMES,
     "9CumOCTN/kIZFMWCkh+FtbW34tTfCEyu7cm+ILIS6LsP6KI+nVmhyPxkSdpJcKeN"},
    {"NVMeTLSkey-1:02:" KEY_48, PSK_VERSION_1_COMPAT,
     "NVMe1R02" NAMES " RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz",
     "/O/i4qLmgrFEfcq/HsJo948IxjzQdXU6vMi9osXDTUjTAUqo12rYAQfk9cnyfiFJ"},
    {"NVMeTLSkey-1:02:" KEY_48, PSK_VERSION_0_COMPAT, "NVMe0R02" NAMES,
     "LuR1QYamJbKKOTbvSkDYOcOtlYsuAXVi7gfiUB8XLOmZ3JwpAz6n7jP4FPGSwT9H"},
    {"NVMeTLSkey-1:00:" KEY_32, PSK_VERSION_1,
     "NVMe1R01" NAMES " quJVUJjp/BImWR0UQay/MjSfEgyAr6TyBOWybS/B404=",
     "pF0I7kY5x1cHKbs+V+kF5GakmhXs5UAa+QaDDE072ws="},
    {"NVMeTLSkey-1:00:" KEY_32, PSK_VERSION_0, "NVMe0R01" NAMES,
     "7IUwC6gncmvTvE/Afzo0rsX+fIzKwF/vwvAhx04N+e8="},
    {"NVMeTLSkey-1:00:" KEY_48, PSK_VERSION_0, "NVMe0R02" NAMES,
     "td1GQGepN4uiIm1x8AXXrJDthpbkshQghDhDZVlyAdM7om+K7rUpV01CZ70pSoKO"},
    {"NVMeTLSkey-1:00:" KEY_48, PSK_VERSION_1_COMPAT,
     "NVMe1R02" NAMES " dyoPfSR5TBRaPMI5/FXUlJv2XMDtmQ7Q9Xrj89aBKbyRYkQeT5V1wNvIpnMDRTQW",
     "9iWerqq1CdLkK8SUCYvRzMQzSyUooaNOqV++J+P6deNCLSYKKZEQr6QhcFIbAtaJ"},
};

static void every_form_agrees_with_libnvme(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof(vectors) / sizeof(vectors[0]); i++) {
        struct secret secret;
        struct cause cause;
        struct psk psk;
        char text[2 * PSK_MAX];

        assert_int_equal(secret_parse(SECRET_TLS, vectors[i].configured, &secret, &cause), 0);
        assert_int_equal(
            psk_derive(&(struct tls_credentials){&secret, HOST, SUBSYSTEM}, vectors[i].form, &psk),
            0);
        assert_string_equal(psk.identity, vectors[i].identity);
        EVP_EncodeBlock((uint8_t *)text, psk.key, (int)psk.length);
        assert_string_equal(text, vectors[i].key);
    }
}

static void the_longest_names_fit_where_a_form_allows_them(void **state)
{
    const struct secret secret = {.length = 48, .hash = 2};
    char name[NQN_SIZE] = "";
    const struct tls_credentials credentials = {&secret, name, name};
    struct psk psk;

    (void)state;
    memset(name, 'n', NQN_MAX);
    assert_int_equal(psk_derive(&credentials, PSK_VERSION_1, &psk), 0);
    assert_int_equal(strlen(psk.identity), 8 + 2 * (1 + NQN_MAX) + 1 + 64);
    assert_int_equal(psk_derive(&credentials, PSK_VERSION_0_COMPAT, &psk), 0);
    assert_int_equal(psk_derive(&credentials, PSK_VERSION_0, &psk), -ENAMETOOLONG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_agrees_with_libnvme),
        cmocka_unit_test(the_longest_names_fit_where_a_form_allows_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
