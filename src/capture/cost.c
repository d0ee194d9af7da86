/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What copying and protecting cost on this host. Protecting a chunk is some
 * forty times dearer in small pages than as a huge one, and the kernel does not
 * tell a process which it has. So each chunk starts from a guess, and then
 * keeps the time that it took.
 */
#include <sys/prctl.h>

#include "capture/memory.h"
#include "util/file.h"

#define HUGE_PROTECT_NS 1500
#define SMALL_PROTECT_NS 40000

/*
 * A write fault costs the guest about 18 microseconds, but outside the pause, and
 * only if it reaches the chunk before the producer does.
 */
#define FAULT_SHARE_NS 4000

#define COPY_SAMPLE_PAGES_MIN 128
#define COPY_NS_MAX 4000

static bool host_has_huge_pages(void)
{
    char setting[64];
    return sb_file_read_text("/sys/kernel/mm/transparent_hugepage/enabled", setting,
                             sizeof(setting)) &&
           !strstr(setting, "[never]") && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) <= 0;
}

uint32_t sb_cost_guess_protect(const sb_region *region)
{
    /* The pager installs small pages. */
    bool is_huge = sb_backing_is_file(&region->backing)
                       ? region->backing.is_huge
                       : !region->lazy && (uintptr_t)region->address % SB_CHUNK_BYTES == 0 &&
                             host_has_huge_pages();
    return is_huge ? HUGE_PROTECT_NS : SMALL_PROTECT_NS;
}

/* Both are capped, because the thread may have lost its CPU while it was timed. */
void sb_cost_note_copy(sb_memory *memory, uint64_t pages, uint64_t elapsed_ns)
{
    if (pages >= COPY_SAMPLE_PAGES_MIN)
        memory->copy_ns = (7 * memory->copy_ns + sb_min(elapsed_ns / pages, COPY_NS_MAX)) / 8;
}

void sb_cost_note_protect(sb_block *block, uint64_t first_chunk, uint64_t count,
                          uint64_t elapsed_ns)
{
    for (uint64_t i = 0; i < count; i++)
        block->chunks[first_chunk + i].protect_ns =
            (uint32_t)sb_min(elapsed_ns / count, 2 * SMALL_PROTECT_NS);
}

void sb_cost_note_passed_over(sb_block *block, uint64_t chunk)
{
    uint32_t *protect_ns = &block->chunks[chunk].protect_ns;
    if (sb_cost_of_copy(block, chunk) > FAULT_SHARE_NS + HUGE_PROTECT_NS)
        *protect_ns -= *protect_ns / 64;
}

uint64_t sb_cost_of_copy(const sb_block *block, uint64_t chunk)
{
    return (uint64_t)sb_pageset_count(&block->pending[chunk]) * block->memory->copy_ns;
}

uint64_t sb_cost_of_protect(const sb_block *block, uint64_t chunk)
{
    return block->can_protect ? block->chunks[chunk].protect_ns + FAULT_SHARE_NS : UINT64_MAX;
}
