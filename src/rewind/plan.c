/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finds the pages that a rewind must change in one block, and gets them ready. */
#include "rewind/plan.h"

#include "reader/pages.h"

static void contents_drop(sb_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        sb_item_drop(plan->contents[i]);
    free(SB_STEAL(plan->contents));
    free(SB_STEAL(plan->pages));
    plan->count = 0;
}

void sb_plan_free(sb_plan *plan)
{
    contents_drop(plan);
    free(plan->stored.items);
    free(plan->changes.items);
    free(plan->staged.items);
    free(plan->blank.items);
}

sb_pageset sb_chunk_sets_at(const sb_chunk_sets *changes, size_t *cursor, uint64_t chunk)
{
    while (*cursor < changes->count && changes->items[*cursor].chunk < chunk)
        ++*cursor;
    bool is_there = *cursor < changes->count && changes->items[*cursor].chunk == chunk;
    return is_there ? changes->items[*cursor].pages : (sb_pageset){0};
}

int sb_chunk_sets_add(sb_chunk_sets *changes, uint64_t chunk, const sb_pageset *pages,
                      sbckpt_error *error)
{
    return sb_pageset_is_empty(pages) ? 0
                                      : SB_APPEND(error, changes, (sb_chunk_set){chunk, *pages});
}

/* No log has watched the block since it was loaded, so its pages are held against their hashes. */
static void unchanged_drop(sb_block *block)
{
    sb_region *region = block->region;
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++) {
        sb_pageset *pending = &block->pending[chunk];
        sb_pageset unknown = sb_block_drop_absent(block, chunk), zeros = {0};
        if (!sb_pageset_is_empty(&unknown))
            zeros = sb_block_find_untouched(block, chunk, &unknown);
        sb_pageset touched = sb_pageset_minus(*pending, zeros);
        *pending = sb_pageset_minus(*pending, sb_block_find_holes(block, chunk, &zeros));
        *pending = sb_pageset_minus(*pending, sb_region_unchanged(region, chunk, &touched));
        region->diverged[chunk] = *pending;
    }
    region->is_tracked = true;
}

static int difference_note(void *opaque, uint64_t page, sbckpt_error *error)
{
    sb_chunk_sets *stored = opaque;
    if (stored->count == 0 || stored->items[stored->count - 1].chunk != page / SB_CHUNK_PAGES)
        SB_TRY(SB_APPEND(error, stored, (sb_chunk_set){page / SB_CHUNK_PAGES}));
    sb_pageset_add(&stored->items[stored->count - 1].pages, page % SB_CHUNK_PAGES);
    return 0;
}

int sb_plan_compare(sb_plan *plan, sb_audit *audit, sbckpt_error *error)
{
    sb_region *region = plan->block->region;
    SB_TRY(sb_region_expect_origin(region, error));
    /* A plan goes by small pages, so it can neither drop huge ones nor put parts of them back. */
    if (region->backing.is_huge)
        sb_pager_load_all(plan->planner->pager, region);
    if (plan->block->is_new && region->origin && !region->is_tracked)
        unchanged_drop(plan->block);
    int result = plan->base ? sb_audit_volume(audit, plan->base, plan->target, difference_note,
                                              &plan->stored, error)
                            : -EBADMSG;
    if (result != -EBADMSG)
        return result;

    /* The damage may be the base's, and a guest must be able to leave that. */
    plan->stored.count = 0;
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++)
        SB_TRY(SB_APPEND(error, &plan->stored,
                         (sb_chunk_set){chunk, sb_pageset_range(chunk, 0, region->pages)}));
    return sb_audit_volume(audit, NULL, plan->target, NULL, NULL, error);
}

static int changes_list(sb_plan *plan, uint64_t *total, sbckpt_error *error)
{
    const sb_block *block = plan->block;
    size_t in_stored = 0, in_dirty = 0, in_staged = 0, in_blank = 0;
    plan->changes.count = *total = 0;
    while (in_stored < plan->stored.count || in_dirty < block->dirty_count) {
        uint64_t stored =
            in_stored < plan->stored.count ? plan->stored.items[in_stored].chunk : UINT64_MAX;
        uint64_t dirty = in_dirty < block->dirty_count ? block->dirty[in_dirty] : UINT64_MAX;
        uint64_t chunk = sb_min(stored, dirty);
        sb_pageset pages = block->pending[chunk];
        in_dirty += dirty == chunk;
        if (stored == chunk)
            pages = sb_pageset_or(pages, plan->stored.items[in_stored++].pages);
        if (plan->is_reversed)
            pages = sb_pageset_minus(
                pages, sb_pageset_or(sb_chunk_sets_at(&plan->staged, &in_staged, chunk),
                                     sb_chunk_sets_at(&plan->blank, &in_blank, chunk)));
        SB_TRY(sb_chunk_sets_add(&plan->changes, chunk, &pages, error));
        *total += sb_pageset_count(&pages);
    }
    return 0;
}

/* Lists the changes that are not absent. Returns false if they are too many to copy. */
static bool pages_list(sb_plan *plan)
{
    for (size_t i = 0; i < plan->changes.count; i++) {
        const sb_chunk_set *change = &plan->changes.items[i];
        sb_pageset present =
            sb_pageset_minus(change->pages, sb_region_absent(plan->block->region, change->chunk));
        if (plan->count + sb_pageset_count(&present) > plan->planner->copy_pages_max) {
            plan->count = 0;
            return false;
        }
        SB_EACH_PAGE (page, &present)
            plan->pages[plan->count++] = change->chunk * SB_CHUNK_PAGES + page;
    }
    return true;
}

/* The pages that no earlier rewind has kept. */
typedef struct gathering {
    sb_plan *plan;
    sb_ref *refs;
    uint64_t *pages;
    size_t *places; /* in the plan's list */
    size_t count;
    bool has_failed;
} gathering;

static void page_keep(void *opaque, size_t index, const void *data)
{
    gathering *job = opaque;
    void *item = data ? sb_item_new(SB_PAGE, NULL) : NULL;
    job->has_failed |= data && !item;
    if (!item)
        return;
    size_t place = job->places[index];
    job->plan->contents[place] = memcpy(item, data, SB_PAGE);
    sb_lru_put(job->plan->planner->kept, (sb_lru_key){job->refs[place]}, item, SB_PAGE);
}

static int contents_gather(sb_plan *plan, sbckpt_error *error)
{
    sbckpt_snapshot *snapshot = plan->target->snapshot;
    SB_AUTO_FREE sb_ref *refs = calloc(plan->count, sizeof(*refs));
    SB_AUTO_FREE uint64_t *pages = calloc(plan->count, sizeof(*pages));
    SB_AUTO_FREE size_t *places = calloc(plan->count, sizeof(*places));
    if (!refs || !pages || !places)
        return sb_fail_memory(error);
    int result = sb_tree_lookup(&snapshot->store->pack_reader, plan->target->tree, plan->pages,
                                plan->count, refs, error);
    SB_TRY(sb_snapshot_blame(snapshot, result, error));

    gathering job = {plan, refs, pages, places};
    for (size_t i = 0; i < plan->count; i++) {
        if (sb_ref_is_hole(refs[i]) ||
            (plan->contents[i] = sb_lru_get(plan->planner->kept, (sb_lru_key){refs[i]})))
            continue;
        pages[job.count] = plan->pages[i];
        places[job.count++] = i;
    }
    SB_TRY(sbckpt_volume_read_pages(plan->target, pages, job.count, page_keep, &job, error));
    return job.has_failed ? sb_fail_memory(error) : 0;
}

/* A file that was not lazy from the start may have huge pages, where a hole would be only zeros. */
static bool may_drop(const sb_plan *plan)
{
    const sb_backing *backing = &plan->block->backing;
    bool is_droppable = backing->kind == SB_BACKING_ANONYMOUS ||
                        (backing->can_drop && !backing->is_huge && plan->block->region->lazy);
    sbckpt_pager *pager = plan->planner->pager;
    return is_droppable && !pager->stays_eager &&
           plan->block->region->pages * SB_PAGE >= SB_LAZY_BYTES_MIN &&
           sb_pager_connect(pager, NULL) == 0 &&
           !(pager->uffd.user_mode && plan->planner->kernel_uses_ram);
}

/* In user mode, a system call that is under way would fail once its buffer is registered. */
static bool drop_prepare(const sb_plan *plan, bool paused)
{
    sbckpt_pager *pager = plan->planner->pager;
    return may_drop(plan) &&
           (!paused || (sb_pager_prepare_paging(pager, NULL) == 0 &&
                        sb_region_make_lazy(plan->block->region, &pager->uffd, NULL) == 0));
}

int sb_plan_update(sb_plan *plan, bool paused, sbckpt_error *error)
{
    uint64_t total;
    SB_TRY(changes_list(plan, &total, error));
    /* Changes are only ever added. */
    if (plan->method == SB_METHOD_COPY && total == plan->change_count)
        return 0;
    contents_drop(plan);
    plan->change_count = total;
    plan->pages = calloc(sb_min(total, plan->planner->copy_pages_max) + 1, sizeof(*plan->pages));
    plan->contents =
        calloc(sb_min(total, plan->planner->copy_pages_max) + 1, sizeof(*plan->contents));
    if (!plan->pages || !plan->contents)
        return sb_fail_memory(error);
    if (pages_list(plan)) {
        plan->method = SB_METHOD_COPY;
        return plan->count && plan->target ? contents_gather(plan, error) : 0;
    }
    plan->method = drop_prepare(plan, paused) ? SB_METHOD_DROP : SB_METHOD_STREAM;
    return 0;
}
