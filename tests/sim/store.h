/* The model metadata store, and what it has on record. */
#pragma once

#include "agent/mirror/metadata.h"

struct model_store {
    struct store store;
    unsigned error_odds; /* one write in so many fails, torn; 0 for none */
    /* If not 0, that write from now is torn, none after it lands, and `interrupted` runs. */
    unsigned writes_to_live;
    void (*interrupted)(void);
    void (*written)(void);

    uint64_t writes;
    uint64_t reads;
    uint64_t last_error;
    bool has_record; /* as a new daemon would read it */
    struct metadata record;
    uint64_t local_complete_since; /* or NEVER */
};

extern struct model_store store;

void store_init(void);
void store_done(void);
/* As a newly preallocated file. */
void store_erase(void);
/* Changes places with the store of another machine, which is blank at first. */
void store_swap(void);
/* Lets writes land again after an interruption. */
void store_reopen(void);
bool store_has_mirror(void);
/* SIDE_BITs; without a mirror, the remote. */
unsigned store_complete_sides(void);
