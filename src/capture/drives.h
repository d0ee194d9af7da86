/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The disks that a producer saves: those of its machine, and every other that its
 * series has. A disk never drops out of a series, where retention would free it,
 * because a machine lacks it or has had it unplugged. The series' other disks are
 * shared with the durable disks of this process, so no snapshot has a stale copy.
 * External drives and media are saved only while the machine has them, since the
 * series is not their only copy. One thread at a time may use these.
 */
#ifndef SB_CAPTURE_DRIVES_H
#define SB_CAPTURE_DRIVES_H

#include "capture/inventory.h"
#include "disk/capture.h"

typedef struct sb_drive sb_drive;

/* All zeros is an empty one, and the same goes for sb_cuts. */
typedef struct sb_drives {
    sb_drive *items;
    size_t count, capacity;
    bool has_parents_disks;
    char first_image[SBCKPT_ID_BYTES]; /* what the first disk began as; "" if it is the series' own
                                        */
} sb_drives;

typedef struct sb_cuts {
    sb_disk_cut **items;
    size_t count;
} sb_cuts;

/* Adds the disks in `inventory` to the set. It reads from the store if one is new. */
int sb_drives_update(sb_drives *drives, const sbckpt_parts *inventory, sbckpt_writer *writer,
                     sbckpt_error *error);
void sb_drives_clear(sb_drives *drives);

/* In the pause. The cuts must be settled even if it fails. */
int sb_drives_cut(const sb_drives *drives, const sbckpt_commit *commit, sb_cuts *cuts,
                  sbckpt_error *error);

/* The cuts of external drives are not in `cuts`. They are ended whether saved or not. */
int sb_drives_save_externals(sb_drives *drives, sbckpt_writer *writer, sbckpt_commit *commit,
                             sbckpt_error *error);
void sb_drives_end_externals(const sb_drives *drives);

/* Any thread. `id` is as for sb_disk_cut_settle(). */
void sb_cuts_settle(sb_cuts *cuts, const char *id);

#endif
