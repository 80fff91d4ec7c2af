/* The checks, in the groups of docs/doctor.md. Each reads what it needs and adds its findings. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/config/config.h"
#include "agent/ctl/doctor/doctor.h"
#include "agent/ctl/doctor/findings.h"

#define AS_ROOT "run the doctor as root"

struct path_facts {
    struct path_config config;
    struct probe_facts probe;

    /* From check_link(). */
    bool located;
    struct nic_location location;
    bool is_roce;
    bool drops_large_packets; /* echoes are lost at a size that the path sends */
};

/* The disk that the volume is bound to, or else the first that a path showed. */
struct expected_disk {
    struct namespace_id id;
    const char *path; /* NULL if it is the bound one */
};

struct examination {
    const struct doctor_source *source;
    const struct doctor_request *request;
    json_object *checks;
    pid_t daemon; /* 0 if none runs */
    struct phrase state_dir;
    struct config *config; /* NULL if it was refused */
    bool has_identity;     /* without one, no target is asked */
    struct host_identity identity;
    struct adapter_facts *adapters;
    size_t adapter_count;

    /* Of the volume in hand. */
    struct path_facts paths[REMOTE_PATHS_MAX];
    size_t path_count;
    struct expected_disk expected;
};

/* Also finds the identity. */
void check_host(struct examination *exam, const struct findings *findings);
/* These two follow the probe, in this order. */
void check_link(const struct doctor_source *source, struct path_facts *path,
                const struct findings *findings);
void check_target(const struct examination *exam, const struct path_facts *path,
                  const struct findings *findings);
/* After its paths. */
void check_volume(const struct examination *exam, const struct volume_config *volume,
                  const struct findings *findings);
void check_placement(const struct examination *exam, struct findings findings);
