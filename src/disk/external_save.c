/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reads what a cut needs from an external drive, a batch at a time, and gives it to a commit. */
#include "disk/external.h"
#include "reader/snapshot.h"
#include "util/error.h"
#include "util/thread.h"

#define BATCH_PAGES 1024
#define BATCH_RANGES 128
#define RANGE_PAGES 256 /* so that a long run is read by several requests at once */

/* A drive is read no faster than the store takes it, lest all of it be spilled. */
#define SPILLED_BYTES_MAX (256 * SB_MIB)

typedef struct saving {
    sbckpt_external *external;
    sb_external_cut_state *cut;
    sbckpt_commit *commit;
    unsigned volume;
    uint64_t page; /* all before it is in this batch, or saved */
    sbckpt_external_range ranges[BATCH_RANGES];
    size_t count;
    uint8_t *buffer;
    sbckpt_error *error;
} saving;

static sbckpt_external_range range_of(const saving *job, uint64_t page, uint64_t count, void *data)
{
    uint64_t offset = page * SB_PAGE;
    return (sbckpt_external_range){offset, sb_min(count * SB_PAGE, job->cut->size_bytes - offset),
                                   data};
}

static sb_run run_next(const saving *job)
{
    return sb_external_next_run(job->cut, job->page, sb_pages_in(job->cut->size_bytes));
}

/* Makes a batch of the zeros that a long run starts with, if it has any. */
static int zeros_gather(saving *job, sb_run run)
{
    const sbckpt_external_options *host = &job->external->options;
    sbckpt_external_range zeros = range_of(job, run.page, run.count, NULL);
    SB_TRY(host->find_zeros(host->opaque, &zeros, job->error));
    uint64_t count = zeros.length_bytes / SB_PAGE;
    if (count >= RANGE_PAGES) {
        job->ranges[job->count++] = range_of(job, run.page, count, NULL);
        job->page = run.page + count;
    }
    return 0;
}

static int batch_read(saving *job)
{
    sb_run run = run_next(job);
    job->count = 0;
    if (run.count >= BATCH_PAGES)
        SB_TRY(zeros_gather(job, run));
    if (job->count > 0)
        return 0;
    for (uint64_t used = 0; run.count > 0 && used < BATCH_PAGES && job->count < BATCH_RANGES;
         run = run_next(job)) {
        uint64_t count = sb_min(run.count, sb_min(RANGE_PAGES, BATCH_PAGES - used));
        job->ranges[job->count++] = range_of(job, run.page, count, job->buffer + used * SB_PAGE);
        job->page = run.page + count;
        used += count;
    }
    if (run.count == 0)
        job->page = run.page;
    const sbckpt_external_options *host = &job->external->options;
    return job->count ? host->read(host->opaque, job->ranges, job->count, job->error) : 0;
}

/* From now on the guest may change the batch's pages freely. */
static int batch_let_go(saving *job, sb_map *kept)
{
    sb_external_cut_state *cut = job->cut;
    SB_LOCKED(&job->external->lock);
    if (cut->failure.code != 0)
        return sb_fail_with(job->error, &cut->failure);
    *kept = sb_map_copy(&cut->kept);
    sb_map_forget(&cut->kept, 0, job->page, UINT64_MAX);
    cut->first_page = job->page;
    return 0;
}

static int part_write(const saving *job, sbckpt_external_range part)
{
    if (!part.data)
        return sbckpt_commit_zero(job->commit, job->volume, part.offset, part.length_bytes,
                                  job->error);
    return sbckpt_commit_write(job->commit, job->volume, part.offset, part.data, part.length_bytes,
                               job->error);
}

/* What was kept prevails over what was read. A range of zeros is alone in its batch. */
static int range_write(const saving *job, const sbckpt_external_range *range, const sb_map *kept)
{
    uint64_t end_page = sb_pages_in(range->offset + range->length_bytes);
    for (uint64_t page = range->offset / SB_PAGE; page < end_page;) {
        uint8_t *place =
            range->data ? (uint8_t *)range->data + (page * SB_PAGE - range->offset) : NULL;
        sb_run run = sb_map_find(kept, page, end_page, 0);
        if (run.kind == SB_RUN_LOCAL) {
            place = place ? place : job->buffer;
            run.count = sb_min(run.count, BATCH_PAGES);
            sb_vector vector = {&(struct iovec){place, run.count * SB_PAGE}, 1};
            SB_TRY(sb_slots_read(kept->slots, run.slot * SB_PAGE, run.count * SB_PAGE, vector, 0,
                                 true, job->error));
        }
        SB_TRY(part_write(job,
                          range_of(job, page, run.count, run.kind == SB_RUN_ZERO ? NULL : place)));
        page += run.count;
    }
    return 0;
}

static int batch_save(saving *job)
{
    SB_CLEANUP(sb_map_clear) sb_map kept = {0};
    SB_TRY(sb_commit_await_uploads(job->commit, SPILLED_BYTES_MAX, job->error));
    SB_TRY(batch_read(job));
    SB_TRY(batch_let_go(job, &kept));
    for (size_t i = 0; i < job->count; i++)
        SB_TRY(range_write(job, &job->ranges[i], &kept));
    return 0;
}

/*
 * A drive that is read whole is compared with what the series has of it, so that little is stored
 * again after a migration or a block job. A failure to find that costs space only.
 */
static int volume_add(saving *job, sbckpt_writer *writer, const char *name)
{
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = name, .size_bytes = job->cut->size_bytes,
                    .start = job->cut->since ? SBCKPT_START_PREVIOUS : SBCKPT_START_EMPTY);
    SB_AUTO_SNAPSHOT sbckpt_snapshot *stable = NULL;
    const sbckpt_volume *known;
    bool is_damaged;
    if (job->cut->since == 0 && sb_writer_open_stable(writer, &stable, NULL) == 0 &&
        sbckpt_snapshot_find_volume(stable, name, &known, NULL) == 0 &&
        sb_commit_finds_damage(job->commit, known, &is_damaged, NULL) == 0 && !is_damaged) {
        spec.start = SBCKPT_START_ORIGIN;
        spec.origin = known;
        spec.compare = true;
    }
    return sbckpt_commit_add_volume(job->commit, &spec, &job->volume, job->error);
}

int sb_external_save(sb_external_source *source, sbckpt_writer *writer, sbckpt_commit *commit,
                     const char *name, sbckpt_error *error)
{
    /* Aligned, as the host may read past its page cache. */
    SB_AUTO_FREE uint8_t *buffer = aligned_alloc(SB_PAGE, BATCH_PAGES * SB_PAGE);
    if (!buffer)
        return sb_fail_memory(error);
    saving job = {source->external, &source->external->cut, commit, .buffer = buffer,
                  .error = error};
    int result = volume_add(&job, writer, name);
    while (result == 0 && job.page < sb_pages_in(source->size_bytes))
        result = batch_save(&job);
    if (result == 0)
        return sb_progress_note(&source->saved, commit, job.cut->generation, error);
    error->code = result;
    sb_error_prefix(error, "%s", name);
    return result;
}
