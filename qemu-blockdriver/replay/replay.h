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

/* Whether this QEMU is to replay a log from the store. */
bool sbqemu_replay_is_on(void);

/* If so, these go around loading the devices.  A failure ends the process. */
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

#endif
