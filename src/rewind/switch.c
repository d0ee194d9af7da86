/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The pause of a rewind. The devices are reset before RAM is written, because a reset writes to
 * their rings, and loaded after, because they read those. The disks come last, as they cannot fail.
 */
#include "rewind/rewind.h"

int sb_rewind_update(sb_rewind *job, bool paused, sbckpt_error *error)
{
    sb_memory_read_log(job->memory, &job->log, paused);
    for (size_t i = 0; i < job->plan_count; i++)
        SB_TRY(sb_plan_update(&job->plans[i], paused, error));
    return 0;
}

static bool can_fail(const sb_rewind *job)
{
    for (size_t i = 0; i < job->plan_count; i++)
        if (job->plans[i].method == SB_METHOD_STREAM)
            return true;
    return !job->is_trusted;
}

static int machine_save(sb_rewind *job, sbckpt_error *error)
{
    SB_TRY(job->planner.host->save(job->planner.opaque, error));
    SB_TRY(sb_rewind_update(job, true, error));
    for (size_t i = 0; i < job->plan_count; i++)
        SB_TRY(sb_plan_save(&job->plans[i], error));
    return 0;
}

static int machine_load(sb_rewind *job, bool undoes, sbckpt_error *error)
{
    const sbckpt_rewind_host *host = job->planner.host;
    host->reset(job->planner.opaque, undoes);
    SB_TRY(sb_rewind_update(job, true, error));
    for (size_t i = 0; i < job->plan_count; i++) {
        SB_TRY(sb_plan_apply(&job->plans[i], error));
        if (undoes)
            SB_TRY(sb_plan_put_back(&job->plans[i], error));
    }
    return host->load(job->planner.opaque, undoes, error);
}

static bool machine_undo(sb_rewind *job)
{
    sbckpt_error cause;
    for (size_t i = 0; i < job->plan_count; i++)
        sb_plan_reverse(&job->plans[i]);
    if (machine_load(job, true, &cause) == 0)
        return true;
    sb_error_suffix(&job->error, "; nor can that be undone: %s", cause.message);
    return false;
}

static sbckpt_rewound machine_switch(sb_rewind *job)
{
    job->result = sb_rewind_update(job, true, &job->error);
    bool has_undo = job->result == 0 && can_fail(job);
    if (has_undo)
        job->result = machine_save(job, &job->error);
    if (job->result != 0)
        return SBCKPT_REWOUND_NOT;
    job->result = machine_load(job, false, &job->error);
    if (job->result == 0)
        return SBCKPT_REWOUND_WHOLE;
    return has_undo && machine_undo(job) ? SBCKPT_REWOUND_UNDONE : SBCKPT_REWOUND_PARTLY;
}

static void pending_clear(sb_block *block)
{
    for (size_t i = 0; i < block->dirty_count; i++)
        block->pending[block->dirty[i]] = (sb_pageset){0};
}

/* After an undo, the pending pages are still those that differ from the base. */
static void origin_settle(sb_rewind *job)
{
    sbckpt_pager *pager = job->planner.pager;
    bool is_whole = job->outcome == SBCKPT_REWOUND_WHOLE;
    for (size_t i = 0; i < job->plan_count && is_whole; i++)
        pending_clear(job->plans[i].block);
    if (is_whole)
        sb_rewound_disks_swap(&job->disks);
    sb_memory_restart(job->memory);
    if (job->outcome == SBCKPT_REWOUND_PARTLY)
        sbckpt_pager_forget_writes(pager);
    job->past = sb_pager_set_origin(pager, is_whole ? job->target : job->base);
}

void sb_rewind_switch(void *opaque)
{
    sb_rewind *job = opaque;
    const sbckpt_rewind_host *host = job->planner.host;
    uint64_t start_ns = sb_now_ns();
    job->result = host->pause(job->planner.opaque, &job->error);
    if (job->result != 0)
        return;
    job->outcome = machine_switch(job);
    if (job->outcome != SBCKPT_REWOUND_NOT)
        origin_settle(job);
    host->resume(job->planner.opaque, job->outcome);
    job->pause_ns = sb_now_ns() - start_ns;
}
