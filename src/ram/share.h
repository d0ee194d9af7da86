/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A share is a file in memory through which the copies of a guest on one node use the same pages.
 * Each maps it privately in the place of a RAM block, so its own writes reach no other.
 *
 * The file has a slot for each page of the block. The first process to load that page gives the
 * slot to its record for good. Whoever needs the same record there uses the slot, whatever its
 * checkpoint, and any other gets a private page. A slot's page stays in memory while it is
 * *pinned*. The pins of a process that has ended are never dropped, but the file has no name, so
 * all of it goes with its last user.
 *
 * No process ever waits for another, and one may die at any step. Failures cost memory only, so
 * none is reported. Any thread may call these.
 */
#ifndef SB_RAM_SHARE_H
#define SB_RAM_SHARE_H

#include "pack/ref.h"
#include "ram/bitmap.h"

typedef struct sb_share sb_share;

/* Which copies may use a share together. */
typedef struct sb_share_key {
    uint64_t format, store_id, series_id, name_hash, pages;
} sb_share_key;

sb_share_key sb_share_key_of(const sbckpt_volume *volume);

/* Both return NULL if they cannot. `fd` is taken either way, and may be any regular file. */
sb_share *sb_share_create(const sb_share_key *key);
sb_share *sb_share_attach(const sb_share_key *key, int fd);
void sb_share_close(sb_share *share);
int sb_share_fd(const sb_share *share);

/* Whether the slots that are taken are few, or mostly this volume's too. It reads tree nodes. */
bool sb_share_suits(sb_share *share, const sbckpt_volume *volume);

typedef enum sb_pin {
    SB_PIN_REFUSED,
    SB_PIN_EMPTY, /* to be filled before it is mapped; others may be filling it too */
    SB_PIN_FILLED,
} sb_pin;

/* Pins a slot if it is this record's. If it is nobody's, `claims` makes it so. */
sb_pin sb_share_pin(sb_share *share, uint64_t page, sb_ref ref, bool claims);
/* Gives a slot that is nobody's to no record, so that it is never filled or freed. */
bool sb_share_block(sb_share *share, uint64_t page);
/* Writes a run of pinned slots. */
bool sb_share_fill(sb_share *share, uint64_t first, size_t count, const void *data);
void sb_share_unpin(sb_share *share, uint64_t chunk, const sb_pageset *pages);

/* Those of `pages` whose slots are filled now, with whichever record. */
sb_pageset sb_share_find_filled(sb_share *share, uint64_t chunk, const sb_pageset *pages);

/* share_list.c */

/* Joins a share of this node that suits the volume, or else starts one. May return NULL. */
sb_share *sb_share_open(const sbckpt_volume *volume);

#endif
