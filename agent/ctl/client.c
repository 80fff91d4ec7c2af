#include "agent/ctl/client.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/config/value.h"
#include "agent/runtime/thread.h"

#define ANSWER_MAX (256 * MIB)

static int explain_connect(int error, const char *path, struct cause *cause)
{
    if (error == ENOENT || error == ECONNREFUSED)
        return cause_set(cause, -ECONNREFUSED,
                         "nvpathd is not running: nothing listens on %s. Start it, or name its "
                         "directory with --runtime-dir",
                         path);
    if (error == EACCES || error == EPERM)
        return cause_set(cause, -EACCES, "no permission to use %s. Run this as root", path);
    if (error == EAGAIN)
        return cause_set(cause, -ETIMEDOUT,
                         "nvpathd takes no connections on %s. It may be stopped or stuck; see its "
                         "log",
                         path);
    return cause_set(cause, -error, "cannot connect to %s: %s", path, strerror(error));
}

static int connect_to_daemon(const struct query *query, struct cause *cause)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval limit = timeval_of(max_u64(min_u64(query->timeout, STATUS_TIMEOUT), MSEC));

    if (strlen(query->runtime_dir) + sizeof("/" CONTROL_SOCKET) > sizeof(address.sun_path))
        return cause_set(
            cause, -ENAMETOOLONG,
            "the runtime directory's name is too long for a socket; use a shorter one");
    text_append(address.sun_path, sizeof(address.sun_path), "%s/" CONTROL_SOCKET,
                query->runtime_dir);

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return cause_set(cause, -errno, "cannot make a socket: %m");
    /* This also bounds connect(), which blocks while the daemon's backlog is full. */
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
        int error = errno;

        close(fd);
        return explain_connect(error, address.sun_path, cause);
    }
    return fd;
}

static int await_input(int fd, const struct query *query, uint64_t deadline, struct cause *cause)
{
    for (uint64_t now = monotonic_now(); now < deadline; now = monotonic_now()) {
        struct pollfd input = {.fd = fd, .events = POLLIN};

        if (poll(&input, 1, (int)(min_u64(deadline - now, SEC) / MSEC) + 1) > 0)
            return 0;
        if (query->waiting)
            query->waiting(query);
    }
    return cause_set(cause, -ETIMEDOUT,
                     "nvpathd did not answer within %s, and may still act on the request. It may "
                     "be stopped or stuck; see its log",
                     duration_text(query->timeout).text);
}

static json_object *receive(int fd, json_tokener *tokener, const struct query *query,
                            struct cause *cause)
{
    uint64_t deadline = time_after(monotonic_now(), query->timeout);
    char data[16384];

    for (size_t total = 0; total < ANSWER_MAX;) {
        if (await_input(fd, query, deadline, cause) < 0)
            return NULL;

        ssize_t size = read(fd, data, sizeof(data));

        if (size <= 0) {
            cause_set(cause, -ECONNRESET,
                      "nvpathd closed the connection without an answer, and may have stopped. See "
                      "its log, and nvpathctl status for whether the command took effect");
            return NULL;
        }
        total += (size_t)size;

        json_object *answer = json_tokener_parse_ex(tokener, data, (int)size);

        if (json_object_is_type(get_member(answer, "ok"), json_type_boolean))
            return answer;
        json_object_put(answer);
        if (json_tokener_get_error(tokener) != json_tokener_continue)
            break;
    }
    cause_set(cause, -EPROTO,
              "the answer on %s/" CONTROL_SOCKET " is not nvpathd's. Check --runtime-dir, and that "
              "both programs are of one version",
              query->runtime_dir);
    return NULL;
}

json_object *client_ask(const struct query *query, struct cause *cause)
{
    const char *text = json_object_to_json_string_ext(query->request, JSON_C_TO_STRING_PLAIN);
    int fd = connect_to_daemon(query, cause);

    if (fd < 0)
        return NULL;

    json_tokener *tokener = json_tokener_new();
    json_object *answer = NULL;

    if (text && tokener) {
        /* A failure shows when reading, after any refusal that the daemon sent before it closed. */
        if (send(fd, text, strlen(text), MSG_NOSIGNAL) < 0 || send(fd, "\n", 1, MSG_NOSIGNAL) < 0)
            shutdown(fd, SHUT_WR);
        answer = receive(fd, tokener, query, cause);
    } else {
        cause_set(cause, -ENOMEM, "out of memory");
    }
    if (tokener)
        json_tokener_free(tokener);
    close(fd);
    return answer;
}

json_object *client_status(const char *runtime_dir, const char *volume, uint64_t timeout,
                           struct cause *cause)
{
    struct query query = {
        .runtime_dir = runtime_dir,
        .request = json_object_new_object(),
        .timeout = timeout,
    };

    field_add_text(query.request, "command", "status");
    if (volume)
        json_object_object_add(query.request, "volume", json_object_new_string(volume));

    json_object *answer = client_ask(&query, cause);

    json_object_put(query.request);
    return answer;
}
