/* Requests on the control socket, one a line. An empty line is a second of ever slower I/O. */
#include <stdlib.h>

#include "tests/fuzz/harness.h"
#include "tests/fuzz/monitored.h"

#define LINES_MAX 12

void fuzz(struct input *input)
{
    monitored_start();
    for (unsigned i = 0; i < LINES_MAX && input->left; i++) {
        struct input line = take_until(input, '\n');
        size_t size;
        char *request = take_rest(&line, &size);

        if (size)
            monitored_ask(request, size);
        else
            monitored_load(100 * USEC << i);
        free(request);
    }
    monitored_stop();
}

void write_seeds(void)
{
    static const char *const seeds[] = {
        "{\"command\": \"rollback\"}\n\n{\"command\": \"rollforward\"}\n{\"command\": \"report\"}",
        "{\"command\": \"maintenance\", \"for\": 7200000000000}\n\n",
        "{\"command\": \"maintenance\", \"end\": true, \"volume\": \"d\\u00e4ta\", \"words\": "
        "[[1.5]]}",
        "{\"command\": \"baseline-learn\", \"for\": 1000000000}\n\n\n\n\n\n\n{\"command\": "
        "\"baseline-show\"}",
    };

    for (size_t i = 0; i < ARRAY_SIZE(seeds); i++) {
        seed_text(seeds[i]);
        seed_end();
    }
}
