/* A whole terminal for one view, given back as it was found however the program is told to stop. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "agent/ctl/screen.h"
#include "fabric/base/cause.h"

enum terminal_event {
    TERMINAL_REDRAW,
    TERMINAL_QUIT,
    TERMINAL_UP,
    TERMINAL_DOWN,
    TERMINAL_PAGE_UP,
    TERMINAL_PAGE_DOWN,
};

/* Whether standard output is a terminal that can move its cursor. */
bool terminal_is_capable(void);
int terminal_open(struct cause *cause);
void terminal_close(void);

size_t terminal_rows(void);
/* May return before the deadline. */
enum terminal_event terminal_wait(uint64_t deadline);
/* Replaces what the terminal shows. Lines that are too long are cut. */
void terminal_draw(const char *text);
