#include "tests/fuzz/load_config.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "agent/base/text.h"
#include "tests/fuzz/harness.h"

int __real_secret_file_read(enum secret_kind kind, const char *path, struct secret *ret_secret,
                            struct cause *cause);

int __wrap_secret_file_read(enum secret_kind kind, const char *path, struct secret *ret_secret,
                            struct cause *cause)
{
    const char *text = kind == SECRET_TLS ? FUZZ_TLS_KEY : FUZZ_SECRET;

    (void)path;
    return __real_secret_file_read(kind, scratch_write("key", text, strlen(text)), ret_secret,
                                   cause);
}

char *__wrap_realpath(const char *path, const char *resolved)
{
    (void)path, (void)resolved;
    errno = ENOENT;
    return NULL;
}

int __wrap_access(const char *path, int mode)
{
    (void)path, (void)mode;
    errno = ENOENT;
    return -1;
}

struct config *load_config(const char *text, size_t size, struct cause *cause)
{
    struct config *config = NULL;
    char file[PATH_MAX];

    text_copy(file, sizeof(file), scratch_write("nvpath.conf", text, size));
    if (!refused(config_load(file, &config, cause), cause))
        return config;
    REQUIRE_OF(strncmp(cause->text, file, strlen(file)) == 0, cause->text);
    require_lines(cause->text, strlen(cause->text));
    require_no_secret(cause->text);
    return NULL;
}
