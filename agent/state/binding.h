/*
 * Which disk a volume is bound to: STATE/volumes/ID/binding.json. A directory belongs to a
 * namespace, whatever the volume is called and wherever the target exports it. All calls block.
 */
#pragma once

#include <limits.h>

#include "agent/block/past.h"
#include "fabric/label/label.h"

#define BINDING_FILE "binding.json"

/* What this host last knew of the namespace's label. */
struct bound_label {
    uint8_t token[LABEL_ID_SIZE]; /* by which a label names this host; zeroes until it has one */
    bool fresh;                   /* the namespace has never served here, so it may get one */
    uint64_t offset;              /* 0 for none */
    uint64_t data_size;
    uint64_t search_from; /* without one: none lies before this */
    bool released;        /* another host may have it */
    bool paired;          /* the volume has a copy on a second namespace */
};

struct binding {
    char directory[PATH_MAX];
    char nqn[NQN_SIZE]; /* with `nsid`, where the namespace was last used */
    uint32_t nsid;
    struct remote_disk disk;
    bool known_quiet; /* its last user left no write that could still land */
    struct bound_label label;
    char device_id[LOCAL_ID_SIZE]; /* for `device =`: the disk's identity, from which `disk.id`
                                      follows */
    /* After a move: where the volume went, and there, the key of a device from before it. */
    char moved_nqn[NQN_SIZE];
    uint32_t moved_nsid;
    char device_key[NAMESPACE_ID_TEXT_SIZE];
};

/* No label is made before this offset in a namespace of that size or more. */
static inline uint64_t binding_search_floor(uint64_t size)
{
    return size - min_u64(size, LABEL_REACH);
}

/* A `device =` disk's files are named after its path, as a namespace's are after its NQN. */
void binding_set_address(struct binding *binding, const char *nqn, uint32_t nsid,
                         const char *device);
/* What stands in for such a disk's namespace identifiers. This and the above do not block. */
struct namespace_id binding_identify_disk(const char *identity);

/* -ENOENT if nothing readable is bound to this address, and -ENOTUNIQ if several disks are. */
int binding_find_by_address(const char *state_dir, const char *nqn, uint32_t nsid,
                            struct binding *ret_binding, struct cause *cause);
/*
 * -ENOENT only if this namespace is certainly new here, and -ENOTUNIQ if it is new but an
 * unreadable binding may be for its address. A directory whose binding is missing or damaged gives
 * one with `disk` as passed, no address, and not known quiet.
 */
int binding_find_by_identity(const char *state_dir, const struct remote_disk *disk,
                             struct binding *ret_binding, struct cause *cause);

/* A search reads every binding. For many at once, this reads them only once. */
struct binding_list {
    struct binding *items;
    size_t count;
};

/* On a failure the list is empty. */
void binding_list_read(struct binding_list *list, const char *state_dir);
/* NULL unless it has just one for this address; binding_find_by_address() then says why. */
const struct binding *binding_list_find(const struct binding_list *list, const char *nqn,
                                        uint32_t nsid);
void binding_list_done(struct binding_list *list);

/* Durably frees the address for any disk. The rest of each old disk's state stays. */
int binding_release(const char *state_dir, const char *nqn, uint32_t nsid, struct cause *cause);
/* Makes a new namespace's directory, durably, and names it in `binding`. */
int binding_make_directory(const char *state_dir, struct binding *binding, struct cause *cause);
/* Durable on return. */
int binding_write(const struct binding *binding, struct cause *cause);

/* The name of the namespace's directory, which also names a device made for it. */
const char *binding_key(const struct binding *binding);
/* That, unless its device was made before the volume moved here. */
const char *binding_device_key(const struct binding *binding);

/* Like binding_write(), but leaves alone a binding that has gone meanwhile. */
int binding_restate(const struct binding *binding, struct cause *cause);
