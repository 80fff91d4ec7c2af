/* Who is asking, and which disk answers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NQN_MAX 223
#define NQN_SIZE (NQN_MAX + 1)

struct host_identity {
    char nqn[NQN_SIZE];
    uint8_t id[16];
};

/* An identifier that the target does not report is all zeroes. */
struct namespace_id {
    uint8_t uuid[16];
    uint8_t nguid[16];
    uint8_t eui64[8];
};

#define NAMESPACE_ID_TEXT_SIZE 48

bool namespace_id_is_empty(const struct namespace_id *id);
/* True if some identifier is in both, and every identifier that is in both agrees. */
bool namespace_id_matches(const struct namespace_id *a, const struct namespace_id *b);
/* The strongest identifier, fit for a file name: "uuid.…", "nguid.…" or "eui.…". */
void namespace_id_format(const struct namespace_id *id, char text[NAMESPACE_ID_TEXT_SIZE]);
/* As Linux's initiator has it in `wwid`. */
void namespace_id_format_wwid(const struct namespace_id *id, char text[NAMESPACE_ID_TEXT_SIZE]);
