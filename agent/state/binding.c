#include "agent/state/binding.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/mirror_record.h"

#define BINDING_VERSION 2
#define IDENTIFIER_MAX 16
#define DEVICE_NQN "device:"
#define ONE_BLOCK 1024 /* the smallest that a filesystem allocates */

static void put_hex(json_object *object, const char *name, const uint8_t *bytes, size_t size)
{
    char text[2 * IDENTIFIER_MAX + 1] = "";

    for (size_t i = 0; i < size; i++)
        text_append(text, sizeof(text), "%02x", bytes[i]);
    field_add_text(object, name, text);
}

static bool get_hex(json_object *object, const char *name, uint8_t *bytes, size_t size)
{
    const char *text = get_text(object, name);

    if (strlen(text) != 2 * size || strspn(text, "0123456789abcdef") != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++) {
        char pair[] = {text[2 * i], text[2 * i + 1], '\0'};

        bytes[i] = (uint8_t)strtoul(pair, NULL, 16);
    }
    return true;
}

static bool get_u32(json_object *object, const char *name, uint32_t *ret_number)
{
    uint64_t number;

    if (!field_number(object, name, &number) || number > UINT32_MAX)
        return false;
    *ret_number = (uint32_t)number;
    return true;
}

/* A volume whose target is away starts from these, so they must be what a target could say. */
static bool disk_is_plausible(const struct remote_disk *disk)
{
    uint32_t block = disk->block_size;

    return !namespace_id_is_empty(&disk->id) && block_size_is_valid(block) && disk->size > 0 &&
           disk->size <= INT64_MAX && disk->size % block == 0 && disk->max_transfer > 0 &&
           disk->max_transfer % block == 0 && disk->max_zero % block == 0 &&
           disk->max_discard % block == 0;
}

static bool decode_label(json_object *object, struct binding *binding)
{
    struct bound_label *label = &binding->label;

    /* Version 1 is from before there were labels, but another host may have added one since. */
    if (get_number(object, "version") == 1) {
        *label = (struct bound_label){.search_from = binding_search_floor(binding->disk.size)};
        return true;
    }
    return get_hex(object, "token", label->token, sizeof(label->token)) &&
           field_flag(object, "fresh", &label->fresh) &&
           field_number(object, "label_offset", &label->offset) &&
           field_number(object, "data_size", &label->data_size) &&
           field_number(object, "search_from", &label->search_from) &&
           field_flag(object, "released", &label->released) && label->offset <= INT64_MAX &&
           (label->offset | label->data_size) % binding->disk.block_size == 0 &&
           label->data_size <= label->offset && (label->data_size > 0) == (label->offset > 0);
}

static bool optional_text(json_object *object, const char *name, char *text, size_t size)
{
    return !get_member(object, name) || field_text(object, name, text, size);
}

static bool optional_size(json_object *object, const char *name, uint32_t *ret_size)
{
    *ret_size = 0;
    return !get_member(object, name) ||
           (get_u32(object, name, ret_size) && *ret_size == topology_size(*ret_size));
}

static bool decode_topology(json_object *object, struct topology *topology)
{
    return optional_size(object, "physical_block", &topology->physical_block) &&
           optional_size(object, "io_min", &topology->io_min) &&
           optional_size(object, "io_opt", &topology->io_opt);
}

static bool decode_extras(json_object *object, struct binding *binding)
{
    json_object *moved = get_member(object, "moved_to");

    binding->label.paired = get_flag(object, "paired");
    return optional_text(object, "device_id", binding->device_id, sizeof(binding->device_id)) &&
           optional_text(object, "device_key", binding->device_key, sizeof(binding->device_key)) &&
           (!moved || (field_text(moved, "nqn", binding->moved_nqn, sizeof(binding->moved_nqn)) &&
                       get_u32(moved, "nsid", &binding->moved_nsid)));
}

static void encode_extras(json_object *object, const struct binding *binding)
{
    json_object *moved = *binding->moved_nqn ? json_object_new_object() : NULL;

    if (binding->label.paired)
        field_add_flag(object, "paired", true);
    if (*binding->device_id)
        field_add_text(object, "device_id", binding->device_id);
    if (*binding->device_key)
        field_add_text(object, "device_key", binding->device_key);
    if (!moved)
        return;
    field_add_text(moved, "nqn", binding->moved_nqn);
    field_add_number(moved, "nsid", binding->moved_nsid);
    json_object_object_add(object, "moved_to", moved);
}

static bool decode(json_object *object, void *into)
{
    struct binding *binding = into;
    struct remote_disk *disk = &binding->disk;

    return field_text(object, "nqn", binding->nqn, sizeof(binding->nqn)) &&
           get_u32(object, "nsid", &binding->nsid) &&
           get_hex(object, "uuid", disk->id.uuid, sizeof(disk->id.uuid)) &&
           get_hex(object, "nguid", disk->id.nguid, sizeof(disk->id.nguid)) &&
           get_hex(object, "eui64", disk->id.eui64, sizeof(disk->id.eui64)) &&
           field_number(object, "size", &disk->size) &&
           get_u32(object, "block_size", &disk->block_size) &&
           get_u32(object, "max_transfer", &disk->max_transfer) &&
           get_u32(object, "max_zero", &disk->max_zero) &&
           get_u32(object, "max_discard", &disk->max_discard) &&
           field_flag(object, "read_only", &disk->read_only) &&
           field_flag(object, "known_quiet", &binding->known_quiet) && disk_is_plausible(disk) &&
           decode_topology(object, &disk->topology) && decode_label(object, binding) &&
           decode_extras(object, binding);
}

static json_object *encode(const struct binding *binding)
{
    const struct remote_disk *disk = &binding->disk;
    json_object *object = json_object_new_object();

    field_add_number(object, "version", BINDING_VERSION);
    field_add_text(object, "nqn", binding->nqn);
    field_add_number(object, "nsid", binding->nsid);
    put_hex(object, "uuid", disk->id.uuid, sizeof(disk->id.uuid));
    put_hex(object, "nguid", disk->id.nguid, sizeof(disk->id.nguid));
    put_hex(object, "eui64", disk->id.eui64, sizeof(disk->id.eui64));
    field_add_number(object, "size", disk->size);
    field_add_number(object, "block_size", disk->block_size);
    field_add_number(object, "physical_block", disk->topology.physical_block);
    field_add_number(object, "io_min", disk->topology.io_min);
    field_add_number(object, "io_opt", disk->topology.io_opt);
    field_add_number(object, "max_transfer", disk->max_transfer);
    field_add_number(object, "max_zero", disk->max_zero);
    field_add_number(object, "max_discard", disk->max_discard);
    field_add_flag(object, "read_only", disk->read_only);
    field_add_flag(object, "known_quiet", binding->known_quiet);
    put_hex(object, "token", binding->label.token, sizeof(binding->label.token));
    field_add_flag(object, "fresh", binding->label.fresh);
    field_add_number(object, "label_offset", binding->label.offset);
    field_add_number(object, "data_size", binding->label.data_size);
    field_add_number(object, "search_from", binding->label.search_from);
    field_add_flag(object, "released", binding->label.released);
    encode_extras(object, binding);
    return object;
}

/*
 * Needs no free space, so a known volume starts on a full filesystem. A power cut here can at
 * worst leave a damaged file, which is refused.
 */
static bool overwrite_in_place(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    size_t length = strlen(text);
    char padded[ONE_BLOCK + 1];
    struct stat old;
    bool done;

    if (fd < 0)
        return false;
    done =
        fstat(fd, &old) == 0 && old.st_size > 0 && old.st_size <= ONE_BLOCK && length <= ONE_BLOCK;
    if (done) {
        snprintf(padded, sizeof(padded), "%-*s", (int)old.st_size, text);
        done = write_all_at(fd, padded, strlen(padded), 0) == 0 && fsync(fd) == 0;
    }
    close(fd);
    return done;
}

int binding_write(const struct binding *binding, struct cause *cause)
{
    char path[PATH_MAX];
    json_object *object;
    const char *text;
    int error = join_path(path, binding->directory, BINDING_FILE, cause);

    if (error < 0)
        return error;
    object = encode(binding);
    text = object ? json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY) : NULL;
    error = text ? file_replace(path, text, strlen(text), cause)
                 : cause_set(cause, -ENOMEM, "Out of memory.");
    if (text && (error == -ENOSPC || error == -EDQUOT) && overwrite_in_place(path, text))
        error = 0;
    json_object_put(object);
    return error;
}

/* Fills in `binding` from its directory. */
static int binding_read(struct binding *binding, struct cause *cause)
{
    char path[PATH_MAX];

    if (join_path(path, binding->directory, BINDING_FILE, cause) < 0)
        return cause->error;
    return file_decode_json(path, BINDING_VERSION, decode, binding, cause);
}

/* An identifier may have been added since the directory was named, so try each. */
static bool named_after(const char *name, const struct namespace_id *id)
{
    struct namespace_id rest = *id;
    char by_uuid[NAMESPACE_ID_TEXT_SIZE];
    char by_nguid[NAMESPACE_ID_TEXT_SIZE];
    char by_eui[NAMESPACE_ID_TEXT_SIZE];

    namespace_id_format(&rest, by_uuid);
    memset(rest.uuid, 0, sizeof(rest.uuid));
    namespace_id_format(&rest, by_nguid);
    memset(rest.nguid, 0, sizeof(rest.nguid));
    namespace_id_format(&rest, by_eui);
    return strcmp(name, by_uuid) == 0 || strcmp(name, by_nguid) == 0 || strcmp(name, by_eui) == 0;
}

struct search {
    const char *nqn; /* by address... */
    uint32_t nsid;
    const struct remote_disk *disk; /* ...or by identity */
    struct binding *found;
    unsigned matches;
    struct cause unreadable; /* a binding that may be anybody's */
};

static bool is_wanted(const struct search *search, const struct binding *binding)
{
    if (search->disk)
        return namespace_id_matches(&binding->disk.id, &search->disk->id);
    return binding->nsid == search->nsid && strcmp(binding->nqn, search->nqn) == 0;
}

static int take(struct search *search, const struct binding *binding, struct cause *cause)
{
    if (search->matches++ == 0) {
        *search->found = *binding;
        return 0;
    }
    if (search->disk)
        return cause_set(cause, -EEXIST,
                         "Both %s and %s hold this disk's state. Keep copies of such a directory "
                         "outside the state directory.",
                         search->found->directory, binding->directory);
    return cause_set(cause, -ENOTUNIQ, "Both %s and %s claim this volume.",
                     search->found->directory, binding->directory);
}

static int consider(void *context, const char *volumes, const char *name, struct cause *cause)
{
    struct search *search = context;
    struct binding binding = {0};
    bool ours = search->disk && named_after(name, &search->disk->id);
    int error = join_path(binding.directory, volumes, name, cause);

    if (error == 0)
        error = binding_read(&binding, cause);
    if ((error == -ENOENT || error == -EBADMSG) && ours) {
        /* The directory's name says all that the file did. */
        memset(binding.nqn, 0, sizeof(binding) - offsetof(struct binding, nqn));
        binding.disk = *search->disk;
    } else if (error < 0) {
        if (error != -ENOENT && error != -ENOTDIR)
            search->unreadable = *cause;
        return ours ? error : 0;
    } else if (!is_wanted(search, &binding)) {
        return ours ? cause_set(cause, -EEXIST,
                                "%s belongs to another disk that shares an identifier with this "
                                "one. Give each namespace identifiers of its own on the target.",
                                binding.directory)
                    : 0;
    }
    return take(search, &binding, cause);
}

typedef int directory_fn(void *context, const char *volumes, const char *name, struct cause *cause);

static int each_directory(const char *state_dir, directory_fn *visit, void *context,
                          struct cause *cause)
{
    char volumes[PATH_MAX];
    struct dirent **entries;
    int count;
    int error = join_path(volumes, state_dir, STATE_VOLUMES, cause);

    if (error < 0)
        return error;
    count = scandir(volumes, &entries, NULL, alphasort);
    if (count < 0)
        return cause_set(cause, -errno, "Cannot read %s: %s.", volumes, strerror(errno));
    for (int i = 0; i < count; i++) {
        if (error == 0 && entries[i]->d_name[0] != '.')
            error = visit(context, volumes, entries[i]->d_name, cause);
        free(entries[i]);
    }
    free(entries);
    return error;
}

static int scan(const char *state_dir, struct search *search, struct cause *cause)
{
    int error = each_directory(state_dir, consider, search, cause);

    return error == 0 && search->matches == 0 ? -ENOENT : error;
}

static int add_to_list(void *context, const char *volumes, const char *name, struct cause *cause)
{
    struct binding_list *list = context;
    struct binding binding = {0};
    struct binding *items;

    if (join_path(binding.directory, volumes, name, cause) < 0 || binding_read(&binding, cause) < 0)
        return 0;
    items = reallocarray(list->items, list->count + 1, sizeof(*items));
    if (!items)
        return -ENOMEM;
    list->items = items;
    items[list->count++] = binding;
    return 0;
}

void binding_list_read(struct binding_list *list, const char *state_dir)
{
    struct cause ignored;

    *list = (struct binding_list){0};
    /* A part of them could hide a second claim to an address. */
    if (each_directory(state_dir, add_to_list, list, &ignored) < 0)
        binding_list_done(list);
}

const struct binding *binding_list_find(const struct binding_list *list, const char *nqn,
                                        uint32_t nsid)
{
    const struct search search = {.nqn = nqn, .nsid = nsid};
    const struct binding *found = NULL;

    for (size_t i = 0; i < list->count; i++) {
        if (!is_wanted(&search, &list->items[i]))
            continue;
        if (found)
            return NULL;
        found = &list->items[i];
    }
    return found;
}

void binding_list_done(struct binding_list *list)
{
    free(list->items);
    *list = (struct binding_list){0};
}

int binding_find_by_address(const char *state_dir, const char *nqn, uint32_t nsid,
                            struct binding *ret_binding, struct cause *cause)
{
    struct search search = {.nqn = nqn, .nsid = nsid, .found = ret_binding};

    return scan(state_dir, &search, cause);
}

int binding_find_by_identity(const char *state_dir, const struct remote_disk *disk,
                             struct binding *ret_binding, struct cause *cause)
{
    struct search search = {.disk = disk, .found = ret_binding};
    int error = scan(state_dir, &search, cause);

    /* It may be this volume's binding, and this another disk at the same address. */
    if (error == -ENOENT && search.unreadable.error < 0)
        return cause_set(cause, -ENOTUNIQ,
                         "This disk is new here, and may have taken another's place, since a saved "
                         "binding is unreadable: %s.",
                         search.unreadable.text);
    return error;
}

int binding_release(const char *state_dir, const char *nqn, uint32_t nsid, struct cause *cause)
{
    struct binding binding;
    char path[PATH_MAX];
    int error;

    /* Of several, it gives the first. */
    while ((error = binding_find_by_address(state_dir, nqn, nsid, &binding, cause)) == 0 ||
           error == -ENOTUNIQ) {
        if (join_path(path, binding.directory, BINDING_FILE, cause) < 0)
            return cause->error;
        error = unlink(path) < 0 ? -errno : sync_parent_directory(path);
        if (error < 0)
            return cause_set(cause, error, "Cannot release %s: %s. Check its filesystem.", path,
                             strerror(-error));
    }
    return error == -ENOENT ? 0 : error;
}

int binding_make_directory(const char *state_dir, struct binding *binding, struct cause *cause)
{
    char name[NAMESPACE_ID_TEXT_SIZE];
    char volumes[PATH_MAX];
    int error = join_path(volumes, state_dir, STATE_VOLUMES, cause);

    namespace_id_format(&binding->disk.id, name);
    if (error == 0)
        error = join_path(binding->directory, volumes, name, cause);
    return error < 0 ? error : make_directory(binding->directory, cause);
}

struct namespace_id binding_identify_disk(const char *identity)
{
    static const uuid_t space = {0x7a, 0x41, 0x0c, 0x9e, 0x52, 0xd3, 0x4b, 0x68,
                                 0x8f, 0x17, 0xe4, 0x2b, 0x60, 0xa5, 0x39, 0xcd};
    struct namespace_id id = {0};

    uuid_generate_sha1(id.uuid, space, identity, strlen(identity));
    return id;
}

void binding_set_address(struct binding *binding, const char *nqn, uint32_t nsid,
                         const char *device)
{
    (void)snprintf(binding->nqn, sizeof(binding->nqn), "%s", device ? DEVICE_NQN : nqn);
    binding->nsid = device ? 0 : nsid;
    if (device)
        uuid_unparse_lower(binding_identify_disk(device).uuid, binding->nqn + strlen(DEVICE_NQN));
}

const char *binding_key(const struct binding *binding)
{
    return strrchr(binding->directory, '/') + 1;
}

const char *binding_device_key(const struct binding *binding)
{
    return *binding->device_key ? binding->device_key : binding_key(binding);
}

int binding_restate(const struct binding *binding, struct cause *cause)
{
    struct binding saved = *binding;
    int error = binding_read(&saved, cause);

    if (error < 0)
        return error == -ENOENT ? 0 : error;
    return binding_write(binding, cause);
}
