#include "agent/block/contents.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/block/store.h"
#include "agent/runtime/files.h"

/* Between the ends: a few seconds of seeking on a spinning disk. */
#define SAMPLES 448

uint64_t contents_next_sample(uint64_t offset, uint64_t size)
{
    uint64_t next = offset + CONTENTS_SAMPLE_SIZE;
    uint64_t middle;

    if (next <= CONTENTS_END_SIZE || next + CONTENTS_END_SIZE >= size)
        return next;
    middle = (size - 2 * CONTENTS_END_SIZE) / CONTENTS_SAMPLE_SIZE;
    return CONTENTS_SAMPLE_SIZE *
           min_u64(offset / CONTENTS_SAMPLE_SIZE + 1 + (middle - 1) / SAMPLES,
                   CONTENTS_END_SIZE / CONTENTS_SAMPLE_SIZE + middle);
}

bool contents_is_blank(const void *data, size_t length)
{
    const char *bytes = data;

    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

/* Returns 1 if there is data, else 0 or a negative errno. */
static int find_data(int fd, uint64_t size, void *sample)
{
    for (uint64_t offset = 0, covered = 0; offset < size;
         offset = contents_next_sample(offset, size)) {
        /* A file knows its holes, so no sample is spent on one. */
        off_t data = lseek(fd, (off_t)covered, SEEK_DATA);
        ssize_t count;

        if (data < 0 && errno == ENXIO)
            break;
        if (data > (off_t)covered)
            offset = (uint64_t)data - (uint64_t)data % CONTENTS_SAMPLE_SIZE;
        if (offset >= size)
            break;
        count = pread(fd, sample, CONTENTS_SAMPLE_SIZE, (off_t)offset);
        if (count < 0)
            return -errno;
        if (!contents_is_blank(sample, min_u64((uint64_t)count, size - offset)))
            return 1;
        covered = offset + CONTENTS_SAMPLE_SIZE;
    }
    return 0;
}

int contents_examine(int fd, uint64_t size, struct contents *ret_contents)
{
    int r = disk_signature(fd, ret_contents);

    if (r == 0) {
        void *sample = aligned_alloc(METADATA_BLOCK, CONTENTS_SAMPLE_SIZE);

        r = sample ? find_data(fd, size, sample) : -ENOMEM;
        free(sample);
        if (r > 0)
            snprintf(ret_contents->text, sizeof(ret_contents->text), CONTENTS_UNSIGNED);
    }
    return r < 0 ? r : 0;
}

int contents_examine_ends(const void *head, const void *tail, size_t length, uint64_t size,
                          struct contents *ret_contents)
{
    int fd = memfd_create("ends", MFD_CLOEXEC);
    int r;

    if (fd < 0)
        return -errno;
    r = write_all_at(fd, head, length, 0);
    if (r == 0)
        r = write_all_at(fd, tail, length, size - length);
    if (r == 0)
        r = contents_examine(fd, size, ret_contents);
    close(fd);
    return r;
}
