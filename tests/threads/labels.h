/* Labels that the mock target can start with, after RIG_SIZE bytes of data. */
#pragma once

enum rig_label {
    RIG_LABEL_NEW,     /* made, and never claimed */
    RIG_LABEL_FOREIGN, /* its owner has gone, and can be taken over soon */
    RIG_LABEL_DAMAGED,
    RIG_LABEL_NONE,
};

/* In place of whatever is there. */
void rig_write_label(enum rig_label kind);
