/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Admits ordinary migrations, and follows them by QEMU's notifier. */
#include "qemu/osdep.h"
#include "migration/migration.h"
#include "migration/misc.h"
#include "migration/options.h"
#include "qapi/error.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/migration.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/main-thread.h"
#include "system/runstate.h"

static void (*left_callback)(void *unused);
static bool has_left;

/* With postcopy, "done" comes first when the guest starts over there. */
static int migration_changed(NotifierWithReturn *notifier,
                             MigrationEvent *event, Error **errp)
{
    if (event->type == MIG_EVENT_PRECOPY_SETUP) {
        sbqemu_log_lend();
    } else if (event->type == MIG_EVENT_PRECOPY_DONE &&
               !runstate_is_running()) {
        has_left = true;
        sbqemu_main_post(left_callback, NULL);
    }
    return 0;
}

static void run_state_changed(void *opaque, bool running, RunState state)
{
    has_left &= !running;
}

void sbqemu_migrations_follow(void (*on_left)(void *unused))
{
    static NotifierWithReturn notifier;

    if (!left_callback) {
        migration_add_notifier(&notifier, migration_changed);
        qemu_add_vm_change_state_handler(run_state_changed, NULL);
    }
    left_callback = on_left;
}

bool sbqemu_guest_has_left(void)
{
    return has_left;
}

void sbqemu_migration_give_up(void)
{
    if (sbqemu_log_is_lent() && !has_left) {
        migration_cancel();
    }
}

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
