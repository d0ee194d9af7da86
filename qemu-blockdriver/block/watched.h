/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the emulator knows of a watch.  watch.h says what one is.  Main thread
 * only, unless a comment says otherwise.
 */
#ifndef SBCKPT_BLOCK_WATCHED_H
#define SBCKPT_BLOCK_WATCHED_H

#include "block/block_int.h"
#include "sbckpt/block/watch.h"
#include "sbckpt/stores.h"

typedef sbckpt_external SbckptExternal;
typedef sbckpt_external_range SbckptRange;

/* It lasts until @external is released, which may be after the watch ends. */
struct SbckptWatch {
    BlockBackend *blk;      /* NULL once it has ended */
    SbckptExternal *external;
    char *id;               /* of the drive, which it keeps as nodes change */
    char *digest;           /* of a medium, when it was last listed */
};

/* Hangs a new watch on its drive. */
void sbqemu_watch_begin(SbckptWatch *watch);

/* Waits for the requests of each watched drive, and ends its watch. */
void sbqemu_watches_end(void);

/* Whether draining would have to wait for a watched drive. */
bool sbqemu_watches_have_requests(void);

/* How many changes all watches have seen, those that have ended included. */
uint64_t sbqemu_watches_count_changes(void);

/*
 * In any coroutine.  They read what @link leads to, but below any filter, which
 * could throttle or record the requests.
 */
int coroutine_fn GRAPH_RDLOCK
sbqemu_co_read_range(BdrvChild *link, const SbckptRange *range);
/* How many bytes at the start of @range are known to be zeros. */
uint64_t coroutine_fn GRAPH_RDLOCK
sbqemu_co_count_zeros(BdrvChild *link, const SbckptRange *range);

#endif
