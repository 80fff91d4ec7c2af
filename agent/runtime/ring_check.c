#include "agent/runtime/ring.h"

int ring_check(struct cause *cause)
{
    struct io_uring ring;
    int error = io_uring_queue_init(2, &ring, IORING_SETUP_SQE128);

    if (error)
        return ring_explain(error, cause);
    io_uring_queue_exit(&ring);
    return 0;
}
