#include "agent/config/config.h"

#include <stdlib.h>
#include <string.h>

static void free_storage(struct storage_config *storage)
{
    free(storage->paths);
    free(storage->discover);
    free(storage->secret_file);
    free(storage->ctrl_secret_file);
    free(storage->tls_key_file);
    free(storage->device);
}

static void release(struct config *config)
{
    if (!config || config->holders-- > 0)
        return;
    for (size_t i = 0; i < config->volume_count; i++) {
        struct volume_config *volume = &config->volumes[i];

        free_storage(&volume->storage);
        free(volume->mirror);
        free(volume->metadata);
    }
    for (size_t i = 0; i < config->copy_count; i++)
        free_storage(&config->copies[i]);
    free(config);
}

void config_free(struct config *config)
{
    /* At once: whoever still holds it has its own copy of the secrets. */
    for (size_t i = 0; config && i < config->volume_count; i++)
        explicit_bzero(&config->volumes[i].storage.remote.credentials, sizeof(struct credentials));
    for (size_t i = 0; config && i < config->copy_count; i++)
        explicit_bzero(&config->copies[i].remote.credentials, sizeof(struct credentials));
    release(config);
}

const struct volume_config *config_find_volume(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->volume_count; i++)
        if (strcmp(config->volumes[i].name, name) == 0)
            return &config->volumes[i];
    return NULL;
}

const struct storage_config *config_find_copy(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->copy_count; i++)
        if (strcmp(config->copies[i].name, name) == 0)
            return &config->copies[i];
    return NULL;
}

const struct storage_config *volume_mirror_copy(const struct volume_config *volume)
{
    const char *name = mirror_copy_name(volume->mirror);

    return name ? config_find_copy(volume->whole, name) : NULL;
}

void volume_config_copy(const struct volume_config *volume, struct volume_config *ret_copy)
{
    volume->whole->holders++;
    *ret_copy = *volume;
}

void volume_config_done(struct volume_config *copy)
{
    release(copy->whole);
    explicit_bzero(copy, sizeof(*copy));
}

void storage_config_copy(const struct storage_config *storage, struct storage_config *ret_copy)
{
    storage->whole->holders++;
    *ret_copy = *storage;
}

void storage_config_done(struct storage_config *copy)
{
    release(copy->whole);
    explicit_bzero(copy, sizeof(*copy));
}
