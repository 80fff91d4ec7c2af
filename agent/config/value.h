/* Single values: numbers, times, rates and names. A cause quotes the value but not its key. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/config/config.h"

#define DAY (24 * HOUR)

/* Decimal, or hexadecimal after 0x. */
int parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *ret_number,
                 struct cause *cause);
int parse_switch(const char *text, bool *ret_on, struct cause *cause);
/* "250ms", "1.5 s", "1h30m". Only 0 needs no unit. */
int parse_duration(const char *text, uint64_t *ret_duration, struct cause *cause);
/* "200MiB", "1 GB/s": bytes a second. */
int parse_rate(const char *text, uint64_t *ret_rate, struct cause *cause);
/* "32KiB": bytes. */
int parse_power_of_two(const char *text, uint64_t least, uint64_t most, uint64_t *ret_size,
                       struct cause *cause);
/* "30%" gives 0.3. */
int parse_percent(const char *text, double *ret_fraction, struct cause *cause);
bool is_volume_name(const char *name);
/* Like a volume's, but none of the words that commands and status have for copies. */
int check_copy_name(const char *name, struct cause *cause);
int parse_nqn(const char *text, char ret_nqn[NQN_SIZE], struct cause *cause);
int parse_host_id(const char *text, uint8_t ret_id[16], struct cause *cause);
/* "0-3,8". */
int parse_cpus(const char *text, cpu_set_t *ret_cpus, struct cause *cause);
/* "ADDRESS:PORT" with a numeric address, or "off". */
int parse_listen(const char *text, struct listen_config *ret_listen, struct cause *cause);

/* Exact, in the largest unit that divides the value, so that it parses back. */
struct phrase duration_text(uint64_t duration);
struct phrase rate_text(uint64_t rate);
void print_cpus(const cpu_set_t *cpus, FILE *out);
