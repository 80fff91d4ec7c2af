/* Why a remote I/O failed or waits, in words. */
#include <stdio.h>

#include "fabric/multipath/internal.h"
#include "fabric/nvme/status.h"

void reason_describe(struct io_reason reason, char *text, size_t size)
{
    static const char *const words[REASON_KINDS] = {
        [REASON_NONE] = "the cause is not known",
        [REASON_STATUS] = "the target answered",
        [REASON_DAMAGED] = "the data kept arriving damaged",
        [REASON_CACHE_LOST] = "a controller was lost with unflushed writes",
        [REASON_NOT_OWNER] = "this host does not own the volume",
        [REASON_NO_PATH] = "no path is usable",
        [REASON_FENCED] = "the blocks are fenced, since an earlier write could still land",
        [REASON_UNANSWERED] = "the target has not answered",
        [REASON_RETRY_DELAY] = "the target asked for a delay before a retry",
        [REASON_QUEUE_FULL] = "the queues are full of unfinished commands",
        [REASON_LABEL_UNREAD] = "the target has yet to show that this host owns the volume",
        [REASON_JOURNAL] = "the label's journal is being written",
    };

    (void)snprintf(text, size, "%s%s%s", words[reason.kind], reason.status ? ": " : "",
                   reason.status ? status_describe(reason.status).text : "");
}
