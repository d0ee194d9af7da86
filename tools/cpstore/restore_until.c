/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Where the interval that begins at a checkpoint ends. */
#include "restore.h"

#define FOUND 1

typedef struct interval_end {
    uint64_t number;
    bool final;
    int64_t guest_time_ns;
} interval_end;

static int note_end(void *opaque, const sbckpt_info *info)
{
    if (info->kind != SBCKPT_CHECKPOINT && !info->final)
        return 0;
    *(interval_end *)opaque = (interval_end){info->number, info->final, info->guest_time_ns};
    return FOUND;
}

void restore_end_at_next(restore_plan *plan, bool wait)
{
    const sbckpt_info *start = sbckpt_snapshot_get_info(plan->checkpoint);
    sbckpt_store *store = sbckpt_snapshot_get_store(plan->checkpoint);
    interval_end end = {0};
    sbckpt_error error;
    int result = (wait ? sbckpt_series_watch : sbckpt_series_list)(
        store, start->series, start->number, note_end, &end, &error);

    if (result == 0 || result == -EOWNERDEAD)
        restore_fail(plan, -ENOENT, "%s has no next checkpoint%s", start->id,
                     wait ? ", and its series has no writer to take one"
                          : "; --wait waits for one");
    else if (result != FOUND)
        restore_fail(plan, result, "%s", error.message);
    else if (!end.final && end.guest_time_ns < start->guest_time_ns)
        restore_fail(plan, -ENOENT, "%s has no next checkpoint: %s@%" PRIu64 " is of another run",
                     start->id, start->series, end.number);
    else if (!end.final)
        plan->until_ns = end.guest_time_ns;
}
