/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Follows ordinary migrations by QEMU's notifier. */
#include "qemu/osdep.h"
#include "migration/migration.h"
#include "migration/misc.h"
#include "sbckpt/capture/migration.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/main-thread.h"
#include "system/runstate.h"

static void (*left_callback)(void *unused);
static bool has_left;

/*
 * With postcopy, "done" comes first when the guest starts over there.  One that
 * could not connect was never set up, but stops the log all the same.
 */
static int migration_changed(NotifierWithReturn *notifier,
                             MigrationEvent *event, Error **errp)
{
    sbqemu_log_lend();
    if (event->type == MIG_EVENT_PRECOPY_DONE && !runstate_is_running()) {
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
