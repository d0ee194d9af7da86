/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* How a journal owner's disks reach the store: journal entries, journal bases and images. */
#include "disk/owner.h"

#include "disk/save.h"
#include "reader/snapshot.h"
#include "writer/journal.h"

#define UNFLUSHED_MAX_BYTES (16 * SB_MIB)
/* A journal this long is replaced by a journal base in the background, which bounds the replay. */
#define JOURNAL_COST_REPLACE 8192
/* If journal bases fail or lag, it stops growing here, and a flush has to commit one itself. */
#define JOURNAL_COST_MAX (2 * JOURNAL_COST_REPLACE)
#define ENTRY_COST 1 /* in pages, beside those of its data */
#define COMMIT_TRIES 4

/* The disks at one instant, on their way into a commit. */
typedef struct owner_cut {
    sb_contents *frozen;
    size_t count;
    uint64_t journal_position;
    int64_t time_ns;
} owner_cut;

static void cut_release(owner_cut *cut)
{
    for (size_t i = 0; i < cut->count; i++)
        sb_contents_release(&cut->frozen[i]);
    free(cut->frozen);
}

/*
 * Call it with the commit lock and the journal lock. Every entry past the cut's journal position
 * is then newer than the cut, so replaying those on top of the journal base never brings back an
 * older page.
 */
static int cut_take(sb_journal_owner *owner, owner_cut *cut, sbckpt_error *error)
{
    size_t count = owner->durable_count;
    SB_AUTO_FREE sb_overlay **overlays = calloc(count, sizeof(sb_overlay *));
    cut->frozen = calloc(count, sizeof(*cut->frozen));
    if (!overlays || !cut->frozen)
        return sb_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        overlays[i] = owner->durables[i]->overlay;
        owner->durables[i]->unflushed_bytes = 0;
    }
    owner->wants_journal_base = false;
    owner->cut_cost = owner->journal_cost;
    owner->has_journal = true;
    cut->journal_position = sb_journal_position(owner->writer);
    sb_overlays_freeze(overlays, count, cut->frozen);
    cut->count = count;
    cut->time_ns = sb_wall_ns();
    return 0;
}

static int volume_save(const sb_journal_owner *owner, const owner_cut *cut,
                       const sbckpt_volume *volume, bool is_image, sbckpt_commit *commit,
                       sbckpt_error *error)
{
    const char *name = sbckpt_volume_name(volume);
    bool has_base = sb_commit_base_serial(commit) != 0;
    for (size_t i = 0; i < cut->count; i++) {
        const sb_durable *durable = owner->durables[i];
        if (durable->volume == volume)
            return sb_contents_save(&cut->frozen[i], has_base ? durable->committed_generation : 0,
                                    is_image && durable->overlay->skips_free, commit, name, error);
    }
    sb_contents untouched = {.base = volume, .size_bytes = sbckpt_volume_size(volume)};
    return sb_contents_save(&untouched, 0, false, commit, name, error);
}

static int cut_commit(sb_journal_owner *owner, const owner_cut *cut, sb_publish publish,
                      char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    SB_AUTO_COMMIT sbckpt_commit *commit = NULL;
    SB_TRY(sbckpt_commit_begin(owner->writer, &commit, error));
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(owner->writer);
    bool is_image = publish == SB_PUBLISH_COMPACTION;
    for (size_t i = 0; i < parent->manifest.count; i++)
        if (sb_has_prefix(parent->volumes[i].name, SBCKPT_DISK_PREFIX))
            SB_TRY(volume_save(owner, cut, &parent->volumes[i], is_image, commit, error));
    sb_commit_ending ending = {
        .info = SBCKPT_INIT(sbckpt_commit_info, .kind = SBCKPT_IMAGE, .time_ns = cut->time_ns),
        .publish = publish,
        .journal_position = cut->journal_position};
    return sb_commit_end_sync(SB_STEAL(commit), &ending, id, error);
}

/* Call it with the commit lock and the journal lock. */
static void cut_note_stable(sb_journal_owner *owner, const owner_cut *cut)
{
    owner->needs_journal_base = false;
    owner->replaced_cost = owner->cut_cost;
    for (size_t i = 0; i < cut->count; i++) {
        sb_durable *durable = owner->durables[i];
        durable->committed_generation = cut->frozen[i].skipped_free ? 0 : cut->frozen[i].generation;
        owner->needs_journal_base |= cut->frozen[i].skipped_free;
        durable->flushed_generation =
            sb_max(durable->flushed_generation, cut->frozen[i].generation);
    }
}

/*
 * With the commit lock, once the cut is stable. A disk that keeps much on the
 * local disk lets go of it, and reads it from the store from now on.
 */
static void space_reclaim(sb_journal_owner *owner, const owner_cut *cut)
{
    SB_AUTO_SNAPSHOT sbckpt_snapshot *stable = NULL;
    for (size_t i = 0; i < cut->count; i++) {
        const sb_durable *durable = owner->durables[i];
        const sbckpt_volume *base;
        if (cut->frozen[i].skipped_free ||
            sb_slots_held_bytes(cut->frozen[i].map.slots) < owner->local_max_bytes)
            continue;
        if (!stable && sb_writer_open_stable(owner->writer, &stable, NULL) != 0)
            return; /* the next commit tries again */
        if (sbckpt_snapshot_find_volume(stable, durable->volume->name, &base, NULL) == 0)
            sb_overlay_rebase(durable->overlay, base, &cut->frozen[i]);
    }
}

/* With the commit lock. Small flushes go on meanwhile. */
static int journal_base_commit(sb_journal_owner *owner, owner_cut *cut, sbckpt_error *error)
{
    {
        SB_LOCKED(&owner->journal_lock);
        SB_TRY(cut_take(owner, cut, error));
    }
    SB_TRY(cut_commit(owner, cut, SB_PUBLISH_JOURNAL_BASE, NULL, error));
    SB_LOCKED(&owner->journal_lock);
    cut_note_stable(owner, cut);
    return 0;
}

/*
 * With the commit lock. Compacting the journal drops all of it, so nothing may be appended
 * meanwhile.
 */
static int image_commit(sb_journal_owner *owner, owner_cut *cut, char id[SBCKPT_ID_BYTES],
                        sbckpt_error *error)
{
    SB_LOCKED(&owner->journal_lock);
    SB_TRY(cut_take(owner, cut, error));
    owner->needs_journal_base = true;
    SB_TRY(cut_commit(owner, cut, SB_PUBLISH_COMPACTION, id, error));
    cut_note_stable(owner, cut);
    owner->has_journal = false;
    for (size_t i = 0; i < cut->count; i++)
        sb_overlay_note_published(owner->durables[i]->overlay, &cut->frozen[i], id);
    return 0;
}

/*
 * Call it with the commit lock. If the writer's lease has lapsed, a commit or two fail with
 * -ESTALE. It tries again, so that the guest's flush does not fail for that.
 */
static int durables_commit(sb_journal_owner *owner, sb_publish publish, char id[SBCKPT_ID_BYTES],
                           sbckpt_error *error)
{
    int result = -ESTALE;
    for (unsigned tries = 0; result == -ESTALE && tries < COMMIT_TRIES; tries++) {
        SB_CLEANUP(cut_release) owner_cut cut = {0};
        result = publish == SB_PUBLISH_COMPACTION ? image_commit(owner, &cut, id, error)
                                                  : journal_base_commit(owner, &cut, error);
        if (result == 0)
            space_reclaim(owner, &cut);
    }
    return result;
}

int sb_journal_owner_commit(sb_journal_owner *owner, sb_publish publish, char id[SBCKPT_ID_BYTES],
                            sbckpt_error *error)
{
    SB_LOCKED(&owner->commit_lock);
    return durables_commit(owner, publish, id, error);
}

static void journal_base_want(sb_journal_owner *owner)
{
    if (!atomic_exchange(&owner->wants_journal_base, true))
        sb_ticker_kick(&owner->ticker);
}

void sb_durable_note_write(sb_durable *durable, uint64_t length_bytes)
{
    if (atomic_fetch_add(&durable->unflushed_bytes, length_bytes) >= UNFLUSHED_MAX_BYTES)
        journal_base_want(durable->owner);
}

/* Returns SB_TOO_LARGE if only a journal base will do. */
static int flush_by_journal(sb_durable *durable, uint64_t generation, sbckpt_error *error)
{
    sb_journal_owner *owner = durable->owner;
    SB_LOCKED(&owner->journal_lock);
    if (generation <= durable->flushed_generation)
        return 0;
    if (owner->needs_journal_base || owner->journal_cost - owner->replaced_cost >= JOURNAL_COST_MAX)
        return SB_TOO_LARGE;

    SB_AUTO_CONTENTS sb_contents frozen = sb_overlay_freeze(durable->overlay);
    if (frozen.base_generation > durable->flushed_generation) /* it has been rewound */
        return SB_TOO_LARGE;
    uint64_t pages;
    owner->has_journal = true;
    int result = sb_contents_journal(&frozen, durable->flushed_generation, owner->writer,
                                     durable->volume->name, &pages, error);
    if (result != 0)
        return result == -ESTALE ? SB_TOO_LARGE : result;
    durable->flushed_generation = frozen.generation;
    durable->unflushed_bytes = 0;
    owner->journal_cost += ENTRY_COST + pages;
    if (owner->journal_cost - owner->cut_cost >= JOURNAL_COST_REPLACE)
        journal_base_want(owner);
    return 0;
}

static int flush_lead(sb_durable *durable, uint64_t generation, sbckpt_error *error)
{
    int result = flush_by_journal(durable, generation, error);
    if (result != SB_TOO_LARGE)
        return result;
    /* A journal base that was under way may have left little or nothing. */
    SB_LOCKED(&durable->owner->commit_lock);
    result = flush_by_journal(durable, generation, error);
    return result == SB_TOO_LARGE
               ? durables_commit(durable->owner, SB_PUBLISH_JOURNAL_BASE, NULL, error)
               : result;
}

int sb_durable_flush(sb_durable *durable, uint64_t generation, uint64_t asked_ns,
                     sbckpt_error *error)
{
    sb_flush_gate *gate = &durable->owner->gate;
    SB_LOCKED(&gate->lock);
    while (generation > durable->flushed_generation) {
        if (gate->failure_ns > asked_ns)
            return sb_fail_with(error, &gate->failure);
        if (gate->has_leader) {
            pthread_cond_wait(&gate->leader_left, &gate->lock);
            continue;
        }
        sbckpt_error failure;
        gate->has_leader = true;
        pthread_mutex_unlock(&gate->lock);
        int result = flush_lead(durable, generation, &failure);
        pthread_mutex_lock(&gate->lock);
        gate->has_leader = false;
        pthread_cond_broadcast(&gate->leader_left);
        if (result != 0) {
            gate->failure = failure;
            gate->failure_ns = sb_now_ns();
            return sb_fail_with(error, &failure);
        }
    }
    return 0;
}
