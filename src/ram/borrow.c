/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A region's use of its share. The kernel tells nobody when a write gives a borrowed page a private
 * copy. So a sweeper looks for those and unpins them, or a guest could come to take twice its RAM.
 */
#include <sys/mman.h>

#include "ram/backing.h"
#include "ram/region.h"
#include "reader/snapshot.h"

#define SWEEP_PERIOD_NS (500 * SB_MILLISECOND)
#define SWEEP_CHUNKS 1024 /* at most, each time: some 10 ms */

static bool chunk_sweep(sb_region *region, uint64_t chunk)
{
    SB_LOCKED(&region->lock);
    if (region->gone || sb_pageset_is_empty(&region->borrowed[chunk]))
        return false;
    sb_pageset written, unwritten;
    sb_pagemap_classify(region->pagemap_fd, region->address, chunk, &region->borrowed[chunk],
                        &written, &unwritten);
    sb_region_give_back(region, chunk, &written);
    return true;
}

static void region_sweep(void *opaque)
{
    sb_region *region = opaque;
    for (uint64_t step = 0, swept = 0; step < region->chunks && swept < SWEEP_CHUNKS; step++) {
        region->swept_chunk = (region->swept_chunk + 1) % region->chunks;
        swept += chunk_sweep(region, region->swept_chunk);
    }
}

static bool block_map(const sb_region *region, int flags, int fd)
{
    return mmap(region->address, region->pages * SB_PAGE, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | flags, fd, 0) != MAP_FAILED;
}

int sb_region_share(sb_region *region, const sb_uffd *uffd, sbckpt_error *error)
{
    region->pagemap_fd = sb_pagemap_open();
    region->borrowed = calloc(region->chunks, sizeof(*region->borrowed));
    if (!uffd->can_share || region->pagemap_fd < 0 || !region->borrowed ||
        !(region->share = sb_share_open(region->origin)))
        return 0;
    if (block_map(region, 0, sb_share_fd(region->share)) &&
        sb_uffd_register(uffd, region->address, region->pages * SB_PAGE, SB_UFFD_UNMAPPED) == 0 &&
        sb_ticker_start(&region->sweeper, &region->origin->snapshot->store->clock, SWEEP_PERIOD_NS,
                        region_sweep, region, NULL) == 0)
        return 0;
    sb_share_close(SB_STEAL(region->share));
    return block_map(region, MAP_ANONYMOUS, -1)
               ? 0
               : sb_fail_errno(error, "cannot map %s", region->name);
}

/* The sets are of places in the list. */
typedef struct loan {
    sb_region *region;
    const sbckpt_volume *origin;
    const uint64_t *pages;
    size_t count;
    sb_pageset pinned, empty;
} loan;

/* How many of `set`, from the one at `index` on, are adjacent pages. */
static size_t run_length(const loan *job, const sb_pageset *set, size_t index)
{
    size_t length = 0;
    while (index + length < job->count && sb_pageset_has(set, index + length) &&
           job->pages[index + length] == job->pages[index] + length)
        length++;
    return length;
}

static void slots_pin(loan *job, bool claims)
{
    sb_ref refs[SB_CHUNK_PAGES];
    if (sb_tree_lookup(&job->origin->snapshot->store->pack_reader, job->origin->tree, job->pages,
                       job->count, refs, NULL) != 0)
        return;
    for (size_t i = 0; i < job->count; i++) {
        sb_pin pin = sb_share_pin(job->region->share, job->pages[i], refs[i], claims);
        if (pin != SB_PIN_REFUSED)
            sb_pageset_add(&job->pinned, i);
        if (pin == SB_PIN_EMPTY)
            sb_pageset_add(&job->empty, i);
    }
}

static void slots_fill(loan *job, const uint8_t *data)
{
    for (size_t index = 0, length; index < job->count; index += sb_max(length, 1)) {
        length = run_length(job, &job->empty, index);
        if (length &&
            sb_share_fill(job->region->share, job->pages[index], length, data + index * SB_PAGE))
            job->empty = sb_pageset_minus(job->empty, sb_pageset_range(0, index, index + length));
    }
}

/* Maps what is still wanted of the run at `index`, and returns how much that was. */
static size_t run_map(const loan *job, const sb_pageset *filled, size_t index)
{
    sb_region *region = job->region;
    uint64_t first = job->pages[index];
    size_t limit = run_length(job, filled, index), length = 0;
    SB_LOCKED(&region->lock);
    while (length < limit && sb_region_wants(region, job->origin, first + length))
        length++;
    ssize_t mapped =
        sb_uffd_continue(region->uffd, region->address + first * SB_PAGE, length * SB_PAGE);
    length = mapped > 0 ? (size_t)mapped / SB_PAGE : 0;
    for (uint64_t page = first; page < first + length; page++) {
        sb_region_note_loaded(region, page, SB_HASH_BORROWED);
        sb_pageset_add(&region->borrowed[page / SB_CHUNK_PAGES], page % SB_CHUNK_PAGES);
    }
    region->borrowed_pages += length;
    return length;
}

static void page_unpin(sb_share *share, uint64_t page)
{
    sb_pageset one = sb_pageset_range(page / SB_CHUNK_PAGES, page, page + 1);
    sb_share_unpin(share, page / SB_CHUNK_PAGES, &one);
}

void sb_region_borrow(sb_region *region, const sbckpt_volume *origin, const uint64_t *pages,
                      size_t count, const uint8_t *data, sb_pageset *is_borrowed)
{
    *is_borrowed = (sb_pageset){0};
    if (!region->share || count == 0)
        return;
    loan job = {region, origin, pages, count};
    slots_pin(&job, data != NULL);
    if (data)
        slots_fill(&job, data);
    sb_pageset filled = sb_pageset_minus(job.pinned, job.empty);
    for (size_t index = 0, length; index < count; index += sb_max(length, 1)) {
        length = sb_pageset_has(&filled, index) ? run_map(&job, &filled, index) : 0;
        *is_borrowed = sb_pageset_or(*is_borrowed, sb_pageset_range(0, index, index + length));
    }
    sb_pageset unused = sb_pageset_minus(job.pinned, *is_borrowed);
    SB_EACH_PAGE (index, &unused)
        page_unpin(region->share, pages[index]);
}

/* KVM asks for a page that it waits for as if to write to it, so only what is mapped ahead stays
 * shared. */
size_t sb_region_borrow_chunk(sb_region *region, const sbckpt_volume *origin, uint64_t chunk)
{
    if (!region->share)
        return 0;
    sb_pageset absent = sb_region_absent(region, chunk), is_borrowed;
    sb_pageset filled = sb_share_find_filled(region->share, chunk, &absent);
    uint64_t pages[SB_CHUNK_PAGES];
    size_t count = 0;
    SB_EACH_PAGE (page, &filled)
        pages[count++] = chunk * SB_CHUNK_PAGES + page;
    sb_region_borrow(region, origin, pages, count, NULL, &is_borrowed);
    return sb_pageset_count(&is_borrowed);
}

void sb_region_give_back(sb_region *region, uint64_t chunk, const sb_pageset *pages)
{
    if (!region->share)
        return;
    sb_pageset borrowed = sb_pageset_and(region->borrowed[chunk], *pages);
    region->borrowed[chunk] = sb_pageset_minus(region->borrowed[chunk], borrowed);
    region->borrowed_pages -= sb_pageset_count(&borrowed);
    sb_share_unpin(region->share, chunk, &borrowed);
}

sb_pageset sb_region_borrowed(sb_region *region, uint64_t chunk, const sb_pageset *pages)
{
    if (!region->share)
        return (sb_pageset){0};
    SB_LOCKED(&region->lock);
    return sb_pageset_and(region->borrowed[chunk], *pages);
}

sb_pageset sb_region_unwritten(sb_region *region, uint64_t chunk, const sb_pageset *pages)
{
    if (!region->share)
        return (sb_pageset){0};
    SB_LOCKED(&region->lock);
    sb_pageset borrowed = sb_pageset_and(region->borrowed[chunk], *pages), written, unwritten;
    sb_pagemap_classify(region->pagemap_fd, region->address, chunk, &borrowed, &written,
                        &unwritten);
    return unwritten;
}

/*
 * The write changes nothing, and is atomic because the guest may be writing too. Whole chunks are
 * asked for when all RAM is, so their zeros are kept from taking memory where that can be done.
 */
__attribute__((no_sanitize("thread"))) void sb_region_privatize(sb_region *region, uint64_t chunk,
                                                                const sb_pageset *pages)
{
    if (!region->share)
        return;
    bool is_whole = sb_pageset_count(pages) == SB_CHUNK_PAGES;
    SB_EACH_PAGE (page, pages)
        if (!is_whole || !sb_share_block(region->share, chunk * SB_CHUNK_PAGES + page))
            __atomic_fetch_or((volatile uint8_t *)sb_region_page(region, chunk, page), 0,
                              __ATOMIC_RELAXED);
}
