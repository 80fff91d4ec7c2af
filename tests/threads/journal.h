/*
 * What each worker wrote and read, and when. The workers share nothing here, since a lock would
 * order them and hide races; the journals are judged together once the threads have ended.
 */
#pragma once

#include "tests/threads/rig.h"

/* Every word of a block holds the stamp of the write that filled it; 0 for zeroes. */
void journal_write(unsigned worker, unsigned block, uint64_t stamp, uint64_t began, uint64_t ended);
void journal_read(unsigned worker, unsigned block, const uint64_t *words, uint64_t began,
                  uint64_t ended);
/* The heap that the journals take, until they are checked. */
size_t journal_memory(void);
/*
 * Fails unless every read saw a write that had begun, and that no acknowledged write had replaced
 * before the read began. Empties the journals, and returns how many reads it judged.
 */
size_t journal_check(void);
/* The same, with what the target's disk now holds as one more read of every block. */
size_t journal_check_with_target(void);
