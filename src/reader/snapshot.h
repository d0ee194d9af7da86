/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Open snapshots and their volumes, as the library sees them. A snapshot is counted, holds its
 * store, and owns its volumes and its lease. Any thread may read it: once it is open, only the
 * atomic members and what `lease_lock` guards change, and successor.c has its own lock for
 * `watched`.
 */
#ifndef SB_READER_SNAPSHOT_H
#define SB_READER_SNAPSHOT_H

#include <sys/queue.h>

#include "catalog/entry.h"
#include "catalog/manifest.h"
#include "catalog/root.h"
#include "reader/successor.h"

struct sbckpt_volume {
    sbckpt_snapshot *snapshot;
    const char *name;
    sb_tree tree;
    _Atomic(sb_stand_in *) stand_in; /* NULL unless the snapshot is gone; then the newest */
};

/* Hears of the pages that are read from a snapshot's disks. The snapshot frees it as it closes. */
typedef struct sb_read_observer {
    /* On the reader's thread, before the read. It must not wait for the store. */
    void (*on_read)(struct sb_read_observer *observer, const sbckpt_volume *volume,
                    const uint64_t *pages, size_t count);
    void (*free)(struct sb_read_observer *observer);
} sb_read_observer;

struct sbckpt_snapshot {
    atomic_uint holders;
    sbckpt_store *store;
    sb_root root;
    sb_entry entry;
    sb_manifest manifest;
    sbckpt_volume *volumes;
    _Atomic(sb_read_observer *) observer; /* NULL until it is set, once */

    LIST_ENTRY(sbckpt_snapshot) watched; /* successor.c's */

    pthread_mutex_t lease_lock;
    sb_lease *lease;     /* NULL if the credential cannot take one */
    atomic_bool is_gone; /* it was removed while it had no lease, so gc may have freed it */
    bool is_abandoned;   /* it is closing, or had nothing to take another lease on */
};

static inline void sb_snapshot_close_pointer(sbckpt_snapshot **snapshot)
{
    sbckpt_snapshot_close(*snapshot);
}

#define SB_AUTO_SNAPSHOT SB_CLEANUP(sb_snapshot_close_pointer)

/*
 * Opens a manifest of a series that need not be listed. Its lease counts only if
 * the caller confirms, afterwards, that something else still keeps the manifest.
 */
int sb_snapshot_open_root(sbckpt_store *store, const sb_series *series, const sb_root *root,
                          sbckpt_snapshot **snapshot, sbckpt_error *error);

/* Opens the newest snapshot of a series that is not damaged. Leaves NULL if there is none. */
int sb_snapshot_open_newest_sound(sbckpt_store *store, const sb_series *series,
                                  sbckpt_snapshot **snapshot, sbckpt_error *error);

/*
 * Renews the lease, or takes a new one. If the snapshot is gone, it finds stand-ins (see lapse.c).
 */
int sb_snapshot_recover(sbckpt_snapshot *snapshot, sbckpt_error *error);
/* The same, for the lease's own thread. */
sb_lapse_fn sb_snapshot_lapsed;
/*
 * Confirms that gc has had no chance to free `root`, which is the snapshot's own or that of a
 * stand-in; -ENOENT if it has.
 */
int sb_snapshot_confirm(sbckpt_snapshot *snapshot, const sb_root *root, sbckpt_error *error);

/* Puts the snapshot's id, and for damage what to do, around a failure to read. Returns `code`. */
int sb_snapshot_blame(const sbckpt_snapshot *snapshot, int code, sbckpt_error *error);

static inline bool sb_volume_is_drive(const char *name)
{
    return sb_has_prefix(name, SBCKPT_DISK_PREFIX) || sb_has_prefix(name, SBCKPT_MEDIUM_PREFIX);
}

/* What must go before a drive's name to make that of its volume. */
static inline const char *sb_drive_prefix(const char *name)
{
    return sb_volume_is_drive(name) ? "" : SBCKPT_DISK_PREFIX;
}

#endif
