/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Runs QEMU's programs for what they print. Any thread may call these. */
#ifndef SB_PROCESS_PROGRAM_H
#define SB_PROCESS_PROGRAM_H

#include "process/task.h"

/* It starts zeroed, and owns its texts. */
typedef struct sb_program_result {
    int status; /* 128 + the signal, if one ended it */
    char *output;
    char *errors;
    char *complaint; /* the first line of those */
} sb_program_result;

/* `argv` starts with a path and ends with NULL. A status other than 0 is no failure here. */
int sb_program_run(const char *const *argv, sb_program_result *result, sbckpt_error *error);
void sb_program_result_free(sb_program_result *result);
#define SB_AUTO_PROGRAM_RESULT SB_CLEANUP(sb_program_result_free)

#endif
