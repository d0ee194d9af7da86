/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Running QEMU's programs for what they print. */
#ifndef CPSTORE_PROGRAM_H
#define CPSTORE_PROGRAM_H

#include "cli.h"

typedef struct program_result {
    int status; /* 128 + the signal, if one ended it */
    char *output;
    char *complaint; /* the first line of its standard error */
} program_result;

/* argv[0] is looked up as by cli_program_find(). A status other than 0 is no failure here. */
int program_run(cli *c, const char *const *argv, program_result *result);
void program_result_free(program_result *result);
#define AUTO_PROGRAM_RESULT CLI_CLEANUP(program_result_free)

#endif
