/* Runs one probe or discovery on the real transports, and waits for it. */
#pragma once

#include "agent/ctl/doctor/probe.h"

void visit_path(const struct probe_target *target, struct probe_facts *ret_facts);
void visit_discovery(const struct probe_target *target, struct discovery_facts *ret_facts);
