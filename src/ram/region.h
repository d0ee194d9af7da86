/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A region: what the pager knows of one block of RAM.
 *
 * A page of a lazy region is *absent* while its only copy is the origin's. Any
 * other page that the kernel lacks is zeros. A page is installed and stops
 * being absent under one hold of the lock, so nobody sees as absent a page that
 * the guest could have written. The lock is never held while the store is read.
 *
 * A lazy region may map a share (share.h). A page is *borrowed* from when the share's
 * is mapped until it is seen to have been written, or is discarded. The kernel may
 * unmap a borrowed page at any time, so it is the one kind that can be lacking
 * without being absent or zeros.
 *
 * In a region of huge pages, a chunk is absent either whole or not at all.
 *
 * A rewind changes the origin. So whoever reads it holds a reference, and installs
 * what it has read only if the region still has that origin.
 *
 * Any thread may call these.
 */
#ifndef SB_RAM_REGION_H
#define SB_RAM_REGION_H

#include "pack/fingerprint.h"
#include "ram/backing.h"
#include "ram/share.h"
#include "ram/uffd.h"
#include "util/thread.h"
#include "util/ticker.h"

/* Copies out what a checkpoint needs of a protected chunk. Must not wait for the store. */
typedef void sb_copy_before_write_fn(void *opaque, uint64_t chunk, bool for_guest);

typedef struct sb_region {
    atomic_uint references;
    struct sb_region *next; /* the pager's */
    char *name;             /* of the volume */
    uint8_t *address;
    uint64_t pages, chunks;
    sb_backing backing;
    atomic_bool is_exposed;      /* another process has its file, so protection would not hold */
    const sb_uffd *_Atomic uffd; /* NULL unless registered */
    atomic_bool lazy;

    const sbckpt_volume *origin; /* or NULL; a reference, which changes under the lock */
    sb_fingerprint_key key;
    sb_fingerprint zero_hash;
    atomic_uint_fast64_t absent_pages, borrowed_pages;

    /* These two belong to whoever reads the host's dirty log. */
    atomic_bool is_tracked; /* the log has run since RAM was last compared with the origin */
    sb_pageset *diverged;   /* if so: all that it has named since */

    sb_share *share; /* or NULL */
    int pagemap_fd;  /* if there is a share */
    sb_ticker sweeper;
    uint64_t swept_chunk; /* the sweeper's own */

    pthread_mutex_t lock;
    bool gone;              /* the block may be unmapped */
    sb_fingerprint *hashes; /* of the origin's pages; 0 where it has not been seen */
    bool *has_hashes;       /* by chunk */
    sb_pageset *absent;     /* if lazy */
    sb_pageset *vacant;     /* if lazy: neither absent nor borrowed, and likely not mapped */
    bool *surveyed;         /* if lazy: by chunk, whether its holes are known */
    sb_pageset *borrowed;   /* if there is a share */
    sb_pageset *discarded;  /* since the producer last asked */
    uint64_t discarded_first, discarded_end; /* the chunks of those */

    _Atomic uint8_t *protection; /* by chunk */
    pthread_cond_t copied;
    sb_copy_before_write_fn *copy_before_write; /* set while any chunk is protected */
    void *copy_opaque;
} sb_region;

/* Checks `block`, which may be of an older or a newer version. The caller gets one reference. */
int sb_region_new(const sbckpt_ram_block *block, sb_region **region, sbckpt_error *error);
sb_region *sb_region_ref(sb_region *region);
void sb_region_unref(sb_region *region);

static inline uint8_t *sb_region_page(const sb_region *region, uint64_t chunk, unsigned page)
{
    return region->address + (chunk * SB_CHUNK_PAGES + page) * SB_PAGE;
}

/* Gives a reference to the origin, or NULL. */
const sbckpt_volume *sb_region_hold_origin(sb_region *region);
void sb_origin_release(const sbckpt_volume *const *origin);
#define SB_AUTO_ORIGIN SB_CLEANUP(sb_origin_release)

/* Makes room for what is known of an origin, unless that is done. */
int sb_region_expect_origin(sb_region *region, sbckpt_error *error);
/* Then gives it that one, or none. The caller keeps the old one open, so that this never waits. */
void sb_region_set_origin(sb_region *region, const sbckpt_volume *origin);

/* From now on, faults on pages that the kernel lacks come to the pager. None is absent yet. */
int sb_region_make_lazy(sb_region *region, const sb_uffd *uffd, sbckpt_error *error);
/* Makes it lazy and all absent, before the pager has it. Only if it `shares` is it mapped anew. */
int sb_region_start_absent(sb_region *region, const sb_uffd *uffd, bool shares,
                           sbckpt_error *error);
/* Makes pages of a lazy region absent again, while nothing uses them. */
int sb_region_drop(sb_region *region, uint64_t chunk, const sb_pageset *pages, sbckpt_error *error);

/* Unregisters it. Its memory is not touched again. */
void sb_region_retire(sb_region *region);

/* In the place of the hash of a page that was borrowed. No page has it. */
#define SB_HASH_BORROWED 1

/* The page's fingerprint, so that no guest can pass one page off as another. Never 0. */
sb_fingerprint sb_region_hash(const sb_region *region, const void *page);

/* Empty unless the region is lazy. */
sb_pageset sb_region_absent(sb_region *region, uint64_t chunk);

/* Those of `pages`, none of them absent, that are now what the origin has. */
sb_pageset sb_region_unchanged(sb_region *region, uint64_t chunk, const sb_pageset *pages);

/* Call these before and after the program discards pages [first, end), as a balloon does. */
void sb_region_discard_begin(sb_region *region, uint64_t first, uint64_t end);
void sb_region_discard_end(sb_region *region, uint64_t first, uint64_t end);

/* Reports what was discarded since the last call. The callback runs under the lock. */
typedef void sb_discarded_fn(void *opaque, uint64_t chunk, const sb_pageset *pages);
void sb_region_take_discards(sb_region *region, sb_discarded_fn *on_discarded, void *opaque);

/* missing.c */

/* Answers a fault on a page that is not absent. -EAGAIN if it is absent. */
int sb_region_refill(sb_region *region, uint64_t page, sbckpt_error *error);

/* Finds the holes of a chunk, which then are not absent. It may read tree nodes. */
int sb_region_survey(sb_region *region, const sbckpt_volume *origin, uint64_t chunk,
                     sbckpt_error *error);

/*
 * Loads those of at most SB_CHUNK_PAGES `pages` that are absent, and leaves
 * them as the first `loaded` of the list. `buffer` has room for its pages.
 */
int sb_region_load(sb_region *region, const sbckpt_volume *origin, uint64_t *pages, size_t count,
                   uint8_t *buffer, size_t *loaded, sbckpt_error *error);

/* Under the lock: whether a page that was read from `origin` is still wanted, and its arrival. */
bool sb_region_wants(const sb_region *region, const sbckpt_volume *origin, uint64_t page);
void sb_region_note_loaded(sb_region *region, uint64_t page, sb_fingerprint hash);

/* huge.c. For a region of huge pages, these take the place of sb_region_load() and of zeros. */

int sb_region_load_huge(sb_region *region, const sbckpt_volume *origin, uint64_t *pages,
                        size_t count, size_t *loaded, sbckpt_error *error);
/* Under the lock. Returns 0 or a negative errno value. */
int sb_region_zero_huge(sb_region *region, uint64_t chunk);

/* borrow.c. Unless it says otherwise, each does nothing if the region has no share. */

/* Maps a share in the place of the block, and registers it. Else the block is left anonymous. */
int sb_region_share(sb_region *region, const sb_uffd *uffd, sbckpt_error *error);

/*
 * Borrows those of at most SB_CHUNK_PAGES pages that the share has, or can be given from `data`,
 * which may be NULL. `is_borrowed` says which, by their places in the list.
 */
void sb_region_borrow(sb_region *region, const sbckpt_volume *origin, const uint64_t *pages,
                      size_t count, const uint8_t *data, sb_pageset *is_borrowed);
/* Borrows all absent pages of a chunk that the share has. Returns their number. */
size_t sb_region_borrow_chunk(sb_region *region, const sbckpt_volume *origin, uint64_t chunk);

/* Under the lock: those of `pages` that are borrowed are so no more. */
void sb_region_give_back(sb_region *region, uint64_t chunk, const sb_pageset *pages);

/* Those of `pages` that are borrowed, and those that also have surely not been written. */
sb_pageset sb_region_borrowed(sb_region *region, uint64_t chunk, const sb_pageset *pages);
sb_pageset sb_region_unwritten(sb_region *region, uint64_t chunk, const sb_pageset *pages);

/*
 * Keeps pages that are mapped from being unmapped, as a borrowed one may be by the kernel, and one
 * of zeros when another copy frees the share's page. Most get memory of their own.
 */
void sb_region_privatize(sb_region *region, uint64_t chunk, const sb_pageset *pages);

/* protect.c */

/*
 * Write-protects chunks, while nothing writes to them. `copy_before_write` is then
 * called once for each, before it changes. Only pages that are mapped are safe.
 */
int sb_region_protect(sb_region *region, uint64_t first_chunk, uint64_t count);
bool sb_region_is_protected(const sb_region *region, uint64_t chunk);

/* Returns once the chunk is copied and writable, by this thread or another. */
void sb_region_release(sb_region *region, uint64_t chunk, bool for_guest);

/* Answers a write fault. It does not wait for another thread's copy. */
void sb_region_on_write(sb_region *region, uint64_t page);

#endif
