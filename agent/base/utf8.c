#include "agent/base/utf8.h"

size_t utf8_decode(const char *text, uint32_t *ret_code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = 0;

    while (bytes[0] & (0x80U >> length))
        length++;
    if (length == 0) {
        *ret_code = bytes[0];
        return 1;
    }
    if (length == 1 || length > 4)
        return 0;

    uint32_t code = bytes[0] & (0x7fU >> length);

    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    *ret_code = code;
    return length;
}
