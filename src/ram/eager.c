/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loading a whole block before the guest runs, on a few threads so that reads overlap. */
#include "ram/pager.h"
#include "reader/pages.h"
#include "util/parallel.h"

#define THREADS 4
#define BATCH_CHUNKS 2
#define BATCH_PAGES (BATCH_CHUNKS * SB_CHUNK_PAGES)

typedef struct load {
    sb_region *region;
    int pagemap_fd;
    bool is_cleared;
    atomic_uint_fast64_t *loaded;
} load;

typedef struct batch {
    load *shared;
    uint64_t pages[BATCH_PAGES];
    sb_pageset blank[BATCH_CHUNKS]; /* of those: known to be zeros without a look */
    uint64_t loaded;
} batch;

/*
 * Memory that could not be cleared may be a mapping of a file, where touching a page allocates
 * it. So a page that is right already is not written, and a hole that is to stay one is not even
 * read.
 */
static void receive(void *opaque, size_t index, const void *data)
{
    batch *self = opaque;
    sb_region *region = self->shared->region;
    bool is_blank = sb_pageset_has(&self->blank[index / SB_CHUNK_PAGES], index % SB_CHUNK_PAGES);
    uint8_t *place = region->address + self->pages[index] * SB_PAGE;
    if (data && (is_blank || memcmp(place, data, SB_PAGE) != 0))
        memcpy(place, data, SB_PAGE);
    else if (!data && !is_blank && !sb_is_zero(place, SB_PAGE))
        memset(place, 0, SB_PAGE);
    region->hashes[self->pages[index]] = data ? sb_region_hash(region, data) : region->zero_hash;
    self->loaded += data != NULL;
}

static void find_blank(batch *self, uint64_t first, size_t count)
{
    const load *shared = self->shared;
    for (size_t i = 0; i < sb_chunks_in(count); i++) {
        uint64_t chunk = first / SB_CHUNK_PAGES + i;
        sb_pageset all = sb_pageset_range(chunk, first, first + count);
        if (shared->is_cleared)
            self->blank[i] = all;
        else
            sb_backing_find_untouched(&shared->region->backing, shared->pagemap_fd, chunk, &all,
                                      &self->blank[i]);
    }
}

static int batch_load(void *opaque, size_t index, sbckpt_error *error)
{
    batch self = {opaque};
    const sb_region *region = self.shared->region;
    uint64_t first = index * BATCH_PAGES;
    size_t count = sb_min(BATCH_PAGES, region->pages - first);
    for (size_t i = 0; i < count; i++)
        self.pages[i] = first + i;
    find_blank(&self, first, count);
    SB_TRY(sb_volume_fetch(region->origin, self.pages, count, receive, &self, error));
    *self.shared->loaded += self.loaded;
    return 0;
}

int sb_eager_load(sb_region *region, atomic_uint_fast64_t *loaded, sbckpt_error *error)
{
    SB_AUTO_CLOSE int pagemap_fd = sb_pagemap_open();
    load shared = {
        .region = region,
        .pagemap_fd = pagemap_fd,
        .loaded = loaded,
        .is_cleared = region->backing.kind == SB_BACKING_ANONYMOUS &&
                      sb_backing_drop(&region->backing, 0, region->pages),
    };
    memset(region->has_hashes, true, region->chunks * sizeof(*region->has_hashes));
    size_t count = (region->pages + BATCH_PAGES - 1) / BATCH_PAGES;
    return sb_parallel_for("sbckpt-load", count, THREADS, batch_load, &shared, error);
}
