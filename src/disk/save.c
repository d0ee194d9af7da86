/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "disk/save.h"

#include "util/error.h"
#include "writer/journal.h"

#define CHUNK_BYTES (256 * SB_KIB)

/* Moves `run`, which starts zeroed, to the next one that changed. False after the last. */
static bool change_next(const sb_contents *frozen, uint64_t since, sb_run *run)
{
    uint64_t end = sb_pages_in(frozen->size_bytes);
    while (run->page + run->count < end) {
        *run = sb_map_find(&frozen->map, run->page + run->count, end, since);
        if (run->kind != SB_RUN_UNCHANGED)
            return true;
    }
    return false;
}

static int local_read(const sb_contents *frozen, uint64_t position, void *data, uint64_t length,
                      sbckpt_error *error)
{
    sb_vector vector = {&(struct iovec){data, length}, 1};
    return sb_slots_read(frozen->map.slots, position, length, vector, 0, true, error);
}

static int run_save(const sb_contents *frozen, sb_run run, sbckpt_commit *commit, unsigned volume,
                    void *chunk, sbckpt_error *error)
{
    uint64_t offset = run.page * SB_PAGE;
    uint64_t length = sb_min(run.count * SB_PAGE, frozen->size_bytes - offset);
    if (run.kind == SB_RUN_ZERO)
        return sbckpt_commit_zero(commit, volume, offset, length, error);
    for (uint64_t done = 0; done < length; done += CHUNK_BYTES) {
        uint64_t part = sb_min(length - done, CHUNK_BYTES);
        SB_TRY(local_read(frozen, run.slot * SB_PAGE + done, chunk, part, error));
        SB_TRY(sbckpt_commit_write(commit, volume, offset + done, chunk, part, error));
    }
    return 0;
}

int sb_contents_save(const sb_contents *frozen, uint64_t since, sbckpt_commit *commit,
                     const char *name, sbckpt_error *error)
{
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = name, .size_bytes = frozen->size_bytes,
                    .start = SBCKPT_START_PREVIOUS);
    if (since == 0 || since < frozen->base_generation) {
        spec.start = SBCKPT_START_ORIGIN;
        spec.origin = frozen->base;
        since = frozen->base_generation;
    }
    SB_AUTO_FREE void *chunk = malloc(CHUNK_BYTES);
    if (!chunk)
        return sb_fail_memory(error);
    unsigned volume;
    SB_TRY(sbckpt_commit_add_volume(commit, &spec, &volume, error));
    for (sb_run run = {0}; change_next(frozen, since, &run);)
        SB_TRY(run_save(frozen, run, commit, volume, chunk, error));
    return 0;
}

static bool entry_measure(const sb_contents *frozen, uint64_t since, size_t *count, uint64_t *pages)
{
    *count = *pages = 0;
    for (sb_run run = {0}; change_next(frozen, since, &run);) {
        *pages += run.kind == SB_RUN_LOCAL ? run.count : 0;
        if (++*count > SB_JOURNAL_EXTENTS_MAX || *pages > SB_JOURNAL_PAGES_MAX)
            return false;
    }
    return true;
}

int sb_contents_journal(const sb_contents *frozen, uint64_t since, sbckpt_writer *writer,
                        const char *name, uint64_t *pages, sbckpt_error *error)
{
    size_t count;
    if (!entry_measure(frozen, since, &count, pages))
        return SB_TOO_LARGE;
    /* The data follows the extents. A resize alone has neither. */
    SB_AUTO_FREE sb_journal_extent *extents =
        malloc((count + 1) * sizeof(*extents) + *pages * SB_PAGE);
    if (!extents)
        return sb_fail_memory(error);
    uint8_t *data = (uint8_t *)(extents + count);
    sb_journal_extent *extent = extents;
    for (sb_run run = {0}; change_next(frozen, since, &run); extent++) {
        *extent = (sb_journal_extent){run.page, run.count, run.kind == SB_RUN_LOCAL ? data : NULL};
        if (extent->data) {
            SB_TRY(local_read(frozen, run.slot * SB_PAGE, data, run.count * SB_PAGE, error));
            data += run.count * SB_PAGE;
        }
    }
    return sb_journal_append(writer, name, frozen->size_bytes, extents, count, error);
}
