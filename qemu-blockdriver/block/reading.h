/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads a watched drive for the producer. */
#ifndef SBCKPT_BLOCK_READING_H
#define SBCKPT_BLOCK_READING_H

#include "sbckpt/block/watched.h"

/* The callbacks of an external drive, whose opaque is an SbckptWatch. */
int sbqemu_watch_read(void *watch, const SbckptRange *ranges,
                      size_t count, sbckpt_error *error);
int sbqemu_watch_find_zeros(void *watch, SbckptRange *range,
                            sbckpt_error *error);

#endif
