/* What the mirror and the label mean for each other. */
#include <errno.h>

#include "agent/daemon/manager/internal.h"

void manager_label_settled(struct mirror_manager *manager, uint64_t data_size)
{
    if (data_size && manager->state != MANAGER_UNBOUND)
        manager->remote_disk.size = data_size;
    manager_announce(manager);
}

void manager_note_disowned(struct mirror_manager *manager)
{
    mirror_note_conflict(manager->volume);
}

int manager_check_remote(const struct mirror_manager *manager, struct cause *cause)
{
    struct mirror_status status;

    if (manager->state == MANAGER_REFUSED)
        return cause_set(cause, -ESTALE, "nothing says which copy is complete");
    if (!mirror_status(manager->volume, &status))
        return 0;
    if (status.rolled_back)
        return cause_set(cause, -ESTALE, "it is rolled back, so the namespace is stale");
    if (!(status.complete & SIDE_BIT(SIDE_REMOTE)))
        return cause_set(cause, -ESTALE, "the namespace has not caught up with the mirror");
    return 0;
}

int manager_check_release(const struct mirror_manager *manager, struct cause *cause)
{
    return manager_check_remote(manager, cause);
}
