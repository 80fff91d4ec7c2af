/* replay SOCKET FILE: stands in for nvpathd, and answers each request with what FILE holds then. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "agent/runtime/saved_file.h"
#include "policy/units.h"

static void answer(int client, const char *file)
{
    struct cause cause;
    char *text = NULL;
    char byte = 0;

    while (byte != '\n' && read(client, &byte, 1) == 1)
        continue;
    if (file_read(file, MIB, &text, NULL, &cause) == 0)
        dprintf(client, "%s", text);
    free(text);
    close(client);
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);

    if (argc != 3 || !text_copy(address.sun_path, sizeof(address.sun_path), argv[1]))
        return 2;
    signal(SIGPIPE, SIG_IGN);
    unlink(address.sun_path);
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        listen(listener, 8) == 0)
        for (int client; (client = accept(listener, NULL, NULL)) >= 0;)
            answer(client, argv[2]);
    perror(argv[1]);
    return 1;
}
