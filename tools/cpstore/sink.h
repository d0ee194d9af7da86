/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What `export` writes: a file, a container, a block device or a stream. */
#ifndef CPSTORE_SINK_H
#define CPSTORE_SINK_H

#include "container.h"
#include "draft.h"

typedef struct sink {
    cli *cli;
    const char *name; /* for messages */
    enum {
        SINK_STREAM,    /* gets every zero */
        SINK_FILE,      /* written at its end, so what is skipped becomes a hole */
        SINK_DEVICE,    /* is told to zero what is skipped */
        SINK_CONTAINER, /* starts as zeros */
    } kind;
    int fd;
    draft draft;
    struct nbd_handle *nbd;
    uint64_t size_bytes, position;
} sink;

/* Follows --format and --force. Close the sink whatever this returns. */
int sink_open(cli *c, const char *path, uint64_t size_bytes, sink *s);
/* In ascending order, from the start of a page. What is left out is zeros. */
int sink_write(sink *s, uint64_t offset, const uint8_t *data, size_t length);
int sink_finish(sink *s);
/* A file that was not finished is gone. */
void sink_close(sink *s);

#endif
