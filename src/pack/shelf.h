/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The shelf is a store's packs, seen by a reader: it turns references into
 * checked records. A pack may be rewritten at any time, so whatever fails its
 * checksum is read again, and is damage only if the pack's generation is the
 * same. Any thread may call anything.
 */
#ifndef SB_PACK_SHELF_H
#define SB_PACK_SHELF_H

#include <stdatomic.h>

#include "backend/backend.h"
#include "pack/cache.h"
#include "pack/memo.h"
#include "pack/pack.h"

typedef struct sb_shelf {
    sb_backend *backend;
    uint64_t store_id;
    sb_memo *directories, *frames, *indexes;
    sb_memo *nodes;  /* for the trees */
    sb_cache *cache; /* NULL, unless the owner gives it one before any use */
    atomic_uint_fast64_t reads, fetched_bytes, cached_bytes;
} sb_shelf;

int sb_shelf_init(sb_shelf *shelf, sb_backend *backend, uint64_t store_id, sbckpt_error *error);
void sb_shelf_free(sb_shelf *shelf);

/* `index` is into the caller's list, and `record` is lent. A return other than 0 ends the fetch. */
typedef int sb_record_fn(void *opaque, size_t index, const sb_record *record, sbckpt_error *error);

/* Delivers the record of each reference that is not a hole, in any order. */
int sb_shelf_fetch(sb_shelf *shelf, const sb_ref *refs, size_t count, sb_record_fn *on_record,
                   void *opaque, sbckpt_error *error);

/* Delivers the page of each reference, with any delta applied, and NULL for a hole. */
int sb_shelf_fetch_pages(sb_shelf *shelf, const sb_ref *refs, size_t count,
                         void (*on_page)(void *opaque, size_t index, const void *data),
                         void *opaque, sbckpt_error *error);

/* Each fills an array with items for the caller to drop, after a failure too. */
int sb_shelf_directories(sb_shelf *shelf, const sb_ref *packs, size_t count,
                         const sb_directory **directories, sbckpt_error *error);
int sb_shelf_indexes(sb_shelf *shelf, const sb_ref *packs, size_t count, const sb_index **indexes,
                     sbckpt_error *error);

/* Returns 0 if the pack has been rewritten since `directory`, or else fails: `part` is damaged. */
int sb_shelf_recheck(sb_shelf *shelf, sb_ref pack, const sb_directory *directory, const char *part,
                     sbckpt_error *error);

/* Fails with -EBADMSG: "PACK in STORE is damaged: WHAT (slot N)". */
int sb_shelf_damage(const sb_shelf *shelf, sb_ref ref, const char *what, sbckpt_error *error);
int sb_shelf_missing(const sb_shelf *shelf, sb_ref pack, sbckpt_error *error);

#endif
