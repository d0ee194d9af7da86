/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Removing snapshots, and freeing their space. Any thread may call these, beside
 * writers and readers, and on a full store. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_RETENTION_H
#define SBCKPT_RETENTION_H

#include <sbckpt/store.h>

/* Gets SERIES@N, oldest first. A return other than 0 ends the call, which returns it. */
typedef int sbckpt_removed_fn(void *opaque, const char *id);

typedef struct sbckpt_remove_options {
    size_t size;
    bool force;   /* also what is tagged, or has a damaged entry in the catalog */
    bool dry_run; /* only report */
    sbckpt_removed_fn *on_removed;
    void *opaque;
} sbckpt_remove_options;

/*
 * Unlists a snapshot. Its clones, and whoever has it open, carry on. -EACCES if it
 * is tagged; -EBUSY, even by force, if it is a member of a group.
 */
SBCKPT_API int sbckpt_snapshot_remove(sbckpt_store *store, const char *id,
                                      const sbckpt_remove_options *options, sbckpt_error *error);

/*
 * Removes a series with all its snapshots and its journal, at once. Waits out a
 * dead writer; -EBUSY names a living one, or a group that has one of the
 * snapshots. -EACCES if it has a tag.
 */
SBCKPT_API int sbckpt_series_remove(sbckpt_store *store, const char *series,
                                    const sbckpt_remove_options *options, sbckpt_error *error);

/* A snapshot stays if any rule keeps it, if it is tagged or in a group, or if it is the newest. */
typedef struct sbckpt_prune_options {
    size_t size;
    uint64_t keep_last;
    uint64_t keep_within_ns; /* of the newest snapshot's time */
    uint64_t keep_every;     /* multiples of this number; for one that is absent, the next */
    bool dry_run;
    sbckpt_removed_fn *on_removed;
    void *opaque;
} sbckpt_prune_options;

/* -EINVAL without a rule. */
SBCKPT_API int sbckpt_series_prune(sbckpt_store *store, const char *series,
                                   const sbckpt_prune_options *options, sbckpt_error *error);

/* A lease that keeps what no listed snapshot needs. */
typedef struct sbckpt_hold {
    const char *holder;           /* "USER@HOST, pid N" */
    const char *writes;           /* the series, or NULL for a reader */
    const char *const *snapshots; /* removed ones that it has open */
    size_t snapshot_count;
    uint64_t held_bytes; /* an estimate; what several hold counts for the first of them */
} sbckpt_hold;

typedef struct sbckpt_gc_report {
    uint64_t freed_bytes;  /* in a dry run, an estimate */
    uint64_t stored_bytes; /* in the packs that remain */
    uint64_t held_bytes;   /* of those, by leases alone */
    uint64_t removed_packs, compacted_packs;
    uint64_t removed_hints, ended_leases;
    const sbckpt_hold *const *holds;
    size_t hold_count;
} sbckpt_gc_report;

typedef struct sbckpt_gc_options {
    size_t size;
    bool dry_run;        /* only report; needs no right to write */
    bool thorough;       /* rewrite a pack for any dead record, not just if a tenth is dead */
    uint64_t rate_bytes; /* read and written in a second; default: no limit */
    bool (*is_cancelled)(void *opaque); /* asked often; true ends the call with -EINTR */
    /* Called once, on success. The call returns what it does. */
    int (*on_report)(void *opaque, const sbckpt_gc_report *report);
    void *opaque;
} sbckpt_gc_options;

/*
 * Frees what no snapshot, journal or lease reaches. It frees nothing if it cannot
 * tell what they reach: -EBADMSG names a snapshot that is damaged, and -EBUSY the
 * holder of one that is damaged and removed.
 */
SBCKPT_API int sbckpt_store_gc(sbckpt_store *store, const sbckpt_gc_options *options,
                               sbckpt_error *error);

typedef int sbckpt_location_fn(void *opaque, const char *location);

/*
 * Reports, sorted, the store in each namespace of the pool of `location`, which
 * is as for sbckpt_store_open() and need not hold one itself. A dir: store stands
 * alone. A return other than 0 ends the walk, which returns it.
 */
SBCKPT_API int sbckpt_pool_list_stores(const char *location, const sbckpt_store_options *options,
                                       sbckpt_location_fn *on_store, void *opaque,
                                       sbckpt_error *error);

#endif
