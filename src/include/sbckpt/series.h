/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The catalog: listing, naming, cloning and waiting. Any thread may call these.
 * A callback that returns other than 0 ends its walk, which returns that value.
 * Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_SERIES_H
#define SBCKPT_SERIES_H

#include <sbckpt/snapshot.h>

/*
 * Names of series and tags are 1 to SBCKPT_NAME_MAX of A-Z a-z 0-9 . _ + - and
 * start with a letter, a digit or _. A tag is neither a number nor "latest".
 * Setting a tag also refuses one that could pass for those, such as "LATEST".
 */
SBCKPT_API int sbckpt_series_name_check(const char *name, sbckpt_error *error);
SBCKPT_API int sbckpt_tag_name_check(const char *name, sbckpt_error *error);

typedef struct sbckpt_series_info {
    const char *name;
    uint64_t snapshot_count;
    uint64_t latest;            /* a number; 0 if there is no snapshot */
    uint64_t latest_checkpoint; /* 0 if there is none */
    const char *writer;         /* "USER@HOST, pid N", or NULL if none seems to be alive */
    bool has_journal;           /* flushed writes that are in no snapshot yet */
} sbckpt_series_info;

typedef int sbckpt_series_fn(void *opaque, const sbckpt_series_info *series);
typedef int sbckpt_info_fn(void *opaque, const sbckpt_info *info);

/* Every series, sorted by name. */
SBCKPT_API int sbckpt_store_list(sbckpt_store *store, sbckpt_series_fn *on_series, void *opaque,
                                 sbckpt_error *error);

/* One series. */
SBCKPT_API int sbckpt_series_describe(sbckpt_store *store, const char *series,
                                      sbckpt_series_fn *on_series, void *opaque,
                                      sbckpt_error *error);

/* Streams the snapshots with numbers above `after`, oldest first. */
SBCKPT_API int sbckpt_series_list(sbckpt_store *store, const char *series, uint64_t after,
                                  sbckpt_info_fn *on_snapshot, void *opaque, sbckpt_error *error);

/* One snapshot, without opening it. */
SBCKPT_API int sbckpt_snapshot_describe(sbckpt_store *store, const char *id,
                                        sbckpt_info_fn *on_snapshot, void *opaque,
                                        sbckpt_error *error);

/* Turns any id into SERIES@N. */
SBCKPT_API int sbckpt_snapshot_resolve(sbckpt_store *store, const char *id,
                                       char resolved[SBCKPT_ID_BYTES], sbckpt_error *error);

/*
 * As resolve, but waits for the snapshot, and for its series to begin. -ENOENT
 * once it can no longer come; -ETIMEDOUT after `limit_ns`, unless that is 0.
 */
SBCKPT_API int sbckpt_snapshot_wait(sbckpt_store *store, const char *id, uint64_t limit_ns,
                                    char resolved[SBCKPT_ID_BYTES], sbckpt_error *error);

/*
 * As list, but goes on to report snapshots as they become stable, and waits for
 * the series to begin. Returns 0 once the writer has closed the series, and
 * -EOWNERDEAD if it has died.
 */
SBCKPT_API int sbckpt_series_watch(sbckpt_store *store, const char *series, uint64_t after,
                                   sbckpt_info_fn *on_snapshot, void *opaque, sbckpt_error *error);

/* -EEXIST if the tag is on another snapshot of the series, unless `move`. */
SBCKPT_API int sbckpt_tag_set(sbckpt_store *store, const char *id, const char *tag, bool move,
                              sbckpt_error *error);
SBCKPT_API int sbckpt_tag_remove(sbckpt_store *store, const char *series, const char *tag,
                                 sbckpt_error *error);

/* CLONE: starts `series` with a snapshot that shares everything with this one. */
SBCKPT_API int sbckpt_snapshot_clone(sbckpt_snapshot *snapshot, const char *series,
                                     char id[SBCKPT_ID_BYTES], sbckpt_error *error);

/*
 * Asks the running writer of a series, wherever it is, for a snapshot, and
 * waits until that is stable. With `stop`, the writer's guest then exits.
 * -ESRCH if the series has no living writer.
 */
SBCKPT_API int sbckpt_series_request(sbckpt_store *store, const char *series, bool stop,
                                     char id[SBCKPT_ID_BYTES], sbckpt_error *error);

/*
 * Asks the series' running guest in the same way to take a checkpoint, `saved`, and then to go to
 * the checkpoint `id`. Waits until it has.
 */
SBCKPT_API int sbckpt_series_rewind(sbckpt_store *store, const char *series, const char *id,
                                    char saved[SBCKPT_ID_BYTES], sbckpt_error *error);

#endif
