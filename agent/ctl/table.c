#include "agent/ctl/table.h"

#include <libsmartcols.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"

#define INDENT 2
#define NOTE_INDENT 6

struct table {
    struct screen *screen;
    struct libscols_table *cells;
    struct libscols_line *row;
    size_t columns;
    size_t filled;
};

struct table *table_new(struct screen *screen, const struct table_column *columns, size_t count)
{
    struct table *table = calloc(1, sizeof(*table));
    struct libscols_table *cells = table ? scols_new_table() : NULL;

    if (!cells) {
        free(table);
        return NULL;
    }
    *table = (struct table){.screen = screen, .cells = cells, .columns = count};
    scols_table_set_termforce(cells, SCOLS_TERMFORCE_ALWAYS);
    scols_table_set_termwidth(cells, screen->width - INDENT);
    scols_table_set_column_separator(cells, "  ");
    scols_table_enable_colors(cells, screen->colour);
    for (size_t i = 0; i < count; i++)
        scols_table_new_column(cells, columns[i].heading, 0,
                               (columns[i].right ? SCOLS_FL_RIGHT : 0) |
                                   (columns[i].wraps ? SCOLS_FL_WRAP : 0));
    return table;
}

void table_cell(struct table *table, enum tone tone, const char *text)
{
    struct phrase printable;

    if (!table)
        return;

    size_t column = table->filled++ % table->columns;

    if (column == 0)
        table->row = scols_table_new_line(table->cells, NULL);
    if (!table->row)
        return;
    scols_line_set_data(table->row, column,
                        text_printable(printable.text, sizeof(printable.text), text));
    if (tone != TONE_PLAIN)
        scols_cell_set_color(scols_line_get_cell(table->row, column), tone_escape(tone));
}

void table_note(struct table *table, const char *text)
{
    if (!table || !table->row)
        return;
    free(scols_line_get_userdata(table->row));
    scols_line_set_userdata(table->row, strdup(text));
}

static void print_row(struct table *table, struct libscols_line *row)
{
    char *note = scols_line_get_userdata(row);
    char *text = NULL;
    char *rest = NULL;

    /* The first range printed also has the headings. */
    if (scols_table_print_range_to_string(table->cells, row, row, &text) == 0 && text) {
        for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
            size_t length = strlen(line);

            while (length > 0 && line[length - 1] == ' ')
                length--;
            fprintf(table->screen->out, "%*s%.*s\n", INDENT, "", (int)length, line);
        }
    }
    if (note)
        screen_text(table->screen, NOTE_INDENT, TONE_PLAIN, "%s", note);
    free(text);
    free(note);
}

void table_finish(struct table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < scols_table_get_nlines(table->cells); i++)
        print_row(table, scols_table_get_line(table->cells, i));
    scols_unref_table(table->cells);
    free(table);
}
