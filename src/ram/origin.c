/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Gives a region an origin, or another one, and leaves pages to be loaded from that. */
#include <sys/mman.h>

#include "ram/region.h"
#include "util/error.h"

static const sbckpt_volume *origin_hold(const sbckpt_volume *origin)
{
    if (origin)
        sbckpt_snapshot_ref(sbckpt_volume_snapshot(origin));
    return origin;
}

const sbckpt_volume *sb_region_hold_origin(sb_region *region)
{
    SB_LOCKED(&region->lock);
    return origin_hold(region->origin);
}

void sb_origin_release(const sbckpt_volume *const *origin)
{
    if (*origin)
        sbckpt_snapshot_close(sbckpt_volume_snapshot(*origin));
}

int sb_region_expect_origin(sb_region *region, sbckpt_error *error)
{
    static const uint8_t zeros[SBCKPT_PAGE_BYTES];
    if (region->hashes)
        return 0;
    SB_AUTO_FREE sb_fingerprint *hashes = calloc(region->pages, sizeof(*hashes));
    SB_AUTO_FREE bool *has_hashes = calloc(region->chunks, sizeof(*has_hashes));
    if (!hashes || !has_hashes)
        return sb_fail_memory(error);
    SB_LOCKED(&region->lock);
    region->hashes = SB_STEAL(hashes);
    region->has_hashes = SB_STEAL(has_hashes);
    sb_fingerprint_key_make(&region->key);
    region->zero_hash = sb_region_hash(region, zeros);
    return 0;
}

void sb_region_set_origin(sb_region *region, const sbckpt_volume *origin)
{
    SB_AUTO_ORIGIN const sbckpt_volume *old = NULL; /* released after the lock */
    SB_LOCKED(&region->lock);
    if (origin == region->origin)
        return;
    old = region->origin; /* NOLINT(clang-analyzer-deadcode.DeadStores): the cleanup reads it */
    region->origin = origin_hold(origin);
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++) {
        uint64_t first = chunk * SB_CHUNK_PAGES;
        if (region->has_hashes[chunk])
            memset(region->hashes + first, 0,
                   sb_min(SB_CHUNK_PAGES, region->pages - first) * sizeof(*region->hashes));
        region->has_hashes[chunk] = false;
    }
    if (region->lazy)
        memset(region->surveyed, 0, region->chunks * sizeof(*region->surveyed));
}

static int bitmaps_make(sb_region *region, sbckpt_error *error)
{
    if (region->absent)
        return 0;
    SB_AUTO_FREE sb_pageset *absent = calloc(region->chunks, sizeof(*absent));
    SB_AUTO_FREE sb_pageset *vacant = calloc(region->chunks, sizeof(*vacant));
    SB_AUTO_FREE bool *surveyed = calloc(region->chunks, sizeof(*surveyed));
    if (!absent || !vacant || !surveyed)
        return sb_fail_memory(error);
    region->absent = SB_STEAL(absent);
    region->vacant = SB_STEAL(vacant);
    region->surveyed = SB_STEAL(surveyed);
    return 0;
}

/* In a file, the kernel would make a transparent huge page of absent ones too, with no fault. */
static int region_register(sb_region *region, const sb_uffd *uffd, sbckpt_error *error)
{
    if (sb_backing_is_file(&region->backing))
        madvise(region->address, region->pages * SB_PAGE, MADV_NOHUGEPAGE);
    errno = -sb_uffd_register(uffd, region->address, region->pages * SB_PAGE, SB_UFFD_MISSING);
    return errno ? sb_fail_errno(error, "cannot register %s with userfaultfd", region->name) : 0;
}

int sb_region_make_lazy(sb_region *region, const sb_uffd *uffd, sbckpt_error *error)
{
    SB_LOCKED(&region->lock);
    if (region->lazy)
        return 0;
    SB_TRY(bitmaps_make(region, error));
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++)
        region->vacant[chunk] = sb_pageset_range(chunk, 0, region->pages);
    SB_TRY(region_register(region, uffd, error));
    region->uffd = uffd;
    region->lazy = true;
    return 0;
}

static int fail_discard(const sb_region *region, sbckpt_error *error)
{
    return sb_fail_errno(error, "cannot discard %s, which may be locked", region->name);
}

/* In this order, so that the kernel cannot fill in a huge page between the two. */
static int region_clear(sb_region *region, const sb_uffd *uffd, sbckpt_error *error)
{
    SB_TRY(region_register(region, uffd, error));
    if (sb_backing_drop(&region->backing, 0, region->pages))
        return 0;
    int code = fail_discard(region, error);
    sb_uffd_unregister(uffd, region->address, region->pages * SB_PAGE);
    return code;
}

int sb_region_start_absent(sb_region *region, const sb_uffd *uffd, bool shares, sbckpt_error *error)
{
    SB_TRY(bitmaps_make(region, error));
    if (shares)
        SB_TRY(sb_region_share(region, uffd, error));
    if (!region->share)
        SB_TRY(region_clear(region, uffd, error));
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++)
        region->absent[chunk] = sb_pageset_range(chunk, 0, region->pages);
    region->absent_pages = region->pages;
    region->uffd = uffd;
    region->lazy = true;
    return 0;
}

int sb_region_drop(sb_region *region, uint64_t chunk, const sb_pageset *pages, sbckpt_error *error)
{
    SB_LOCKED(&region->lock);
    sb_pageset dropped = sb_pageset_minus(*pages, region->absent[chunk]);
    if (sb_pageset_is_empty(&dropped))
        return 0;
    /* Absent pages join the runs, to save calls. */
    sb_pageset absent = sb_pageset_or(dropped, region->absent[chunk]);
    SB_EACH_RUN (run, &absent)
        if (sb_pageset_find(&dropped, run.first, true) < run.end &&
            !sb_backing_drop(&region->backing, chunk * SB_CHUNK_PAGES + run.first,
                             run.end - run.first))
            return fail_discard(region, error);
    sb_region_give_back(region, chunk, &dropped);
    region->absent[chunk] = absent;
    region->absent_pages += sb_pageset_count(&dropped);
    region->vacant[chunk] = sb_pageset_minus(region->vacant[chunk], dropped);
    region->surveyed[chunk] = false;
    return 0;
}
