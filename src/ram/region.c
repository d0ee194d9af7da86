/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Creates and frees regions, and tracks the pages that the guest discards or leaves unchanged. */
#include "ram/region.h"

#include <stdio.h>

#include "util/error.h"

int sb_region_new(const sbckpt_ram_block *theirs, sb_region **result, sbckpt_error *error)
{
    sbckpt_ram_block block;
    SB_TRY(sb_options_load(&block, sizeof(block), theirs, error));
    if (!block.name || !block.address || (uintptr_t)block.address % SB_PAGE != 0 ||
        block.size_bytes == 0 || block.size_bytes % SB_PAGE != 0)
        return sb_fail(error, -EINVAL, "the RAM block \"%s\" is not a whole number of pages",
                       block.name ? block.name : "");

    sb_region *region = malloc(sizeof(*region));
    if (!region)
        return sb_fail_memory(error);
    uint64_t pages = block.size_bytes / SB_PAGE, chunks = sb_chunks_in(pages);
    *region = (sb_region){
        .references = 1,
        .address = block.address,
        .pages = pages,
        .chunks = chunks,
        .backing = sb_backing_of(&block),
        .diverged = calloc(chunks, sizeof(sb_pageset)),
        .pagemap_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .copied = PTHREAD_COND_INITIALIZER,
        .discarded = calloc(chunks, sizeof(sb_pageset)),
        .discarded_first = chunks,
        .protection = calloc(chunks, sizeof(*region->protection)),
    };
    if (asprintf(&region->name, "ram/%s", block.name) < 0)
        region->name = NULL;
    if (!region->name || !region->diverged || !region->discarded || !region->protection) {
        sb_region_unref(region);
        return sb_fail_memory(error);
    }
    *result = region;
    return 0;
}

sb_region *sb_region_ref(sb_region *region)
{
    region->references++;
    return region;
}

void sb_region_unref(sb_region *region)
{
    if (!region || --region->references > 0)
        return;
    sb_ticker_stop(&region->sweeper);
    sb_share_close(region->share);
    sb_close_pointer(&region->pagemap_fd);
    sb_origin_release(&region->origin);
    free(region->name);
    free(region->diverged);
    free(region->hashes);
    free(region->has_hashes);
    free(region->borrowed);
    free(region->absent);
    free(region->vacant);
    free(region->surveyed);
    free(region->discarded);
    free((void *)region->protection);
    free(region);
}

sb_fingerprint sb_region_hash(const sb_region *region, const void *page)
{
    sb_fingerprint hash = sb_page_fingerprint(&region->key, page);
    return hash > SB_HASH_BORROWED ? hash : SB_HASH_BORROWED + 1;
}

void sb_region_retire(sb_region *region)
{
    SB_LOCKED(&region->lock);
    region->gone = true;
    if (region->uffd)
        sb_uffd_unregister(region->uffd, region->address, region->pages * SB_PAGE);
}

sb_pageset sb_region_absent(sb_region *region, uint64_t chunk)
{
    if (!region->lazy)
        return (sb_pageset){0};
    SB_LOCKED(&region->lock);
    return region->absent[chunk];
}

sb_pageset sb_region_unchanged(sb_region *region, uint64_t chunk, const sb_pageset *pages)
{
    /* Only the caller could change the hash of a page that is not absent, so no lock is needed. */
    const sb_fingerprint *hashes = region->hashes + chunk * SB_CHUNK_PAGES;
    sb_pageset unchanged = sb_region_unwritten(region, chunk, pages);
    SB_EACH_PAGE (page, pages) {
        if (hashes[page] <= SB_HASH_BORROWED)
            continue;
        const uint8_t *data = sb_region_page(region, chunk, page);
        if (hashes[page] == region->zero_hash ? sb_is_zero(data, SB_PAGE)
                                              : hashes[page] == sb_region_hash(region, data))
            sb_pageset_add(&unchanged, page);
    }
    return unchanged;
}

void sb_region_discard_begin(sb_region *region, uint64_t first, uint64_t end)
{
    for (uint64_t chunk = first / SB_CHUNK_PAGES; chunk < sb_chunks_in(end); chunk++) {
        sb_region_release(region, chunk, true);
        sb_pageset range = sb_pageset_range(chunk, first, end);
        if (!region->lazy || (region->backing.is_huge && sb_pageset_count(&range) < SB_CHUNK_PAGES))
            continue;
        SB_LOCKED(&region->lock);
        sb_pageset forgotten = sb_pageset_and(region->absent[chunk], range);
        region->absent_pages -= sb_pageset_count(&forgotten);
        region->absent[chunk] = sb_pageset_minus(region->absent[chunk], range);
        region->vacant[chunk] = sb_pageset_or(region->vacant[chunk], range);
        sb_region_give_back(region, chunk, &range);
    }
}

void sb_region_discard_end(sb_region *region, uint64_t first, uint64_t end)
{
    SB_LOCKED(&region->lock);
    for (uint64_t chunk = first / SB_CHUNK_PAGES; chunk < sb_chunks_in(end); chunk++)
        region->discarded[chunk] =
            sb_pageset_or(region->discarded[chunk], sb_pageset_range(chunk, first, end));
    region->discarded_first = sb_min(region->discarded_first, first / SB_CHUNK_PAGES);
    region->discarded_end = sb_max(region->discarded_end, sb_chunks_in(end));
}

void sb_region_take_discards(sb_region *region, sb_discarded_fn *on_discarded, void *opaque)
{
    SB_LOCKED(&region->lock);
    for (uint64_t chunk = region->discarded_first; chunk < region->discarded_end; chunk++) {
        if (sb_pageset_is_empty(&region->discarded[chunk]))
            continue;
        on_discarded(opaque, chunk, &region->discarded[chunk]);
        region->discarded[chunk] = (sb_pageset){0};
    }
    region->discarded_first = region->chunks;
    region->discarded_end = 0;
}
