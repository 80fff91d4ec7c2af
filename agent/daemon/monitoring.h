/* Shows the daemon's volumes to the metrics, and its paths to the NIC watch. Control loop. */
#pragma once

#include "agent/daemon/daemon.h"

#define NIC_NOTE_SIZE (NIC_TEXT_SIZE + 32)

/* Fails only for lack of memory. */
int monitoring_open(struct daemon *daemon, struct cause *cause);
void monitoring_close(struct daemon *daemon);

/*
 * A remark to follow an alert: what the NIC counters of one path, or with `only` NULL of all the
 * volume's, did just before. Empty if that is not known. `note` is room for it.
 */
const char *nic_note(const struct service *service, const struct member *only,
                     char note[NIC_NOTE_SIZE]);
/* paths_status(), with the same news in each path's member "nic". */
json_object *paths_evidence(const struct service *service);
