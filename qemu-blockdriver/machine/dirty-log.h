/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * QEMU's dirty log, for the producer and for rewinds.  A reading is a sync, any
 * number of reads and a done, as sbckpt_host describes.  With @paused they are
 * called in the main thread, in the pause; otherwise on any thread, without the
 * BQL.
 */
#ifndef SBCKPT_MACHINE_DIRTY_LOG_H
#define SBCKPT_MACHINE_DIRTY_LOG_H

/* With the BQL held.  Both do nothing if it is so already. */
bool sbqemu_log_start(Error **errp);
void sbqemu_log_stop(void);

/*
 * A migration takes the log, or has stopped it.  Once it is no longer lent, it
 * has to be started again.
 */
void sbqemu_log_lend(void);
bool sbqemu_log_is_lent(void);

void sbqemu_log_sync(bool paused);
void sbqemu_log_read(RAMBlock *block, uint64_t first_page, uint64_t count,
                     uint64_t *bits, bool paused);
void sbqemu_log_done(bool paused);

/*
 * Starts the log for a replay or a join, after which no producer can have it:
 * each would miss the writes that the other has taken.  A replay's rewinds may
 * still read it.
 */
bool sbqemu_log_borrow(Error **errp);

/*
 * A whole reading of one block, while no vCPU executes.  Returns a bit for each
 * page that was written since the last, for g_free().
 */
uint64_t *sbqemu_log_take(RAMBlock *block);

/* Has the next reading report these bytes. */
void sbqemu_log_mark(RAMBlock *block, uint64_t offset, uint64_t length);

#endif
