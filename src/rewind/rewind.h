/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * One rewind. rewind.c gets it ready while the guest runs, and ends it; switch.c does what lies
 * between the host's pause and its resume. All that can be fetched or checked comes before the
 * pause, and all that waits for the store to let go comes after it.
 *
 * It uses the producer's record of memory, whose pending pages are those written since the last
 * checkpoint. A machine with no producer has such a record in its rewinder.
 */
#ifndef SB_REWIND_REWIND_H
#define SB_REWIND_REWIND_H

#include "rewind/disks.h"
#include "rewind/plan.h"

typedef struct sb_rewind {
    sb_planner planner;
    sb_dirty_log log;
    sb_memory *memory;
    sbckpt_snapshot *origin; /* the pager's, as it was; each of these three may be another too */
    sbckpt_snapshot *base;   /* the last checkpoint, or else the origin; or NULL */
    sbckpt_snapshot *target;
    bool is_trusted; /* this process has saved or loaded the target's devices before */
    sb_plan *plans;  /* one for each block of `memory` */
    size_t plan_count;
    sb_rewound_disks disks;

    sb_event has_saved;
    char saved_id[SBCKPT_ID_BYTES];

    /* What became of the pause. */
    int result;
    sbckpt_rewound outcome;
    uint64_t pause_ns;
    sb_past_origin past;
    sbckpt_error error;
} sb_rewind;

/* Reads the dirty log, and brings every plan up to date. */
int sb_rewind_update(sb_rewind *job, bool paused, sbckpt_error *error);

/* Pauses, switches and resumes. It takes an sb_rewind, on whichever thread the host pauses. */
void sb_rewind_switch(void *job);

#endif
