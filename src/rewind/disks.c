/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Gives each disk's overlay the target's volume as its base, all at one instant. */
#include "rewind/disks.h"

static int disk_audit(const sb_inventory_item *item, const sbckpt_snapshot *base,
                      const sbckpt_volume *volume, sb_audit *audit, sbckpt_error *error)
{
    SB_AUTO_CONTENTS sb_contents now = sb_overlay_freeze(item->disk->overlay);
    const sbckpt_volume *known = now.base;
    if (base)
        sbckpt_snapshot_find_volume(base, item->name, &known, NULL);
    int result = sb_audit_volume(audit, known, volume, NULL, NULL, error);
    /* The damage may be in what the guest is to leave. */
    return result == -EBADMSG ? sb_audit_volume(audit, NULL, volume, NULL, NULL, error) : result;
}

int sb_rewound_disks_find(sb_rewound_disks *disks, const sbckpt_parts *inventory,
                          const sbckpt_snapshot *base, sb_audit *audit, sbckpt_error *error)
{
    for (size_t i = 0; i < inventory->count; i++) {
        const sb_inventory_item *item = &inventory->items[i];
        const sbckpt_volume *volume;
        if (item->kind != SB_INVENTORY_DISK)
            continue;
        if (item->disk->overlay->store != audit->target->store)
            return sb_fail(error, -EINVAL, "%s is in another store", item->name);
        SB_TRY(sbckpt_snapshot_find_disk(audit->target, item->name, &volume, error));
        SB_TRY(disk_audit(item, base, volume, audit, error));
        /* Names are distinct, so there are no more disks than the target has volumes. */
        disks->disks[disks->count] = item->disk;
        disks->overlays[disks->count] = item->disk->overlay;
        disks->contents[disks->count++] = (sb_contents){volume};
    }
    return 0;
}

void sb_rewound_disks_swap(sb_rewound_disks *disks)
{
    sb_overlays_reset(disks->overlays, disks->count, disks->contents);
    disks->are_swapped = true;
}

int sb_rewound_disks_finish(sb_rewound_disks *disks, sbckpt_error *error)
{
    if (!disks->are_swapped)
        return 0;
    disks->are_swapped = false;
    for (size_t i = 0; i < disks->count; i++)
        sb_contents_release(&disks->contents[i]);
    for (size_t i = 0; i < disks->count; i++)
        if (sbckpt_disk_is_durable(disks->disks[i]))
            SB_TRY(sbckpt_disk_flush(disks->disks[i], NULL, NULL, error));
    return 0;
}
