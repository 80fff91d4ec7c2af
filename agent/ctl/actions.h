/* The `check`, `run` and `take_over` members of struct verb. */
#pragma once

#include "agent/ctl/command.h"

json_object *run_request(const struct invocation *invocation, struct cause *cause);
json_object *run_wait(const struct invocation *invocation, struct cause *cause);
/* For a verify or a move. */
json_object *run_with_progress(const struct invocation *invocation, struct cause *cause);
json_object *run_detach(const struct invocation *invocation, struct cause *cause);

int check_discover(const struct invocation *invocation, struct cause *cause);
json_object *run_discover(const struct invocation *invocation, struct cause *cause);

json_object *run_import(const struct invocation *invocation, struct cause *cause);
/* The answer is a failure if any check failed, and has its "checks" either way. */
json_object *run_doctor(const struct invocation *invocation, struct cause *cause);

json_object *run_mirror_show(const struct invocation *invocation, struct cause *cause);
void show_mirrors(struct screen *screen, json_object *answer);

int check_top(const struct invocation *invocation, struct cause *cause);
json_object *run_top_once(const struct invocation *invocation, struct cause *cause);
int run_top(const struct invocation *invocation, struct screen *screen);
