/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Telling what a file is, by its ends and by its name. Formats have QEMU's names. */
#ifndef CPSTORE_FORMAT_H
#define CPSTORE_FORMAT_H

#include "cli.h"

#define FORMAT_HEAD_BYTES 2048
#define FORMAT_TAIL_BYTES 512

/* The container that begins or ends like this, or NULL. */
const char *format_of_head(const uint8_t *head, size_t length);
const char *format_of_tail(const uint8_t tail[FORMAT_TAIL_BYTES]);

/* For what is no container: refuses it if it is known to be no disk either, such as an archive. */
int format_raw_check(cli *c, const char *name, const uint8_t *head, size_t length);

/* The container that a file's extension suggests, or NULL. */
const char *format_of_name(const char *path);

/* Sets `format` to that of --format, which may be "raw", or to NULL if it is not given. */
int format_option(cli *c, bool to_write, const char **format);

#endif
