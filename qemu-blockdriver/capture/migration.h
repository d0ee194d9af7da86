/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An ordinary migration beside a producer.  Checkpoints wait while it runs.  If
 * it completes, the guest has left, and the series is its destination's to go
 * on with.  Main thread only.
 */
#ifndef SBCKPT_CAPTURE_MIGRATION_H
#define SBCKPT_CAPTURE_MIGRATION_H

/* From now on, @on_left is posted to the main thread when the guest leaves. */
void sbqemu_migrations_follow(void (*on_left)(void *unused));

/* It has not, once it runs here again. */
bool sbqemu_guest_has_left(void);

/* For an exit: a guest that has not left is to be saved here. */
void sbqemu_migration_give_up(void);

#endif
