/*
 * The mapped file that tells the next process of this boot that it carries on where this one left
 * off. Like the fence file, it is named after the namespace's address. All calls block.
 */
#pragma once

#include "agent/runtime/boot_file.h"
#include "fabric/label/label.h"

struct owner_file {
    char magic[8];
    uint64_t version;
    struct label_session session;
    uint8_t token[LABEL_ID_SIZE]; /* the binding's, should that be lost */
    uint64_t attached;            /* for `start = manual` */
};

/* A missing, damaged or newer one is begun anew. It is then at `file->memory`. */
int owner_file_open(struct boot_file *file, const char *runtime_dir, const char *nqn, uint32_t nsid,
                    struct cause *cause);

/* All of this host's identity that is not a volume's own: so no token or session. */
void owner_identify_host(const struct host_identity *nvme, struct label_host *ret_host);
