/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finds snapshots in the destination that are likely to share pages with the one being copied. */
#include "copy/copy.h"

#include "catalog/list.h"
#include "gc/mark.h"

void sb_relatives_clear(sb_copier *job)
{
    for (; job->relative_count > 0; job->relative_count--) {
        sbckpt_snapshot_close(job->relatives[job->relative_count - 1].there);
        sbckpt_snapshot_close(job->relatives[job->relative_count - 1].here);
    }
}

/* One that is gone or damaged is just no relative. */
static int snapshot_try(sbckpt_store *store, const char *id, sbckpt_snapshot **snapshot,
                        sbckpt_error *error)
{
    int result = sbckpt_snapshot_open(store, id, snapshot, error);
    return result == -ENOENT || result == -EBADMSG ? 0 : result;
}

static int relative_add(sb_copier *job, const char *id, bool needs_twin)
{
    for (size_t i = 0; i < job->relative_count; i++)
        if (strcmp(job->relatives[i].here->root.id, id) == 0)
            return 0;
    SB_AUTO_SNAPSHOT sbckpt_snapshot *here = NULL;
    SB_AUTO_SNAPSHOT sbckpt_snapshot *there = NULL;
    if (job->relative_count < SB_RELATIVES_MAX)
        SB_TRY(snapshot_try(job->to, id, &here, job->error));
    if (here)
        SB_TRY(snapshot_try(job->from, id, &there, job->error));
    if (there && !sb_entries_are_twins(&here->entry, &there->entry))
        sbckpt_snapshot_close(SB_STEAL(there));
    if (there || (here && !needs_twin))
        job->relatives[job->relative_count++] = (sb_relative){SB_STEAL(there), SB_STEAL(here)};
    return 0;
}

typedef struct search {
    sb_copier *job;
    const sbckpt_info *wanted;
    sb_refset *sessions; /* whose packs the snapshot uses, each as its pack 0 */
    char best[SBCKPT_ID_BYTES];
} search;

/* Looks for the newest twin whose writer stored some of the snapshot, or that has its parent. */
static int entry_consider(void *opaque, const sb_entry *entry)
{
    search *look = opaque;
    const char *parent = entry->info.parent;
    if (!sb_refset_has(look->sessions, (sb_ref){entry->manifest.session}) &&
        !(parent && look->wanted->parent && strcmp(parent, look->wanted->parent) == 0))
        return 0;
    SB_AUTO_ENTRY sb_entry twin = {0};
    int result = sb_entry_find(look->job->to, entry->id, &twin, look->job->error);
    if (result == 0 && sb_entries_are_twins(entry, &twin))
        stpcpy(look->best, entry->id);
    return result == -ENOENT ? 0 : result;
}

static int series_consider(void *opaque, const sb_series *here)
{
    search *look = opaque;
    sb_copier *job = look->job;
    sb_series there;
    *look->best = '\0';
    if (here->latest == 0 || job->relative_count == SB_RELATIVES_MAX)
        return 0;
    SB_TRY(sb_series_load(job->from, here->name, &there, job->error));
    SB_TRY(sb_entries_scan(job->from, &there, 0, 0, entry_consider, look, job->error));
    return *look->best ? relative_add(job, look->best, true) : 0;
}

/*
 * Looks through the destination's other series. A guest's first snapshot names only one disk's
 * image as its parent, and later ones none, but they do refer to those images' packs.
 */
static int strangers_search(sb_copier *job, const sbckpt_snapshot *source)
{
    SB_CLEANUP(sb_refset_free) sb_refset sessions = {0};
    search look = {job, &source->entry.info, &sessions};
    SB_AUTO_MARKS sb_marks marks = {0};
    int result =
        sb_mark_manifests(&job->from->pack_reader, &marks, &source->root.manifest, 1, job->error);
    SB_TRY(sb_snapshot_blame(source, result, job->error));
    for (size_t i = 0; i < marks.records.bucket_count; i++) {
        uint64_t session = marks.records.buckets[i].pack.session;
        if (session != 0)
            SB_TRY(sb_refset_put(&sessions, (sb_ref){session}, job->error));
    }
    result = sb_series_scan(job->to, series_consider, &look, job->error);
    return result == -EBADMSG ? 0 : result;
}

static size_t disk_count(const sbckpt_snapshot *snapshot)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->manifest.count; i++)
        count += sb_has_prefix(snapshot->volumes[i].name, SBCKPT_DISK_PREFIX);
    return count;
}

int sb_relatives_find(sb_copier *job, const sbckpt_snapshot *source)
{
    const sbckpt_snapshot *newest = sbckpt_writer_get_parent(job->writer);
    if (source->entry.info.parent)
        SB_TRY(relative_add(job, source->entry.info.parent, true));
    if (newest)
        SB_TRY(relative_add(job, newest->root.id, false));
    bool may_have_more = !newest && disk_count(source) > 1;
    return job->relative_count > 0 && !may_have_more ? 0 : strangers_search(job, source);
}
