/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The disks of one rewind. Each keeps its kind: a private view stays one, and a durable disk stays
 * that of its series. One thread at a time may use these.
 */
#ifndef SB_REWIND_DISKS_H
#define SB_REWIND_DISKS_H

#include "capture/inventory.h"
#include "disk/disk.h"
#include "rewind/audit.h"

/* All zeros is none. */
typedef struct sb_rewound_disks {
    size_t count;
    sbckpt_disk *disks[SBCKPT_VOLUMES_MAX];
    sb_overlay *overlays[SBCKPT_VOLUMES_MAX];
    sb_contents contents[SBCKPT_VOLUMES_MAX]; /* the target's, and once swapped the old ones */
    bool are_swapped;
} sb_rewound_disks;

/* Finds and audits each disk's volume. `base` is the machine's last checkpoint, or NULL. */
int sb_rewound_disks_find(sb_rewound_disks *disks, const sbckpt_parts *inventory,
                          const sbckpt_snapshot *base, sb_audit *audit, sbckpt_error *error);

/* In the pause. It neither fails nor waits. */
void sb_rewound_disks_swap(sb_rewound_disks *disks);

/* If they were swapped, lets go of the old contents, and makes the new ones durable. */
int sb_rewound_disks_finish(sb_rewound_disks *disks, sbckpt_error *error);

#endif
