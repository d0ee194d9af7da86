/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * External drives: those of other drivers, which a producer captures through a
 * watch.  A writable one is the volume disk/ID, and a read-only one medium/ID.
 * Main thread only.
 */
#ifndef SBCKPT_MACHINE_EXTERNAL_H
#define SBCKPT_MACHINE_EXTERNAL_H

#include "sbckpt/stores.h"

/* Larger read-only media are left out from now on. */
void sbqemu_externals_set_media_max(uint64_t size_bytes);

/*
 * What a description calls a drive that is no sbckpt drive, to be freed.  NULL
 * for an empty tray that the device has made by itself.
 */
char *sbqemu_external_id(BlockBackend *blk);

/* Whether libvirt manages any of them. */
bool sbqemu_externals_are_libvirts(void);

/* To be freed.  NULL unless @blk is an external drive that is captured. */
char *sbqemu_external_volume_name(BlockBackend *blk);

/* Fails with the cause unless a checkpoint can hold every writable one. */
bool sbqemu_externals_check(Error **errp);

/* Watches each that is captured, if it has no watch yet. */
int sbqemu_externals_watch(sbckpt_error *error);

/*
 * Adds those that have a watch, and then holds all disks until
 * sbqemu_disks_release().  An image has no use for media.
 */
void sbqemu_externals_add(sbckpt_parts *parts, bool with_media);

/*
 * Replaces each drive that would not show the guest what it saw at @checkpoint
 * by a private view of that, and closes its node.
 */
int sbqemu_externals_replace(sbckpt_snapshot *checkpoint, sbckpt_error *error);

/* Fails if there is any such drive, since a rewind leaves them all in place. */
bool sbqemu_externals_allow_rewind(sbckpt_snapshot *checkpoint, Error **errp);

#endif
