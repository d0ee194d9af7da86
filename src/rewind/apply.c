/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Carries a plan out. The region gets its new origin first, so that from then on no page of the old
 * one can arrive. A page that is right already is not written: it may be borrowed, or hold code
 * that the host has translated.
 */
#include "rewind/plan.h"

#define STREAM_CHUNKS 8 /* in one read of the store */

void sb_plan_report(const sb_plan *plan, uint64_t chunk, const sb_pageset *pages)
{
    const sb_planner *planner = plan->planner;
    SB_EACH_RUN (run, pages)
        planner->host->changed(planner->opaque, plan->index, chunk * SB_CHUNK_PAGES + run.first,
                               run.end - run.first);
}

static void page_write(const sb_plan *plan, uint64_t page, const void *data)
{
    sb_planner *planner = plan->planner;
    uint8_t *place = plan->block->region->address + page * SB_PAGE;
    if (data ? memcmp(place, data, SB_PAGE) == 0 : sb_is_zero(place, SB_PAGE))
        return;
    if (data)
        memcpy(place, data, SB_PAGE);
    else
        memset(place, 0, SB_PAGE);
    planner->copied_pages++;
    planner->host->changed(planner->opaque, plan->index, page, 1);
}

static int pages_drop(const sb_plan *plan, uint64_t chunk, const sb_pageset *changed,
                      sbckpt_error *error)
{
    sb_block *block = plan->block;
    sb_pageset pages = sb_pageset_minus(*changed, sb_region_absent(block->region, chunk));
    if (!block->region->lazy || sb_pageset_is_empty(&pages))
        return 0;
    block->chunks[chunk].mapped = sb_pageset_minus(block->chunks[chunk].mapped, pages);
    plan->planner->dropped_pages += sb_pageset_count(&pages);
    sb_plan_report(plan, chunk, &pages);
    return sb_region_drop(block->region, chunk, &pages, error);
}

/* What is not in hand was absent when the plan was made, and may have been loaded since. */
static int changes_copy(const sb_plan *plan, sbckpt_error *error)
{
    size_t next = 0;
    for (size_t i = 0; i < plan->changes.count; i++) {
        sb_chunk_set rest = plan->changes.items[i];
        for (; next < plan->count && plan->pages[next] / SB_CHUNK_PAGES == rest.chunk; next++) {
            page_write(plan, plan->pages[next], plan->contents[next]);
            sb_pageset_remove(&rest.pages, plan->pages[next] % SB_CHUNK_PAGES);
        }
        SB_TRY(pages_drop(plan, rest.chunk, &rest.pages, error));
    }
    return 0;
}

typedef struct stream {
    const sb_plan *plan;
    uint64_t pages[STREAM_CHUNKS * SB_CHUNK_PAGES];
    bool is_untouched[STREAM_CHUNKS * SB_CHUNK_PAGES];
    size_t count;
} stream;

/* To look at an untouched page of a file would give it memory. */
static void page_receive(void *opaque, size_t index, const void *data)
{
    const stream *job = opaque;
    if (data || !job->is_untouched[index])
        page_write(job->plan, job->pages[index], data);
}

static void stream_add(stream *job, const sb_chunk_set *change)
{
    sb_block *block = job->plan->block;
    sb_pageset present =
        sb_pageset_minus(change->pages, sb_region_absent(block->region, change->chunk));
    sb_pageset untouched = sb_block_find_untouched(block, change->chunk, &present);
    SB_EACH_PAGE (page, &present) {
        job->pages[job->count] = change->chunk * SB_CHUNK_PAGES + page;
        job->is_untouched[job->count++] = sb_pageset_has(&untouched, page);
    }
}

static int changes_stream(const sb_plan *plan, sbckpt_error *error)
{
    SB_AUTO_FREE stream *job = malloc(sizeof(*job));
    if (!job)
        return sb_fail_memory(error);
    job->plan = plan;
    for (size_t first = 0; first < plan->changes.count; first += STREAM_CHUNKS) {
        job->count = 0;
        for (size_t i = first; i < sb_min(first + STREAM_CHUNKS, plan->changes.count); i++)
            stream_add(job, &plan->changes.items[i]);
        SB_TRY(sbckpt_volume_read_pages(plan->target, job->pages, job->count, page_receive, job,
                                        error));
    }
    return 0;
}

int sb_plan_apply(sb_plan *plan, sbckpt_error *error)
{
    sb_region_set_origin(plan->block->region, plan->target);
    if (!plan->target) /* all pages were pending, and so were saved */
        return 0;
    if (plan->method == SB_METHOD_STREAM)
        return changes_stream(plan, error);
    return changes_copy(plan, error); /* DROP has nothing in hand */
}
