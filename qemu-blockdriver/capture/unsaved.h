/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whether the machine has changed since it was started, restored or last
 * captured, and so whether an exit would lose anything.  In doubt it has.
 * Main thread only, unless a comment says otherwise.
 */
#ifndef SBCKPT_CAPTURE_UNSAVED_H
#define SBCKPT_CAPTURE_UNSAVED_H

void sbqemu_unsaved_note_restore(void);

/* The series' newest snapshot is no longer what the guest has. */
void sbqemu_unsaved_note_rewind(void);

/*
 * In the pause of a snapshot that is captured.  It takes over the @description
 * of the machine that a checkpoint holds; an image has NULL.
 */
void sbqemu_unsaved_note_capture(GBytes *description);

/* Some snapshot has failed.  From any thread. */
void sbqemu_unsaved_note_failure(void);

/* Whether a checkpoint, or an image, would hold anything new. */
bool sbqemu_machine_is_unsaved(void);
bool sbqemu_disks_are_unsaved(void);

#endif
