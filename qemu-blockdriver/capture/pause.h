/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The producer's way to stop the guest.  Unlike vm_stop() it flushes nothing,
 * and gives up rather than wait for the store.  Main thread only, and the main
 * loop must not run between a begin and its end.
 */
#ifndef SBCKPT_CAPTURE_PAUSE_H
#define SBCKPT_CAPTURE_PAUSE_H

/*
 * Returns false, with the guest as it was, if now is not the moment.  Otherwise
 * nothing writes to RAM or disks, and no request is in flight.  @may_stay says
 * that the guest may be left stopped.  Otherwise a pause that @is_quiet sends
 * no events.
 */
bool sbqemu_pause_begin(bool may_stay, bool is_quiet);

/* Returns for how many nanoseconds the guest stood still. */
uint64_t sbqemu_pause_end(bool stay_stopped);

/*
 * Ends a pause in which the devices were loaded, and their clocks with them.  A
 * guest that ran goes on if it @may_run.  Any other is paused, whatever had
 * stopped it, unless that @still_holds.
 */
void sbqemu_pause_end_loaded(bool may_run, bool still_holds);

/* Whether the guest was left stopped, and that is not yet released. */
bool sbqemu_pause_is_held(void);

/* After @stay_stopped: the guest has @moved away, or else goes on as before. */
void sbqemu_pause_release(bool moved);

/* Starts a paused guest; one that is held, when it turns out not to move. */
void sbqemu_pause_start_guest(void);

/* For an exit: from now on a guest that is left stopped stays so. */
void sbqemu_pause_forbid_resume(void);

#endif
