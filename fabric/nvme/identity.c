#include "fabric/nvme/identity.h"

#include <stdio.h>
#include <string.h>
#include <uuid/uuid.h>

static bool is_reported(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (bytes[i])
            return true;
    return false;
}

bool namespace_id_is_empty(const struct namespace_id *id)
{
    return !is_reported(id->uuid, sizeof(id->uuid)) && !is_reported(id->nguid, sizeof(id->nguid)) &&
           !is_reported(id->eui64, sizeof(id->eui64));
}

static bool agrees(const uint8_t *a, const uint8_t *b, size_t size, unsigned *compared)
{
    if (!is_reported(a, size) || !is_reported(b, size))
        return true;
    ++*compared;
    return memcmp(a, b, size) == 0;
}

bool namespace_id_matches(const struct namespace_id *a, const struct namespace_id *b)
{
    unsigned compared = 0;

    return agrees(a->uuid, b->uuid, sizeof(a->uuid), &compared) &&
           agrees(a->nguid, b->nguid, sizeof(a->nguid), &compared) &&
           agrees(a->eui64, b->eui64, sizeof(a->eui64), &compared) && compared > 0;
}

static void format_hex(char *text, const char *prefix, const uint8_t *bytes, size_t size)
{
    text = stpcpy(text, prefix);
    for (size_t i = 0; i < size; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

void namespace_id_format(const struct namespace_id *id, char text[NAMESPACE_ID_TEXT_SIZE])
{
    if (is_reported(id->uuid, sizeof(id->uuid)))
        uuid_unparse_lower(id->uuid, stpcpy(text, "uuid."));
    else if (is_reported(id->nguid, sizeof(id->nguid)))
        format_hex(text, "nguid.", id->nguid, sizeof(id->nguid));
    else
        format_hex(text, "eui.", id->eui64, sizeof(id->eui64));
}

void namespace_id_format_wwid(const struct namespace_id *id, char text[NAMESPACE_ID_TEXT_SIZE])
{
    if (!is_reported(id->uuid, sizeof(id->uuid)) && is_reported(id->nguid, sizeof(id->nguid)))
        format_hex(text, "eui.", id->nguid, sizeof(id->nguid));
    else
        namespace_id_format(id, text);
}
