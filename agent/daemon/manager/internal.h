/* What the mirror manager's files share. */
#pragma once

#include "agent/config/config.h"
#include "agent/daemon/manager/manager.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/boot_file.h"
#include "agent/state/saver.h"
#include "agent/state/survey.h"

enum manager_state {
    MANAGER_UNBOUND,    /* the namespace is not known yet */
    MANAGER_SURVEYING,  /* for the first time */
    MANAGER_UNMIRRORED, /* the engine has no mirror, and the remote is trusted */
    MANAGER_PAIRING,    /* until the labels of two namespaces say which may serve */
    MANAGER_MIRRORED,   /* the engine has the mirror */
    MANAGER_REFUSED,    /* nothing says which copy is complete */
};

/* One thing at a time may open, close or record anything. */
enum manager_activity {
    ACTIVITY_NONE,
    ACTIVITY_LOOKING, /* the mirror manager's own; a command waits for it */
    ACTIVITY_COMMAND,
    ACTIVITY_ADOPTING, /* a command that makes the local disk the source: nothing may be exported */
};

typedef void manager_handler_fn(struct mirror_manager *manager, struct call *call);
typedef void manager_step_fn(void *context);

struct mirror_manager {
    struct loop *control;
    struct volume *volume;
    struct remote *remote;
    struct label *label;
    bool on_disk;
    struct task *changed;
    enum device_use (*device_use)(void *context);
    void (*grow_device)(void *context, uint64_t size, mirror_done_fn *done, void *done_context);
    void *context;
    char name[VOLUME_NAME_SIZE];
    struct mirror_site site;
    struct remote_disk remote_disk; /* its size leaves out any label */
    bool no_label;

    enum manager_state state;
    enum manager_activity activity;
    struct mirror_record record;
    struct saver *saver;
    bool record_unsaved;
    struct disk *disk;
    struct store *store;
    struct cause refusal;
    struct cause disk_problem;
    struct mirror_host host;
    struct boot_file tracking;
    uint8_t disk_held_in[BOOT_ID_SIZE]; /* the boot in which nvpath last had the disk */
    bool disk_was_taken;                /* someone else has had it open since */
    uint64_t held_until; /* how long a disk that is in use at the start is waited for */
    bool served;         /* the engine's mirror has been ready */

    struct {
        bool judged;   /* the state has been held against the label's note of the mirror */
        bool told;     /* and the note is this host's from then on */
        bool disowned; /* another host has the namespace */
        bool failing;  /* requests are failed, until the volume is started again */
        bool resumed; /* the engine's mirror comes from metadata that the label has yet to vouch for
                       */
        uint64_t sequence; /* of that metadata */
        bool initialising;
        bool overruled;         /* the operator has chosen, whatever the label says */
        bool left_remote_stale; /* see struct survey */
        struct timer timer;
    } owner;

    struct storage_view views[SIDES];
    struct pair pair;
    struct {
        bool has_copy;   /* the engine has been given the second namespace */
        bool wants_copy; /* for an init, which may go on to claim it */
        bool claims_copy;
        bool examined;       /* by that init, so it must stay the same namespace */
        struct cause misfit; /* why the namespace that is configured cannot be the copy */
        bool has_metadata;
        struct metadata metadata;
        uint64_t grace_end; /* of the wait for a namespace that is away */
        uint64_t retry_at;
        struct cause problem; /* why it could not be opened */
        int told;             /* 1 + the verdict whose refusal was logged last; 0 for none */
        unsigned chosen;      /* SIDE_BIT, while `mirror accept` opens it */
        struct timer timer;
    } pairing;

    struct {
        struct call *call;
        bool busy;     /* with the engine */
        bool recorded; /* in the second label */
        bool finished;
    } move;

    struct timer look_timer;
    struct {
        struct call *call;
        manager_handler_fn *handler;
        struct timer deadline;
    } waiting;
    struct call *command; /* retire or accept */
    struct call *verify;
    struct {
        struct job job;
        struct disk *disk;
        struct store *store;
        manager_step_fn *done;
        void *context;
    } release;

    bool stopping;
    struct task *closed;
    struct task saver_closed;
};

void manager_set_state(struct mirror_manager *manager, enum manager_state state);
void manager_refuse(struct mirror_manager *manager, const struct cause *why);
void manager_announce(struct mirror_manager *manager);

/* True if `call` may start now. Otherwise it has been answered, or `handler` will get it again. */
bool manager_admit(struct mirror_manager *manager, struct call *call, manager_handler_fn *handler);
void manager_begin(struct mirror_manager *manager, enum manager_activity activity);
/* The mirror manager may be freed soon after. */
void manager_end(struct mirror_manager *manager);

/* Saves `manager->record`, and tries again until that works. */
void manager_save(struct mirror_manager *manager);
/* Closes a disk and a store, each of which may be NULL. Part of an activity. */
void manager_release(struct mirror_manager *manager, struct disk *disk, struct store *store,
                     manager_step_fn *done, void *context);
/* The engine has let go of the mirror. */
void manager_mark_retired(struct mirror_manager *manager);
/* From now on a remote smaller than the recorded size gets no I/O. */
void manager_require_size(struct mirror_manager *manager);
enum device_use manager_device_use(const struct mirror_manager *manager);
bool manager_waits_for_init(const struct mirror_manager *manager);

/* Lends the engine what it needs of this host. */
void manager_host_mirror(struct mirror_manager *manager, const char *directory);
/* Whether there is a refusal to reconsider or a disk to find, and the activity that does so. */
bool manager_has_cause_to_look(const struct mirror_manager *manager);
void manager_look(struct mirror_manager *manager);

/* The volume's own label; a disk has none. */
void manager_label(const struct mirror_manager *manager, struct label_status *ret_status);
/* As commands call a copy. */
const char *manager_side_name(const struct mirror_manager *manager, enum side side);
/* The name of the second namespace that the volume has or is to have; NULL if it is a disk's. */
const char *manager_copy_name(const struct mirror_manager *manager);

/* pairing.c */

void pairing_init(struct mirror_manager *manager);
/* Whether the labels show a second copy that the state knows nothing of. */
bool pairing_is_due(const struct mirror_manager *manager);
bool pairing_was_ended_here(const struct mirror_manager *manager);
/* False while a label may yet be heard of. */
bool pairing_rule(const struct mirror_manager *manager, struct pair_ruling *ret_ruling);
/* On the helper thread of a look: a store for metadata that is made from the labels. */
void pairing_make_store(const struct mirror_site *site, uint64_t size, struct survey *survey);
/* The size to call that with for the next look; 0 for none. */
uint64_t pairing_rebuild_size(const struct mirror_manager *manager);
/* Takes what it needs of a survey, which has `rebuilt_size` or else the metadata that was found. */
void pairing_follow_survey(struct mirror_manager *manager, struct survey *survey,
                           uint64_t rebuilt_size);
void pairing_tell_sizes(struct mirror_manager *manager);

/* pairing_answer.c */

void pairing_offer(const struct mirror_manager *manager, struct offer *offer);
/* `mirror accept` in MANAGER_PAIRING. The call is admitted. */
void pairing_accept(struct mirror_manager *manager, struct call *call, enum side side);

/* move.c */

/* Answers the call once the volume has moved. */
void move_await(struct mirror_manager *manager, struct call *call);
void move_fail(struct mirror_manager *manager, const char *why);
void move_continue(struct mirror_manager *manager);

/* ownership.c */
void ownership_init(struct mirror_manager *manager);
/* Before the engine gets what a survey has found. A cause means that the volume is refused. */
int ownership_check_survey(struct mirror_manager *manager, struct survey *survey,
                           struct cause *cause);
/* After the engine has got a mirror, or the state has become MANAGER_UNMIRRORED. */
void ownership_judge(struct mirror_manager *manager);
/* The operator's word replaces whatever the label says. Returns the generation of that decision. */
uint64_t ownership_overrule(struct mirror_manager *manager);
/* Cheap, and it only ever asks for a write. */
void ownership_tell_label(struct mirror_manager *manager);
/* Fails the call if no copy may be chosen or made now. */
bool ownership_allows(const struct mirror_manager *manager, struct call *call);

/* Fails the call unless its argument `name` is a side. */
bool call_side(const struct mirror_manager *manager, struct call *call, const char *name,
               enum side *ret_side);
/* Fails the call unless the engine has a mirror. */
bool manager_require_mirror(const struct mirror_manager *manager, struct call *call);
/* An activity that answers `manager->command`, and its end with a failure. */
void manager_begin_command(struct mirror_manager *manager, struct call *call);
void manager_fail_command(struct mirror_manager *manager, const struct cause *cause);
