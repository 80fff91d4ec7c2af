/* Builds admin and Fabrics commands. The caller adds `done`. */
#pragma once

#include "fabric/nvme/queue.h"

struct command command_connect(uint16_t qid, uint16_t depth, uint64_t keep_alive, void *data);
struct command command_auth_send(void *data, uint32_t length);
struct command command_auth_receive(void *data, uint32_t length);
struct command command_get_property(uint32_t offset);
struct command command_set_property(uint32_t offset, uint32_t value);
struct command command_identify(uint8_t cns, uint32_t nsid, void *data);
struct command command_get_feature(uint8_t feature);
/* `data` may be NULL. */
struct command command_set_feature(uint8_t feature, uint32_t value, void *data, uint32_t length);
/* Also lets the controller report that log's event again. `length` is a multiple of 4. */
struct command command_get_log(uint8_t log, uint8_t specific, uint64_t offset, void *data,
                               uint32_t length);
struct command command_keep_alive(void);
struct command command_async_event(void);
