/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Takes a replay to any instruction of its recording: it loads the nearest
 * *start* before that, a checkpoint or a bookmark, and runs on from there.
 *
 * Several things can happen at one count of instructions.  A seek ends after
 * all of them, so the guest is then about to execute the next instruction.
 *
 * Main thread only, with the replay mutex held.  Any stop cancels a seek.
 */
#ifndef SBCKPT_DEBUG_SEEK_H
#define SBCKPT_DEBUG_SEEK_H

/* Fails unless the replay can seek now.  Call it before the others. */
bool sbqemu_seek_prepare(uint64_t *first_icount, uint64_t *last_icount,
                         Error **errp);

/* Stops the guest, and loads the nearest start at or before @icount. */
bool sbqemu_seek_load(uint64_t icount, Error **errp);

/* The same, unless the replay is nearer already. */
bool sbqemu_seek_approach(uint64_t icount, Error **errp);

/*
 * Runs the guest, and calls @arrived when it rests at @icount, still running.
 * With @marks it takes ever closer bookmarks on the way, so that the next seek
 * to a place just before is quick.
 */
void sbqemu_seek_run(uint64_t icount, bool marks, void (*arrived)(void));

bool sbqemu_seek_is_running(void);

#endif
