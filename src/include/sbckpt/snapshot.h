/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading snapshots. Any thread may use a snapshot and its volumes. Include
 * <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_SNAPSHOT_H
#define SBCKPT_SNAPSHOT_H

#include <sbckpt/base.h>

/* What the name of a volume starts with if it is a disk. */
#define SBCKPT_DISK_PREFIX "disk/"
/* A read-only medium, such as an ISO. It is found as a disk only by its whole name. */
#define SBCKPT_MEDIUM_PREFIX "medium/"

typedef struct sbckpt_volume sbckpt_volume;

typedef enum sbckpt_kind {
    SBCKPT_IMAGE = 1,      /* disks only */
    SBCKPT_CHECKPOINT = 2, /* RAM, devices and disks */
    SBCKPT_GROUP = 3,      /* no volumes: it names a checkpoint of each member */
} sbckpt_kind;

/* What one commit cost. */
typedef struct sbckpt_stats {
    uint64_t pause_ns;
    uint64_t stable_ns;       /* from the snapshot's instant until it was published */
    uint64_t dirty_pages;     /* handed to the writer: zero + duplicate + delta + whole */
    uint64_t zero_pages;      /* became holes */
    uint64_t duplicate_pages; /* were stored already */
    uint64_t delta_pages;
    uint64_t whole_pages;
    uint64_t precopied_pages; /* copied ahead of the pause */
    uint64_t cow_pages;       /* copied after it, because the guest was about to write them */
    uint64_t stored_bytes;    /* all that the commit added to the store */
    uint64_t metadata_bytes;  /* of those: tree nodes and the manifest */
} sbckpt_stats;

typedef struct sbckpt_info {
    const char *id; /* always SERIES@N */
    const char *series;
    uint64_t number;
    sbckpt_kind kind;
    bool final;         /* the disks of a guest that powered off */
    const char *parent; /* an id; NULL if it has none, or see `parent_gone` */
    int64_t time_ns;    /* since the Unix epoch */
    int64_t guest_time_ns;
    const char *const *tags;
    size_t tag_count;
    const sbckpt_stats *stats;
    uint64_t recording;         /* the random id of its exact recording, or 0 */
    uint64_t instructions;      /* how many the guest had executed, if they were counted; or 0 */
    const char *const *members; /* of a group: the ids of their checkpoints */
    size_t member_count;
    uint64_t hold_ns; /* of a group: the longest that a member held its frames */
    bool parent_gone; /* its parent's series was removed, or another snapshot has the parent's id */
} sbckpt_info;

/*
 * Opens SERIES@N, SERIES@latest, SERIES@TAG, SERIES@TIME or SERIES@-AGE, any of which may be
 * followed by ~N. While it is open, a lease keeps its data in the store, even if it is removed.
 */
SBCKPT_API int sbckpt_snapshot_open(sbckpt_store *store, const char *id, sbckpt_snapshot **snapshot,
                                    sbckpt_error *error);

/* Another reference to the same handle, to be closed by itself. */
SBCKPT_API sbckpt_snapshot *sbckpt_snapshot_ref(sbckpt_snapshot *snapshot);
SBCKPT_API void sbckpt_snapshot_close(sbckpt_snapshot *snapshot);

SBCKPT_API const sbckpt_info *sbckpt_snapshot_get_info(const sbckpt_snapshot *snapshot);
SBCKPT_API sbckpt_store *sbckpt_snapshot_get_store(const sbckpt_snapshot *snapshot);

/* Volumes belong to their snapshot, and are sorted by name. NULL past the last. */
SBCKPT_API const sbckpt_volume *sbckpt_snapshot_volume_at(const sbckpt_snapshot *snapshot,
                                                          size_t index);

/* By full name, such as "ram/pc.ram". -ENOENT names the volumes that there are. */
SBCKPT_API int sbckpt_snapshot_find_volume(const sbckpt_snapshot *snapshot, const char *name,
                                           const sbckpt_volume **volume, sbckpt_error *error);

/* By "disk/DRIVE" or "DRIVE"; or, given NULL, the only disk (-EINVAL if there are several). */
SBCKPT_API int sbckpt_snapshot_find_disk(const sbckpt_snapshot *snapshot, const char *name,
                                         const sbckpt_volume **volume, sbckpt_error *error);

SBCKPT_API const char *sbckpt_volume_name(const sbckpt_volume *volume);
SBCKPT_API uint64_t sbckpt_volume_size(const sbckpt_volume *volume);
SBCKPT_API sbckpt_snapshot *sbckpt_volume_snapshot(const sbckpt_volume *volume);

/* Reads any range inside the volume, whole. Holes are zeros; missing data is an error. */
SBCKPT_API int sbckpt_volume_read(const sbckpt_volume *volume, uint64_t offset, void *buffer,
                                  size_t length_bytes, sbckpt_error *error);

/* `index` is into the caller's list. `data` is one page, lent for the call, or NULL for a hole. */
typedef void sbckpt_page_fn(void *opaque, size_t index, const void *data);

/*
 * Reads scattered pages, given by rising number, in a few round trips. Each is
 * delivered once, in any order, on the calling thread. A last page is padded with zeros.
 */
SBCKPT_API int sbckpt_volume_read_pages(const sbckpt_volume *volume, const uint64_t *pages,
                                        size_t count, sbckpt_page_fn *on_page, void *opaque,
                                        sbckpt_error *error);

/* A return other than 0 ends the walk, which returns it. */
typedef int sbckpt_extent_fn(void *opaque, uint64_t offset, uint64_t length_bytes);

/* Reports, in order, the longest runs of stored data inside a range. The rest is holes. */
SBCKPT_API int sbckpt_volume_map(const sbckpt_volume *volume, uint64_t offset,
                                 uint64_t length_bytes, sbckpt_extent_fn *on_data, void *opaque,
                                 sbckpt_error *error);

/*
 * Reports, in order, the runs of pages that two volumes of one store do not
 * share, at a cost that follows the difference. Pages that are not reported are
 * equal; rarely, equal pages that were stored twice are reported too.
 */
SBCKPT_API int sbckpt_volume_diff(const sbckpt_volume *a, const sbckpt_volume *b,
                                  sbckpt_extent_fn *on_difference, void *opaque,
                                  sbckpt_error *error);

#endif
