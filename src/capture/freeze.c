/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Fixing RAM's contents in the pause, and writing them out after it. */
#include "capture/memory.h"
#include "util/error.h"

#define COPY_ALL_NS 100000 /* for less than this, the guest is spared any write fault */

static int check_copies(sb_memory *memory, sbckpt_error *error)
{
    SB_LOCKED(&memory->lock);
    return memory->failure.code == 0 ? 0 : sb_fail_with(error, &memory->failure);
}

/* If the pages cannot be kept, the checkpoint fails and the guest goes on. */
static void copy_before_write(void *opaque, uint64_t chunk, bool for_guest)
{
    sb_block *block = opaque;
    sb_memory *memory = block->memory;
    if (check_copies(memory, NULL) != 0)
        return;
    unsigned pages = sb_pageset_count(&block->pending[chunk]);
    sbckpt_error error;
    /* The guest leaves room for one chunk, which is all that the producer needs to go on. */
    int result = sb_block_stage(block, chunk, for_guest ? SB_CHUNK_PAGES : 0, &error);

    SB_LOCKED(&memory->lock);
    if (result != 0 && memory->failure.code == 0)
        memory->failure = error;
    if (for_guest)
        memory->counts.cow_pages += pages;
}

/* Leaves pending only pages that are mapped: before Linux 6.4, no others can be protected. */
static void map_pending(sb_block *block, uint64_t chunk)
{
    sb_pageset unknown = sb_block_drop_absent(block, chunk);
    if (sb_pageset_is_empty(&unknown))
        return;
    if (!sb_backing_is_file(&block->backing)) {
        sb_block_map(block, chunk, &unknown);
        return;
    }
    /* Copying a hole of a file would fill it. The commit may wait, so it is told after the pause.
     */
    block->chunks[chunk].zeroed = sb_block_find_untouched(block, chunk, &unknown);
    sb_block_take_directly(block, chunk, &block->chunks[chunk].zeroed);
}

static int copy_chunks(sb_block *block, uint64_t first, uint64_t count, sbckpt_error *error)
{
    for (uint64_t chunk = first; chunk < first + count; chunk++) {
        block->memory->counts.paused_pages += sb_pageset_count(&block->pending[chunk]);
        SB_TRY(sb_block_stage(block, chunk, 0, error));
    }
    return 0;
}

static int protect_chunks(sb_block *block, uint64_t first, uint64_t count, sbckpt_error *error)
{
    uint64_t pages = 0;
    for (uint64_t chunk = first; chunk < first + count; chunk++)
        pages += sb_pageset_count(&block->pending[chunk]);
    uint64_t start_ns = sb_now_ns();
    if (sb_region_protect(block->region, first, count) != 0)
        return copy_chunks(block, first, count, error);
    sb_cost_note_protect(block, first, count, sb_now_ns() - start_ns);
    block->memory->counts.protected_pages += pages;
    return 0;
}

static bool is_cheaper_to_protect(const sb_block *block, uint64_t chunk)
{
    return sb_cost_of_protect(block, chunk) < sb_cost_of_copy(block, chunk);
}

static int freeze_block(sb_block *block, bool may_protect, sbckpt_error *error)
{
    may_protect &= !block->region->is_exposed;
    block->region->copy_before_write = copy_before_write;
    block->region->copy_opaque = block;
    for (size_t i = 0, count; i < block->dirty_count; i += count) {
        uint64_t first = block->dirty[i];
        count = 0;
        while (may_protect && i + count < block->dirty_count &&
               block->dirty[i + count] == first + count &&
               is_cheaper_to_protect(block, first + count))
            count++;
        if (count > 0) {
            SB_TRY(protect_chunks(block, first, count, error));
        } else {
            count = 1;
            sb_cost_note_passed_over(block, first);
            SB_TRY(copy_chunks(block, first, count, error));
        }
    }
    return 0;
}

int sb_memory_freeze(sb_memory *memory, sbckpt_error *error)
{
    sb_memory_read_log(memory, &memory->log, true);
    uint64_t copy_ns = 0;
    for (size_t index = 0; index < memory->block_count; index++) {
        sb_block *block = memory->blocks[index];
        for (size_t i = 0; i < block->dirty_count; i++) {
            map_pending(block, block->dirty[i]);
            copy_ns += sb_cost_of_copy(block, block->dirty[i]);
        }
    }
    for (size_t index = 0; index < memory->block_count; index++)
        SB_TRY(freeze_block(memory->blocks[index], copy_ns > COPY_ALL_NS, error));
    return 0;
}

/* Copying is far quicker than the writer, so it comes first: the guest then meets few faults. */
static void release_while_room(sb_block *block)
{
    for (size_t i = 0; i < block->dirty_count; i++) {
        if (!sb_region_is_protected(block->region, block->dirty[i]))
            continue;
        if (sb_staging_room(block->memory->staging) < 2 * SB_CHUNK_PAGES)
            return;
        sb_region_release(block->region, block->dirty[i], false);
    }
}

static int write_run(sb_block *block, uint64_t first, uint64_t end, sbckpt_error *error)
{
    sb_memory *memory = block->memory;
    while (first < end) {
        size_t count = sb_min(SB_MEMORY_BUFFER_PAGES, end - first);
        const uint8_t *data;
        SB_TRY(sb_staging_get(memory->staging, block->slots + first, &count, memory->buffer, &data,
                              error));
        SB_TRY(sbckpt_commit_write(memory->commit, block->volume, first * SB_PAGE, data,
                                   count * SB_PAGE, error));
        first += count;
    }
    return 0;
}

static int write_chunk(sb_block *block, uint64_t chunk, sbckpt_error *error)
{
    sb_pageset staged = block->chunks[chunk].staged;
    if (sb_pageset_is_empty(&staged))
        return 0;
    SB_TRY(check_copies(block->memory, error));
    uint64_t base = chunk * SB_CHUNK_PAGES;
    SB_EACH_RUN (run, &staged)
        SB_TRY(write_run(block, base + run.first, base + run.end, error));
    sb_block_unstage(block, chunk, &staged);
    return 0;
}

static int write_released(sb_block *block, sbckpt_error *error)
{
    for (uint64_t chunk = 0; chunk < block->region->chunks; chunk++)
        if (!sb_region_is_protected(block->region, chunk))
            SB_TRY(write_chunk(block, chunk, error));
    return 0;
}

static int write_the_rest(sb_block *block, sbckpt_error *error)
{
    for (size_t i = 0; i < block->dirty_count; i++) {
        uint64_t chunk = block->dirty[i];
        sb_region_release(block->region, chunk, false);
        SB_TRY(write_chunk(block, chunk, error));
        SB_TRY(sb_block_zero(block, chunk, &block->chunks[chunk].zeroed, error));
    }
    return 0;
}

int sb_memory_write(sb_memory *memory, sbckpt_error *error)
{
    for (size_t i = 0; i < memory->block_count; i++)
        release_while_room(memory->blocks[i]);
    for (size_t i = 0; i < memory->block_count; i++)
        SB_TRY(write_released(memory->blocks[i], error));
    for (size_t i = 0; i < memory->block_count; i++)
        SB_TRY(write_the_rest(memory->blocks[i], error));
    return check_copies(memory, error);
}
