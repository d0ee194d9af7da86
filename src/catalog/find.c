/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finds the snapshot that a typed id names. Ids by time and by ancestry look at several entries,
 * which they read a run at a time: that costs one round trip, as a single entry does.
 */
#include <math.h>

#include "catalog/parent.h"
#include "util/date.h"
#include "util/thread.h"

/* The entries of SB_BUNDLE_NUMBERS numbers. It cannot be copied, and all zeros is none. */
typedef struct run {
    sb_numbered set;
    uint64_t series_id, numbers[SB_BUNDLE_NUMBERS];
} run;

static void run_free(run *self)
{
    sb_numbered_free(&self->set);
}

/* As sb_entry_load(), but reads the store only if the number is in another run than the last. */
static int run_look(run *self, sbckpt_store *store, const sb_series *series, uint64_t number,
                    sb_entry *entry, sbckpt_error *error)
{
    uint64_t index = number % SB_BUNDLE_NUMBERS, first = number - index;
    if (self->series_id != series->id || self->numbers[0] != first) {
        self->series_id = series->id;
        for (size_t i = 0; i < SB_BUNDLE_NUMBERS; i++)
            self->numbers[i] = first + i;
        SB_TRY(sb_numbered_read(store, series, SB_KEY_ENTRY, self->numbers, SB_BUNDLE_NUMBERS,
                                &self->set, error));
    }
    sb_entry_free(entry);
    sb_pair pair = sb_numbered_pair(&self->set, index);
    return pair.value.length > 0 ? sb_entry_parse(store, series, &pair, entry, error) : 0;
}

typedef struct sighting {
    uint64_t number; /* 0 if there has been none */
    int64_t time_ns;
} sighting;

/* The answer is `early`, or else has a number from `first` up to `end`. */
typedef struct search {
    run run;
    sbckpt_store *store;
    const sb_series *series;
    int64_t time_ns;
    sighting early, late; /* the nearest on each side of that time */
    uint64_t first, end;
    sbckpt_error *error;
} search;

static void search_free(search *job)
{
    run_free(&job->run);
}

/* Times are printed in whole microseconds, and each must name its own snapshot. */
static bool is_late(const search *job, int64_t time_ns)
{
    return time_ns / (int64_t)SB_MICROSECOND > job->time_ns / (int64_t)SB_MICROSECOND;
}

/* Takes in the numbers from `first` to the end of their run. `*found` counts their entries. */
static int run_search(search *job, uint64_t first, unsigned *found)
{
    uint64_t end = sb_min(first - first % SB_BUNDLE_NUMBERS + SB_BUNDLE_NUMBERS, job->end);
    bool has_late = false;
    for (uint64_t number = end; number-- > first;) {
        SB_AUTO_ENTRY sb_entry entry = {0};
        SB_TRY(run_look(&job->run, job->store, job->series, number, &entry, job->error));
        if (!entry.message)
            continue;
        ++*found;
        if (!is_late(job, entry.info.time_ns)) {
            job->early = (sighting){number, entry.info.time_ns};
            job->first = has_late ? job->end : end;
            return 0;
        }
        job->late = (sighting){number, entry.info.time_ns};
        has_late = true;
    }
    return 0;
}

/* That of an entry, or the last of a bundle. */
static int key_note(void *number, const sb_pair *pair)
{
    *(uint64_t *)number = strtoull(strrchr(pair->key, '/') + 1, NULL, 16);
    return 0;
}

/* Narrows the search by the first run that has entries, from that of `guess` on. */
static int probe(search *job, uint64_t guess)
{
    const sb_series *series = job->series;
    uint64_t first = sb_max(guess - guess % SB_BUNDLE_NUMBERS, job->first), next = 0;
    uint64_t past_run = guess - guess % SB_BUNDLE_NUMBERS + SB_BUNDLE_NUMBERS;
    unsigned found = 0;
    SB_TRY(run_search(job, first, &found));
    if (found == 0 && past_run < job->end)
        SB_TRY(sb_table_scan(
            job->store, series->shard.text, sb_series_prefix(series, SB_KEY_ENTRY).text,
            sb_key_format("%s+", sb_series_key(series, SB_KEY_ENTRY, past_run - 1).text).text, 1,
            key_note, &next, job->error));
    if (next >= past_run && next - next % SB_BUNDLE_NUMBERS < job->end)
        SB_TRY(run_search(job, next - next % SB_BUNDLE_NUMBERS, &found));
    if (job->early.number < first)
        job->end = first;
    return 0;
}

/* Checkpoints come at a steady pace, so this is usually right at once. */
static uint64_t interpolate(const search *job)
{
    double share = ((double)job->time_ns - (double)job->early.time_ns) /
                   ((double)job->late.time_ns - (double)job->early.time_ns);
    uint64_t guess = job->early.number +
                     (uint64_t)(fmax(share, 0) * (double)(job->late.number - job->early.number));
    return sb_min(sb_max(guess, job->first), job->end - 1);
}

/* It tries both ends first. Every third try after that halves, in case the pace was not steady. */
static int search_run(search *job)
{
    for (unsigned step = 0; job->first < job->end; step++) {
        bool halves = step % 3 == 1 || !job->early.number || !job->late.number;
        SB_TRY(probe(job, step == 0   ? job->end - 1
                          : step == 1 ? job->first
                          : halves    ? job->first + (job->end - job->first) / 2
                                      : interpolate(job)));
    }
    return 0;
}

static int time_find(sbckpt_store *store, sb_typed_id *id, sbckpt_error *error)
{
    sb_series series;
    SB_TRY(sb_series_load(store, id->base.series, &series, error));
    SB_CLEANUP(search_free)
    search job = {.store = store,
                  .series = &series,
                  .time_ns = id->time_ns,
                  .first = 1,
                  .end = sb_min(series.latest, INT64_MAX) + 1,
                  .error = error};
    SB_TRY(search_run(&job));
    id->base.number = job.early.number;
    if (job.early.number || !job.late.number)
        return 0;
    return sb_fail(error, -ENOENT,
                   "%s has no snapshot as old as %s; its oldest, %s@%" PRIu64 ", is of %s",
                   series.name, sb_date_format(id->time_ns).text, series.name, job.late.number,
                   sb_date_format(job.late.time_ns).text);
}

/* Replaces an entry of `series` with its parent's. */
static int parent_step(sbckpt_store *store, sb_series *series, run *near, sb_entry *entry,
                       sbckpt_error *error)
{
    SB_TRY(sb_parent_check(store, entry, error));
    if (!entry->info.parent)
        return sb_fail(error, -ENOENT, "%s has no parent%s", entry->id,
                       entry->info.parent_gone ? " any more" : "");
    char child[SBCKPT_ID_BYTES], parent[SBCKPT_ID_BYTES];
    stpcpy(child, entry->id);
    snprintf(parent, sizeof(parent), "%s", entry->info.parent);
    sb_id id;
    SB_TRY(sb_id_parse(parent, &id, error));
    if (strcmp(id.series, series->name) != 0)
        SB_TRY(sb_series_load(store, id.series, series, error));
    SB_TRY(id.number && series->id ? run_look(near, store, series, id.number, entry, error)
                                   : sb_entry_look(store, &id, series, entry, error));
    return entry->message
               ? 0
               : sb_fail(error, -ENOENT, "the parent of %s, %s, is no longer there", child, parent);
}

int sb_entry_find(sbckpt_store *store, const char *text, sb_entry *entry, sbckpt_error *error)
{
    sb_typed_id id;
    sb_series series;
    SB_TRY(sb_typed_id_parse(text, &id, error));
    if (id.is_by_time)
        SB_TRY(time_find(store, &id, error));
    SB_TRY(sb_entry_fetch(store, &id.base, &series, entry, error));

    SB_CLEANUP(run_free) run near = {0};
    for (uint64_t i = 0; i < id.generations; i++) {
        int result = parent_step(store, &series, &near, entry, error);
        if (result == -ENOENT)
            sb_error_prefix(error, "there is no snapshot %s", text);
        SB_TRY(result);
    }
    return 0;
}

int sb_id_read(sbckpt_store *store, const char *text, sb_id *id, sbckpt_error *error)
{
    sb_typed_id typed;
    SB_TRY(sb_typed_id_parse(text, &typed, error));
    *id = typed.base;
    if (!typed.is_by_time && typed.generations == 0)
        return 0;
    SB_AUTO_ENTRY sb_entry entry = {0};
    SB_TRY(sb_entry_find(store, text, &entry, error));
    return sb_id_parse(entry.id, id, error);
}
