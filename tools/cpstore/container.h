/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Image formats other than raw. qemu-nbd reads and writes them for us. */
#ifndef CPSTORE_CONTAINER_H
#define CPSTORE_CONTAINER_H

#include <libnbd.h>

#include "cli.h"

#define CONTAINER_PROBE_BYTES 512

/* QEMU's name for the format of a file that starts so, or NULL. */
const char *container_detect(const uint8_t *head, size_t length);
/* The same, by a file's last sector. */
const char *container_detect_trailer(const uint8_t tail[CONTAINER_PROBE_BYTES]);
/* The program that unpacks a compressed file that starts so, or NULL. */
const char *container_detect_compression(const uint8_t *head, size_t length);

/* Sets `format` to QEMU's name for --format, which may be "raw", or to NULL if it is not given. */
int container_format_option(cli *c, const char **format);
/* The format that a file's extension suggests, or NULL. */
const char *container_format_of_name(const char *path);

/* Refuses an image that is encrypted or damaged or, unless `follow`, that needs another file. */
int container_open(cli *c, const char *path, const char *format, bool follow,
                   struct nbd_handle **nbd);
/* A new image, all zeros, at an absolute path. Nothing that is written to it is synced. */
int container_create(cli *c, const char *path, const char *format, uint64_t size_bytes,
                     struct nbd_handle **nbd);

#endif
