/*
 * Runs around nvpathd's own main(). It prints the target's ports and one for the metrics, and
 * starts the daemon once a line on standard input says that the configuration is written.
 * Later lines steer the target: "rough", "calm", "drop", or a delay in milliseconds.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/threads/journal.h"
#include "tests/threads/labels.h"
#include "tests/threads/load.h"
#include "tests/threads/target.h"

int __real_main(int argc, char **argv);

static void *steer_target(void *context)
{
    char line[32];

    while (fgets(line, sizeof(line), stdin)) {
        if (strcmp(line, "drop\n") == 0)
            target_drop_write();
        target_set_rough(strcmp(line, "rough\n") == 0);
        target_set_delay(strtoull(line, NULL, 10) * MSEC);
    }
    return context;
}

int __wrap_main(int argc, char **argv)
{
    static const struct traits traits[RIG_PORTS] = {
        {.keep_alive_ms = RIG_SHORT_KEEP_ALIVE_MS},
        {.keep_alive_ms = RIG_SHORT_KEEP_ALIVE_MS, .queues = 2},
        {.keep_alive_ms = RIG_SHORT_KEEP_ALIVE_MS, .no_in_capsule_data = true},
    };
    uint16_t metrics_port;
    int reservation = rig_bind(&metrics_port);
    pthread_t steerer;
    int status;

    target_start();
    rig_write_label(RIG_LABEL_NEW);
    for (unsigned port = 0; port < RIG_PORTS; port++) {
        target_set_traits(port, &traits[port]);
        printf("%u ", target_port_number(port));
    }
    printf("%u\n", metrics_port);
    REQUIRE(fflush(stdout) == 0 && getchar() == '\n');
    REQUIRE(thread_start(&steerer, NULL, steer_target, NULL) == 0);
    status = __real_main(argc, argv);
    pthread_join(steerer, NULL);
    close(reservation);
    load_finish();
    target_stop();
    fprintf(stderr, "%zu block reads agree with the history\n", journal_check());
    return status;
}
