/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The blocks of a machine from one checkpoint to the next, and what each page is waiting for. */
#include "capture/memory.h"

#include <sys/mman.h>

#include "util/error.h"
#include "writer/writer.h"

#define COPY_NS_GUESS 700
#define SLICE_PAGES (UINT64_C(1) << 18) /* of the log at one call: 1 GiB, some microseconds */

int sb_memory_new(sb_dirty_log log, sbckpt_pager *pager, uint64_t staging_bytes,
                  const atomic_bool *stopping, sb_memory **result, sbckpt_error *error)
{
    sb_memory *memory = malloc(sizeof(*memory));
    if (!memory)
        return sb_fail_memory(error);
    *memory = (sb_memory){
        .log = log,
        .pager = pager,
        .stopping = stopping,
        .buffer = aligned_alloc(SB_PAGE, SB_MEMORY_BUFFER_PAGES * SB_PAGE),
        .pagemap_fd = sb_pagemap_open(),
        .copy_ns = COPY_NS_GUESS,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    int status = memory->buffer ? sb_staging_new(staging_bytes, &memory->staging, error)
                                : sb_fail_memory(error);
    if (status != 0)
        sb_memory_free(SB_STEAL(memory));
    *result = memory;
    return status;
}

static void block_free(sb_block *block)
{
    if (!block)
        return;
    sb_region_unref(block->region);
    free(block->pending);
    free(block->chunks);
    free(block->slots);
    free(block->dirty);
    free(block);
}

static void blocks_free(sb_block **blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        block_free(blocks[i]);
    free(blocks);
}

void sb_memory_free(sb_memory *memory)
{
    if (!memory)
        return;
    blocks_free(memory->blocks, memory->block_count);
    sb_pager_disown(memory->pager);
    sb_staging_free(memory->staging);
    sb_close_pointer(&memory->pagemap_fd);
    free(memory->buffer);
    free(memory);
}

static sb_block *block_new(sb_memory *memory, sb_region *region)
{
    sb_block *block = malloc(sizeof(*block));
    if (!block)
        return NULL;
    *block = (sb_block){
        .memory = memory,
        .region = sb_region_ref(region),
        .pending = calloc(region->chunks, sizeof(*block->pending)),
        .chunks = calloc(region->chunks, sizeof(*block->chunks)),
        .slots = calloc(region->pages, sizeof(*block->slots)),
        .dirty = calloc(region->chunks, sizeof(*block->dirty)),
    };
    if (!block->pending || !block->chunks || !block->slots || !block->dirty) {
        block_free(block);
        return NULL;
    }
    uint32_t protect_ns = sb_cost_guess_protect(region);
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++)
        block->chunks[chunk].protect_ns = protect_ns;
    return block;
}

/* Appends the block of `ram`, which it takes out of `old` if it is there. */
static int add_block(sb_memory *memory, const sbckpt_ram_block *ram, sb_block **old,
                     size_t old_count, sbckpt_error *error)
{
    sb_region *region;
    SB_TRY(sb_pager_adopt(memory->pager, ram, &region, error));
    sb_block *block = NULL;
    for (size_t i = 0; i < old_count && !block; i++)
        if (old[i] && old[i]->region == region)
            block = SB_STEAL(old[i]);
    if (!block)
        block = block_new(memory, region);
    sb_region_unref(region);
    if (!block)
        return sb_fail_memory(error);
    block->backing = sb_backing_of(ram);
    memory->blocks[memory->block_count++] = block;
    return 0;
}

static int list_blocks(sb_memory *memory, const sbckpt_parts *inventory, sbckpt_error *error)
{
    sb_block **old = memory->blocks;
    size_t old_count = memory->block_count, count = inventory ? inventory->count : 0;
    memory->blocks = calloc(count + 1, sizeof(sb_block *));
    memory->block_count = 0;
    int result = memory->blocks ? 0 : sb_fail_memory(error);
    for (size_t i = 0; i < count && result == 0; i++)
        if (inventory->items[i].kind == SB_INVENTORY_RAM)
            result = add_block(memory, &inventory->items[i].ram, old, old_count, error);
    blocks_free(old, old_count);
    return result;
}

/*
 * Makes the pages of failed commits pending again, and forgets those of stable ones. What was
 * given is remembered by chunk and not by commit, so some pages that are stable already may be
 * given again. Those cost a hash and no space.
 */
static void reclaim_given(sb_block *block, uint64_t base_serial, uint64_t stable_serial)
{
    const sb_region *region = block->region;
    bool is_tracked = region->is_tracked && !block->origin_is_damaged;
    for (uint64_t index = 0; index < region->chunks; index++) {
        sb_chunk *chunk = &block->chunks[index];
        if (block->is_new)
            block->pending[index] =
                is_tracked ? region->diverged[index] : sb_pageset_range(index, 0, region->pages);
        else if (chunk->given_serial > base_serial)
            block->pending[index] = sb_pageset_or(block->pending[index], chunk->given);
        if (chunk->given_serial && (block->is_new || chunk->given_serial <= stable_serial)) {
            chunk->given = (sb_pageset){0};
            chunk->given_serial = 0;
        }
    }
}

/*
 * In all but the newest kernels, KSM drops the protection of a page that it merges.
 * It can be switched on at any moment, so the region is taken away from it. EINVAL
 * means that the kernel has no KSM.
 */
static bool prepare_protection(const sb_region *region)
{
    return region->uffd && region->uffd->can_protect &&
           (madvise(region->address, region->pages * SB_PAGE, MADV_UNMERGEABLE) == 0 ||
            errno == EINVAL);
}

static int begin_block(sb_block *block, uint64_t stable_serial, sbckpt_error *error)
{
    sbckpt_commit *commit = block->memory->commit;
    const sb_region *region = block->region;
    uint64_t base_serial = sb_commit_base_serial(commit);
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = region->name, .size_bytes = region->pages * SB_PAGE,
                    .start = SBCKPT_START_PREVIOUS);
    block->can_protect =
        !region->is_exposed && (block->can_protect || prepare_protection(block->region));
    block->is_new = block->whole_serial == 0 || block->whole_serial > base_serial;
    if (block->is_new) {
        block->whole_serial = 0;
        spec.start = region->origin ? SBCKPT_START_ORIGIN : SBCKPT_START_EMPTY;
        spec.origin = region->origin;
    }
    if (spec.origin)
        SB_TRY(sb_commit_finds_damage(commit, spec.origin, &block->origin_is_damaged, error));
    reclaim_given(block, base_serial, stable_serial);
    return sbckpt_commit_add_volume(commit, &spec, &block->volume, error);
}

int sb_memory_begin(sb_memory *memory, const sbckpt_parts *inventory, sbckpt_commit *commit,
                    uint64_t stable_serial, sbckpt_error *error)
{
    memory->commit = commit;
    memory->counts = (sb_memory_counts){0};
    memory->failure.code = 0;
    SB_TRY(list_blocks(memory, inventory, error));
    for (size_t i = 0; i < memory->block_count; i++) {
        SB_TRY(begin_block(memory->blocks[i], stable_serial, error));
        memory->counts.can_protect |= memory->blocks[i]->can_protect;
    }
    return 0;
}

int sb_memory_attach(sb_memory *memory, const sbckpt_parts *inventory, uint64_t stable_serial,
                     sbckpt_error *error)
{
    SB_TRY(list_blocks(memory, inventory, error));
    for (size_t i = 0; i < memory->block_count; i++) {
        sb_block *block = memory->blocks[i];
        block->is_new = block->whole_serial == 0 || block->whole_serial > stable_serial;
        if (block->is_new)
            block->whole_serial = 0;
        reclaim_given(block, stable_serial, stable_serial);
    }
    return 0;
}

void sb_memory_restart(sb_memory *memory)
{
    for (size_t i = 0; i < memory->block_count; i++) {
        sb_block *block = memory->blocks[i];
        sb_region *region = block->region;
        memcpy(region->diverged, block->pending, region->chunks * sizeof(*region->diverged));
        region->is_tracked = region->origin != NULL;
        block->whole_serial = 0;
        block->origin_is_damaged = false;
    }
}

static void note_discarded(void *opaque, uint64_t chunk, const sb_pageset *pages)
{
    sb_block *block = opaque;
    block->pending[chunk] = sb_pageset_or(block->pending[chunk], *pages);
    block->chunks[chunk].mapped = sb_pageset_minus(block->chunks[chunk].mapped, *pages);
}

static void note_dirty(sb_block *block, uint64_t chunk)
{
    sb_region *region = block->region;
    block->dirty[block->dirty_count++] = (uint32_t)chunk;
    if (region->is_tracked)
        region->diverged[chunk] = sb_pageset_or(region->diverged[chunk], block->pending[chunk]);
}

static void read_block_log(sb_block *block, size_t index, const sb_dirty_log *log, bool paused)
{
    uint64_t pages = block->region->pages;
    sb_region_take_discards(block->region, note_discarded, block);
    block->dirty_count = 0;
    for (uint64_t first = 0; first < pages; first += SLICE_PAGES) {
        uint64_t count = sb_min(SLICE_PAGES, pages - first), chunk = first / SB_CHUNK_PAGES;
        log->read(log->opaque, index, first, count, (uint64_t *)&block->pending[chunk], paused);
        for (; chunk < sb_chunks_in(first + count); chunk++)
            if (!sb_pageset_is_empty(&block->pending[chunk]))
                note_dirty(block, chunk);
    }
}

void sb_memory_read_log(sb_memory *memory, const sb_dirty_log *log, bool paused)
{
    if (log->sync)
        log->sync(log->opaque, paused);
    for (size_t i = 0; i < memory->block_count; i++)
        read_block_log(memory->blocks[i], i, log, paused);
    if (log->done)
        log->done(log->opaque, paused);
}

int sb_block_stage(sb_block *block, uint64_t index, uint32_t reserve, sbckpt_error *error)
{
    sb_staging *staging = block->memory->staging;
    sb_chunk *chunk = &block->chunks[index];
    uint32_t *slots = block->slots + index * SB_CHUNK_PAGES;
    sb_pageset pages = block->pending[index], unslotted = sb_pageset_minus(pages, chunk->staged);
    SB_EACH_RUN (run, &unslotted)
        sb_staging_take(staging, slots + run.first, run.end - run.first, reserve);
    chunk->staged = sb_pageset_or(chunk->staged, pages);
    chunk->taken = sb_pageset_or(chunk->taken, pages);
    block->pending[index] = (sb_pageset){0};

    SB_EACH_RUN (run, &pages)
        SB_TRY(sb_staging_put(staging, slots + run.first,
                              sb_region_page(block->region, index, run.first), run.end - run.first,
                              error));
    return 0;
}

void sb_block_unstage(sb_block *block, uint64_t index, const sb_pageset *pages)
{
    sb_chunk *chunk = &block->chunks[index];
    sb_pageset freed = sb_pageset_and(chunk->staged, *pages);
    SB_EACH_RUN (run, &freed)
        sb_staging_give_back(block->memory->staging,
                             block->slots + index * SB_CHUNK_PAGES + run.first,
                             run.end - run.first);
    chunk->staged = sb_pageset_minus(chunk->staged, freed);
}

void sb_block_take_directly(sb_block *block, uint64_t chunk, const sb_pageset *pages)
{
    sb_block_unstage(block, chunk, pages);
    block->chunks[chunk].taken = sb_pageset_or(block->chunks[chunk].taken, *pages);
    block->pending[chunk] = sb_pageset_minus(block->pending[chunk], *pages);
}

sb_pageset sb_block_drop_absent(sb_block *block, uint64_t chunk)
{
    sb_pageset unknown = sb_pageset_minus(block->pending[chunk], block->chunks[chunk].mapped);
    if (sb_pageset_is_empty(&unknown))
        return unknown;
    sb_pageset absent = sb_region_absent(block->region, chunk);
    block->pending[chunk] = sb_pageset_minus(block->pending[chunk], absent);
    return sb_pageset_minus(unknown, absent);
}

void sb_block_map(sb_block *block, uint64_t chunk, const sb_pageset *pages)
{
    sb_region_privatize(block->region, chunk, pages);
    SB_EACH_PAGE (page, pages)
        (void)*(const volatile uint8_t *)sb_region_page(block->region, chunk, page);
    block->chunks[chunk].mapped = sb_pageset_or(block->chunks[chunk].mapped, *pages);
}

sb_pageset sb_block_find_untouched(sb_block *block, uint64_t chunk, const sb_pageset *pages)
{
    sb_pageset untouched, *mapped = &block->chunks[chunk].mapped;
    sb_pageset own = sb_pageset_minus(*pages, sb_region_borrowed(block->region, chunk, pages));
    bool is_known = sb_backing_find_untouched(&block->backing, block->memory->pagemap_fd, chunk,
                                              &own, &untouched);
    if (!is_known)
        sb_block_map(block, chunk, &own);
    else if (!block->region->share) /* where only sb_block_map() makes that last */
        *mapped = sb_pageset_or(*mapped, sb_pageset_minus(own, untouched));
    return untouched;
}

sb_pageset sb_block_find_holes(const sb_block *block, uint64_t chunk, const sb_pageset *pages)
{
    const sb_region *region = block->region;
    if (!region->origin)
        return *pages;
    sb_pageset holes = {0};
    SB_EACH_PAGE (page, pages)
        if (region->hashes[chunk * SB_CHUNK_PAGES + page] == region->zero_hash)
            sb_pageset_add(&holes, page);
    return holes;
}

int sb_block_zero(sb_block *block, uint64_t chunk, const sb_pageset *pages, sbckpt_error *error)
{
    SB_EACH_RUN (run, pages)
        SB_TRY(sbckpt_commit_zero(block->memory->commit, block->volume,
                                  (chunk * SB_CHUNK_PAGES + run.first) * SB_PAGE,
                                  (run.end - run.first) * SB_PAGE, error));
    return 0;
}

static void end_block(sb_block *block)
{
    sb_memory *memory = block->memory;
    for (size_t i = 0; i < block->dirty_count; i++)
        sb_region_release(block->region, block->dirty[i], false);
    block->dirty_count = 0;

    for (uint64_t index = 0; index < block->region->chunks; index++) {
        sb_chunk *chunk = &block->chunks[index];
        if (sb_pageset_is_empty(&chunk->taken))
            continue;
        memory->counts.dirty_pages += sb_pageset_count(&chunk->taken);
        chunk->given = sb_pageset_or(chunk->given, chunk->taken);
        chunk->given_serial = sb_commit_serial(memory->commit);
        chunk->taken = chunk->staged = chunk->zeroed = (sb_pageset){0};
    }
}

sb_memory_counts sb_memory_end(sb_memory *memory)
{
    /* Whatever is still protected is no longer wanted, and stays pending. */
    pthread_mutex_lock(&memory->lock);
    memory->failure.code = -ECANCELED;
    pthread_mutex_unlock(&memory->lock);

    for (size_t i = 0; i < memory->block_count; i++)
        end_block(memory->blocks[i]);
    memory->counts.spilled_pages = sb_staging_reset(memory->staging);
    memory->commit = NULL;
    return memory->counts;
}
