/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The collector's own view of the packs: it keeps to a rate, can be cancelled,
 * and leaves the store's caches to the guest. For one thread.
 */
#ifndef SB_GC_PACE_H
#define SB_GC_PACE_H

#include "catalog/store.h"

/* It points into itself, so it cannot be copied. */
typedef struct sb_pace {
    sb_backend backend; /* for blob_read only */
    sb_shelf shelf;     /* over that */
    sbckpt_store *store;
    const sbckpt_gc_options *options;
    uint64_t due_ns; /* when all that was spent is paid for */
} sb_pace;

/* Free it either way. */
int sb_pace_init(sb_pace *pace, sbckpt_store *store, const sbckpt_gc_options *options,
                 sbckpt_error *error);
void sb_pace_free(sb_pace *pace);

/* These fail with -EINTR once the collection is cancelled. */
int sb_pace_sleep(const sb_pace *pace, uint64_t duration_ns, sbckpt_error *error);
/* Accounts for one operation, and waits until the rate allows it. */
int sb_pace_spend(sb_pace *pace, uint64_t bytes, sbckpt_error *error);

#endif
