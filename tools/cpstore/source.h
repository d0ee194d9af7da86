/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What `import` reads: a file, a block device, a stream, or the disk inside a container. */
#ifndef CPSTORE_SOURCE_H
#define CPSTORE_SOURCE_H

#include "container.h"

typedef struct source {
    cli *cli;
    const char *name; /* for messages */
    int fd;
    struct nbd_handle *nbd; /* of a container */
    bool is_stream;         /* is read once, in order, and its size is unknown */
    bool is_trusted;        /* to be raw, whatever it looks like */
    uint64_t size_bytes;
} source;

/* Follows --format and --follow-backing. Close the source whatever this returns. */
int source_open(cli *c, const char *path, source *s);
void source_close(source *s);

/*
 * Not for streams. Finds the first range from `offset` on that may hold data:
 * all before it is zeros. If there is none, `start` is the size.
 */
int source_find_data(source *s, uint64_t offset, uint64_t *start, uint64_t *end);

/* `*got` is short only where a stream ends. */
int source_read(source *s, uint64_t offset, uint8_t *data, size_t length, size_t *got);

#endif
