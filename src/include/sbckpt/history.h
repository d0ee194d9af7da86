/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * History: what descends from what, and who is adding to it now. Any thread may call these. A
 * callback that returns other than 0 ends its walk, which returns that value.
 *
 * Where a snapshot's parent has been removed, the nearest earlier snapshot of that series stands in
 * for it. That is its true ancestor unless the guest was rewound among those that are gone.
 *
 * Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_HISTORY_H
#define SBCKPT_HISTORY_H

#include <sbckpt/snapshot.h>

/* One snapshot, or a run of plain checkpoints that each follow the one before. */
typedef struct sbckpt_history_row {
    const char *id, *first_id; /* of its last snapshot, and of its first */
    uint64_t count;
    const char *parent; /* of the first, among the rows; or NULL */
    bool has_gap;       /* the parent only stands in for one that was removed */
    sbckpt_kind kind;
    bool final;
    int64_t time_ns; /* of the last */
    const char *const *tags;
    size_t tag_count;
    size_t depth;       /* how many side branches lead to it */
    bool starts_branch; /* it is the first row of one */
} sbckpt_history_row;

typedef int sbckpt_history_fn(void *opaque, const sbckpt_history_row *row);

/*
 * Reports parents before their children, and side branches before the line that they leave.
 * `subject` is an id, for that snapshot and its ancestors; a series, for its snapshots, their
 * ancestors and the series that branched from it; or NULL, for the whole store.
 */
SBCKPT_API int sbckpt_history_walk(sbckpt_store *store, const char *subject, bool folds,
                                   sbckpt_history_fn *on_row, void *opaque, sbckpt_error *error);

typedef int sbckpt_id_fn(void *opaque, const char *id);

/*
 * Reports the checkpoints that lead from `oldest` to `newest`, with both. -EINVAL unless the first
 * is an ancestor of the second. Given NULL, it starts at the oldest in the series of `newest`.
 */
SBCKPT_API int sbckpt_history_list_line(sbckpt_store *store, const char *oldest, const char *newest,
                                        sbckpt_id_fn *on_checkpoint, void *opaque,
                                        sbckpt_error *error);

typedef struct sbckpt_process_info {
    const char *user, *host;
    uint32_t pid;
    const char *writes;    /* a series, or NULL */
    const char *runs_from; /* the checkpoint that it was last restored or rewound to, or NULL */
    int64_t since_ns;      /* since the Unix epoch; 0 if it is not known */
} sbckpt_process_info;

typedef int sbckpt_process_fn(void *opaque, const sbckpt_process_info *process);

/*
 * Reports the writers and the restored guests that are alive, oldest first. A process comes once
 * for each series that it writes. One that died on another host is listed until its lease is over.
 */
SBCKPT_API int sbckpt_store_list_processes(sbckpt_store *store, sbckpt_process_fn *on_process,
                                           void *opaque, sbckpt_error *error);

#endif
