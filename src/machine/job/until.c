/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finds the snapshot at which a job ends. It is a later checkpoint or a final image of the same
 * series. One with an earlier guest time is of another run, and is refused.
 */
#include <stdio.h>

#include "machine/job/internal.h"

#define FOUND 1
/* They all go into one argument of QEMU, which Linux limits. */
#define LEGS_MAX 1000

/* Returns UINT64_MAX if the parent is not known, and 0 if it is in another series. */
static uint64_t parent_number(const sbckpt_info *info)
{
    size_t length = strlen(info->series);
    if (!info->parent)
        return UINT64_MAX;
    bool is_in_series = sb_has_prefix(info->parent, info->series) && info->parent[length] == '@';
    return is_in_series ? strtoull(info->parent + length + 1, NULL, 10) : 0;
}

static int end_note(void *opaque, const sbckpt_info *info)
{
    sb_job_end *end = opaque;
    *end = (sb_job_end){
        .number = info->number,
        .parent_number = parent_number(info),
        .is_boundary = info->kind == SBCKPT_CHECKPOINT || info->final,
        .final = info->final,
        .guest_time_ns = info->guest_time_ns,
        .recording = info->recording,
    };
    snprintf(end->id, sizeof(end->id), "%s", info->id);
    return 0;
}

static int next_note(void *opaque, const sbckpt_info *info)
{
    end_note(opaque, info);
    return ((sb_job_end *)opaque)->is_boundary ? FOUND : 0;
}

/* The guest was booted again, or rewound. */
static bool is_of_other_run(const sbckpt_info *start, const sb_job_end *end)
{
    return end->parent_number < start->number ||
           (!end->final && end->guest_time_ns < start->guest_time_ns);
}

static int next_find(sbckpt_store *store, const sbckpt_info *start, bool wait, sb_job_end *end,
                     sbckpt_error *error)
{
    int result = (wait ? sbckpt_series_watch : sbckpt_series_list)(
        store, start->series, start->number, next_note, end, error);
    if (result == 0 || result == -EOWNERDEAD)
        return sb_fail(error, -ENOENT, "%s has no next checkpoint%s", start->id,
                       wait ? ", and its series has no writer to take one"
                            : "; --wait waits for one");
    if (result == FOUND && is_of_other_run(start, end))
        return sb_fail(error, -ENOENT, "%s has no next checkpoint: %s is of another run", start->id,
                       end->id);
    return result == FOUND ? 0 : result;
}

static int series_check(const sbckpt_info *start, const char *id, sbckpt_error *error)
{
    if (sb_has_prefix(id, start->series) && id[strlen(start->series)] == '@')
        return 0;
    return sb_fail(error, -EINVAL, "--until takes a snapshot of %s, not %s", start->series, id);
}

static int named_find(sbckpt_store *store, const sbckpt_info *start, const char *id, bool wait,
                      sb_job_end *end, sbckpt_error *error)
{
    char resolved[SBCKPT_ID_BYTES];
    if (!strchr(id, '~'))
        SB_TRY(series_check(start, id, error));
    if (wait)
        SB_TRY(sbckpt_snapshot_wait(store, id, 0, resolved, error));
    SB_TRY(sbckpt_snapshot_describe(store, wait ? resolved : id, end_note, end, error));
    SB_TRY(series_check(start, end->id, error));
    if (end->number <= start->number || !end->is_boundary || is_of_other_run(start, end))
        return sb_fail(error, -EINVAL, "--until takes a later checkpoint of the run of %s, not %s",
                       start->id, end->id);
    return 0;
}

int sb_job_find_end(sbckpt_snapshot *checkpoint, const char *until, bool wait, sb_job_end *end,
                    sbckpt_error *error)
{
    const sbckpt_info *start = sbckpt_snapshot_get_info(checkpoint);
    sbckpt_store *store = sbckpt_snapshot_get_store(checkpoint);
    sb_job_end found = {0};
    SB_TRY(strcmp(until, "next") == 0 ? next_find(store, start, wait, &found, error)
                                      : named_find(store, start, until, wait, &found, error));
    *end = found;
    return 0;
}

typedef struct listing {
    sbckpt_job *job;
    sbckpt_error *error;
} listing;

static int leg_note(void *opaque, const sbckpt_info *info)
{
    const listing *l = opaque;
    sb_leg leg = {0};
    end_note(&leg.end, info);
    if (info->number > l->job->end.number)
        return FOUND;
    bool is_last = info->number == l->job->end.number;
    size_t count = l->job->legs.count;
    bool branches = count > 0 && leg.end.parent_number < l->job->legs.items[count - 1].end.number;
    if (!branches && (is_last || !leg.end.is_boundary))
        return is_last ? FOUND : 0;
    if (branches || leg.end.final ||
        is_of_other_run(sbckpt_snapshot_get_info(l->job->checkpoint), &leg.end))
        return sb_fail(l->error, -EINVAL,
                       "--until takes a later checkpoint of the run of %s, not %s", l->job->id,
                       l->job->end.id);
    if (l->job->legs.count + 1 == LEGS_MAX)
        return sb_fail(l->error, -EINVAL,
                       "%s is more than %d intervals after %s; give --until a "
                       "nearer checkpoint, or a duration",
                       l->job->end.id, LEGS_MAX, l->job->id);
    return SB_APPEND(l->error, &l->job->legs, leg);
}

int sb_job_list_legs(sbckpt_job *job, sbckpt_error *error)
{
    const sbckpt_info *start = sbckpt_snapshot_get_info(job->checkpoint);
    int result = job->is_search || job->end.number == start->number + 1
                     ? 0
                     : sbckpt_series_list(sbckpt_snapshot_get_store(job->checkpoint), start->series,
                                          start->number, leg_note, &(listing){job, error}, error);
    return result < 0 ? result : SB_APPEND(error, &job->legs, (sb_leg){job->end});
}
