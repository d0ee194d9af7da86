/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Capturing RAM. For each checkpoint, on one thread at a time:
 *
 *   sb_memory_begin()
 *   sb_memory_precopy()   while the guest runs, any number of times
 *   sb_memory_freeze()    in the pause
 *   sb_memory_write()     after it
 *   sb_memory_end()       always, once begin was called
 *
 * A changed page is *pending* until it is copied, to staging or to the commit;
 * then it is *taken*. When the checkpoint ends, what it took becomes *given*, and
 * turns pending again if the commit fails. After the pause, the pending pages of
 * a protected chunk belong to whichever thread copies it.
 */
#ifndef SB_CAPTURE_MEMORY_H
#define SB_CAPTURE_MEMORY_H

#include "capture/inventory.h"
#include "capture/staging.h"
#include "ram/pager.h"

typedef struct sb_memory sb_memory;

/* The host's dirty log, as sbckpt_host describes it. */
typedef struct sb_dirty_log {
    void (*sync)(void *opaque, bool paused);
    void (*read)(void *opaque, size_t block, uint64_t first_page, uint64_t count, uint64_t *bits,
                 bool paused);
    void (*done)(void *opaque, bool paused);
    void *opaque;
} sb_dirty_log;

typedef struct sb_chunk {
    sb_pageset taken;
    sb_pageset staged; /* of the taken: not yet in the commit */
    sb_pageset zeroed; /* of the taken: holes that the pause found, not yet in the commit */
    sb_pageset given;
    sb_pageset mapped;     /* known to the kernel, so that write protection holds */
    uint64_t given_serial; /* the last commit that was given any */
    uint32_t protect_ns;   /* what protecting it is expected to cost */
} sb_chunk;

typedef struct sb_block {
    sb_memory *memory;
    sb_region *region;
    sb_backing backing;
    unsigned volume;
    uint64_t whole_serial;  /* the commit that first held all of it, or 0 */
    bool is_new;            /* this commit starts from the origin or from nothing, and needs all */
    bool origin_is_damaged; /* so a new block gives even the pages that have not changed */
    bool can_protect;
    sb_pageset *pending; /* one bitmap of the whole block, as the host wants it */
    sb_chunk *chunks;
    uint32_t *slots; /* by page, if staged */
    uint32_t *dirty; /* the chunks that had pending pages when the log was last read */
    size_t dirty_count;
} sb_block;

typedef struct sb_memory_counts {
    uint64_t rounds;
    uint64_t dirty_pages, precopied_pages, paused_pages, protected_pages, cow_pages, spilled_pages;
    bool can_protect;
} sb_memory_counts;

struct sb_memory {
    sb_dirty_log log;
    sbckpt_pager *pager;
    const atomic_bool *stopping;
    sb_staging *staging;
    uint8_t *buffer; /* of SB_MEMORY_BUFFER_PAGES */
    int pagemap_fd;
    uint32_t copy_ns; /* what copying one page costs */

    sb_block **blocks;
    size_t block_count;
    sbckpt_commit *commit;
    sb_memory_counts counts;

    pthread_mutex_t lock; /* for what write faults change: `failure` and counts.cow_pages */
    sbckpt_error failure;
};

#define SB_MEMORY_BUFFER_PAGES 64

/* `stopping` is lent. When it is set, precopy gives up with -ECANCELED. */
int sb_memory_new(sb_dirty_log log, sbckpt_pager *pager, uint64_t staging_bytes,
                  const atomic_bool *stopping, sb_memory **memory, sbckpt_error *error);
void sb_memory_free(sb_memory *memory);

/* Adds the RAM blocks in `inventory` to the commit. With NULL, it will have no RAM. */
int sb_memory_begin(sb_memory *memory, const sbckpt_parts *inventory, sbckpt_commit *commit,
                    uint64_t stable_serial, sbckpt_error *error);
int sb_memory_precopy(sb_memory *memory, sbckpt_error *error);
int sb_memory_freeze(sb_memory *memory, sbckpt_error *error);
int sb_memory_write(sb_memory *memory, sbckpt_error *error);
sb_memory_counts sb_memory_end(sb_memory *memory);

/*
 * For a rewind, between checkpoints, once all commits have settled. Attaching leaves pending what
 * may differ from the stable commit or, in a block that is new, from its origin. After a restart,
 * what is still pending is all that differs from the origin, and the next commit starts there.
 */
int sb_memory_attach(sb_memory *memory, const sbckpt_parts *inventory, uint64_t stable_serial,
                     sbckpt_error *error);
void sb_memory_restart(sb_memory *memory);

/* For this module and for rewinding. */

/* Adds the host's dirty log and the discards to what is pending, and lists the dirty chunks. */
void sb_memory_read_log(sb_memory *memory, const sb_dirty_log *log, bool paused);

/* Copies the pending pages of a chunk to staging; `reserve` is as for sb_staging_take(). */
int sb_block_stage(sb_block *block, uint64_t chunk, uint32_t reserve, sbckpt_error *error);

/* Frees the slots of those of `pages` that are staged. */
void sb_block_unstage(sb_block *block, uint64_t chunk, const sb_pageset *pages);

/* Takes pending pages without staging them, and drops what staging has of them. */
void sb_block_take_directly(sb_block *block, uint64_t chunk, const sb_pageset *pages);

/*
 * Makes absent pages no longer pending, since the origin has them. Returns the pages that are
 * still pending and not known to be mapped.
 */
sb_pageset sb_block_drop_absent(sb_block *block, uint64_t chunk);

/* Has the kernel map pages, none absent. That takes memory only in a file or a share. */
void sb_block_map(sb_block *block, uint64_t chunk, const sb_pageset *pages);

/* Those of `pages`, none absent, that nothing backs. Outside a share, the rest become mapped. */
sb_pageset sb_block_find_untouched(sb_block *block, uint64_t chunk, const sb_pageset *pages);

/* Those of `pages` that are known to be holes in the volume that a new block starts from. */
sb_pageset sb_block_find_holes(const sb_block *block, uint64_t chunk, const sb_pageset *pages);

/* Writes pages to the commit as zeros. */
int sb_block_zero(sb_block *block, uint64_t chunk, const sb_pageset *pages, sbckpt_error *error);

/* cost.c: what copying and protecting cost on this host. */

uint32_t sb_cost_guess_protect(const sb_region *region);
void sb_cost_note_copy(sb_memory *memory, uint64_t pages, uint64_t elapsed_ns);
void sb_cost_note_protect(sb_block *block, uint64_t first_chunk, uint64_t count,
                          uint64_t elapsed_ns);
uint64_t sb_cost_of_copy(const sb_block *block, uint64_t chunk);
uint64_t sb_cost_of_protect(const sb_block *block, uint64_t chunk); /* UINT64_MAX: impossible */

/*
 * Notes that a chunk was copied and not protected. Its estimate for protecting then falls a
 * little, so that one slow measurement does not rule that out for ever.
 */
void sb_cost_note_passed_over(sb_block *block, uint64_t chunk);

#endif
