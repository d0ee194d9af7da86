/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A file or a folder that takes its name only once it is whole. */
#ifndef CPSTORE_DRAFT_H
#define CPSTORE_DRAFT_H

#include "cli.h"

typedef struct draft {
    cli *cli;
    const char *name; /* as the user gave it */
    bool may_replace;
    int fd; /* -1 for a folder */
    char target[PATH_MAX];
    /* The file is in a hidden folder beside the target; or both are empty, and it has no name. */
    char folder[PATH_MAX], path[PATH_MAX];
} draft;

/*
 * Unless `needs_path`, even SIGKILL leaves nothing behind, where the file system
 * allows. Close the draft whatever this returns.
 */
int draft_open(cli *c, const char *name, bool may_replace, bool needs_path, draft *d);
/* An empty folder at `path` in place of a file. It never replaces anything. */
int draft_open_folder(cli *c, const char *name, draft *d);
int draft_publish(draft *d);
/* Accepts a zeroed draft. */
void draft_close(draft *d);

int draft_fail_exists(cli *c, const char *name);

#endif
