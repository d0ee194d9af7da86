/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Keeps all that a writer may refer to under its lease: the snapshots it has
 * adopted, its base, and its own packs since the lease last narrowed. A writer
 * publishes only in an epoch of its claim in which it has renewed that lease.
 */
#include "writer/pipeline.h"

static int base_is_kept(sbckpt_writer *writer, bool *kept, sbckpt_error *error)
{
    const sb_root *base = &writer->cover.base;
    sb_series series;
    SB_TRY(sb_series_load(writer->store, writer->series, &series, error));
    *kept = sb_ref_is_hole(base->manifest) || sb_ref_equal(base->manifest, series.draft);
    return *kept ? 0 : sb_entry_is_listed(writer->store, base->id, base->manifest, kept, error);
}

/* Commits under way may have lost packs to the collector. `is_fatal` fails all to come, too. */
static void commits_doom(sbckpt_writer *writer, const sbckpt_error *cause, bool is_fatal)
{
    SB_LOCKED(&writer->lock);
    writer->has_lapsed = writer->wants_tidy = true;
    if (is_fatal)
        writer->broken = *cause;
    for (sbckpt_commit *commit = STAILQ_FIRST(&writer->commits); commit;
         commit = STAILQ_NEXT(commit, link))
        if (commit->serial > writer->stable_serial)
            sb_commit_fail_locked(commit, cause);
}

static sb_lease_terms base_terms(sbckpt_writer *writer)
{
    const sb_root *base = &writer->cover.base;
    return (sb_lease_terms){base, !sb_ref_is_hole(base->manifest), sb_cover_identity(writer)};
}

sb_lease_writer sb_cover_identity(sbckpt_writer *writer)
{
    return (sb_lease_writer){writer->packer.session, sb_packer_sequence(&writer->packer),
                             writer->series, sb_claim_id(writer->claim)};
}

static int broken_check(sbckpt_writer *writer, sbckpt_error *error)
{
    SB_LOCKED(&writer->lock);
    return writer->broken.code ? sb_fail_with(error, &writer->broken) : 0;
}

/* Starts again from the base, if the catalog has kept that; checked before and after leasing. */
static int lease_recover(sbckpt_writer *writer, sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    sbckpt_error cause;
    bool kept;
    SB_TRY(broken_check(writer, error));
    SB_TRY(base_is_kept(writer, &kept, error));
    if (kept) {
        sb_lease_terms terms = base_terms(writer);
        SB_TRY(sb_lease_retake(cover->lease, &terms, error));
        cover->adopted_count = cover->learnt_count = 0;
        cover->lapses++;
        sb_error_set(&cause, -ESTALE,
                     "the writer of %s was silent for so long that gc ended its lease",
                     writer->series);
        commits_doom(writer, &cause, false);

        int result = base_is_kept(writer, &kept, error);
        if (result != 0 || !kept)
            sb_lease_release(cover->lease);
        if (result != 0 || kept)
            return result;
    }
    sb_error_set(&cause, -ESTALE,
                 "%s, which this writer builds on, was removed while it was silent past its lease",
                 cover->base.id);
    commits_doom(writer, &cause, true);
    return sb_fail_with(error, &cause);
}

static int lease_confirm(sbckpt_writer *writer, sbckpt_error *error)
{
    int result = sb_lease_renew(writer->cover.lease, error);
    return result == -ESTALE ? lease_recover(writer, error) : result;
}

static void lease_lapsed(void *opaque)
{
    sbckpt_writer *writer = opaque;
    SB_LOCKED(&writer->cover.lock);
    if (!writer->cover.is_closing)
        lease_confirm(writer, NULL);
}

int sb_cover_open(sbckpt_writer *writer, sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    SB_LOCKED(&cover->lock);
    sb_lease_terms terms = base_terms(writer);
    cover->confirmed_epoch = sb_claim_epoch(writer->claim);
    return sb_lease_take(writer->store, &terms, lease_lapsed, writer, &cover->lease, error);
}

/* While an update may still land, the lease stays: the collector fences before it ends one. */
void sb_cover_close(sbckpt_writer *writer)
{
    sb_cover *cover = &writer->cover;
    pthread_mutex_lock(&cover->lock);
    cover->is_closing = true;
    if (cover->lease && !cover->is_unsettled)
        sb_lease_release(cover->lease);
    pthread_mutex_unlock(&cover->lock);
    sb_lease_free(cover->lease);
    free(cover->adopted);
}

int sb_cover_settle(sbckpt_writer *writer, sbckpt_error *error)
{
    if (!writer->cover.is_unsettled)
        return 0;
    int result = sb_claim_change(writer->claim, SB_EPOCH_ANY, 0, NULL, NULL, error);
    if (result != 0 && result != -EBUSY)
        return result;
    writer->cover.is_unsettled = false;
    return 0;
}

int sb_cover_change(sbckpt_writer *writer, sbckpt_commit *commit, sb_series_change_fn *change,
                    void *opaque, sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    for (;;) {
        uint64_t epoch = sb_claim_epoch(writer->claim);
        if (epoch != cover->confirmed_epoch)
            SB_TRY(lease_confirm(writer, error));
        cover->confirmed_epoch = epoch;
        SB_TRY(commit ? sb_commit_check(commit, error) : broken_check(writer, error));

        int result = sb_claim_change(writer->claim, epoch, commit ? commit->number : 0, change,
                                     opaque, error);
        if (result != -EAGAIN) {
            if (result == 0 || result == -EBUSY)
                cover->is_unsettled = false;
            else if (!sb_failure_is_final(result))
                cover->is_unsettled = true;
            return result;
        }
        SB_TRY(sb_claim_change(writer->claim, SB_EPOCH_ANY, 0, NULL, NULL, error));
    }
}

/* Its place among the adopted, or their count. */
static size_t root_find(const sb_cover *cover, sb_ref manifest)
{
    size_t index = 0;
    while (index < cover->adopted_count && !sb_ref_equal(cover->adopted[index].manifest, manifest))
        index++;
    return index;
}

static int root_adopt(sbckpt_writer *writer, sbckpt_snapshot *snapshot, sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    if (root_find(cover, snapshot->root.manifest) < cover->adopted_count)
        return 0;
    if (!SB_ARRAY_GROW(cover->adopted, cover->adopted_capacity, cover->adopted_count))
        return sb_fail_memory(error);

    /* The first check keeps a root that gc may have freed in part out of the lease. */
    SB_TRY(sb_snapshot_confirm(snapshot, error));
    int result = sb_lease_add_root(cover->lease, &snapshot->root, error);
    if (result == -ESTALE) {
        SB_TRY(lease_recover(writer, error));
        result = sb_lease_add_root(cover->lease, &snapshot->root, error);
    }
    SB_TRY(result);
    SB_TRY(sb_snapshot_confirm(snapshot, error));
    if (!sb_writer_owns(writer, snapshot))
        SB_TRY(sb_series_lend(writer->store, snapshot->entry.series, snapshot->entry.series_id,
                              error));
    cover->adopted[cover->adopted_count++] = snapshot->root;
    return 0;
}

int sb_cover_adopt(sbckpt_writer *writer, sbckpt_snapshot *snapshot, uint64_t *lapses,
                   sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    SB_LOCKED(&cover->lock);
    SB_TRY(root_adopt(writer, snapshot, error));
    if (!lapses)
        return 0;
    *lapses = cover->lapses;
    size_t index = root_find(cover, snapshot->root.manifest);
    if (index >= cover->learnt_count) {
        cover->adopted[index] = cover->adopted[cover->learnt_count];
        cover->adopted[cover->learnt_count++] = snapshot->root;
    }
    return 0;
}

int sb_writer_open_stable(sbckpt_writer *writer, sbckpt_snapshot **result, sbckpt_error *error)
{
    sb_cover *cover = &writer->cover;
    SB_LOCKED(&cover->lock);
    if (sb_ref_is_hole(cover->base.manifest))
        return sb_fail(error, -ENOENT, "the series %s has no snapshots", writer->series);

    sb_series series = sb_claim_view(writer->claim);
    SB_AUTO_SNAPSHOT sbckpt_snapshot *snapshot = NULL;
    SB_TRY(lease_confirm(writer, error));
    SB_TRY(sb_snapshot_open_root(writer->store, &series, &cover->base, &snapshot, error));
    SB_TRY(lease_confirm(writer, error));
    *result = SB_STEAL(snapshot);
    return 0;
}
