/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The contents of a disk: a volume of a snapshot, its *base*, under a map of what
 * was written since. Bytes past the end of the base, and of the disk, are zeros.
 *
 * Any thread may call these. The lock is never held across I/O: a write fills new
 * slots and then puts them in the map, and a read holds the slots that it found.
 */
#ifndef SB_DISK_OVERLAY_H
#define SB_DISK_OVERLAY_H

#include "disk/map.h"
#include "disk/readahead.h"

/* No more slots are freed in one hold of the lock, which a pause may be waiting for. */
#define SB_LOCKED_PAGES_MAX 256

/* The contents at one instant. */
typedef struct sb_contents {
    const sbckpt_volume *base; /* whose snapshot is kept open */
    uint64_t base_generation;  /* the base has all changes up to here; the map may not */
    sb_map map;
    uint64_t size_bytes;
    uint64_t generation; /* frozen contents have the changes up to here, and no later one */
    bool skipped_free;   /* frozen contents were saved without free blocks: build nothing on that */
} sb_contents;

typedef struct sb_overlay {
    atomic_uint holders;
    sbckpt_store *store;
    atomic_bool skips_free; /* images may leave out free blocks */

    pthread_mutex_t lock;
    sb_contents live;
    _Atomic uint64_t changed_generation; /* of the last change; 0 if there was none */

    /* What the series of a durable disk has of these contents. */
    pthread_cond_t cut_settled;
    unsigned unsettled_cuts;
    uint64_t published_generation, published_number;
    bool published_skipped_free;
} sb_overlay;

/* The caller gets one reference. An overlay that is not `writable` has no spill file. */
int sb_overlay_open(const sbckpt_volume *base, bool writable, sb_overlay **overlay,
                    sbckpt_error *error);
sb_overlay *sb_overlay_ref(sb_overlay *overlay);
void sb_overlay_close(sb_overlay *overlay);

/* Fails with -EINVAL unless the range lies inside the disk. The caller has the lock. */
int sb_overlay_check(const sb_overlay *overlay, uint64_t offset, uint64_t length,
                     sbckpt_error *error);

/*
 * Freezes several overlays at one instant, in constant time. Frozen contents are
 * released before their overlay is closed. Releasing accepts zeroed contents.
 */
void sb_overlays_freeze(sb_overlay *const *overlays, size_t count, sb_contents *frozen);
sb_contents sb_overlay_freeze(sb_overlay *overlay);
void sb_contents_release(sb_contents *frozen);
#define SB_AUTO_CONTENTS SB_CLEANUP(sb_contents_release)

/*
 * Drops all writes of several overlays at one instant, and gives each its base in `contents`.
 * Those are exchanged for the old contents, which the caller releases: that may wait for the store.
 */
void sb_overlays_reset(sb_overlay *const *overlays, size_t count, sb_contents *contents);

/* Takes a base that equals `frozen`, and frees the slots that this makes needless. A reset since
 * then prevails. */
void sb_overlay_rebase(sb_overlay *overlay, const sbckpt_volume *base, const sb_contents *frozen);

/* Notes that snapshot `id` of the disk's own series was saved from `frozen`. */
void sb_overlay_note_published(sb_overlay *overlay, const sb_contents *frozen, const char *id);

/*
 * Whether snapshot `number` of the disk's own series lacks a change, or left out free blocks that
 * the disk now wants to keep.
 */
bool sb_overlay_is_ahead_of(sb_overlay *overlay, uint64_t number);

/* How a request may be served. One that would wait, and may not, returns SBCKPT_PENDING. */
typedef struct sb_access {
    sb_overlay *overlay;
    sb_readahead *readahead;
    bool may_wait; /* set for the second attempt only */
    sbckpt_error *error;
} sb_access;

int sb_overlay_read(const sb_access *access, uint64_t offset, uint64_t length, sb_vector vector);
int sb_overlay_status(const sb_access *access, uint64_t offset, uint64_t length,
                      sbckpt_disk_extent *extent);
/* Given NULL, writes zeros. */
int sb_overlay_write(const sb_access *access, uint64_t offset, uint64_t length,
                     const sb_vector *vector);
int sb_overlay_resize(const sb_access *access, uint64_t size_bytes);

#endif
