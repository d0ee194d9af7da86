/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Refuses an ordinary migration that would spoil the guest or its series. */
#include "qemu/osdep.h"
#include "migration/migration.h"
#include "migration/options.h"
#include "qapi/error.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/hooks.h"

static const char *refusal(void)
{
    if (sbqemu_pause_is_held()) {
        return "the guest's last checkpoint is being saved";
    }
    if (sbqemu_rewind_is_under_way()) {
        return "a rewind is under way";
    }
    if (sbqemu_drives_are_durable()) {
        return "a checkpoint could keep the destination from a series' disk; "
               "migrate to sbckpt:SERIES, or delete the sbckpt object first";
    }
    if (migrate_background_snapshot() || migrate_colo() ||
        migrate_mode() != MIG_MODE_NORMAL) {
        return "background-snapshot, x-colo and modes other than 'normal' do "
               "not go with checkpoints; delete the sbckpt object first";
    }
    return NULL;
}

bool sbqemu_allows_migration(Error **errp)
{
    if (!sbqemu_producer_current()) {
        /* Such a mode hands over the files of RAM in place of their pages. */
        if (migrate_mode() != MIG_MODE_NORMAL) {
            sbqemu_ram_expose();
        }
        return sbqemu_allows("migrate", errp) && sbqemu_views_can_migrate(errp);
    }
    if (refusal()) {
        error_setg(errp, "cannot migrate: %s", refusal());
        return false;
    }
    return sbqemu_views_can_migrate(errp);
}
