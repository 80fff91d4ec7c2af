#include "fabric/nvme/secret.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <string.h>

#define PREFIX "DHHC-1:"
#define BLANKS " \t\r\n"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define REMEDY "copy it whole from the target's settings, or make one with `nvme gen-dhchap-key`"

static int refuse(struct cause *cause, const char *problem)
{
    return cause_set(cause, -EINVAL, "the secret %s; " REMEDY, problem);
}

static int decode_key(const char *text, struct secret *secret, struct cause *cause)
{
    size_t digits = strspn(text, BASE64_DIGITS);
    size_t encoded = digits + strspn(text + digits, "=");
    size_t size = digits * 3 / 4;
    uint8_t bytes[sizeof(secret->key) + 8];
    uint32_t checksum;
    int error = 0;

    if (text[encoded] != ':' || text[encoded + 1 + strspn(text + encoded + 1, BLANKS)] != '\0')
        return refuse(cause, "is not base64 followed by one final colon");
    if ((size != 36 && size != 52 && size != 68) || encoded != (size + 2) / 3 * 4 ||
        digits % 4 == 1)
        return refuse(cause, "does not hold a key of 32, 48 or 64 bytes");
    if (EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)encoded) < (int)size) {
        error = refuse(cause, "is not valid base64");
    } else {
        secret->length = (uint8_t)(size - sizeof(checksum));
        memcpy(secret->key, bytes, secret->length);
        memcpy(&checksum, bytes + secret->length, sizeof(checksum));
        if (le32toh(checksum) != crc32_gzip_refl(0, secret->key, secret->length))
            error = refuse(cause, "fails its checksum, so a character is wrong");
    }
    explicit_bzero(bytes, sizeof(bytes));
    return error;
}

int secret_parse(const char *text, struct secret *ret_secret, struct cause *cause)
{
    struct secret secret = {0};
    int error;

    text += strspn(text, BLANKS);
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return refuse(cause, "does not start with " PREFIX);
    text += strlen(PREFIX);
    if (text[0] != '0' || text[1] < '0' || text[1] > '3' || text[2] != ':')
        return refuse(cause, "does not name a hash from 00 to 03 after " PREFIX);
    secret.hash = (uint8_t)(text[1] - '0');
    error = decode_key(text + 3, &secret, cause);
    if (!error)
        *ret_secret = secret;
    explicit_bzero(&secret, sizeof(secret));
    return error;
}
