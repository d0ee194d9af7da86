/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What exec and bisect share: the command to run in a guest, and their options for that. */
#ifndef CPSTORE_GUEST_COMMAND_H
#define CPSTORE_GUEST_COMMAND_H

#include <wordexp.h>

#include "cli.h"

#define GUEST_COMMAND_OPTIONS                                                                      \
    {"limit", "DURATION", "for the command, from the copy's start (default: 5m)"},                 \
    {                                                                                              \
        "qemu", "ARGS", "more arguments for QEMU, as one word: '-accel tcg'"                       \
    }

/* It starts zeroed, and points into itself. */
typedef struct guest_command {
    sbckpt_exec_options exec;
    sbckpt_job_options job;
    wordexp_t qemu;
} guest_command;

/* From then on a signal lets the command clean up. */
int guest_command_parse(cli *c, guest_command *command);
void guest_command_free(guest_command *command);

#endif
