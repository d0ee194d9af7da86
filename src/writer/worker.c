/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Workers turn the pages of a batch into references: found, coded as a delta, or stored whole. */
#include "writer/pipeline.h"

typedef struct work {
    sbckpt_writer *writer;
    sb_batch *batch;
    sb_filler filler;
    sbckpt_stats stats;
    uint32_t end_sequence;
    bool origin_is_damaged; /* so the rest of the batch does not ask it again */
} work;

/*
 * What the origin has at this place, if that is the same content. An origin
 * that is damaged there is no match, so the page is stored afresh.
 */
static int origin_match(work *job, const sbckpt_volume *origin, uint64_t page, sb_hash hash,
                        sb_ref *ref, sbckpt_error *error)
{
    sb_ref old = {0};
    sb_shelf *shelf = &origin->snapshot->store->shelf;
    SB_AUTO_ITEM const sb_index *index = NULL;
    int result = sb_tree_lookup(shelf, origin->tree, &page, 1, &old, error);
    if (result == 0 && !sb_ref_is_hole(old) && !sb_damage_is_known(job->writer, old))
        result = sb_shelf_indexes(shelf, &old, 1, &index, error);

    const sb_index_entry *entry = index ? sb_index_find(index, old.slot) : NULL;
    if (entry && entry->kind == SB_RECORD_PAGE && sb_hash_equal(entry->hash, hash))
        *ref = old;
    job->origin_is_damaged = result == -EBADMSG;
    return result == -EBADMSG ? 0 : result;
}

static int page_store(work *job, sb_place place, const uint8_t *page, sb_hash hash, sb_ref *ref,
                      sbckpt_error *error)
{
    sb_bases *bases = job->writer->bases;
    uint8_t delta[SB_DELTA_BYTES_MAX];
    sb_record record = {.kind = SB_RECORD_PAGE, .data = {page, SB_PAGE}};
    size_t length = bases ? sb_bases_delta(bases, place, page, delta, &record.base) : 0;
    if (length > 0) {
        record.kind = SB_RECORD_DELTA;
        record.data = (sb_bytes){delta, length};
    }
    SB_TRY(sb_filler_add(&job->filler, record, hash, ref, error));

    job->end_sequence = ref->sequence + 1;
    sb_dedup_add(job->writer->dedup, hash, *ref);
    if (length > 0)
        sb_bases_note_delta(bases, place, record.base, *ref);
    else if (bases)
        sb_bases_note_whole(bases, place, page, *ref);
    (*(length > 0 ? &job->stats.delta_pages : &job->stats.whole_pages))++;
    return 0;
}

static int page_resolve(work *job, sb_change *change, const uint8_t *page, sbckpt_error *error)
{
    const sb_commit_volume *volume = job->batch->commit->volumes[change->volume];
    sb_hash hash = sb_page_hash(page);
    change->ref = (sb_ref){0};
    if (volume->compare && !job->origin_is_damaged)
        SB_TRY(origin_match(job, volume->origin, change->page, hash, &change->ref, error));
    if (sb_ref_is_hole(change->ref))
        change->ref = sb_dedup_find(job->writer->dedup, hash);
    if (sb_ref_is_hole(change->ref) || sb_damage_is_known(job->writer, change->ref))
        return page_store(job, (sb_place){volume->key, change->page}, page, hash, &change->ref,
                          error);
    job->stats.duplicate_pages++;
    return 0;
}

static int batch_resolve(work *job, sbckpt_error *error)
{
    sb_batch *batch = job->batch;
    SB_TRY(sb_commit_check(batch->commit, error));
    const uint8_t *page = batch->pages;
    for (size_t i = 0; i < batch->change_count; i++) {
        if (batch->changes[i].kind == SB_CHANGE_PAGE) {
            SB_TRY(page_resolve(job, &batch->changes[i], page, error));
            page += SB_PAGE;
        }
    }
    return 0;
}

/* NULL once the writer is closing. */
static sb_batch *batch_next(sbckpt_writer *writer)
{
    SB_LOCKED(&writer->lock);
    for (;;) {
        sb_batch *batch = STAILQ_FIRST(&writer->queue);
        if (batch && !batch->commit->awaits_tidy &&
            (writer->busy_workers == 0 || writer->in_work == batch->commit)) {
            STAILQ_REMOVE_HEAD(&writer->queue, in_queue);
            writer->in_work = batch->commit;
            writer->busy_workers++;
            if (!STAILQ_EMPTY(&writer->queue))
                pthread_cond_signal(&writer->has_work);
            return batch;
        }
        if (writer->is_closing)
            return NULL;
        pthread_cond_wait(&writer->has_work, &writer->lock);
    }
}

/*
 * A commit's last pack waits for its tree nodes, so that a small commit is one
 * object. Behind a backlog it goes ahead without them, to keep memory bounded.
 */
static bool last_pack_goes_ahead(sbckpt_commit *commit)
{
    SB_LOCKED(&commit->writer->lock);
    const sbckpt_commit *first = STAILQ_FIRST(&commit->writer->commits);
    return commit->is_ended && commit->unfinished_batches == 1 && commit != first &&
           commit != STAILQ_NEXT(first, link);
}

static void batch_finish(const work *job, const sbckpt_error *failure)
{
    sbckpt_writer *writer = job->writer;
    sb_batch *batch = job->batch;
    sbckpt_commit *commit = batch->commit;
    SB_LOCKED(&writer->lock);
    if (failure)
        sb_commit_fail_locked(commit, failure);
    commit->stats.duplicate_pages += job->stats.duplicate_pages;
    commit->stats.delta_pages += job->stats.delta_pages;
    commit->stats.whole_pages += job->stats.whole_pages;
    commit->end_sequence = (uint32_t)sb_max(commit->end_sequence, job->end_sequence);

    if (batch->pages) {
        memcpy(batch->pages, &writer->free_pages, sizeof(void *));
        writer->free_pages = SB_STEAL(batch->pages);
        pthread_cond_broadcast(&writer->has_room);
    }
    batch->is_done = true;
    commit->unfinished_batches--;
    writer->busy_workers--;
    pthread_cond_broadcast(&writer->has_progress);
}

void *sb_worker_run(void *opaque)
{
    sbckpt_writer *writer = opaque;
    SB_CLEANUP(sb_compressor_free) sb_compressor compressor = {writer->options.codec};
    for (sb_batch *batch; (batch = batch_next(writer));) {
        sbckpt_error failure;
        sb_lane *lane = &batch->commit->lane;
        work job = {writer, batch, {&writer->packer, lane, &compressor}};
        int result = batch_resolve(&job, &failure);
        int finished = sb_filler_finish(&job.filler, result == 0 ? &failure : NULL);
        result = result ? result : finished;
        if (result == 0 && last_pack_goes_ahead(batch->commit))
            result = sb_lane_flush(&writer->packer, lane, &failure);
        batch_finish(&job, result ? &failure : NULL);
    }
    return NULL;
}
