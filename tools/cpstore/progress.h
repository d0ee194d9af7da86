/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A line on standard error that rewrites itself. It shows only on a terminal, in the foreground. */
#ifndef CPSTORE_PROGRESS_H
#define CPSTORE_PROGRESS_H

#include "cli.h"

typedef struct progress {
    const char *verb;
    uint64_t total_bytes; /* 0 if unknown */
    uint64_t start_ns, shown_ns;
    bool is_shown;
} progress;

void progress_update(progress *p, uint64_t done_bytes);
/* Wipes the line. */
void progress_end(progress *p);
#define AUTO_PROGRESS CLI_CLEANUP(progress_end)

#endif
