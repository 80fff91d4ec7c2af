/* A whole terminal for one view, given back as it was found however the program is told to stop. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "agent/ctl/screen.h"
#include "fabric/base/cause.h"

/* The lines of a view that scroll. They follow its first line; the rest stay below them. */
struct window {
    size_t lines;
    size_t page;   /* how many of them are shown */
    size_t scroll; /* how many are above those */
};

/* Whether standard output is a terminal that can move its cursor. */
bool terminal_is_capable(void);
int terminal_open(struct cause *cause);
void terminal_close(void);

size_t terminal_rows(void);
/* Lets keys scroll the window. May return before the deadline; false if it is time to quit. */
bool terminal_wait(uint64_t deadline, struct window *window);
/* Replaces what the terminal shows. Lines that are too long are cut. */
void terminal_draw(const char *text, const struct window *window);
