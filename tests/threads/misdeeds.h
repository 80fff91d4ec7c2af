/* Inside the target: the answers that break the protocol. */
#pragma once

#include "tests/threads/connection.h"

/* Returns whether it gave this command a bad answer, in place of executing it. */
bool misdeed_commit(struct connection *connection, const struct sqe *sqe);
