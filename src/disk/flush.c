/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* How a keeper's members reach the store: journal entries, drafts and images. */
#include "disk/keeper.h"

#include "disk/save.h"
#include "util/error.h"
#include "writer/journal.h"

#define UNFLUSHED_MAX_BYTES (16 * SB_MIB)
#define JOURNAL_COST_MAX 8192 /* bounds the replay after a crash */
#define ENTRY_COST 1

/* The members at one instant, on their way into a commit. */
typedef struct keeper_cut {
    sb_contents *frozen;
    size_t count;
    uint64_t journal_position;
    int64_t time_ns;
} keeper_cut;

static void cut_release(keeper_cut *cut)
{
    for (size_t i = 0; i < cut->count; i++)
        sb_contents_release(&cut->frozen[i]);
    free(cut->frozen);
}

/*
 * With both locks, so that every entry past the position is newer than the cut:
 * replayed on top of the draft, it takes no page back.
 */
static int cut_take(sb_keeper *keeper, keeper_cut *cut, sbckpt_error *error)
{
    size_t count = keeper->member_count;
    SB_AUTO_FREE sb_overlay **overlays = calloc(count, sizeof(sb_overlay *));
    cut->frozen = calloc(count, sizeof(*cut->frozen));
    if (!overlays || !cut->frozen)
        return sb_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        overlays[i] = keeper->members[i]->overlay;
        keeper->members[i]->unflushed_bytes = 0;
    }
    keeper->wants_draft = false;
    keeper->journal_cost = 0;
    keeper->has_journal = true;
    cut->journal_position = sb_journal_position(keeper->writer);
    sb_overlays_freeze(overlays, count, cut->frozen);
    cut->count = count;
    cut->time_ns = sb_wall_ns();
    return 0;
}

static int volume_save(const sb_keeper *keeper, const keeper_cut *cut, const sbckpt_volume *volume,
                       bool is_image, sbckpt_commit *commit, sbckpt_error *error)
{
    const char *name = sbckpt_volume_name(volume);
    bool has_base = sb_commit_base_serial(commit) != 0;
    for (size_t i = 0; i < cut->count; i++) {
        const sb_member *member = keeper->members[i];
        if (member->volume == volume)
            return sb_contents_save(&cut->frozen[i], has_base ? member->committed_generation : 0,
                                    is_image && member->overlay->skips_free, commit, name, error);
    }
    sb_contents untouched = {.base = volume, .size_bytes = sbckpt_volume_size(volume)};
    return sb_contents_save(&untouched, 0, false, commit, name, error);
}

static int cut_commit(sb_keeper *keeper, const keeper_cut *cut, sb_publish publish,
                      char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    sbckpt_commit *commit;
    SB_TRY(sbckpt_commit_begin(keeper->writer, &commit, error));
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(keeper->writer);
    const sbckpt_volume *volume;
    for (size_t i = 0; (volume = sbckpt_snapshot_volume_at(parent, i)) != NULL; i++) {
        if (!sb_has_prefix(sbckpt_volume_name(volume), "disk/"))
            continue;
        int result = volume_save(keeper, cut, volume, publish == SB_PUBLISH_FOLD, commit, error);
        if (result != 0) {
            sbckpt_commit_abort(commit);
            return result;
        }
    }
    sb_commit_ending ending = {
        .info = SBCKPT_INIT(sbckpt_commit_info, .kind = SBCKPT_IMAGE, .time_ns = cut->time_ns),
        .publish = publish,
        .journal_position = cut->journal_position};
    return sb_commit_end_sync(commit, &ending, id, error);
}

/* With both locks. */
static void cut_note_stable(sb_keeper *keeper, const keeper_cut *cut)
{
    keeper->needs_draft = false;
    for (size_t i = 0; i < cut->count; i++) {
        sb_member *member = keeper->members[i];
        member->committed_generation = cut->frozen[i].skipped_free ? 0 : cut->frozen[i].generation;
        keeper->needs_draft |= cut->frozen[i].skipped_free;
        member->flushed_generation = sb_max(member->flushed_generation, cut->frozen[i].generation);
    }
}

/*
 * With the commit lock, once the cut is stable. A member that keeps much on the
 * local disk lets go of it, and reads it from the store from now on.
 */
static void space_reclaim(sb_keeper *keeper, const keeper_cut *cut)
{
    sbckpt_snapshot *stable = NULL;
    for (size_t i = 0; i < cut->count; i++) {
        const sb_member *member = keeper->members[i];
        const sbckpt_volume *base;
        if (cut->frozen[i].skipped_free ||
            sb_slots_held_bytes(cut->frozen[i].map.slots) < keeper->local_max_bytes)
            continue;
        if (!stable && sb_writer_open_stable(keeper->writer, &stable, NULL) != 0)
            return; /* the next commit tries again */
        if (sbckpt_snapshot_find_volume(stable, sbckpt_volume_name(member->volume), &base, NULL) ==
            0)
            sb_overlay_rebase(member->overlay, base, &cut->frozen[i]);
    }
    sbckpt_snapshot_close(stable);
}

/* With the commit lock. Small flushes go on meanwhile. */
static int draft_commit(sb_keeper *keeper, keeper_cut *cut, sbckpt_error *error)
{
    {
        SB_LOCKED(&keeper->journal_lock);
        SB_TRY(cut_take(keeper, cut, error));
    }
    SB_TRY(cut_commit(keeper, cut, SB_PUBLISH_DRAFT, NULL, error));
    SB_LOCKED(&keeper->journal_lock);
    cut_note_stable(keeper, cut);
    return 0;
}

/* With the commit lock. A fold drops the whole journal, so nothing may be appended meanwhile. */
static int image_commit(sb_keeper *keeper, keeper_cut *cut, char id[SBCKPT_ID_BYTES],
                        sbckpt_error *error)
{
    SB_LOCKED(&keeper->journal_lock);
    SB_TRY(cut_take(keeper, cut, error));
    keeper->needs_draft = true;
    SB_TRY(cut_commit(keeper, cut, SB_PUBLISH_FOLD, id, error));
    cut_note_stable(keeper, cut);
    keeper->has_journal = false;
    for (size_t i = 0; i < cut->count; i++)
        sb_overlay_note_published(keeper->members[i]->overlay, &cut->frozen[i], id);
    return 0;
}

/* With the commit lock. */
static int members_commit(sb_keeper *keeper, sb_publish publish, char id[SBCKPT_ID_BYTES],
                          sbckpt_error *error)
{
    SB_CLEANUP(cut_release) keeper_cut cut = {0};
    SB_TRY(publish == SB_PUBLISH_FOLD ? image_commit(keeper, &cut, id, error)
                                      : draft_commit(keeper, &cut, error));
    space_reclaim(keeper, &cut);
    return 0;
}

int sb_keeper_commit(sb_keeper *keeper, sb_publish publish, char id[SBCKPT_ID_BYTES],
                     sbckpt_error *error)
{
    SB_LOCKED(&keeper->commit_lock);
    return members_commit(keeper, publish, id, error);
}

static void draft_want(sb_keeper *keeper)
{
    if (!atomic_exchange(&keeper->wants_draft, true))
        sb_bell_ring(&keeper->ticker.bell);
}

void sb_member_note_write(sb_member *member, uint64_t length_bytes)
{
    if (atomic_fetch_add(&member->unflushed_bytes, length_bytes) >= UNFLUSHED_MAX_BYTES)
        draft_want(member->keeper);
}

bool sb_member_is_flushed(const sb_member *member)
{
    return member->overlay->changed_generation <= member->flushed_generation;
}

/* Returns SB_TOO_LARGE if only a draft will do. */
static int flush_by_journal(sb_member *member, uint64_t generation, sbckpt_error *error)
{
    sb_keeper *keeper = member->keeper;
    SB_LOCKED(&keeper->journal_lock);
    if (generation <= member->flushed_generation)
        return 0;
    if (keeper->needs_draft)
        return SB_TOO_LARGE;

    SB_AUTO_CONTENTS sb_contents frozen = sb_overlay_freeze(member->overlay);
    uint64_t pages;
    keeper->has_journal = true;
    SB_TRY(sb_contents_journal(&frozen, member->flushed_generation, keeper->writer,
                               sbckpt_volume_name(member->volume), &pages, error));
    member->flushed_generation = frozen.generation;
    member->unflushed_bytes = 0;
    keeper->journal_cost += ENTRY_COST + pages;
    if (keeper->journal_cost >= JOURNAL_COST_MAX)
        draft_want(keeper);
    return 0;
}

static int flush_lead(sb_member *member, uint64_t generation, sbckpt_error *error)
{
    int result = flush_by_journal(member, generation, error);
    if (result != SB_TOO_LARGE)
        return result;
    /* A draft that was under way may have left little or nothing. */
    SB_LOCKED(&member->keeper->commit_lock);
    result = flush_by_journal(member, generation, error);
    return result == SB_TOO_LARGE ? members_commit(member->keeper, SB_PUBLISH_DRAFT, NULL, error)
                                  : result;
}

int sb_member_flush(sb_member *member, uint64_t generation, uint64_t asked_ns, sbckpt_error *error)
{
    sb_flush_gate *gate = &member->keeper->gate;
    SB_LOCKED(&gate->lock);
    while (generation > member->flushed_generation) {
        if (gate->failure_ns > asked_ns)
            return sb_fail_with(error, &gate->failure);
        if (gate->has_leader) {
            pthread_cond_wait(&gate->leader_left, &gate->lock);
            continue;
        }
        sbckpt_error failure;
        gate->has_leader = true;
        pthread_mutex_unlock(&gate->lock);
        int result = flush_lead(member, generation, &failure);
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
