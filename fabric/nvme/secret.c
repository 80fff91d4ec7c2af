#include "fabric/nvme/secret.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

static const struct format {
    const char *prefix;
    const char *maker;
    const char *sizes;
    size_t size_max;
    char hash_max;
} formats[] = {
    [SECRET_DHCHAP] = {"DHHC-1:", "nvme gen-dhchap-key", "32, 48 or 64", 64, '3'},
    [SECRET_TLS] = {"NVMeTLSkey-1:", "nvme gen-tls-key", "32 or 48", 48, '2'},
};

const char *secret_maker(enum secret_kind kind)
{
    return formats[kind].maker;
}

/* The causes from here on are only what is wrong with the secret. */
static int decode_key(const struct format *format, const char *text, struct secret *secret,
                      struct cause *cause)
{
    size_t digits = strspn(text, BASE64_DIGITS);
    size_t encoded = digits + strspn(text + digits, "=");
    size_t size = digits * 3 / 4;
    uint8_t bytes[sizeof(secret->key) + 8];
    uint32_t checksum;
    int error = 0;

    if (text[encoded] != ':' || text[encoded + 1 + strspn(text + encoded + 1, BLANKS)] != '\0')
        return cause_set(cause, -EINVAL, "is not base64 followed by one final colon");
    if ((size != 36 && size != 52 && size != 68) || size > format->size_max + sizeof(checksum) ||
        encoded != (size + 2) / 3 * 4 || digits % 4 == 1)
        return cause_set(cause, -EINVAL, "does not hold a key of %s bytes", format->sizes);
    if (EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)encoded) < (int)size) {
        error = cause_set(cause, -EINVAL, "is not valid base64");
    } else {
        secret->length = (uint8_t)(size - sizeof(checksum));
        memcpy(secret->key, bytes, secret->length);
        memcpy(&checksum, bytes + secret->length, sizeof(checksum));
        if (le32toh(checksum) != crc32_gzip_refl(0, secret->key, secret->length))
            error = cause_set(cause, -EINVAL, "fails its checksum, so a character is wrong");
    }
    explicit_bzero(bytes, sizeof(bytes));
    return error;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static int decode(enum secret_kind kind, const char *text, struct secret *secret,
                  struct cause *cause)
{
    const struct format *format = &formats[kind];

    if (kind == SECRET_TLS && (starts_with(text, "NVMe0R") || starts_with(text, "NVMe1R")))
        return cause_set(cause, -EINVAL,
                         "is a keyring's export, which holds a derived key and not the original");
    if (!starts_with(text, format->prefix))
        return cause_set(cause, -EINVAL, "does not start with %s", format->prefix);
    text += strlen(format->prefix);
    if (text[0] != '0' || text[1] < '0' || text[1] > format->hash_max || text[2] != ':')
        return cause_set(cause, -EINVAL, "does not name a hash from 00 to 0%c after %s",
                         format->hash_max, format->prefix);
    secret->hash = (uint8_t)(text[1] - '0');
    if (decode_key(format, text + 3, secret, cause) < 0)
        return cause->error;
    if (kind == SECRET_TLS && secret->hash && secret->length != (secret->hash == 1 ? 32 : 48))
        return cause_set(cause, -EINVAL, "has %u bytes, which does not suit hash 0%u",
                         secret->length, secret->hash);
    return 0;
}

int secret_parse(enum secret_kind kind, const char *text, struct secret *ret_secret,
                 struct cause *cause)
{
    struct secret secret = {0};
    int error = decode(kind, text + strspn(text, BLANKS), &secret, cause);

    if (error)
        cause_set(cause, error,
                  "the secret %s; copy it whole from the target's settings, or make one with `%s`",
                  cause->text, secret_maker(kind));
    else
        *ret_secret = secret;
    explicit_bzero(&secret, sizeof(secret));
    return error;
}
