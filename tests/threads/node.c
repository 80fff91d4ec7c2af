/*
 * node NQN FILE BLOCK_SIZE: the mock target as a storage node that outlives the daemon. Its
 * namespace is FILE, and grows with it. It prints its ports, and serves until it is killed.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/threads/target.h"

int main(int argc, char **argv)
{
    static const struct traits traits = {.keep_alive_ms = RIG_SHORT_KEEP_ALIVE_MS};

    REQUIRE(argc == 4 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    signal(SIGPIPE, SIG_IGN);
    target_use_file(argv[1], argv[2], (uint32_t)strtoul(argv[3], NULL, 10));
    target_start();
    for (unsigned port = 0; port < RIG_PORTS; port++) {
        target_set_traits(port, &traits);
        printf("%u ", target_port_number(port));
    }
    REQUIRE(puts("") >= 0 && fflush(stdout) == 0);
    for (;;)
        pause();
}
