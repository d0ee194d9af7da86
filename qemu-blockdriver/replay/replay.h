/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Exact recordings: QEMU's record/replay, with the log kept in the checkpoints.
 *
 * Several things can happen at one instruction count, so a snapshot is a place
 * in the log.  The recording puts a mark there, an event that nothing in QEMU
 * takes.  A replay comes to rest at each mark, until it is let past.
 *
 * Call these with the replay mutex and the BQL held.
 */
#ifndef SBCKPT_REPLAY_REPLAY_H
#define SBCKPT_REPLAY_REPLAY_H

#include "sbckpt/hooks.h"
#include "sbckpt/stores.h"

/* record.c */

/*
 * For the pause.  A recording completes every request and event, which draining
 * does not do there.  False if something is still under way at the deadline.
 */
bool sbqemu_record_settle(int64_t deadline_ns);

/* Whether the machine is recorded into the store, and has no snapshot yet. */
bool sbqemu_record_awaits_mark(void);

/* In the pause, ahead of saving the devices.  The first mark begins the log. */
int sbqemu_record_mark(sbckpt_parts *parts, sbckpt_error *error);

/* Once the producer has closed. */
void sbqemu_record_end(void);

/* Around loading the devices of a guest that may be recorded from then on. */
void sbqemu_record_will_load(void);
void sbqemu_record_loaded(void);

/* play.c */

/* These go around loading the devices.  A failure ends the process. */
void sbqemu_replay_prepare(sbckpt_snapshot *checkpoint);
void sbqemu_replay_begin(void);

/* A checkpoint of the recording, and what the replay needs to go on from it. */
typedef struct SbckptReplayPlace SbckptReplayPlace;

/* These two are for any thread.  It must come before the replay's end. */
SbckptReplayPlace *sbqemu_replay_place_open(sbckpt_snapshot *checkpoint,
                                            sbckpt_error *error);
void sbqemu_replay_place_close(SbckptReplayPlace *place);

/*
 * For a rewind: leaves the log, and lets all that was waiting for it run out.
 * The replay can then only be taken up at a place, once that is loaded.
 */
void sbqemu_replay_leave(void);
void sbqemu_replay_take_up(SbckptReplayPlace *place);

/* Ends the process if the replay has been left and not taken up. */
void sbqemu_replay_check_taken_up(const sbckpt_error *cause);

/* Before QEMU exits. */
void sbqemu_replay_finish(void);

/* Where the replay ends, and where its interval began.  NULL unless it runs. */
sbckpt_snapshot *sbqemu_replay_last(void);
sbckpt_snapshot *sbqemu_replay_from(void);

/* A replay that seeks neither reports its intervals, nor holds, nor exits. */
void sbqemu_replay_set_seeking(bool is_seeking);
bool sbqemu_replay_is_at_end(void);

/* Stops the guest for gdb.  @bound is "begin", "end" or NULL. */
void sbqemu_replay_stop_for_debugger(const char *bound);

/* report.c.  Says why the replay has failed, and ends the process. */
G_NORETURN void sbqemu_report_error_exit(const sbckpt_error *error);

/* position.c: a place in the log between two marks. */

typedef struct SbckptReplayPosition SbckptReplayPosition;

/* NULL if anything is under way that the devices' state would not hold. */
SbckptReplayPosition *sbqemu_replay_position_take(void);
void sbqemu_replay_position_free(SbckptReplayPosition *position);

/* Once the replay has been taken up at the start of the position's interval. */
void sbqemu_replay_position_restore(const SbckptReplayPosition *position);

/* compare.c: what the guest has written in this interval. */

/* A page of a RAM block, or else of a disk. */
typedef struct SbckptPage {
    RAMBlock *block;
    sbckpt_disk *disk;
    uint64_t offset;
} SbckptPage;

/* Returns an array of them, always in the same order; NULL if too many. */
GArray *sbqemu_compare_list_writes(uint64_t count_max);
void sbqemu_compare_note_write(const SbckptPage *page);

#endif
