/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Takes a rewind back, if the devices refuse the target's state or the store fails in the pause.
 * RAM's pages wait in staging meanwhile, which no checkpoint is using.
 */
#include "rewind/plan.h"

static uint32_t *slots_of(const sb_block *block, uint64_t chunk, unsigned page)
{
    return block->slots + chunk * SB_CHUNK_PAGES + page;
}

static int chunk_save(sb_plan *plan, uint64_t chunk, sb_pageset pages, sbckpt_error *error)
{
    sb_block *block = plan->block;
    sb_staging *staging = block->memory->staging;
    pages = sb_pageset_minus(pages, sb_region_absent(block->region, chunk));
    sb_pageset unknown = sb_pageset_minus(pages, block->chunks[chunk].mapped), blank = {0};
    if (!sb_pageset_is_empty(&unknown))
        blank = sb_block_find_untouched(block, chunk, &unknown);
    pages = sb_pageset_minus(pages, blank);
    SB_TRY(sb_chunk_sets_add(&plan->blank, chunk, &blank, error));
    SB_TRY(sb_chunk_sets_add(&plan->staged, chunk, &pages, error));
    /* Staging may hand them to a system call, for which they have to be mapped. */
    sb_block_map(block, chunk, &pages);
    SB_EACH_RUN (run, &pages) {
        uint32_t *slots = slots_of(block, chunk, run.first);
        sb_staging_take(staging, slots, run.end - run.first, 0);
        SB_TRY(sb_staging_put(staging, slots, sb_region_page(block->region, chunk, run.first),
                              run.end - run.first, error));
    }
    return 0;
}

/* Pages that are dropped can be loaded from the base later. Others must not depend on the store. */
int sb_plan_save(sb_plan *plan, sbckpt_error *error)
{
    for (size_t i = 0; i < plan->changes.count; i++) {
        const sb_chunk_set *change = &plan->changes.items[i];
        bool is_dropped = plan->method == SB_METHOD_DROP;
        SB_TRY(chunk_save(plan, change->chunk,
                          is_dropped ? plan->block->pending[change->chunk] : change->pages, error));
    }
    return 0;
}

void sb_plan_reverse(sb_plan *plan)
{
    plan->target = plan->base;
    plan->is_reversed = true;
    plan->change_count = UINT64_MAX;
}

/* Leaves the pages as zeros, whether or not they were absent, and with nothing to wait for. */
static void absence_end(sb_region *region, uint64_t chunk, const sb_pageset *pages)
{
    sb_pageset absent = sb_pageset_and(sb_region_absent(region, chunk), *pages);
    SB_EACH_RUN (run, &absent)
        sb_region_discard_begin(region, chunk * SB_CHUNK_PAGES + run.first,
                                chunk * SB_CHUNK_PAGES + run.end);
}

static void blank_put_back(sb_block *block, const sb_chunk_set *change)
{
    absence_end(block->region, change->chunk, &change->pages);
    sb_pageset touched = sb_pageset_minus(
        change->pages, sb_block_find_untouched(block, change->chunk, &change->pages));
    SB_EACH_PAGE (page, &touched)
        memset(sb_region_page(block->region, change->chunk, page), 0, SB_PAGE);
}

static int staged_put_back(sb_block *block, const sb_chunk_set *change, sbckpt_error *error)
{
    sb_memory *memory = block->memory;
    absence_end(block->region, change->chunk, &change->pages);
    SB_EACH_RUN (run, &change->pages) {
        for (size_t page = run.first, count; page < run.end; page += count) {
            const uint8_t *data;
            count = sb_min(SB_MEMORY_BUFFER_PAGES, run.end - page);
            SB_TRY(sb_staging_get(memory->staging, slots_of(block, change->chunk, page), &count,
                                  memory->buffer, &data, error));
            memcpy(sb_region_page(block->region, change->chunk, page), data, count * SB_PAGE);
        }
    }
    return 0;
}

int sb_plan_put_back(sb_plan *plan, sbckpt_error *error)
{
    for (size_t i = 0; i < plan->blank.count; i++) {
        const sb_chunk_set *each = &plan->blank.items[i];
        blank_put_back(plan->block, each);
        sb_plan_report(plan, each->chunk, &each->pages);
    }
    for (size_t i = 0; i < plan->staged.count; i++) {
        const sb_chunk_set *each = &plan->staged.items[i];
        SB_TRY(staged_put_back(plan->block, each, error));
        sb_plan_report(plan, each->chunk, &each->pages);
    }
    return 0;
}
