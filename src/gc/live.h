/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding out what is live, while snapshots come and go and other collectors free them. */
#ifndef SB_GC_LIVE_H
#define SB_GC_LIVE_H

#include "gc/mark.h"
#include "gc/roots.h"

/* All zeros is an empty one. It points into itself, so it cannot be copied. */
typedef struct sb_live {
    sb_roots roots;
    sb_marks listed;      /* what the catalog reaches */
    sb_marks all;         /* over that, what only leases reach */
    uint64_t *held_bytes; /* for each of roots.leases */
    uint64_t ended_leases;
} sb_live;

void sb_live_free(sb_live *live);

/* Reaps leases, reads the roots and marks from them. `scope` may be NULL. */
int sb_live_find(sb_throttle *throttle, const sb_scope *scope, sb_live *live, sbckpt_error *error);

/* The lease that shields a pack from the sweep, or NULL. */
const sb_seen_lease *sb_live_shield(const sb_live *live, sb_ref pack);

#endif
