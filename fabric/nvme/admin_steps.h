/* Between admin.c and the files that do its work: admin_enable.c and keep_alive.c. */
#pragma once

#include "fabric/nvme/admin.h"

void admin_set_state(struct admin *admin, enum admin_state state);

/* From a finished handshake to `ready`. */
void admin_enable(struct admin *admin);
/* Asks for a shutdown, and enters ADMIN_STOPPING when it is done or overdue. */
void admin_shut_down(struct admin *admin);

/* As Connect is sent, which is when the target's timer starts. */
void keep_alive_init(struct admin *admin);
/* As soon as the controller takes admin commands. */
void keep_alive_start(struct admin *admin);
/* Works out `granted` from the answer to Get Features. */
int keep_alive_learn(struct admin *admin, const struct command *answer, struct failure *failure);
