/* What the parts of the threaded tests share. */
#pragma once

#include "agent/runtime/thread.h"
#include "policy/units.h"

#define RIG_BLOCK 4096U
#define RIG_BLOCKS 1024U
#define RIG_SIZE ((uint64_t)RIG_BLOCK * RIG_BLOCKS)
/* The namespace has room for a label after the data. */
#define RIG_LABEL_SIZE MIB
#define RIG_NAMESPACE_SIZE (RIG_SIZE + RIG_LABEL_SIZE)
/* Of a namespace in a file. */
#define RIG_FILE_MAX (16 * MIB)
#define RIG_PORTS 3U
#define RIG_WORKERS_MAX 3U
/* Only a hang takes this long. */
#define RIG_TIMEOUT (3 * MINUTE)
#define RIG_NQN "nqn.2025-09.example:threads"
#define RIG_HOST_NQN "nqn.2025-09.example:host"
/* A target that grants this makes fences short, while the host's own timeouts stay patient. */
#define RIG_SHORT_KEEP_ALIVE_MS 50

/* Ends the process, from any thread. */
_Noreturn void rig_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : rig_fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))

/* A socket bound to a free loopback port. Until it listens, the daemon may bind there too. */
int rig_bind(uint16_t *ret_port);

/* Maps a file for good. A missing or empty one is made `size` bytes long. */
void *rig_map(const char *path, size_t size);

static inline unsigned roll(uint64_t *dice, unsigned sides)
{
    return (unsigned)(random_next(dice) % sides);
}
