/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Copying ahead of the pause. The guest may be writing a page as it is copied,
 * but then the log names the page again, and a later copy replaces this one.
 */
#include "capture/memory.h"
#include "util/error.h"
#include "writer/writer.h"

#define ROUNDS_MAX 8
#define GOOD_ENOUGH_NS 200000 /* a round that a pause could have done in this long is the last */
#define WARM_PAGES_MAX 8192

typedef struct tally {
    uint64_t pages;
    uint64_t pause_ns; /* what they would have cost in the pause */
    uint64_t staged_pages, staging_ns;
} tally;

/* Settles the pending pages that need not be read: the absent, and the untouched. */
static int sift(sb_block *block, uint64_t chunk, sbckpt_error *error)
{
    sb_pageset *pending = &block->pending[chunk];
    sb_pageset unknown = sb_block_drop_absent(block, chunk);
    if (sb_pageset_is_empty(&unknown))
        return 0;

    sb_pageset zeros = sb_block_find_untouched(block, chunk, &unknown);
    *pending = sb_pageset_minus(*pending, zeros);
    if (block->is_new && !block->origin_is_damaged)
        zeros = sb_pageset_minus(zeros, sb_block_find_holes(block, chunk, &zeros));
    sb_block_take_directly(block, chunk, &zeros);
    return sb_block_zero(block, chunk, &zeros, error);
}

/*
 * Gives pending pages straight to the commit. They go through a buffer, so that the writer never
 * sees a page change under it.
 */
static int stream(sb_block *block, uint64_t chunk, sbckpt_error *error)
{
    sb_memory *memory = block->memory;
    sb_pageset pages = block->pending[chunk];
    sb_block_take_directly(block, chunk, &pages);
    SB_EACH_RUN (run, &pages) {
        for (unsigned page = run.first; page < run.end; page += SB_MEMORY_BUFFER_PAGES) {
            size_t length = sb_min(SB_MEMORY_BUFFER_PAGES, run.end - page) * SB_PAGE;
            memcpy(memory->buffer, sb_region_page(block->region, chunk, page), length);
            SB_TRY(sbckpt_commit_write(memory->commit, block->volume,
                                       (chunk * SB_CHUNK_PAGES + page) * SB_PAGE, memory->buffer,
                                       length, error));
        }
    }
    return 0;
}

/* A quarter of staging is kept for the pause and the write faults, which cannot wait. */
static bool has_room(sb_block *block, uint64_t chunk)
{
    sb_staging *staging = block->memory->staging;
    sb_pageset unslotted = sb_pageset_minus(block->pending[chunk], block->chunks[chunk].staged);
    return sb_pageset_is_empty(&unslotted) ||
           sb_staging_room(staging) >=
               sb_pageset_count(&unslotted) + sb_staging_capacity(staging) / 4;
}

static int copy_chunk(sb_block *block, uint64_t chunk, tally *round, sbckpt_error *error)
{
    SB_TRY(sift(block, chunk, error));
    sb_pageset *pending = &block->pending[chunk];
    if (block->is_new && block->region->origin && !block->origin_is_damaged)
        *pending = sb_pageset_minus(*pending, sb_region_unchanged(block->region, chunk, pending));

    unsigned pages = sb_pageset_count(pending);
    uint64_t copy_ns = sb_cost_of_copy(block, chunk);
    uint64_t protect_ns = sb_cost_of_protect(block, chunk);
    round->pages += pages;
    round->pause_ns += sb_min(copy_ns, protect_ns);
    if (block->is_new)
        return stream(block, chunk, error);
    /* Streaming stores a page twice if it changes again, so what is cheap to protect can wait. */
    if (!has_room(block, chunk))
        return protect_ns < copy_ns / 16 ? 0 : stream(block, chunk, error);

    uint64_t start_ns = sb_now_ns();
    SB_TRY(sb_block_stage(block, chunk, 0, error));
    round->staging_ns += sb_now_ns() - start_ns;
    round->staged_pages += pages;
    return 0;
}

static int copy_block(sb_block *block, tally *round, sbckpt_error *error)
{
    for (size_t i = 0; i < block->dirty_count; i++) {
        if (*block->memory->stopping)
            return sb_fail(error, -ECANCELED, "the producer is closing");
        const sb_pageset *taken = &block->chunks[block->dirty[i]].taken;
        unsigned taken_before = sb_pageset_count(taken);
        SB_TRY(copy_chunk(block, block->dirty[i], round, error));
        block->memory->counts.precopied_pages += sb_pageset_count(taken) - taken_before;
    }
    if (block->is_new)
        block->whole_serial = sb_commit_serial(block->memory->commit);
    block->is_new = false;
    return 0;
}

static int run_round(sb_memory *memory, tally *round, sbckpt_error *error)
{
    *round = (tally){0};
    sb_memory_read_log(memory, &memory->log, false);
    for (size_t i = 0; i < memory->block_count; i++)
        SB_TRY(copy_block(memory->blocks[i], round, error));
    sb_cost_note_copy(memory, round->staged_pages, round->staging_ns);
    sb_staging_warm(memory->staging, sb_min(round->pages + SB_CHUNK_PAGES, WARM_PAGES_MAX));
    memory->counts.rounds++;
    return 0;
}

int sb_memory_precopy(sb_memory *memory, sbckpt_error *error)
{
    uint64_t previous_pages = UINT64_MAX;
    for (unsigned number = 0; number < ROUNDS_MAX; number++) {
        tally round;
        uint64_t start_ns = sb_now_ns();
        SB_TRY(run_round(memory, &round, error));
        /* A round that was slow, for want of a CPU or of room in the writer, left much behind. */
        bool was_slow = sb_now_ns() - start_ns > 2 * round.pages * memory->copy_ns + SB_MILLISECOND;
        bool has_shrunk = round.pages < previous_pages - previous_pages / 4;
        if (!has_shrunk || (!was_slow && round.pause_ns <= GOOD_ENOUGH_NS))
            break;
        previous_pages = round.pages;
    }
    return 0;
}
