/* A target and a disk that move no data but the label's, and answer at the loop's next turn. */
#pragma once

#include "agent/mirror/metadata.h"
#include "fabric/base/copy.h"
#include "fabric/nvme/transport.h"

/* The workers must be bare loops. */
struct transport *null_transport(void);
struct copy *null_disk(const struct loops *loops);
/* Forgets what is written to it. */
struct store *null_store(void);
