/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a restored guest's clocks show of the time since its checkpoint. */
#ifndef SBCKPT_GUEST_CLOCKS_H
#define SBCKPT_GUEST_CLOCKS_H

/*
 * Call one of these, once the devices are loaded.  The gap lasts from @time_ns,
 * the checkpoint's, until the guest first runs.
 */
void sbckpt_clocks_hide_gap(int64_t time_ns);
void sbckpt_clocks_step(int64_t time_ns);

#endif
