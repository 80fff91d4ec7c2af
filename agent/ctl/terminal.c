#include "agent/ctl/terminal.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/runtime/thread.h"
#include "policy/units.h"

/* A signal that comes just before the wait for a key does not end it. */
#define WAIT_MAX SEC

static volatile sig_atomic_t told_to_stop;

static void on_stop(int number)
{
    (void)number;
    told_to_stop = true;
}

bool terminal_is_capable(void)
{
    const char *name = getenv("TERM");

    return isatty(STDOUT_FILENO) && name && *name && strcmp(name, "dumb") != 0;
}

int terminal_open(struct cause *cause)
{
    static const int stops[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < ARRAY_SIZE(stops); i++)
        sigaction(stops[i], &(struct sigaction){.sa_handler = on_stop}, NULL);
    /* ssh brings the names of terminals that a server has never heard of. */
    if (!newterm(NULL, stdout, stdin) && !newterm("xterm", stdout, stdin))
        return cause_set(cause, -ENOENT,
                         "terminfo does not describe this terminal; install ncurses-base, or "
                         "use --count");
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    if (screen_for(stdout).colour && start_color() == OK && use_default_colors() == OK) {
        init_pair(TONE_GOOD, COLOR_GREEN, -1);
        init_pair(TONE_WARNING, COLOR_YELLOW, -1);
        init_pair(TONE_BAD, COLOR_RED, -1);
    }
    return 0;
}

void terminal_close(void)
{
    flushinp(); /* keys that were not read must not reach the shell */
    endwin();
}

size_t terminal_rows(void)
{
    return (size_t)LINES;
}

bool terminal_wait(uint64_t deadline, struct window *window)
{
    uint64_t left = min_u64(deadline - min_u64(monotonic_now(), deadline), WAIT_MAX);
    int key = ERR;

    timeout((int)((left + MSEC - 1) / MSEC));
    if (isatty(STDIN_FILENO))
        key = getch();
    else
        thread_sleep(left);
    if (key == KEY_UP || key == 'k')
        window->scroll -= window->scroll > 0;
    else if (key == KEY_DOWN || key == 'j')
        window->scroll++;
    else if (key == KEY_PPAGE || key == 'b')
        window->scroll -= min_u64(window->scroll, window->page);
    else if (key == KEY_NPAGE || key == ' ')
        window->scroll += window->page;
    return !told_to_stop && key != 'q' && key != 'Q' && isatty(STDOUT_FILENO);
}

/* Returns the length of the escape. */
static size_t take_tone(const char *text)
{
    for (enum tone tone = TONE_PLAIN; tone <= TONE_BAD; tone++) {
        size_t length = strlen(tone_escape(tone));

        if (strncmp(text, tone_escape(tone), length) != 0)
            continue;
        attr_set(tone == TONE_STRONG || tone == TONE_BAD ? A_BOLD : A_NORMAL,
                 (short)(tone == TONE_STRONG ? TONE_PLAIN : tone), NULL);
        return length;
    }
    return 1;
}

static bool is_hidden(const struct window *window, size_t line)
{
    return line > 0 && line <= window->lines &&
           (line <= window->scroll || line > window->scroll + window->page);
}

void terminal_draw(const char *text, const struct window *window)
{
    size_t line = 0;

    /* What a long line spills into the next row is cleared with that row. */
    for (int row = 0; row < LINES; row++) {
        while (is_hidden(window, line++))
            text = strchr(text, '\n') + 1;
        move(row, 0);
        clrtoeol();
        while (*text && *text != '\n') {
            size_t length = strcspn(text, "\033\n");

            addnstr(text, (int)length);
            text += length ? length : take_tone(text);
        }
        text += *text == '\n';
    }
    refresh();
}
