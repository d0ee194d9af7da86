/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Holding back what the guest's network cards send.  Held frames are part of
 * every checkpoint, and leave once there is no hold and the guest runs.  The
 * caller has the BQL.
 */
#ifndef SBCKPT_MACHINE_NET_HOLD_H
#define SBCKPT_MACHINE_NET_HOLD_H

#include "sbckpt/stores.h"

/* Fails if a card's frames do not pass through QEMU. */
int sbqemu_net_hold(sbckpt_error *error);
void sbqemu_net_release(void);

void sbqemu_net_save(sbckpt_parts *parts);
bool sbqemu_net_is_held(void);

/* Reads a checkpoint's frames, on any thread.  Loading them takes the list. */
int sbqemu_net_read(sbckpt_snapshot *checkpoint, sbckpt_frames **list,
                    sbckpt_error *error);
void sbqemu_net_load(sbckpt_frames *list);

#endif
