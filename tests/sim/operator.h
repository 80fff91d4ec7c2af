/*
 * What a person does with nvpathctl. Each returns whether the command was accepted; with no daemon
 * serving, none is.
 */
#pragma once

#include "tests/sim/daemon.h"

bool operator_drain(unsigned port, bool drained);
bool operator_set_priority(unsigned port, unsigned priority);
bool operator_remove_path(unsigned port);
bool operator_add_path(unsigned port);
bool operator_init_mirror(void);
/* Fails the run if copies that stayed in sync throughout are found to differ. */
bool operator_verify(bool repair);
bool operator_rollback(void);
bool operator_rollforward(void);
bool operator_accept(enum side side);
/* Keeps the copy that serves. Fails the run if nvpath could have known that by itself. */
bool operator_answer(void);
/* With a local mirror, to at most setup.room. */
bool operator_grow(uint64_t size);
bool operator_retire(void);
bool operator_add_label(void);
bool operator_remove_label(void);
bool operator_set_mode(bool behind);
/* Plugs the local disk back in; this works whatever the daemon's state. */
void operator_return_local(void);
