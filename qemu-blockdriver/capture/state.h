/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The volume "state": QEMU's migration stream for every device, with no RAM and
 * no configuration section.  Main thread only, with the guest stopped.
 */
#ifndef SBCKPT_CAPTURE_STATE_H
#define SBCKPT_CAPTURE_STATE_H

#include "sbckpt/stores.h"

int sbqemu_state_save(sbckpt_parts *parts, sbckpt_error *error);

/* The state as it is now, and a checkpoint's.  The latter is for any thread. */
GBytes *sbqemu_state_take(sbckpt_error *error);
GBytes *sbqemu_state_read(sbckpt_snapshot *checkpoint, sbckpt_error *error);

/* If it fails, the devices are left partly loaded. */
bool sbqemu_state_load(GBytes *state, int64_t guest_time_ns);

#endif
