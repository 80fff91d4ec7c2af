/*
 * The configuration, parsed and cross-checked, with every default filled in. Times are in
 * nanoseconds. Loading reads files and so blocks, but touches no device and no network.
 */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>

#include "agent/mirror/volume.h"
#include "agent/state/mirror_record.h"
#include "fabric/multipath/remote.h"
#include "policy/rollback.h"

#define CONFIG_DEFAULT_FILE SYSCONFDIR "/nvpath/nvpath.conf"
#define DEFAULT_STATE_DIR "/var/lib/nvpath"
#define DEFAULT_RUNTIME_DIR "/run/nvpath"
#define CONTROL_SOCKET "control.sock" /* in the runtime directory */
#define NVME_CLI_DIR "/etc/nvme"

#define CONFIG_FILE_MAX (4 * MIB)
#define CONFIG_LINE_MAX 8192
#define CONFIG_VOLUMES_MAX 256
#define CONFIG_COPIES_MAX CONFIG_VOLUMES_MAX
#define CONFIG_DISCOVER_MAX 16 /* a volume; its paths are limited by REMOTE_PATHS_MAX */
#define VOLUME_NAME_MAX 63
#define VOLUME_NAME_SIZE (VOLUME_NAME_MAX + 1)

/* One `path =` or `discover =` line. */
struct path_config {
    struct endpoint endpoint;      /* normalised, with its port */
    char name[ENDPOINT_NAME_SIZE]; /* as given, or else endpoint_name()'s */
    unsigned priority;             /* for `discover =`, that of the paths it finds */
};

/* The same path, with the same options. */
static inline bool same_connection(const struct endpoint *a, const struct endpoint *b)
{
    return endpoint_same_path(a, b) && a->tos == b->tos && a->header_digest == b->header_digest &&
           a->data_digest == b->data_digest;
}

/* Where one copy's data is. */
struct storage_config {
    struct config *whole;        /* owns what the pointers here lead to */
    char name[VOLUME_NAME_SIZE]; /* of a [copy NAME]; empty for a volume's own */
    char nqn[NQN_SIZE];
    uint32_t nsid;
    struct path_config *paths;
    size_t path_count;
    struct path_config *discover;
    size_t discover_count;
    struct remote_settings remote; /* with the secrets read from their files */
    bool no_reservation;
    char *secret_file;
    char *ctrl_secret_file;
    char *tls_key_file;
    char *device; /* an absolute path in place of a namespace, or NULL; only a volume's own */
};

struct volume_config {
    struct storage_config storage; /* first, so that one table of keys fills both structures */
    struct config *whole;          /* owns what the pointers here lead to */
    char name[VOLUME_NAME_SIZE];   /* safe as a file name and as a label */
    struct volume_settings volume;
    bool write_back;
    unsigned queue_depth;
    uint64_t max_io_size; /* a power of two */
    bool no_label;        /* none is made; one that exists is honoured all the same */
    bool manual_start;
    char *mirror;   /* an absolute path, "copy:NAME", or NULL */
    char *metadata; /* an absolute path, or NULL for a file in the state directory */
    struct rollback_settings rollback;
};

struct listen_config {
    struct sockaddr_storage address;
    socklen_t length; /* 0: off */
    char text[80];    /* "127.0.0.1:14420", "[::1]:14420" or "off" */
};

struct agent_config {
    struct listen_config metrics;
    struct host_identity host; /* only what is configured: see config_host_identity() */
    unsigned workers;          /* 1 to WORKERS_MAX */
    cpu_set_t cpus;            /* empty: any */
    uint64_t busy_poll;        /* 0: off; or BUSY_POLL_AUTO */
    bool strict_ordering;
};

struct config {
    struct agent_config agent;
    /* All at once: growing the array would leave secrets behind in freed memory. */
    struct volume_config volumes[CONFIG_VOLUMES_MAX];
    size_t volume_count;
    struct storage_config copies[CONFIG_COPIES_MAX];
    size_t copy_count;
    unsigned holders; /* besides whoever loaded it */
};

/*
 * Reads `file`, then `file`.d/NAME.conf in name order. A NULL `file` means CONFIG_DEFAULT_FILE,
 * which alone may be missing. The cause of a refusal starts with "FILE:LINE: ".
 */
int config_load(const char *file, struct config **ret_config, struct cause *cause);
/* Wipes the secrets at once, and frees the rest once no copy of a volume is left. Takes NULL. */
void config_free(struct config *config);
const struct volume_config *config_find_volume(const struct config *config, const char *name);
const struct storage_config *config_find_copy(const struct config *config, const char *name);
/* The [copy] that `mirror =` names, or NULL. */
const struct storage_config *volume_mirror_copy(const struct volume_config *volume);

/* The copy keeps its configuration alive until volume_config_done(). Use one thread for both. */
void volume_config_copy(const struct volume_config *volume, struct volume_config *ret_copy);
void volume_config_done(struct volume_config *copy);
/* The same for a [copy], or for a volume's own storage. */
void storage_config_copy(const struct storage_config *storage, struct storage_config *ret_copy);
void storage_config_done(struct storage_config *copy);

/* For --check-config: the effective settings, in a form that loads, and the stalls they imply. */
void config_print(const struct config *config, FILE *out);

/*
 * Completes `configured` from hostnqn and hostid in `nvme_dir` (normally NVME_CLI_DIR). What is
 * still missing is generated once for each /etc/machine-id and kept in `state_dir`, which must
 * exist. Blocks.
 */
int config_host_identity(const struct host_identity *configured, const char *nvme_dir,
                         const char *state_dir, struct host_identity *ret_host,
                         struct cause *cause);
