/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Filling the missing pages of a lazy region: with zeros, from its share or from its origin. */
#include "ram/region.h"
#include "reader/pages.h"
#include "util/error.h"

/* The longest that one thread keeps the region's lock: about 80 microseconds. */
#define INSTALL_PAGES_MAX 64

/* In a file, zeros take memory. So many at most are made for one fault. */
#define FILE_ZEROS_PAGES 16

static int fail_install(const sb_region *region, int code, sbckpt_error *error)
{
    errno = -code;
    return sb_fail_errno(error, "cannot install a page of %s", region->name);
}

/* The kernel has taken it out of the mapping, or else has given it a private copy meanwhile. */
static int borrow_again(sb_region *region, uint8_t *place, sbckpt_error *error)
{
    ssize_t result = sb_uffd_continue(region->uffd, place, SB_PAGE);
    if (result == -EEXIST)
        sb_uffd_wake(region->uffd, place);
    return result > 0 || result == -EEXIST ? 0 : fail_install(region, (int)result, error);
}

/* Mapping the zero page takes no memory, so the neighbours are spared their faults. */
static int zeros_map(sb_region *region, uint64_t chunk, unsigned index)
{
    unsigned window = sb_backing_is_file(&region->backing) ? FILE_ZEROS_PAGES : SB_CHUNK_PAGES;
    unsigned window_first = index - index % window;
    sb_pageset *vacant = &region->vacant[chunk];
    sb_page_run run = {index,
                       sb_min(sb_pageset_find(vacant, index + 1, false), window_first + window)};
    while (run.first > window_first && sb_pageset_has(vacant, run.first - 1))
        run.first--;
    *vacant = sb_pageset_minus(*vacant, sb_pageset_range(0, run.first, run.end));
    return sb_uffd_zero(region->uffd, sb_region_page(region, chunk, run.first),
                        (run.end - run.first) * SB_PAGE);
}

int sb_region_refill(sb_region *region, uint64_t page, sbckpt_error *error)
{
    uint64_t chunk = page / SB_CHUNK_PAGES;
    unsigned index = page % SB_CHUNK_PAGES;
    SB_LOCKED(&region->lock);
    if (region->gone)
        return 0;
    if (sb_pageset_has(&region->absent[chunk], index))
        return -EAGAIN;
    if (region->share && sb_pageset_has(&region->borrowed[chunk], index))
        return borrow_again(region, sb_region_page(region, chunk, index), error);
    int result = region->backing.is_huge ? sb_region_zero_huge(region, chunk)
                                         : zeros_map(region, chunk, index);
    return result == 0 ? 0 : fail_install(region, result, error);
}

typedef struct survey {
    uint64_t chunk;
    sb_pageset data;
} survey;

static int note_data(void *opaque, uint64_t offset, uint64_t length_bytes)
{
    survey *found = opaque;
    found->data = sb_pageset_or(found->data, sb_pageset_range(found->chunk, offset / SB_PAGE,
                                                              sb_pages_in(offset + length_bytes)));
    return 0;
}

static bool is_surveyed(sb_region *region, uint64_t chunk)
{
    SB_LOCKED(&region->lock);
    return region->surveyed[chunk];
}

int sb_region_survey(sb_region *region, const sbckpt_volume *origin, uint64_t chunk,
                     sbckpt_error *error)
{
    if (is_surveyed(region, chunk))
        return 0;
    uint64_t first = chunk * SB_CHUNK_PAGES;
    survey found = {.chunk = chunk};
    SB_TRY(sbckpt_volume_map(origin, first * SB_PAGE,
                             sb_min(SB_CHUNK_PAGES, region->pages - first) * SB_PAGE, note_data,
                             &found, error));

    SB_LOCKED(&region->lock);
    if (region->origin != origin)
        return 0;
    sb_pageset holes = sb_pageset_minus(region->absent[chunk], found.data);
    if (region->backing.is_huge && !sb_pageset_is_empty(&found.data))
        holes = (sb_pageset){0};
    SB_EACH_PAGE (page, &holes)
        sb_region_note_loaded(region, first + page, region->zero_hash);
    region->vacant[chunk] = sb_pageset_or(region->vacant[chunk], holes);
    region->surveyed[chunk] = true;
    return 0;
}

typedef struct batch {
    sb_region *region;
    const sbckpt_volume *origin;
    uint64_t pages[SB_CHUNK_PAGES];
    size_t count;
    uint8_t *data;
    sb_pageset is_done; /* by place in the list */
    sb_fingerprint hashes[SB_CHUNK_PAGES];
} batch;

static void receive(void *opaque, size_t index, const void *data)
{
    uint8_t *place = (uint8_t *)opaque + index * SB_PAGE;
    if (data)
        memcpy(place, data, SB_PAGE);
    else
        memset(place, 0, SB_PAGE);
}

bool sb_region_wants(const sb_region *region, const sbckpt_volume *origin, uint64_t page)
{
    return !region->gone && region->origin == origin &&
           sb_pageset_has(&region->absent[page / SB_CHUNK_PAGES], page % SB_CHUNK_PAGES);
}

void sb_region_note_loaded(sb_region *region, uint64_t page, sb_fingerprint hash)
{
    region->hashes[page] = hash;
    region->has_hashes[page / SB_CHUNK_PAGES] = true;
    sb_pageset_remove(&region->absent[page / SB_CHUNK_PAGES], page % SB_CHUNK_PAGES);
    region->absent_pages--;
}

static void batch_list(batch *job, const uint64_t *pages, size_t count)
{
    SB_LOCKED(&job->region->lock);
    job->count = 0;
    for (size_t i = 0; i < count; i++)
        if (sb_region_wants(job->region, job->origin, pages[i]))
            job->pages[job->count++] = pages[i];
}

/*
 * Installs the run that starts at `index`, and returns its length. Pages that
 * were loaded or discarded during the fetch are left as they are.
 */
static int install_run(batch *job, size_t index)
{
    sb_region *region = job->region;
    uint64_t first = job->pages[index];
    size_t limit = sb_min(INSTALL_PAGES_MAX, job->count - index), length = 0;
    SB_LOCKED(&region->lock);
    while (length < limit && job->pages[index + length] == first + length &&
           !sb_pageset_has(&job->is_done, index + length) &&
           sb_region_wants(region, job->origin, first + length))
        length++;
    ssize_t copied = sb_uffd_copy(region->uffd, region->address + first * SB_PAGE,
                                  job->data + index * SB_PAGE, length * SB_PAGE);
    if (copied < 0)
        return (int)copied;
    length = (size_t)copied / SB_PAGE; /* the guest may be writing to those already */
    for (size_t i = 0; i < length; i++) {
        sb_region_note_loaded(region, first + i, job->hashes[index + i]);
        sb_pageset_add(&job->is_done, index + i);
    }
    return (int)length;
}

static int batch_install(batch *job, sbckpt_error *error)
{
    for (size_t i = 0; i < job->count; i++)
        if (!sb_pageset_has(&job->is_done, i))
            job->hashes[i] = sb_region_hash(job->region, job->data + i * SB_PAGE);
    for (size_t index = 0; index < job->count;) {
        int length = sb_pageset_has(&job->is_done, index) ? 0 : install_run(job, index);
        if (length < 0)
            return fail_install(job->region, length, error);
        index += sb_max(length, 1);
    }
    return 0;
}

/* Moves the pages that are done from the batch to the end of a list. */
static void batch_report(batch *job, uint64_t *pages, size_t *count)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->count; i++) {
        if (sb_pageset_has(&job->is_done, i))
            pages[(*count)++] = job->pages[i];
        else
            job->pages[kept++] = job->pages[i];
    }
    job->count = kept;
}

int sb_region_load(sb_region *region, const sbckpt_volume *origin, uint64_t *pages, size_t count,
                   uint8_t *buffer, size_t *loaded, sbckpt_error *error)
{
    *loaded = 0;
    if (region->backing.is_huge)
        return sb_region_load_huge(region, origin, pages, count, loaded, error);
    batch job;
    job.region = region;
    job.origin = origin;
    job.data = buffer;
    batch_list(&job, pages, count);
    sb_region_borrow(region, origin, job.pages, job.count, NULL, &job.is_done);
    batch_report(&job, pages, loaded);
    if (job.count == 0)
        return 0;

    SB_TRY(sb_volume_fetch(origin, job.pages, job.count, receive, buffer, error));
    sb_region_borrow(region, origin, job.pages, job.count, buffer, &job.is_done);
    int result = batch_install(&job, error);
    batch_report(&job, pages, loaded);
    return result;
}
