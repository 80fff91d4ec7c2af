/* What the fuzz targets share. Each defines fuzz() and write_seeds(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "fabric/base/cause.h"
#include "policy/units.h"
#include "tests/fuzz/input.h"

void fuzz(struct input *input);
/* Valid inputs to start from, besides any in tests/fuzz/seeds/NAME. */
void write_seeds(void);

/* The seed under way. Numbers are little-endian, as the take_ functions read them. */
void seed_number(uint64_t value, size_t size);
void seed_bytes(const void *data, size_t size);
void seed_text(const char *text);
/* `path` is relative to the top of the source tree. */
void seed_file(const char *path);
void seed_end(void);
#define SEED_BYTES(...)                                                                            \
    seed_bytes((const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

_Noreturn void broken(const char *file, int line, const char *property, const char *evidence);
#define REQUIRE_OF(property, evidence)                                                             \
    ((property) ? (void)0 : broken(__FILE__, __LINE__, #property, (evidence)))
#define REQUIRE(property) REQUIRE_OF(property, "")

/* Whether `result` is a refusal, which must then have a reason of one line, without controls. */
bool refused(int result, const struct cause *cause);
/* Valid UTF-8, in which nothing but a newline acts on a terminal. */
void require_lines(const char *text, size_t size);
/* One line of strict JSON, as the daemon answers a request. */
void require_answer(const char *line);

/* In a private folder, which goes at exit. The name lasts until the next call. */
const char *scratch_path(const char *name);
const char *scratch_write(const char *name, const void *data, size_t size);

/* Zeroed, and never NULL. */
void *allocate(size_t size);

/* What is printed to `out` is in `text` after capture_end(). Free that. */
struct capture {
    FILE *out;
    char *text;
    size_t size;
};

void capture_begin(struct capture *capture);
void capture_end(struct capture *capture);

/* A valid secret. Inputs say SECRET_MARK in its place, so that mutations cannot strip its prefix.
 */
#define FUZZ_SECRET_KEY "3XEaLhg0Fct3NmKVjA7hcxBI6SpXZ8a9wQR7ZGpnTIVKORDI"
#define FUZZ_SECRET "DHHC-1:00:" FUZZ_SECRET_KEY ":"
#define FUZZ_TLS_KEY "NVMeTLSkey-1:01:" FUZZ_SECRET_KEY ":"
#define SECRET_MARK "@SECRET@"
#define TLS_MARK "+" SECRET_MARK /* stands for FUZZ_TLS_KEY */

/* All the rest with its marks replaced, and a NUL. NULL if it spells the key out. Free it. */
char *take_with_secrets(struct input *input, size_t *ret_size);
void require_no_secret(const char *text);
