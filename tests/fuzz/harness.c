#include "tests/fuzz/harness.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
#include "tests/unit/remove_tree.h"

static const char *seed_directory;
static FILE *seed;
static char scratch[PATH_MAX / 2];

void broken(const char *file, int line, const char *property, const char *evidence)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n%s\n", file, line, property, evidence);
    abort();
}

bool refused(int result, const struct cause *cause)
{
    if (result >= 0)
        return false;
    REQUIRE(cause->error < 0);
    REQUIRE(cause->text[0] && memchr(cause->text, 0, sizeof(cause->text)));
    for (const char *at = cause->text; *at; at++)
        REQUIRE_OF((unsigned char)*at >= ' ' && *at != '\x7f', cause->text);
    return true;
}

void require_lines(const char *text, size_t size)
{
    char *flat = allocate(size + 1);

    for (size_t i = 0; i < size; i++)
        flat[i] = (char)(text[i] == '\n' ? ' ' : text[i]);
    REQUIRE_OF(strlen(flat) == size && text_is_printable(flat), text);
    free(flat);
}

/* As any client would read it. */
static json_object *parse_strictly(const char *text)
{
    json_tokener *tokener = json_tokener_new();
    json_object *object;

    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    object = json_tokener_parse_ex(tokener, text, -1);
    json_tokener_free(tokener);
    REQUIRE_OF(object, text);
    return object;
}

void require_answer(const char *line)
{
    json_object *answer;
    bool ok;

    REQUIRE(line);
    REQUIRE_OF(strcspn(line, "\n") == strlen(line) - 1, line);
    answer = parse_strictly(line);
    REQUIRE_OF(field_flag(answer, "ok", &ok), line);
    /* Only the status speaks for itself. */
    REQUIRE_OF(*get_text(answer, ok ? "message" : "error") ||
                   (ok && field_of_type(answer, "volumes", json_type_array)),
               line);
    json_object_put(answer);
}

/* Excerpts are cut short, so the start of the key is enough. libFuzzer must not learn it from here.
 */
__attribute__((no_sanitize("coverage"))) static bool has_key(const void *data, size_t size)
{
    uint64_t start, here;

    memcpy(&start, FUZZ_SECRET_KEY, sizeof(start));
    for (size_t i = 0; i + sizeof(here) <= size; i++) {
        memcpy(&here, (const char *)data + i, sizeof(here));
        if (here == start)
            return true;
    }
    return false;
}

/*
 * Parsers drop quotes and invisible characters between the letters, and an escaped byte can supply
 * the digits around them.
 */
static bool spells_key(const struct input *input)
{
    char *letters = allocate(input->left);
    size_t count = 0;
    bool found;

    for (size_t i = 0; i < input->left; i++)
        if (isalnum(input->next[i]))
            letters[count++] = (char)input->next[i];
    found = memmem(letters, count, &FUZZ_SECRET_KEY[4], 3) != NULL;
    free(letters);
    return found;
}

char *take_with_secrets(struct input *input, size_t *ret_size)
{
    struct capture text;

    if (spells_key(input))
        return NULL;
    capture_begin(&text);
    while (input->left) {
        const uint8_t *mark = memmem(input->next, input->left, SECRET_MARK, strlen(SECRET_MARK));
        size_t plain = mark ? (size_t)(mark - input->next) : input->left;
        size_t taken = mark ? plain + strlen(SECRET_MARK) : plain;
        bool is_tls = mark && plain > 0 && mark[-1] == TLS_MARK[0];

        fwrite(input->next, 1, plain - is_tls, text.out);
        if (mark)
            fputs(is_tls ? FUZZ_TLS_KEY : FUZZ_SECRET, text.out);
        input->next += taken;
        input->left -= taken;
    }
    capture_end(&text);
    *ret_size = text.size;
    return text.text;
}

void require_no_secret(const char *text)
{
    REQUIRE_OF(!has_key(text, strlen(text)), text);
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);

    REQUIRE(memory);
    return memory;
}

void capture_begin(struct capture *capture)
{
    capture->out = open_memstream(&capture->text, &capture->size);
    REQUIRE(capture->out);
}

void capture_end(struct capture *capture)
{
    REQUIRE(fclose(capture->out) == 0);
}

static void remove_scratch(void)
{
    remove_tree(scratch);
}

const char *scratch_path(const char *name)
{
    static char path[PATH_MAX];

    if (!scratch[0]) {
        const char *base = getenv("TMPDIR");

        snprintf(scratch, sizeof(scratch), "%s/nvpath-fuzz.XXXXXX", base ? base : "/tmp");
        REQUIRE(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    }
    snprintf(path, sizeof(path), "%s/%s", scratch, name);
    return path;
}

const char *scratch_write(const char *name, const void *data, size_t size)
{
    const char *path = scratch_path(name);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    REQUIRE(fd >= 0 && write_all_at(fd, data, size, 0) == 0);
    close(fd);
    return path;
}

void seed_bytes(const void *data, size_t size)
{
    static unsigned count;

    if (!seed) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/generated-%02u", seed_directory, count++);
        seed = fopen(path, "we");
    }
    REQUIRE(seed && fwrite(data, 1, size, seed) == size);
}

void seed_number(uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        SEED_BYTES((uint8_t)(value >> 8 * i));
}

void seed_text(const char *text)
{
    seed_bytes(text, strlen(text));
}

void seed_file(const char *path)
{
    char whole[PATH_MAX];
    struct cause cause;
    size_t size;
    char *data;

    snprintf(whole, sizeof(whole), SOURCE_DIR "/%s", path);
    REQUIRE_OF(file_read(whole, MIB, &data, &size, &cause) == 0, cause.text);
    seed_bytes(data, size);
    free(data);
}

void seed_end(void)
{
    REQUIRE(seed && fclose(seed) == 0);
    seed = NULL;
}

/* libFuzzer's two entry points. */

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    if (*argc == 3 && strcmp((*argv)[1], "--write-seeds") == 0) {
        seed_directory = (*argv)[2];
        write_seeds();
        exit(EXIT_SUCCESS);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz(&(struct input){data, size});
    return 0;
}
