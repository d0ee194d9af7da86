/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A plan takes one block of RAM to a volume, its target. RAM equals another volume, the *base*,
 * but for the block's pending pages. So what must change is those, and the pages in which the two
 * volumes differ. An absent page needs nothing but the new origin.
 *
 * One thread at a time may use a plan, between sb_memory_attach() and sb_memory_restart().
 */
#ifndef SB_REWIND_PLAN_H
#define SB_REWIND_PLAN_H

#include "capture/memory.h"
#include "rewind/audit.h"

typedef struct sb_chunk_set {
    uint64_t chunk;
    sb_pageset pages;
} sb_chunk_set;

/* By rising chunk. */
typedef SB_ARRAY(sb_chunk_set) sb_chunk_sets;

typedef enum sb_method {
    SB_METHOD_COPY,   /* from pages that are in hand, so it cannot fail */
    SB_METHOD_DROP,   /* they become absent */
    SB_METHOD_STREAM, /* from the store, in the pause */
} sb_method;

/* What all plans of one rewind have in common. */
typedef struct sb_planner {
    sbckpt_pager *pager;
    sb_lru *kept; /* pages of earlier rewinds, by reference */
    const sbckpt_rewind_host *host;
    void *opaque;
    bool kernel_uses_ram;
    uint64_t copy_pages_max; /* of one block; more are not fetched ahead of the pause */
    uint64_t copied_pages, dropped_pages;
} sb_planner;

typedef struct sb_plan {
    sb_planner *planner;
    sb_block *block;
    size_t index;
    const sbckpt_volume *base;   /* NULL if there is none: then all pages are pending */
    const sbckpt_volume *target; /* NULL only to undo a plan that had no base */
    sb_chunk_sets stored;        /* where the two differ */
    sb_chunk_sets changes;       /* those and the pending */
    uint64_t change_count;

    sb_method method;
    uint64_t *pages;       /* COPY: the changes that were not absent */
    const void **contents; /* COPY: an item of the LRU cache for each, or NULL for zeros */
    size_t count;

    sb_chunk_sets staged, blank; /* undo.c's: what RAM held */
    bool is_reversed;            /* so those are no changes */
} sb_plan;

void sb_plan_free(sb_plan *plan);

/* Call it once, after the log has been read while the guest runs. */
int sb_plan_compare(sb_plan *plan, sb_audit *audit, sbckpt_error *error);

/* Call it after each reading of the log. It chooses the method, and fetches what COPY needs. */
int sb_plan_update(sb_plan *plan, bool paused, sbckpt_error *error);

/* In the pause. It leaves the block's pending pages as they are. */
int sb_plan_apply(sb_plan *plan, sbckpt_error *error);

/* Tells the host of new contents. */
void sb_plan_report(const sb_plan *plan, uint64_t chunk, const sb_pageset *pages);

/* The changes in `chunk`, or none. `cursor` starts at 0, and chunks are asked for in order. */
sb_pageset sb_chunk_sets_at(const sb_chunk_sets *changes, size_t *cursor, uint64_t chunk);
/* Appends a chunk, unless `pages` is empty. */
int sb_chunk_sets_add(sb_chunk_sets *changes, uint64_t chunk, const sb_pageset *pages,
                      sbckpt_error *error);

/* undo.c */

/* In the pause, before anything is changed: keeps what the base could not give back. */
int sb_plan_save(sb_plan *plan, sbckpt_error *error);

/* Aims a plan that was saved at its base. After it is applied, the saved pages are put back. */
void sb_plan_reverse(sb_plan *plan);
int sb_plan_put_back(sb_plan *plan, sbckpt_error *error);

#endif
