/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Removes the entries of snapshots, with their tags, and keeps the series' record in step. */
#include "gc/remove.h"

#include "catalog/cut.h"

/* An update that fails so often may be failing for an entry that has changed. */
#define TRIES_PER_READING 4

/*
 * The entries are read once and then guarded, so that a retry costs one round
 * trip and can get in between the updates of a busy writer.
 */
typedef struct batch {
    sbckpt_store *store;
    const sb_removal *removal;
    uint64_t series_id;
    const uint64_t *numbers;
    size_t count;
    unsigned tries;
    sb_numbered entries, marks;
    bool goes[SB_REMOVALS_AT_ONCE];
    enum {
        UNJUDGED,
        FREE,
        IN_GROUP
    } bonds[SB_REMOVALS_AT_ONCE];
} batch;

static void batch_free(batch *job)
{
    sb_numbered_free(&job->entries);
    sb_numbered_free(&job->marks);
}

static int batch_read(batch *job, const sb_series *series, sbckpt_error *error)
{
    for (size_t i = 0; i < job->count; i++)
        job->bonds[i] = UNJUDGED;
    job->tries = 0;
    SB_TRY(sb_numbered_read(job->store, series, SB_KEY_CHECKPOINT, job->numbers, job->count,
                            &job->marks, error));
    return sb_numbered_read(job->store, series, SB_KEY_ENTRY, job->numbers, job->count,
                            &job->entries, error);
}

static bool batch_removes(const batch *job, uint64_t number)
{
    for (size_t i = 0; i < job->count; i++)
        if (job->numbers[i] == number)
            return job->goes[i];
    return false;
}

static int key_copy(void *key, const sb_pair *pair)
{
    *(sb_key *)key = sb_key_format("%s", pair->key);
    return 0;
}

/*
 * Lowers `*number` to the next below it that has a key, or to 0. Keys can only be
 * scanned upwards, so this probes ever further down, and then bisects.
 */
static int number_lower(sbckpt_store *store, const sb_series *series, sb_key_kind kind,
                        uint64_t *number, sbckpt_error *error)
{
    uint64_t found = 0, end = *number; /* the answer is `found`, or between the two */
    for (uint64_t stride = 1; found + 1 < end;) {
        uint64_t first = end - sb_min(stride, (end - found) / 2);
        sb_key key = {""};
        SB_TRY(sb_numbered_scan(store, series->shard.text, sb_series_prefix(series, kind).text,
                                sb_series_key(series, kind, first - 1).text, 1, key_copy, &key,
                                error));
        if (sb_key_is_bundle(key.text))
            return sb_value_invalid(store, series->shard.text, key.text, error);
        uint64_t next = sb_key_number(key.text);
        if (next >= first && next < end)
            found = next;
        else
            end = first;
        stride = sb_min(stride * 2, end);
    }
    *number = found;
    return 0;
}

/* If the snapshot `*newest` is being removed, lowers that to the newest one that stays. */
static int newest_mend(const batch *job, const sb_series *series, sb_key_kind kind,
                       uint64_t *newest, sbckpt_error *error)
{
    while (batch_removes(job, *newest))
        SB_TRY(number_lower(job->store, series, kind, newest, error));
    return 0;
}

typedef struct untagging {
    const sbckpt_store *store;
    const sb_series *series;
    uint64_t number;
    sb_edit *edit;
} untagging;

static int tag_drop(void *opaque, const sb_pair *pair)
{
    const untagging *job = opaque;
    SB_AUTO_MESSAGE Pb__Tag *tag = NULL;
    sb_value_open(job->store, job->series->shard.text, pair, &pb__tag__descriptor, &tag, NULL);
    if (tag && tag->number == job->number)
        sb_edit_set(job->edit, pair->key, NULL);
    return 0;
}

/*
 * Sets goes[index] unless a group needs the snapshot. Force overrides that only if the group
 * cannot be read.
 */
static int bond_judge(batch *job, size_t index, const sb_entry *entry, sbckpt_error *error)
{
    sb_removal_mode mode = job->removal->mode;
    if (job->bonds[index] == UNJUDGED) {
        int result = sb_cut_check_free(job->store, entry, job->removal->dry_run, error);
        bool is_spared = result == -EBUSY && mode == SB_REMOVE_SPARING;
        if (!is_spared && !(result == -EBADMSG && mode == SB_REMOVE_FORCED))
            SB_TRY(result);
        job->bonds[index] = is_spared ? IN_GROUP : FREE;
    }
    job->goes[index] = job->bonds[index] == FREE;
    return 0;
}

/* Sets goes[index]. The tags of an entry that goes are removed with it. */
static int entry_judge(batch *job, size_t index, const sb_series *series, sb_edit *edit,
                       sbckpt_error *error)
{
    sb_removal_mode mode = job->removal->mode;
    sb_pair pair = sb_numbered_pair(&job->entries, index);
    sb_key tags = sb_series_prefix(series, SB_KEY_TAG);
    job->goes[index] = pair.value.length > 0;
    if (!job->goes[index])
        return 0;

    SB_AUTO_ENTRY sb_entry entry = {0};
    int result = sb_entry_parse(job->store, series, &pair, &entry, error);
    if (result == -EBADMSG && mode == SB_REMOVE_FORCED)
        return sb_table_scan(job->store, series->shard.text, tags.text, "", 0, tag_drop,
                             &(untagging){job->store, series, job->numbers[index], edit}, error);
    SB_TRY(result);
    if (mode == SB_REMOVE_ASKED && entry.info.tag_count > 0)
        return sb_fail(error, -EACCES, "%s has the tag %s", entry.id, entry.info.tags[0]);
    if (mode == SB_REMOVE_SPARING)
        job->goes[index] = entry.info.tag_count == 0 && entry.info.number != series->latest;
    if (job->goes[index])
        SB_TRY(bond_judge(job, index, &entry, error));
    for (size_t i = 0; job->goes[index] && i < entry.info.tag_count; i++)
        sb_edit_set(edit, sb_key_format("%s%s", tags.text, entry.info.tags[i]).text, NULL);
    return 0;
}

/* -EALREADY if there is nothing to store; -EAGAIN to have the entries read again. */
static int series_unlist(void *opaque, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    batch *job = opaque;
    if (next->id != job->series_id)
        return sb_fail(error, -ENOENT, "the series %s has been removed", next->name);
    if (job->tries++ == TRIES_PER_READING)
        return -EAGAIN;

    uint64_t removed = 0;
    for (size_t i = 0; i < job->count; i++) {
        SB_TRY(entry_judge(job, i, next, edit, error));
        removed += job->goes[i];
    }
    SB_TRY(sb_numbered_remove(&job->entries, job->goes, edit, error));
    SB_TRY(sb_numbered_remove(&job->marks, job->goes, edit, error));
    if (removed == 0 || job->removal->dry_run)
        return -EALREADY;

    edit->frees_space = true;
    next->removals++;
    next->snapshot_count -= sb_min(removed, next->snapshot_count);
    /* A later writer must not give out a removed number, whatever became of this one. */
    next->reserved = sb_max(next->reserved, next->latest);
    SB_TRY(newest_mend(job, next, SB_KEY_ENTRY, &next->latest, error));
    return newest_mend(job, next, SB_KEY_CHECKPOINT, &next->latest_checkpoint, error);
}

int sb_entries_remove(sbckpt_store *store, sb_series *series, const uint64_t *numbers, size_t count,
                      sb_removal *removal, sbckpt_error *error)
{
    SB_CLEANUP(batch_free) batch job = {store, removal, series->id, numbers, count};
    int result;
    do {
        SB_TRY(batch_read(&job, series, error));
        result = sb_series_change(store, series, series_unlist, &job, error);
    } while (result == -EAGAIN);
    if (result != 0 && result != -EALREADY)
        return result;

    for (size_t i = 0; i < count; i++) {
        char id[SBCKPT_ID_BYTES];
        sb_id_format(id, series->name, numbers[i]);
        removal->removed_count += job.goes[i];
        if (job.goes[i] && removal->on_removed)
            SB_TRY(removal->on_removed(removal->opaque, id));
    }
    return 0;
}

int sbckpt_snapshot_remove(sbckpt_store *store, const char *text,
                           const sbckpt_remove_options *given, sbckpt_error *error)
{
    sbckpt_remove_options options;
    sb_id id;
    sb_series series;
    SB_TRY(sb_options_load(&options, sizeof(options), given, error));
    SB_TRY(sb_id_read(store, text, &id, error));
    SB_TRY(sb_series_load(store, id.series, &series, error));

    uint64_t number = id.number ? id.number : series.latest;
    if (*id.tag)
        SB_TRY(sb_tag_load(store, &series, id.tag, &number, error));
    bool is_under_journal = number == series.latest && !sb_ref_is_hole(series.journal_base);
    sb_removal removal = {options.force ? SB_REMOVE_FORCED : SB_REMOVE_ASKED, options.dry_run,
                          options.on_removed, options.opaque};
    if (series.id != 0 && number != 0)
        SB_TRY(sb_entries_remove(store, &series, &number, 1, &removal, error));
    if (removal.removed_count == 0)
        return sb_entry_unknown(store, &id, &series, error);
    if (is_under_journal)
        sb_store_warn(store,
                      "the disk of %s does not go back: its journal has later writes, which will "
                      "become a new snapshot",
                      series.name);
    return 0;
}
