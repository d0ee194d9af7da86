/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A watch follows the contents that a device sees in a drive of another driver,
 * on behalf of one of libsbckpt's external drives.
 *
 * It hangs on the link from the device's BlockBackend to its node.  The device
 * does not share its permission to write, so every write passes there.  All
 * else that can change the contents happens in the main thread, and is told to
 * the watches as a disturbance.  A watch ends with its link.
 */
#ifndef SBCKPT_BLOCK_WATCH_H
#define SBCKPT_BLOCK_WATCH_H

#include "block/graph-lock.h"

typedef struct SbckptWatch SbckptWatch;

/* The block layer's hooks.  Only the first runs outside the main thread. */
void coroutine_fn GRAPH_RDLOCK
sbqemu_co_will_change(BdrvChild *link, int64_t offset, int64_t bytes);
void sbqemu_link_will_move(BdrvChild *link, BlockDriverState *new_bs);
/* @cause follows the words "the drive". */
void sbqemu_node_disturbed(BlockDriverState *bs, const char *cause);

#endif
