/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Telling what a file is, by its ends and by its name. Formats have QEMU's names. */
#ifndef CPSTORE_FORMAT_H
#define CPSTORE_FORMAT_H

#include "cli.h"

#define FORMAT_HEAD_BYTES 2048
#define FORMAT_TAIL_BYTES 512

/*
 * These set `format` to that of a container, or to NULL for a raw disk. They refuse
 * what is known to be neither, such as an archive, and call it `name`.
 */
int format_of_head(cli *c, const char *name, const uint8_t *head, size_t length,
                   const char **format);
int format_of_tail(cli *c, const char *name, const uint8_t tail[FORMAT_TAIL_BYTES],
                   const char **format);

/* The container that a file's extension suggests, or NULL. */
const char *format_of_name(const char *path);

/* Sets `format` to that of --format, which may be "raw", or to NULL if it is not given. */
int format_option(cli *c, const char **format);

#endif
