/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Staging: numbered slots for the pages of one checkpoint, in bounded memory and
 * beyond that in a file on the local disk. Nothing here waits for the store or
 * syncs a file. Any thread may call these; a slot belongs to whoever took it.
 */
#ifndef SB_CAPTURE_STAGING_H
#define SB_CAPTURE_STAGING_H

#include "util/base.h"

typedef struct sb_staging sb_staging;

int sb_staging_new(uint64_t memory_bytes, sb_staging **staging, sbckpt_error *error);
void sb_staging_free(sb_staging *staging);

/* Slots in memory: all, and those that are free. */
uint32_t sb_staging_capacity(const sb_staging *staging);
uint32_t sb_staging_room(sb_staging *staging);

/* Faults in the next `count` slots, so that a pause does not have to. No other thread may run. */
void sb_staging_warm(sb_staging *staging, uint64_t count);

/* Takes slots, in the file once no more than `reserve` are free in memory. */
void sb_staging_take(sb_staging *staging, uint32_t *slots, size_t count, uint32_t reserve);
void sb_staging_give_back(sb_staging *staging, const uint32_t *slots, size_t count);

/* Copies `count` adjacent pages to their slots. */
int sb_staging_put(sb_staging *staging, const uint32_t *slots, const uint8_t *data, size_t count,
                   sbckpt_error *error);

/*
 * Lends the pages of as many of the slots as lie together, and sets `count` to
 * that. Those in the file are read into `buffer`, which has room for `count`.
 */
int sb_staging_get(sb_staging *staging, const uint32_t *slots, size_t *count, uint8_t *buffer,
                   const uint8_t **data, sbckpt_error *error);

/* Frees every slot. Returns how many were in the file. */
uint64_t sb_staging_reset(sb_staging *staging);

#endif
