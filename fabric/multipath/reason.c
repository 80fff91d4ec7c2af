#include "fabric/multipath/reason.h"

#include <stdio.h>

#include "fabric/nvme/status.h"

static const struct {
    const char *name;
    const char *text;
} words[REASON_KINDS] = {
    [REASON_NONE] = {"unknown", "the cause is not known"},
    [REASON_STATUS] = {"target-error", "the target answered"},
    [REASON_DAMAGED] = {"damaged", "the data kept arriving damaged"},
    [REASON_CACHE_LOST] = {"cache-lost", "a controller was lost with unflushed writes"},
    [REASON_NO_PATH] = {"no-path", "no path is usable"},
    [REASON_FENCED] = {"fenced", "the blocks are fenced, since an earlier write could still land"},
    [REASON_UNANSWERED] = {"unanswered", "the target has not answered"},
    [REASON_RETRY_DELAY] = {"retry-delay", "the target asked for a delay before a retry"},
    [REASON_QUEUE_FULL] = {"queue-full", "the queues are full of unfinished commands"},
};

const char *io_reason_name(struct io_reason reason)
{
    return words[reason.kind].name;
}

struct reason_text io_reason_describe(struct io_reason reason)
{
    struct reason_text described;

    (void)snprintf(described.text, sizeof(described.text), "%s%s%s", words[reason.kind].text,
                   reason.status ? ": " : "",
                   reason.status ? status_describe(reason.status).text : "");
    return described;
}
