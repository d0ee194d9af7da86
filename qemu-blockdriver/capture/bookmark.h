/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A bookmark is a moment of a replay, kept in memory: the devices, the place in
 * the log, and the pages that were written since the interval's checkpoint.  A
 * rewind to that checkpoint can lay it on top.
 *
 * Call these with the replay mutex and the BQL held.
 */
#ifndef SBCKPT_CAPTURE_BOOKMARK_H
#define SBCKPT_CAPTURE_BOOKMARK_H

#include "sbckpt/replay/replay.h"

/* Of the pages of all bookmarks together. */
#define SBCKPT_BOOKMARK_BYTES_MAX (1ULL << 30)

typedef struct SbckptBookmark {
    char id[SBCKPT_ID_BYTES];   /* of the checkpoint */
    uint64_t icount;
    int64_t guest_time_ns;
    GBytes *state;
    SbckptReplayPosition *position;
    GArray *pages;              /* SbckptPage */
    GPtrArray *contents;        /* for each of those */
} SbckptBookmark;

/*
 * NULL if the machine cannot be saved just now, or if there is no room.  Pages
 * that have not changed are shared with @earlier, which may be NULL.
 */
SbckptBookmark *sbqemu_bookmark_take(const SbckptBookmark *earlier);
void sbqemu_bookmark_free(void *bookmark);

/* In a rewind: before the devices are loaded, and once it has been taken up. */
void sbqemu_bookmark_lay_ram(const SbckptBookmark *bookmark);
void sbqemu_bookmark_lay_rest(const SbckptBookmark *bookmark);

#endif
