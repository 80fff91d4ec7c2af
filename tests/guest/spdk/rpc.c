/* rpc SOCKET METHOD [PARAMS]: one JSON-RPC call. SPDK's own client takes seconds to start here. */
#include <err.h>
#include <json.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static json_object *read_answer(int fd)
{
    json_tokener *tokener = json_tokener_new();
    json_object *answer;
    char bytes[4096];

    do {
        ssize_t size = read(fd, bytes, sizeof(bytes));

        if (size <= 0)
            errx(1, "the target hung up");
        answer = json_tokener_parse_ex(tokener, bytes, (int)size);
    } while (json_tokener_get_error(tokener) == json_tokener_continue);
    json_tokener_free(tokener);
    return answer;
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    json_object *answer;
    int fd;

    if (argc < 3)
        errx(2, "usage: rpc SOCKET METHOD [PARAMS]");
    (void)snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[1]);
    fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "%s", argv[1]);
    dprintf(fd, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"%s\"%s%s}", argv[2],
            argc > 3 ? ",\"params\":" : "", argc > 3 ? argv[3] : "");
    answer = read_answer(fd);
    if (!json_object_object_get_ex(answer, "result", NULL))
        errx(1, "%s: %s", argv[2], json_object_to_json_string(answer));
    return 0;
}
