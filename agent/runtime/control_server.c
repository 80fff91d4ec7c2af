#include "agent/runtime/control_server.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/runtime/exchange.h"

/* Out of descriptors, the listener stays readable: rest instead of spinning. */
#define ACCEPT_PAUSE (100 * MSEC)

struct control_server {
    struct loop *loop;
    struct watch listener;
    struct timer resume;
    struct sockaddr_un address;
    struct link clients;
    unsigned client_count;
    control_dispatch_fn *dispatch;
    void *context;
};

/* It is read from until `call` is set, then waits for the handler, then is sent `answer`. */
struct client {
    struct link link;
    struct control_server *server;
    struct watch watch;
    struct timer deadline;
    struct call *call;
    char *answer;
    size_t sent;
    size_t received;
    char request[CONTROL_REQUEST_MAX];
};

static void drop_client(struct client *client)
{
    if (client->call)
        call_abandon(client->call);
    (void)loop_watch(client->server->loop, &client->watch, 0);
    close(client->watch.fd);
    timer_stop(&client->deadline);
    list_remove(&client->link);
    client->server->client_count--;
    free(client->answer);
    free(client);
}

static void start_deadline(struct client *client)
{
    struct loop *loop = client->server->loop;

    loop_timer_set(loop, &client->deadline, loop_now(loop) + CONTROL_CLIENT_TIMEOUT);
}

static void send_answer(struct client *client)
{
    size_t left = strlen(client->answer + client->sent);
    ssize_t sent = send(client->watch.fd, client->answer + client->sent, left, MSG_NOSIGNAL);
    bool more = sent < 0 ? errno == EAGAIN || errno == EINTR : (size_t)sent < left;

    if (sent > 0)
        client->sent += (size_t)sent;
    if (!more || loop_watch(client->server->loop, &client->watch, POLLOUT) < 0)
        drop_client(client);
}

static void on_answer(void *context, char *line)
{
    struct client *client = context;

    client->call = NULL;
    client->answer = line;
    if (!line) {
        drop_client(client);
        return;
    }
    start_deadline(client);
    send_answer(client);
}

static void dispatch_request(struct client *client, size_t size)
{
    struct control_server *server = client->server;
    struct cause cause;

    if (call_parse(client->request, size, on_answer, client, &client->call, &cause) < 0) {
        on_answer(client, call_refusal(cause.text));
        return;
    }
    timer_stop(&client->deadline);
    server->dispatch(server->context, client->call);
}

static void read_request(struct client *client)
{
    char *start = client->request + client->received;
    ssize_t got = recv(client->watch.fd, start, sizeof(client->request) - client->received, 0);
    const char *newline;

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got < 0 || (got == 0 && client->received == 0)) {
        drop_client(client);
        return;
    }
    client->received += (size_t)got;
    newline = memchr(start, '\n', (size_t)got);
    if (newline)
        dispatch_request(client, (size_t)(newline - client->request));
    else if (got == 0)
        dispatch_request(client, client->received);
    else if (client->received == sizeof(client->request))
        on_answer(client, call_refusal("The request is longer than 16 KiB."));
}

/* While the handler works: frees the place of a client that has left. */
static void check_waiting_client(struct client *client)
{
    struct pollfd probe = {.fd = client->watch.fd};

    if (poll(&probe, 1, 0) > 0)
        drop_client(client);
    else /* it has only finished sending, or sent too much: it still wants its answer */
        (void)loop_watch(client->server->loop, &client->watch, 0);
}

static void on_client_ready(struct watch *watch, unsigned events)
{
    struct client *client = container_of(watch, struct client, watch);

    (void)events;
    if (client->answer)
        send_answer(client);
    else if (client->call)
        check_waiting_client(client);
    else
        read_request(client);
}

static void on_client_deadline(struct timer *timer)
{
    drop_client(container_of(timer, struct client, deadline));
}

static void turn_away(int fd, const char *why)
{
    char *line = call_refusal(why);

    if (line)
        (void)send(fd, line, strlen(line), MSG_NOSIGNAL);
    free(line);
    close(fd);
}

static bool peer_is_trusted(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void admit(struct control_server *server, int fd)
{
    struct client *client;

    if (!peer_is_trusted(fd)) {
        turn_away(fd, "Only root may control nvpathd. Use sudo.");
        return;
    }
    client = server->client_count < CONTROL_CLIENTS_MAX ? calloc(1, sizeof(*client)) : NULL;
    if (!client) {
        turn_away(fd, "nvpathd has too many control connections. Try again in a few seconds.");
        return;
    }
    client->server = server;
    client->watch = (struct watch){.fd = fd, .ready = on_client_ready};
    timer_init(&client->deadline, on_client_deadline);
    list_append(&server->clients, &client->link);
    server->client_count++;
    start_deadline(client);
    if (loop_watch(server->loop, &client->watch, POLLIN) < 0)
        drop_client(client);
}

static void pause_accepting(struct control_server *server)
{
    (void)loop_watch(server->loop, &server->listener, 0);
    loop_timer_set(server->loop, &server->resume, loop_now(server->loop) + ACCEPT_PAUSE);
}

static void on_resume(struct timer *timer)
{
    struct control_server *server = container_of(timer, struct control_server, resume);

    if (loop_watch(server->loop, &server->listener, POLLIN) < 0)
        pause_accepting(server);
}

static void on_listener_ready(struct watch *watch, unsigned events)
{
    struct control_server *server = container_of(watch, struct control_server, listener);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (fd >= 0)
        admit(server, fd);
    else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
        pause_accepting(server);
}

static int open_listener(struct control_server *server)
{
    const char *path = server->address.sun_path;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    server->listener.fd = fd;
    (void)unlink(path);
    /* Nobody can connect before listen(), so the mode is right in time. */
    if (bind(fd, (const struct sockaddr *)&server->address, sizeof(server->address)) < 0 ||
        chmod(path, 0600) < 0 || listen(fd, CONTROL_CLIENTS_MAX * 2) < 0)
        return -errno;
    return loop_watch(server->loop, &server->listener, POLLIN);
}

int control_listen(struct loop *loop, const char *path, control_dispatch_fn *dispatch,
                   void *context, struct control_server **ret_server, struct cause *cause)
{
    struct control_server *server;
    int error;

    if (strlen(path) >= sizeof(server->address.sun_path))
        return cause_set(cause, -ENAMETOOLONG,
                         "%s is too long for a socket. Choose a shorter --runtime-dir.", path);
    server = calloc(1, sizeof(*server));
    if (!server)
        return cause_set(cause, -ENOMEM, "Out of memory.");
    server->loop = loop;
    server->dispatch = dispatch;
    server->context = context;
    server->listener = (struct watch){.fd = -1, .ready = on_listener_ready};
    server->address.sun_family = AF_UNIX;
    memcpy(server->address.sun_path, path, strlen(path) + 1);
    timer_init(&server->resume, on_resume);
    list_init(&server->clients);

    error = open_listener(server);
    if (error < 0) {
        control_close(server);
        return cause_set(cause, error, "Cannot listen on %s: %s. Check the runtime directory.",
                         path, strerror(-error));
    }
    *ret_server = server;
    return 0;
}

void control_close(struct control_server *server)
{
    if (!server)
        return;
    list_each_safe (struct client, client, &server->clients)
        drop_client(client);
    timer_stop(&server->resume);
    if (server->listener.fd >= 0) {
        (void)loop_watch(server->loop, &server->listener, 0);
        close(server->listener.fd);
        (void)unlink(server->address.sun_path);
    }
    free(server);
}
