#include "agent/config/secret_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "fabric/tcp/tls.h"

#define SECRET_FILE_MAX 512
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Checks the open file, so that it cannot be swapped between the check and the read. */
static int check_access(int fd, const char *path, struct cause *cause)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return cause_set(cause, -EINVAL, "%s is not a regular file", path);
    if (status.st_uid != 0 && status.st_uid != geteuid())
        return cause_set(cause, -EPERM, "%s belongs to user %u, not to root; run: chown root %s",
                         path, status.st_uid, path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return cause_set(cause, -EPERM, "%s is open to other users (mode %04o); run: chmod 600 %s",
                         path, status.st_mode & ALLPERMS, path);
    return 0;
}

static int read_secret(enum secret_kind kind, int fd, const char *path, struct secret *ret_secret,
                       struct cause *cause)
{
    char text[SECRET_FILE_MAX + 1] = "";
    ssize_t size = read(fd, text, SECRET_FILE_MAX);
    size_t mark = strlen(BYTE_ORDER_MARK);
    int error = 0;

    if (size < 0)
        return cause_set(cause, -errno, "cannot read %s: %m", path);

    bool is_text = size < SECRET_FILE_MAX && strlen(text) == (size_t)size;
    char *line = text_trim(text + (strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0));

    if (!is_text || !*line || strpbrk(line, "\r\n"))
        error = cause_set(cause, -EINVAL, "%s must hold one line, as %s prints it", path,
                          secret_maker(kind));
    else if (secret_parse(kind, line, ret_secret, cause) < 0)
        error = cause_set(cause, -EINVAL, "%s: %s", path, cause->text);
    explicit_bzero(text, sizeof(text));
    return error;
}

int secret_file_read(enum secret_kind kind, const char *path, struct secret *ret_secret,
                     struct cause *cause)
{
    if (text_has_secret(path))
        return cause_set(cause, -EINVAL, "give the name of a file that holds the secret");

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return cause_set(cause, -errno, "cannot open %s: %m; %s", path,
                         errno == EACCES ? "run this as root" : "create it, or correct the name");

    int error = check_access(fd, path, cause);

    if (error == 0)
        error = read_secret(kind, fd, path, ret_secret, cause);
    close(fd);
    /* Here, since the control loop must not block when it first needs TLS. */
    if (error == 0 && kind == SECRET_TLS)
        error = tls_prepare(cause);
    return error;
}
