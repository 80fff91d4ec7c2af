#include "fabric/rdma/staging.h"

#include <string.h>

#include "fabric/base/pages.h"
#include "fabric/rdma/registry.h"

#define STAGE_MIN 4096U

static struct ibv_mr *stage_create(struct ibv_pd *pd, uint32_t length, struct cause *cause)
{
    size_t size = STAGE_MIN;
    struct ibv_mr *stage;
    void *pages;

    while (size < length)
        size *= 2;
    pages = pages_allocate(size);
    stage = pages ? ibv_reg_mr(pd, pages, size, IBV_ACCESS_REMOTE_READ) : NULL;
    if (!stage) {
        explain_allocation("a copy of a write", cause);
        pages_free(pages, size);
    }
    return stage;
}

int stage_fill(struct ibv_mr **stage, struct ibv_pd *pd, const void *data, uint32_t length,
               struct cause *cause)
{
    if (!*stage || (*stage)->length < length) {
        stage_free(*stage);
        *stage = stage_create(pd, length, cause);
    }
    if (!*stage)
        return cause->error;
    memcpy((*stage)->addr, data, length);
    return 0;
}

void stage_free(struct ibv_mr *stage)
{
    if (!stage)
        return;

    struct ibv_mr region = *stage;

    ibv_dereg_mr(stage);
    pages_free(region.addr, region.length);
}
