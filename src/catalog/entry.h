/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An entry lists one snapshot in the catalog. It names the snapshot's manifest, and holds what
 * "cpstore info" shows of it. Entries and tags are keys of their series, so they change only as
 * part of a change to its record (series.h).
 *
 * An sb_entry owns its message, which its `info` points into. Any thread may call these.
 */
#ifndef SB_CATALOG_ENTRY_H
#define SB_CATALOG_ENTRY_H

#include "catalog/bundle.h"

#define SB_TAGS_MAX 256 /* on one snapshot */

/* Which snapshot the id of a parent meant: see parent.h. All zeros if that is not recorded. */
typedef struct sb_parent {
    uint64_t series_id; /* in the store where the child was committed */
    sb_ref manifest;    /* of its lineage */
} sb_parent;

/* It points into itself, so it cannot be copied. All zeros is no entry. */
typedef struct sb_entry {
    Pb__Entry *message;
    sb_ref manifest;
    uint64_t series_id;
    sb_parent parent;
    sbckpt_info info;
    sbckpt_stats stats;
    char id[SBCKPT_ID_BYTES];
    char series[SBCKPT_NAME_MAX + 1];
} sb_entry;

#define SB_AUTO_ENTRY SB_CLEANUP(sb_entry_free)

void sb_entry_free(sb_entry *entry);

int sb_entry_parse(const sbckpt_store *store, const sb_series *series, const sb_pair *pair,
                   sb_entry *entry, sbckpt_error *error);
/* Leaves entry->message NULL if the number is not listed. */
int sb_entry_load(sbckpt_store *store, const sb_series *series, uint64_t number, sb_entry *entry,
                  sbckpt_error *error);

/*
 * Finds what an id names. `series` is loaded already, and is reloaded if it
 * turns out to be stale. Leaves entry->message NULL if there is no such thing.
 */
int sb_entry_look(sbckpt_store *store, const sb_id *id, sb_series *series, sb_entry *entry,
                  sbckpt_error *error);
/* Fails with -ENOENT, saying why sb_entry_look() found nothing. */
int sb_entry_unknown(const sbckpt_store *store, const sb_id *id, const sb_series *series,
                     sbckpt_error *error);
/* Loads the series, and does both of those. */
int sb_entry_fetch(sbckpt_store *store, const sb_id *id, sb_series *series, sb_entry *entry,
                   sbckpt_error *error);

/* find.c. The same for an id as users type it, which may go by time or by ancestry. */
int sb_entry_find(sbckpt_store *store, const char *id, sb_entry *entry, sbckpt_error *error);
/* Parses such an id. It reads the store only for those two kinds, which it turns into SERIES@N. */
int sb_id_read(sbckpt_store *store, const char *text, sb_id *id, sbckpt_error *error);

/* Whether `id` (SERIES@N) is listed now, with this manifest. */
int sb_entry_is_listed(sbckpt_store *store, const char *id, sb_ref manifest, bool *listed,
                       sbckpt_error *error);

/* Streams the entries with numbers above `after`, up to `limit` (0: all) of them. */
typedef int sb_entry_fn(void *opaque, const sb_entry *entry);
int sb_entries_scan(sbckpt_store *store, const sb_series *series, uint64_t after, size_t limit,
                    sb_entry_fn *on_entry, void *opaque, sbckpt_error *error);

/* What ties a snapshot to others. With members it is a group; with a cut alone, a member. */
typedef struct sb_ties {
    Pb__Cut *cut;
    char **members;
    size_t member_count;
    uint64_t hold_ns;
    sb_parent parent;
} sb_ties;

/*
 * Part of a change to the series: lists a new snapshot. Its tag, if any, is taken from any other.
 * `ties` may be NULL.
 */
int sb_entry_add(sbckpt_store *store, sb_series *next, sb_edit *edit, uint64_t number,
                 sb_ref manifest, const sbckpt_commit_info *info, const sbckpt_stats *stats,
                 const sb_ties *ties, sbckpt_error *error);

/*
 * A snapshot's identity: its series' id and its manifest in the store where it was committed.
 * Copies keep it, so it tells a snapshot from others of the same name in any store.
 */
typedef struct sb_lineage {
    uint64_t series_id;
    sb_ref manifest;
} sb_lineage;

sb_lineage sb_entry_lineage(const sb_entry *entry);
/* Part of a change: lists a snapshot of another store under its own number, without its tags. */
void sb_entry_add_copy(sb_series *next, sb_edit *edit, const sb_entry *original, sb_ref manifest);

/* Sets `*number` to 0 if the series does not have the tag. */
int sb_tag_load(sbckpt_store *store, const sb_series *series, const char *tag, uint64_t *number,
                sbckpt_error *error);
/* Part of a change: takes the tag off the entry that has it, and points it at `number`, or 0. */
int sb_tag_move(sbckpt_store *store, const sb_series *series, sb_edit *edit, const char *tag,
                uint64_t number, sbckpt_error *error);
/* As sbckpt_tag_set() with `move`, for a tag that some store has already, whatever its name. */
int sb_tag_copy(sbckpt_store *store, const char *id, const char *tag, sbckpt_error *error);

#endif
