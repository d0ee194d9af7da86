/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The pager loads a restored guest's RAM as it is needed, and write-protects RAM for a producer.
 * It does both through one userfaultfd, and keeps a region (region.h) for each block of RAM.
 *
 * One thread reads the faults. It answers those that need nothing from the store, and passes the
 * rest to the loader, so a slow store never delays a write fault or a page known to be zeros.
 *
 * The pager owns its loader, its hints and a reference to each region. Whoever uses a region
 * without the pager's lock holds a reference of its own. Any thread may call these.
 */
#ifndef SB_RAM_PAGER_H
#define SB_RAM_PAGER_H

#include "hints/hints.h"
#include "ram/backing.h"
#include "ram/region.h"
#include "util/bucket.h"

typedef struct sb_loader sb_loader;

struct sbckpt_pager {
    sbckpt_pager_options options;
    sb_bucket pace; /* hints and queued prefetches both spend from it; only the latter wait */

    pthread_mutex_t lock; /* taken before a region's */
    sb_region *regions;
    bool tried_uffd;
    sbckpt_error uffd_failure;
    sb_uffd uffd;
    int stop_fd;
    pthread_t thread; /* reads the faults, if there is a userfaultfd */
    sbckpt_snapshot *origin;
    char origin_id[SBCKPT_ID_BYTES];
    sb_hints *hints; /* if any page has been absent; they are the origin's */
    sbckpt_load load;
    bool stays_eager; /* that is how it was restored, so no rewind leaves a page absent */

    sbckpt_store *store;         /* a reference, once there has been an origin */
    _Atomic(sb_loader *) loader; /* once any region may be lazy */
    atomic_bool user_mode, has_failed;
    atomic_bool was_captured; /* by a producer that has closed */
    atomic_uint waiting_faults;
    atomic_uint_fast64_t loaded_pages, prefetched_pages;
    atomic_uint_fast64_t faults, store_faults, store_wait_ns, write_faults;
};

/* Opens userfaultfd and starts answering faults, once. */
int sb_pager_connect(sbckpt_pager *pager, sbckpt_error *error);

/* Adds a region to the pager, which takes over the caller's reference. */
void sb_pager_add(sbckpt_pager *pager, sb_region *region);

/*
 * A reference to the region of a block, which is made if the block is new or
 * has changed, and is registered for write protection if the host allows.
 */
int sb_pager_adopt(sbckpt_pager *pager, const sbckpt_ram_block *block, sb_region **region,
                   sbckpt_error *error);

/* Forgets the regions that only a producer needed. */
void sb_pager_disown(sbckpt_pager *pager);

/* The snapshot that was last loaded, or NULL. It is the pager's, and only a rewind changes it. */
sbckpt_snapshot *sb_pager_origin(sbckpt_pager *pager);

/* sb_region_refill(), for any region, whatever a producer is doing to it. */
int sb_pager_refill(sb_region *region, uint64_t page, sbckpt_error *error);

/* Tells the program, through on_fatal and only once, that the guest cannot go on. */
void sb_pager_fail(sbckpt_pager *pager, const sbckpt_error *cause);

/* restore.c */

/*
 * Below this a block is firmware, flash or video memory: quick to load, and given
 * to system calls in ways that sbckpt_pager_touch() does not see.
 */
#define SB_LAZY_BYTES_MIN (32 * SB_MIB)

/* Finds the volume of each region. -EINVAL names one that is not in both, or differs in size. */
int sb_pager_match(const sbckpt_snapshot *snapshot, sb_region *const *regions, size_t count,
                   const sbckpt_volume **volumes, sbckpt_error *error);

/* Starts the loader, once. */
int sb_pager_prepare_paging(sbckpt_pager *pager, sbckpt_error *error);

/* What the pager had of an origin that it has left. Ending that waits for the store. */
typedef struct sb_past_origin {
    sbckpt_snapshot *snapshot;
    sb_hints *hints;
} sb_past_origin;

/* Makes `snapshot`, which may be NULL, the origin. It never waits. */
sb_past_origin sb_pager_set_origin(sbckpt_pager *pager, sbckpt_snapshot *snapshot);
void sb_past_origin_end(sb_past_origin *past);

/* Starts to fetch what the origin's hints, or the way of loading, call for. */
void sb_pager_fetch_ahead(sbckpt_pager *pager);

/* loader.c: the threads that read the store. Any thread may queue work, and none waits. */

int sb_loader_new(sbckpt_pager *pager, sb_loader **loader, sbckpt_error *error);
void sb_loader_free(sb_loader *loader);
void sb_loader_fault(sb_loader *loader, sb_region *region, uint64_t page);
void sb_loader_prefetch(sb_loader *loader, sb_region *region, uint64_t first, uint64_t end);

/* prefetch.c */

/* Returns once no page of the region is absent. */
void sb_pager_load_all(sbckpt_pager *pager, sb_region *region);

/* As sb_region_load(), on the calling thread, for pages in chunks that may not be surveyed. */
int sb_prefetch_pages(sbckpt_pager *pager, sb_region *region, const sbckpt_volume *origin,
                      uint64_t *pages, size_t count, uint8_t *buffer, sbckpt_error *error);

/* Loads the pages that a hint names. Its opaque argument is the pager. */
sb_hint_fn sb_prefetch_hinted;

/* eager.c */

/* Loads the whole origin of a region that is not registered, and counts the pages in `loaded`. */
int sb_eager_load(sb_region *region, atomic_uint_fast64_t *loaded, sbckpt_error *error);

#endif
