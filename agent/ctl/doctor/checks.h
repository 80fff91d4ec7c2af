/* The checks that docs/commands.md lists. Each reads what it needs and adds its findings. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/config/config.h"
#include "agent/ctl/doctor/dcb.h"
#include "agent/ctl/doctor/doctor.h"

#define AS_ROOT "run the doctor as root"

enum result {
    RESULT_PASS,
    RESULT_WARN,
    RESULT_FAIL,
    RESULT_UNKNOWN,
    RESULTS,
};

struct path_facts {
    struct path_config config;
    bool discovered;
    struct probe_facts probe;

    /* From check_link(). */
    struct nic_location location; /* without links if it has no interface */
    bool is_roce;
    bool drops_large_packets; /* echoes are lost at a size that the path sends */
};

/* The disk that the volume is bound to, or else the first that a path showed. */
struct expected_disk {
    struct namespace_id id;
    const char *path; /* NULL if it is the bound one */
};

/* One physical port that paths use. */
struct adapter_facts {
    /* How the paths use it. */
    char link[IF_NAMESIZE];
    char device[RDMA_NAME_SIZE]; /* empty without RDMA */
    unsigned port;
    bool carries_tcp;
    bool carries_roce;
    bool untagged_roce; /* not by way of a VLAN or a bond */
    uint64_t dscps;     /* a bit for each that a RoCE path sets */
    bool uses_default_dscp;

    char driver[32];
    struct dcb_facts dcb;
    struct nic_counters totals;
    struct nic_counters growth; /* between the last two counts */
};

struct examination {
    const struct doctor_source *source;
    const struct doctor_request *request;
    const char *sysfs;
    pid_t daemon; /* 0 if none runs */
    struct phrase state_dir;
    struct config *config; /* NULL if it was refused */
    bool has_identity;     /* without one, no target is asked */
    struct host_identity identity;
    struct adapter_facts *adapters;
    size_t adapter_count;

    /* The findings so far, as --json prints them, and what the next are about. */
    json_object *checks;
    const char *group;   /* "host", "volume", "path", "network" or "placement" */
    const char *volume;  /* these three may be NULL */
    const char *copy;    /* a [copy] of that volume */
    const char *subject; /* a path or a net device */

    /* Of the namespace in hand: a volume's own, or its copy. */
    const struct storage_config *storage;
    json_object *volume_status;  /* the daemon's, or NULL */
    json_object *storage_status; /* the same, or an item of its `copies` */
    struct path_facts paths[REMOTE_PATHS_MAX];
    size_t path_count;
    struct expected_disk expected;
};

/* `remedy` is NULL only for a pass. */
void find(const struct examination *exam, const char *check, enum result result, const char *remedy,
          const char *value_format, ...) __attribute__((format(printf, 5, 6)));
/* Splits the cause's text into value and remedy; `fallback` is for one that names no remedy. */
void find_cause(const struct examination *exam, const char *check, enum result result,
                const struct cause *cause, const char *fallback);

/* An answer in the daemon's form, which takes `checks`. It is a failure if any check failed. */
json_object *findings_answer(json_object *checks);

/* Also finds the identity. */
void check_host(struct examination *exam);
/* These two follow the probe, in this order. */
void check_link(const struct examination *exam, struct path_facts *path);
void check_target(const struct examination *exam, const struct path_facts *path);
/* After its paths. */
void check_volume(const struct examination *exam);
/* After a copy's paths, with those of the volume's own namespace. */
void check_nodes(const struct examination *exam, const struct endpoint *own, size_t count);
/* In place of all those. */
/* `volume` is its status, or NULL. */
void check_mirror_disk(const struct examination *exam, json_object *volume, const char *disk);
void check_device(const struct examination *exam, const char *device);
/* Finds nothing unless a daemon has the volume. */
void check_owner(const struct examination *exam, const struct volume_config *volume);
/* After all volumes. */
void check_adapters(struct examination *exam);
/* Its part for an adapter that carries RoCE: DSCP, PFC and ECN. */
void check_lossless(const struct examination *exam, struct adapter_facts *facts);
void check_placement(struct examination *exam);

/* The greatest counter of this kind, since they overlap; NULL if there is none. */
const struct nic_counter *adapter_leader(const struct nic_counters *counters, enum nic_kind kind);
