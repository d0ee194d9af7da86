/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An *external* drive is one whose contents the host keeps itself, in a qcow2 file or an RBD image
 * for example. A producer reads what has changed after each pause, while the guest runs. So that it
 * gets the contents as they were in the pause, the host does this before every write or discard:
 *
 *   while (sbckpt_external_find_needed(external, offset, end, &range)) {
 *       read the range, or its start, from the drive;
 *       sbckpt_external_keep(external, &range);
 *       offset = range.offset + range.length_bytes;
 *   }
 *   sbckpt_external_note_change(external, the whole range);
 *
 * No change may be under way in a pause. Any thread may call these functions, and none waits for
 * the store. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_HYPERVISOR_EXTERNAL_H
#define SBCKPT_HYPERVISOR_EXTERNAL_H

#include <sbckpt/base.h>

typedef struct sbckpt_external sbckpt_external;

/* It starts on a page, and ends on one or with the drive. */
typedef struct sbckpt_external_range {
    uint64_t offset, length_bytes;
    void *data;
} sbckpt_external_range;

/* The first two run on the producer's thread. One that fails puts the cause in error->message. */
typedef struct sbckpt_external_options {
    size_t size;
    /* Fills each range with what the drive has now. */
    int (*read)(void *opaque, const sbckpt_external_range *ranges, size_t count,
                sbckpt_error *error);
    /* Shortens a range to the zeros that it is known to start with, which may be none. */
    int (*find_zeros)(void *opaque, sbckpt_external_range *range, sbckpt_error *error);
    /* The last callback, once the drive is closed and no producer has it. On any thread. */
    void (*release)(void *opaque);
    void *opaque;
} sbckpt_external_options;

/* If this fails, nothing is called back. */
SBCKPT_API int sbckpt_external_open(const sbckpt_external_options *options,
                                    sbckpt_external **external, sbckpt_error *error);

/* A snapshot that has not yet read the drive fails. Accepts NULL. */
SBCKPT_API void sbckpt_external_close(sbckpt_external *external);

/* Finds the first range with bytes in [offset, end) that a snapshot has yet to read. */
SBCKPT_API bool sbckpt_external_find_needed(sbckpt_external *external, uint64_t offset,
                                            uint64_t end, sbckpt_external_range *range);

/*
 * Keeps a range for that snapshot, on the local disk. Its `data` is whole pages, or NULL for zeros.
 * If there is no room the snapshot fails, and the guest's write need not.
 */
SBCKPT_API void sbckpt_external_keep(sbckpt_external *external, const sbckpt_external_range *range);

SBCKPT_API void sbckpt_external_note_change(sbckpt_external *external, uint64_t offset,
                                            uint64_t length_bytes);

/*
 * Says that any byte may have changed. A snapshot that is reading the drive fails, with "the drive"
 * and `cause` as its message, and the next reads all of it.
 */
SBCKPT_API void sbckpt_external_reset(sbckpt_external *external, const char *cause);

#endif
