/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A rewind leaves disks, and at times RAM, to be read later, when damage would end the guest. So an
 * audit first looks at the pages in which the target differs from what the guest has: their nodes
 * must be readable, their packs there, and none of them known to be damaged. It reads no page.
 * One thread at a time may use one.
 */
#ifndef SB_REWIND_AUDIT_H
#define SB_REWIND_AUDIT_H

#include "catalog/damage.h"
#include "reader/snapshot.h"

/* All else starts as zeros. */
typedef struct sb_audit {
    sbckpt_snapshot *target;
    bool has_damage_list;
    sb_damage damage;
    sb_refset packs;
} sb_audit;

void sb_audit_free(sb_audit *audit);

/* A return other than 0 ends the walk. */
typedef int sb_audit_page_fn(void *opaque, uint64_t page, sbckpt_error *error);

/*
 * Looks at a volume of the target, and reports in order the pages that differ from `base`. Without
 * a base, it is those that are not holes. `on_page` may be NULL.
 */
int sb_audit_volume(sb_audit *audit, const sbckpt_volume *base, const sbckpt_volume *volume,
                    sb_audit_page_fn *on_page, void *opaque, sbckpt_error *error);

/* Looks for the packs of all those pages. */
int sb_audit_finish(sb_audit *audit, sbckpt_error *error);

#endif
