/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A bounded, in-memory cache of things parsed from packs, which drops the least
 * recently used. Items are immutable and counted, so one that is held outlives
 * its place in the cache. Any thread may call anything.
 */
#ifndef SB_PACK_MEMO_H
#define SB_PACK_MEMO_H

#include "pack/ref.h"

typedef struct sb_memo sb_memo;

typedef struct sb_memo_key {
    sb_ref ref;
    uint32_t generation;
} sb_memo_key;

sb_memo *sb_memo_new(size_t limit_bytes);
void sb_memo_free(sb_memo *memo);

/* A zeroed item that the caller holds. `clear`, if any, frees what the item points to. */
void *sb_item_new(size_t bytes, void (*clear)(void *item));
/* Lets go of one. Accepts NULL. */
void sb_item_drop(const void *item);

static inline void sb_item_drop_pointer(void *pointer)
{
    sb_item_drop(*(const void **)pointer);
}

#define SB_AUTO_ITEM SB_CLEANUP(sb_item_drop_pointer)

/* An item that the caller now holds, or NULL. */
const void *sb_memo_get(sb_memo *memo, sb_memo_key key);
/* Adds a new item, in place of any with that key. The caller still holds it. */
void sb_memo_put(sb_memo *memo, sb_memo_key key, void *item, size_t cost_bytes);
void sb_memo_forget(sb_memo *memo, sb_memo_key key);

#endif
