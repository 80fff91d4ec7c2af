/* Turns nvme-cli's settings into a configuration. It runs nothing, and asks no target. */
#pragma once

#include <json-c/json.h>

/*
 * The request may have "files": each a discovery.conf, a config.json or a shell script, told apart
 * by content, with "-" for standard input. "nqn" is the subsystem that discovery controllers lead
 * to, and "name" is for the only volume.
 *
 * A successful answer has a "configuration" that loads. Any answer has "notes" of what was not
 * carried over, as "PLACE: TEXT": printable, and without secrets.
 */
json_object *import_convert(json_object *request);
