#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

#include "fabric/nvme/secret.h"

/* From `nvme gen-dhchap-key`, for these tests alone. */
#define BODY "3XEaLhg0Fct3NmKVjA7hcxBI6SpXZ8a9wQR7ZGpnTIVKORDI"
#define PLAIN "DHHC-1:00:" BODY ":"
#define BODY_48 "0nXtVVoxOtpRWlKE0LJc4M0G0p1lUcCDyDXK0movMcFCu0Zee5z5ExQ+5knWn+2lNzFh9g=="
#define BODY_64                                                                                    \
    "j+72tXS3HiBfjBz/SRnV08mYtwIcBElv6UljkQpr"                                                     \
    "9G5BnqpDeZxJIX/2zyf8vnZkWPZliYAdVlPWBdHUq9GL96cqMF8="
#define SHA384 "DHHC-1:02:" BODY_48 ":"
#define SHA512 "DHHC-1:03:" BODY_64 ":"

static enum secret_kind kind;

static void expect_secret(const char *text, unsigned hash, unsigned length, unsigned first_byte)
{
    struct secret secret;
    struct cause cause;

    assert_int_equal(secret_parse(kind, text, &secret, &cause), 0);
    assert_int_equal(secret.hash, hash);
    assert_int_equal(secret.length, length);
    assert_int_equal(secret.key[0], first_byte);
}

static void expect_refusal(const char *text, const char *words)
{
    struct secret secret = {0};
    struct cause cause;

    assert_int_equal(secret_parse(kind, text, &secret, &cause), -EINVAL);
    assert_int_equal(secret.length, 0);
    assert_non_null(strstr(cause.text, words));
    assert_null(strstr(cause.text, "XEaLhg0F"));
}

static void nvme_cli_secrets_are_read(void **state)
{
    (void)state;
    expect_secret(PLAIN, 0, 32, 0xdd);
    expect_secret(" " PLAIN "\r\n", 0, 32, 0xdd);
    expect_secret(SHA384, 2, 48, 0xd2);
    expect_secret(SHA512, 3, 64, 0x8f);
}

static void each_mistake_is_named_without_quoting_the_secret(void **state)
{
    (void)state;
    expect_refusal(BODY, "does not start");
    expect_refusal("DHHC-1:04:" BODY ":", "hash");
    expect_refusal("DHHC-1:00:" BODY, "colon");
    expect_refusal(PLAIN "\n" PLAIN, "colon");
    expect_refusal("DHHC-1:00:" BODY "====:", "32, 48 or 64");
    expect_refusal("DHHC-1:00:" BODY BODY BODY ":", "32, 48 or 64");
}

static void every_truncation_and_changed_character_is_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < strlen(PLAIN); i++) {
        char text[] = PLAIN;

        text[i] = text[i] == 'x' ? 'y' : 'x';
        expect_refusal(text, "the secret");
        text[i] = '\0';
        expect_refusal(text, "the secret");
    }
}

static void tls_keys_have_their_own_rules(void **state)
{
    (void)state;
    expect_refusal("NVMeTLSkey-1:01:" BODY ":", "start with DHHC-1");
    kind = SECRET_TLS;
    expect_secret("NVMeTLSkey-1:00:" BODY ":", 0, 32, 0xdd);
    expect_secret("NVMeTLSkey-1:01:" BODY ":\r\n", 1, 32, 0xdd);
    expect_secret("NVMeTLSkey-1:00:" BODY_48 ":", 0, 48, 0xd2);
    expect_secret("NVMeTLSkey-1:02:" BODY_48 ":", 2, 48, 0xd2);
    expect_refusal(PLAIN, "nvme gen-tls-key");
    expect_refusal("NVMeTLSkey-1:02:" BODY ":", "does not suit");
    expect_refusal("NVMeTLSkey-1:01:" BODY_48 ":", "does not suit");
    expect_refusal("NVMeTLSkey-1:03:" BODY ":", "00 to 02");
    expect_refusal("NVMeTLSkey-1:00:" BODY_64 ":", "32 or 48");
    expect_refusal("NVMe0R01 nqn.a nqn.b NVMeTLSkey-1:01:" BODY ":", "derived key");
    kind = SECRET_DHCHAP;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nvme_cli_secrets_are_read),
        cmocka_unit_test(each_mistake_is_named_without_quoting_the_secret),
        cmocka_unit_test(every_truncation_and_changed_character_is_refused),
        cmocka_unit_test(tls_keys_have_their_own_rules),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
