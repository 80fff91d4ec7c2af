/*
 * Linked into nvpathd-peer, which plays another host in the same kernel. It takes the host name in
 * $PEER_NAME, and from that a machine ID, a boot ID and tags for its devices. The shipped daemon
 * refuses a namespace that another process of its kernel serves. $PEER_MACHINE names another
 * machine to be, with "" for the kernel's own, and $PEER_BOOT another boot.
 */
#include <err.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

uint64_t __real_device_tag(const char *key);
uint64_t __wrap_device_tag(const char *key);
int __real_sd_id128_get_boot(sd_id128_t *ret_id);
int __wrap_sd_id128_get_boot(sd_id128_t *ret_id);
int __real_sd_id128_get_machine_app_specific(sd_id128_t app, sd_id128_t *ret_id);
int __wrap_sd_id128_get_machine_app_specific(sd_id128_t app, sd_id128_t *ret_id);

static uint32_t salt;
static uint32_t machine_salt;
static uint32_t boot_salt;

static uint32_t salt_from(const char *variable)
{
    const char *text = getenv(variable);

    if (!text)
        return salt;
    return *text ? (uint32_t)__real_device_tag(text) : 0;
}

__attribute__((constructor)) static void become_peer(void)
{
    const char *name = getenv("PEER_NAME");

    if (!name)
        errx(EXIT_FAILURE, "PEER_NAME is not set; start this through on_host");
    if (unshare(CLONE_NEWUTS) < 0 || sethostname(name, strlen(name)) < 0)
        err(EXIT_FAILURE, "cannot take the host name %s", name);
    salt = (uint32_t)__real_device_tag(name);
    machine_salt = salt_from("PEER_MACHINE");
    boot_salt = salt_from("PEER_BOOT");
}

uint64_t __wrap_device_tag(const char *key)
{
    return __real_device_tag(key) ^ salt;
}

static int add_salt(int result, sd_id128_t *id, uint32_t added)
{
    if (result >= 0)
        id->qwords[0] ^= added;
    return result;
}

int __wrap_sd_id128_get_boot(sd_id128_t *ret_id)
{
    return add_salt(__real_sd_id128_get_boot(ret_id), ret_id, boot_salt);
}

int __wrap_sd_id128_get_machine_app_specific(sd_id128_t app, sd_id128_t *ret_id)
{
    return add_salt(__real_sd_id128_get_machine_app_specific(app, ret_id), ret_id, machine_salt);
}
