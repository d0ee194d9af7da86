/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Free blocks: the pages of a disk that its file systems do not use. Any thread
 * may call this. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_FREE_H
#define SBCKPT_FREE_H

#include <sbckpt/snapshot.h>
#include <sbckpt/store.h>

typedef struct sbckpt_free_options {
    size_t size;
    uint64_t size_bytes; /* of the disk, which must not change meanwhile */
    /* Reads a range inside the disk, whole. If it returns other than 0, that is a doubt. */
    int (*read)(void *opaque, uint64_t offset, void *buffer, size_t length_bytes);
    sbckpt_extent_fn *on_free;
    sbckpt_warning_fn *on_doubt; /* says why blocks are kept; may be NULL */
    void *opaque;
} sbckpt_free_options;

/*
 * Reports, in order, the runs of whole pages that cleanly unmounted or frozen
 * ext2, ext3 and ext4 file systems mark free. One may fill the disk, or be in an
 * MBR or GPT partition. The disk is not trusted: a partition table or a file
 * system that leaves any doubt yields nothing, and that is no failure.
 */
SBCKPT_API int sbckpt_free_blocks_find(const sbckpt_free_options *options, sbckpt_error *error);

#endif
