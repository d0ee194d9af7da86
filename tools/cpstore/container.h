/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Image formats other than raw. qemu-nbd reads and writes them for us. */
#ifndef CPSTORE_CONTAINER_H
#define CPSTORE_CONTAINER_H

#include <libnbd.h>

#include "cli.h"

typedef struct container {
    const char *name; /* for messages */
    const char *path; /* absolute: QEMU takes a relative one with a colon in it for a protocol */
    const char *format;
} container;

/* A path by which QEMU's programs reach a file that this process has open. */
void container_path_of(int fd, char path[PATH_MAX]);

/* Refuses an image that is encrypted or damaged or, unless `follow`, that needs another file. */
int container_open(cli *c, const container *image, bool follow, struct nbd_handle **nbd);
/* A new image, all zeros. Nothing that is written to it is synced. */
int container_create(cli *c, const container *image, uint64_t size_bytes, struct nbd_handle **nbd);
/* Waits for the server to end. Accepts a pointer to NULL, and leaves one. */
void container_close(struct nbd_handle **nbd);

/* container_check.c: the refusals of container_open(). */
int container_check(cli *c, const container *image, bool follow);

/* container_FORMAT.c: the least size of a whole file, given one that qemu-img can open. */
uint64_t container_qcow_needs(int fd);
uint64_t container_bochs_needs(int fd);
uint64_t container_vhdx_needs(int fd);

/* container_parent.c: whether an image in which QEMU sees no backing file has one all the same. */
bool container_has_parent(int fd, const char *format);

#endif
