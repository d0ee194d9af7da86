/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Tells whether RAM and the devices make up one whole machine.  They do not
 * while a migration brings them in, once the guest has moved elsewhere, or from
 * a load that failed until the next reset.  The run states in which they do are
 * listed, and any other is refused.  The caller holds the BQL.
 */
#include "qemu/osdep.h"
#include "migration/migration.h"
#include "migration/misc.h"
#include "migration/options.h"
#include "qapi/error.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/migration.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/machine.h"
#include "system/kvm.h"
#include "system/reset.h"
#include "system/runstate.h"

static bool load_has_failed;

bool sbqemu_capture_check(sbckpt_store *store, Error **errp)
{
    if (kvm_hwpoisoned_mem()) {
        error_setg(errp, "some of the guest's memory has failed in hardware");
        return false;
    }
    return sbqemu_machine_accept(errp) && sbqemu_drives_check(store, errp) &&
           sbqemu_externals_check(errp) && !migration_is_blocked(errp);
}

static void machine_reset(void *opaque)
{
    load_has_failed = false;
}

void sbqemu_note_load(bool succeeded)
{
    static bool is_registered;

    if (!is_registered) {
        qemu_register_reset_nosnapshotload(machine_reset, NULL);
        is_registered = true;
    }
    load_has_failed = !succeeded;
}

/* The target of a postcopy migration runs before its RAM has arrived. */
static int incoming_check(sbckpt_error *error)
{
    MigrationIncomingState *incoming = migration_incoming_get_current();
    MigrationStatus status = qatomic_read(&incoming->state);

    /* A restore has no stream, and lets the guest run once it is all loaded. */
    if (status == MIGRATION_STATUS_ACTIVE && !incoming->from_src_file &&
        runstate_is_running()) {
        return 0;
    }
    switch (status) {
    case MIGRATION_STATUS_NONE:
    case MIGRATION_STATUS_COMPLETED:
        return 0;
    case MIGRATION_STATUS_ACTIVE:
    case MIGRATION_STATUS_POSTCOPY_ACTIVE:
    case MIGRATION_STATUS_POSTCOPY_RECOVER:
        return sbqemu_error_setf(error, -EAGAIN, "a migration is still "
                                 "bringing the guest's RAM");
    default:
        return sbqemu_error_setf(error, -ENOEXEC, "not all of the guest has "
                                 "arrived, and its migration is in state '%s'",
                                 MigrationStatus_str(status));
    }
}

static int run_state_check(sbckpt_error *error)
{
    switch (runstate_get()) {
    case RUN_STATE_RUNNING:
    case RUN_STATE_PAUSED:
    case RUN_STATE_PRELAUNCH:
    case RUN_STATE_SUSPENDED:
    case RUN_STATE_DEBUG:
    case RUN_STATE_IO_ERROR:
    case RUN_STATE_WATCHDOG:
    case RUN_STATE_GUEST_PANICKED:
    /* It has not left, so it has migrated only to the store. */
    case RUN_STATE_POSTMIGRATE:
        return 0;
    default:
        return sbqemu_error_setf(error, -ENOEXEC, "the guest is not whole in "
                                 "state '%s'", RunState_str(runstate_get()));
    }
}

int sbqemu_outgoing_check(sbckpt_error *error)
{
    if (sbqemu_guest_has_left()) {
        return sbqemu_error_setf(error, -ECANCELED,
                                 "the guest has migrated away");
    }
    if (sbqemu_log_is_lent()) {
        return sbqemu_error_setf(error, -EAGAIN, "a migration is in progress");
    }
    return 0;
}

int sbqemu_whole_check(sbckpt_error *error)
{
    if (incoming_check(error) < 0 || run_state_check(error) < 0) {
        return error->code;
    }
    if (load_has_failed) {
        return sbqemu_error_setf(error, -ENOEXEC, "the guest is not whole, as "
                                 "loading its state failed; reset it first");
    }
    /* Other modes admit devices that leave their state in this host. */
    if (migrate_mode() != MIG_MODE_NORMAL) {
        return sbqemu_error_setf(error, -ENOEXEC, "the migration parameter "
                                 "'mode' is '%s'; set it to 'normal'",
                                 MigMode_str(migrate_mode()));
    }
    return 0;
}

/*
 * A migration has the dirty log to itself.  When it is over, the RAM here may
 * have been released, or may be shared with the guest that runs on elsewhere.
 */
bool sbqemu_whole_admits_producer(Error **errp)
{
    if (migration_is_running()) {
        error_setg(errp, "a migration is in progress");
        return false;
    }
    if (runstate_check(RUN_STATE_POSTMIGRATE)) {
        error_setg(errp, "the guest has migrated away");
        return false;
    }
    return true;
}
