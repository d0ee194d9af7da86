/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The guest's drives: which belong in a checkpoint, and by what name.  Main
 * thread only.
 */
#ifndef SBCKPT_BLOCK_DRIVES_H
#define SBCKPT_BLOCK_DRIVES_H

#include "sbckpt/stores.h"

/* Every BlockBackend, whatever its driver and whether or not it is in use. */
#define SBCKPT_FOR_EACH_BACKEND(blk) \
    for (BlockBackend *blk = blk_all_next(NULL); blk; blk = blk_all_next(blk))

typedef struct SbckptDrive {
    const char *name;       /* DRIVE of disk/DRIVE, or medium/DRIVE */
    sbckpt_disk *disk;
    BlockDriverState *bs;   /* the sbckpt node */
    BlockBackend *blk;
} SbckptDrive;

/* From an SbckptDrive's name to its volume's, and back.  To be freed. */
char *sbqemu_volume_name_of(const char *drive);
char *sbqemu_drive_name_of(const char *volume);

/* Its volume's name, to be freed, if @blk holds an sbckpt disk; else NULL. */
char *sbqemu_drive_volume_name(BlockBackend *blk);

/* Whether @blk holds an sbckpt disk that was given skip-free=on. */
bool sbqemu_drive_skips_free(BlockBackend *blk);

/* The part of an sbckpt disk that a raw node above it shows to the guest. */
typedef struct SbckptWindow {
    uint64_t offset;
    uint64_t size;
    bool has_size;          /* or else it ends with the disk */
} SbckptWindow;

SbckptWindow sbqemu_drive_window(BlockBackend *blk);

/* Whether @blk is a device's drive of another driver, and is not flash. */
bool sbqemu_drive_is_external(BlockBackend *blk);

/* The node below the filters, if @blk is external and read-only; else NULL. */
BlockDriverState *sbqemu_drive_medium(BlockBackend *blk);

/* An SbckptDrive for each sbckpt disk that a device has. */
GArray *sbqemu_drives_list(void);

/* Such an array ends with an element of zeros. */
#define SBCKPT_FOR_EACH_DRIVE(drive, drives) \
    for (SbckptDrive *drive = (SbckptDrive *)(drives)->data; drive->bs; drive++)

/* Adds each to @parts, and holds it until sbqemu_disks_release(). */
void sbqemu_drives_add(sbckpt_parts *parts);

/* Fails with the cause unless a checkpoint in @store can hold every drive. */
bool sbqemu_drives_check(sbckpt_store *store, Error **errp);

/* Whether draining could wait for the store. */
bool sbqemu_drives_are_waiting(void);

/* Whether any node has writes that closing it will commit. */
bool sbqemu_drives_are_durable(void);

/* As sbqemu_store_get(), but the default is the store of the drives. */
sbckpt_store *sbqemu_drives_get_store(const SbckptStoreOptions *options,
                                      sbckpt_error *error);

/* Before there are devices: moves the nodes that @checkpoint has a disk for. */
int sbqemu_drives_move_early(sbckpt_snapshot *checkpoint, sbckpt_error *error);

/* Moves every drive that is not yet moved, and tells its device. */
int sbqemu_drives_move(sbckpt_snapshot *checkpoint, sbckpt_error *error);

/* Tells the devices of those drives whose disks have changed in size. */
void sbqemu_drives_refresh_sizes(void);

#endif
