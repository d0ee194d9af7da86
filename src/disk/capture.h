/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Disks as the producer sees them. For each checkpoint, and each disk:
 *
 *   sb_disk_cut_take()    in the pause
 *   sb_disk_cut_save()    after it, on the thread that has the commit
 *   sb_disk_cut_settle()  once the commit is stable or has failed
 *
 * A cut is immutable. The guest's later writes go to other places in the spill
 * file, so they wait for nothing and nothing is copied. Any number of cuts may
 * exist at once. A source keeps its disk's contents alive, and a cut its source,
 * so the disk may be resized or closed, and the source closed, at any time.
 */
#ifndef SB_DISK_CAPTURE_H
#define SB_DISK_CAPTURE_H

#include "writer/writer.h"

typedef struct sb_disk_source sb_disk_source;
typedef struct sb_disk_cut sb_disk_cut;

/*
 * Attaches a disk to a writer under `name`, "disk/DRIVE". The writer must be of
 * the disk's store handle, and stay open until the last call
 * of learn or save. Never waits, so a drive may be attached inside a pause.
 */
int sb_disk_source_open(sbckpt_disk *disk, const char *name, sbckpt_writer *writer,
                        sb_disk_source **source, sbckpt_error *error);

/* Any thread; never waits. Accepts NULL. */
void sb_disk_source_close(sb_disk_source *source);

/*
 * Lets the writer deduplicate against the volume that the disk was opened from,
 * so that the guest's page cache is not stored again. It reads from the store:
 * call it on the writer's thread, ahead of the first RAM page. A failure costs
 * space only.
 */
int sb_disk_source_learn(sb_disk_source *source, sbckpt_error *error);

/*
 * Freezes the disk's size and contents, in constant time and without waiting.
 * A pending write is in the cut whole or not at all. Any thread. Fails only for
 * lack of memory.
 */
int sb_disk_cut_take(sb_disk_source *source, sb_disk_cut **cut, sbckpt_error *error);

/*
 * Adds the disk's volume to `commit`, and writes what differs from the commit
 * that it builds on. That covers the pages of commits that failed and of cuts
 * that were never saved: the caller tracks nothing. Cuts of one source are saved
 * in the order they were taken, each at most once. After a failure the commit
 * must be made to fail. Free blocks are left out only if the disk asks for that
 * and the commit `is_image`, with no RAM that could remember them.
 */
int sb_disk_cut_save(sb_disk_cut *cut, sbckpt_commit *commit, bool is_image, sbckpt_error *error);

/*
 * Frees a cut, saved or not. `id` is the stable snapshot that holds it, or NULL
 * if there will be none. Any thread, but not inside a pause; accepts NULL.
 *
 * A durable disk of the writer's own series waits in sbckpt_disk_close() until
 * its cuts are settled, lest an older state be published after its image. So
 * this call must not depend on the thread that closes disks: make it from the
 * commit's sb_settled_fn.
 */
void sb_disk_cut_settle(sb_disk_cut *cut, const char *id);

#endif
