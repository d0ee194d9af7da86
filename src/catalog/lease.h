/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Leases keep data from the collector. A lease names root manifests and, for a
 * writer, its packs from some sequence number on.
 *
 * A collector sets a key beside the leases, reads the catalog, reads the leases,
 * and clears the key. While the key is set, leases only grow and none is removed.
 * So whatever becomes a root during the reading is covered by a lease that the
 * collector will see, provided that a root is added to a lease first, and only
 * then checked to be still listed.
 *
 * A lease is filed under one series: a writer's own, or that of a reader's first root. A
 * collector of one series reads only the leases that are filed there. So before a lease gets a
 * root of any other series, that series must be lent (sb_series_lend()).
 *
 * A ticker renews each lease. Any thread may call anything.
 */
#ifndef SB_CATALOG_LEASE_H
#define SB_CATALOG_LEASE_H

#include "catalog/holder.h"

#define SB_LEASE_PREFIX "l/"
#define SB_COLLECTOR_KEY "collector" /* in each table of leases, for a collector of all series */

typedef struct sb_lease sb_lease;

/* Where some leases are filed: those of one series, or all that are in one table. */
typedef struct sb_lease_place {
    sb_table_name table;
    sb_key prefix;
    sb_key collector; /* the key that a collector of just these sets */
} sb_lease_place;

/* In format 1, every series has the same place, which is the whole of the one table. */
sb_lease_place sb_lease_place_of_series(const sbckpt_store *store, const char *series);
sb_lease_place sb_lease_place_of_table(const sbckpt_store *store, unsigned shard);

/* Lets an edit land only while no collector reads the leases of this place. */
void sb_lease_guard_unread(const sb_lease_place *place, sb_edit *edit);

/* A lease lasts longer than a writer lock, since nobody is waiting to take it over. */
static inline uint64_t sb_lease_duration_ns(const sbckpt_store *store)
{
    return 3 * store->lease_ns;
}

/* A root is a manifest, and stands for all the records that can be reached from it. */
typedef struct sb_root {
    sb_ref manifest;
    char id[SBCKPT_ID_BYTES]; /* SERIES@N, or just SERIES for a journal base */
} sb_root;

/* The name of the root's series. */
sb_key sb_root_series_name(const sb_root *root);

/* What a writer adds to its lease. */
typedef struct sb_lease_writer {
    uint64_t session;
    uint32_t first_sequence;
    const char *series; /* must outlast the lease */
    uint64_t lock_id;
} sb_lease_writer;

typedef struct sb_lease_terms {
    const sb_root *roots;
    size_t root_count;      /* a reader has at least one */
    sb_lease_writer writer; /* zeroed for a reader */
} sb_lease_terms;

/* Called by the lease's ticker, at each beat for as long as the lease is gone. */
typedef void sb_lapse_fn(void *opaque);

/* `on_lapse` may be NULL. `*lease` is set before it can be called. */
int sb_lease_take(sbckpt_store *store, const sb_lease_terms *terms, sb_lapse_fn *on_lapse,
                  void *opaque, sb_lease **lease, sbckpt_error *error);

/* These three fail with -ESTALE once a collector has removed the lease. */
int sb_lease_renew(sb_lease *lease, sbckpt_error *error);
int sb_lease_add_root(sb_lease *lease, const sb_root *root, sbckpt_error *error);
/* The new terms cover nothing that the old did not. -EAGAIN while a collector is reading. */
int sb_lease_shrink(sb_lease *lease, const sb_lease_terms *terms, sbckpt_error *error);

/* Says, for "cpstore ps", whether a guest runs from the first root. Never waits; takes NULL. */
void sb_lease_note_guest(sb_lease *lease, bool runs_guest);

/* Whether it has gone without renewal for so long that gc may have ended it. Never waits. */
bool sb_lease_is_overdue(const sb_lease *lease);

/* Takes a new lease in place of one that is gone. */
int sb_lease_retake(sb_lease *lease, const sb_lease_terms *terms, sbckpt_error *error);
/* Gives the lease up, as far as the store allows. It then counts as gone. */
void sb_lease_release(sb_lease *lease);
/* Stops renewing. A lease that was not released is left to lapse. Accepts NULL. */
void sb_lease_free(sb_lease *lease);

#endif
