/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Restores a checkpoint for -incoming sbckpt:ID and migrate-incoming.  Drives
 * are moved first, then RAM and the devices are loaded.  Nothing in the machine
 * is loaded until it is known to match the checkpoint.  It all runs in the main
 * thread with the BQL held, and there is no stream.
 */
#include "qemu/osdep.h"
#include "migration/migration.h"
#include "migration/misc.h"
#include "monitor/monitor.h"
#include "net/announce.h"
#include "qapi/error.h"
#include "qapi/qapi-visit-sbckpt-options.h"
#include "qapi/qobject-input-visitor.h"
#include "qemu/error-report.h"
#include "qemu/timer.h"
#include "qemu/yank.h"
#include "qobject/qdict.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/group-start.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/capture/state.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/guest-clocks.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/net-hold.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/machine/user-files.h"
#include "sbckpt/replay/replay.h"
#include "sbckpt/restore/join.h"
#include "sbckpt/supervisor.h"
#include "system/block-backend.h"
#include "system/replay.h"
#include "system/runstate.h"
#include "system/system.h"

/* A running guest is better served by waiting than by an error. */
#define GUEST_TIMEOUT_NS (5 * 60 * NANOSECONDS_PER_SECOND)

/* The command line's, opened once so that @latest means one thing. */
static sbckpt_snapshot *early_checkpoint;

static bool is_restored;

bool sbqemu_guest_is_restored(void)
{
    return is_restored || sbqemu_is_rewinding();
}

bool sbqemu_parse_uri(const char *uri, SbckptMigrationArgs *args, Error **errp)
{
    g_autoptr(QDict) options = qdict_new();
    SbckptMigrationArgs *parsed;
    Visitor *v;

    if (!sbqemu_name_parse(uri, "name", options, errp)) {
        return false;
    }
    v = qobject_input_visitor_new_keyval(QOBJECT(options));
    visit_type_SbckptMigrationArgs(v, NULL, &parsed, errp);
    visit_free(v);
    if (!parsed) {
        return false;
    }
    *args = *parsed;
    g_free(parsed);
    return true;
}

static int kind_check(const sbckpt_info *info, sbckpt_error *error)
{
    if (info->kind == SBCKPT_CHECKPOINT) {
        return 0;
    }
    if (info->kind == SBCKPT_GROUP) {
        return sbqemu_error_setf(error, -EINVAL, "%s is a group; say which "
                                 "guest this is, with member=SERIES", info->id);
    }
    return sbqemu_error_setf(error, -ENOEXEC, "%s is %s, with no RAM or "
                             "devices to restore; boot it with -drive "
                             "driver=sbckpt,image=%s", info->id,
                             info->final ? "the final image of a guest that "
                             "powered off" : "an image", info->id);
}

/* It keeps a reference to the store, for the pager's sake. */
static sbckpt_snapshot *checkpoint_open(SbckptMigrationArgs *args,
                                        sbckpt_error *error)
{
    sbckpt_store *store =
        sbqemu_drives_get_store(qapi_SbckptMigrationArgs_base(args), error);
    sbckpt_snapshot *snapshot = NULL;

    if (store && !sbqemu_member_open(store, args, &snapshot, error) &&
        !kind_check(sbckpt_snapshot_get_info(snapshot), error)) {
        return snapshot;
    }
    sbckpt_snapshot_close(snapshot);
    sbqemu_store_put(store);
    return NULL;
}

static void guest_runs(void *opaque, bool running, RunState state)
{
    static bool has_run;

    if (running && !has_run && !getenv("SBCKPT_TIMEOUT")) {
        sbqemu_stores_set_timeout(GUEST_TIMEOUT_NS);
    }
    has_run |= running;
}

void sbqemu_drives_will_open(MigrationChannel *incoming)
{
    sbqemu_driver_environment.has_guest = true;
    sbqemu_driver_environment.is_starting = true;
    if (incoming &&
        incoming->addr->transport == MIGRATION_ADDRESS_TYPE_SBCKPT) {
        sbqemu_driver_environment.incoming = &incoming->addr->u.sbckpt;
    }
    qemu_add_vm_change_state_handler(guest_runs, NULL);
    sbqemu_generation_watch_options();
}

void sbqemu_drives_opened(void)
{
    SbckptMigrationArgs *args = sbqemu_driver_environment.incoming;
    sbckpt_error error;

    sbqemu_driver_environment = (SbckptDriverEnvironment) { .has_guest = true };
    if (args) {
        early_checkpoint = checkpoint_open(args, &error);
        if (!early_checkpoint ||
            sbqemu_drives_move_early(early_checkpoint, &error) < 0) {
            sbqemu_error_exit(&error);
        }
    }
    /* It fills the boot files while QEMU loads and connects to the store. */
    sbqemu_supervisor_await_start();
}

/* Changes nothing in the machine, so that another attempt may follow. */
static sbckpt_snapshot *restore_prepare(SbckptMigrationArgs *args,
                                        sbckpt_error *error)
{
    sbckpt_snapshot *checkpoint = g_steal_pointer(&early_checkpoint);
    sbckpt_store *store;
    Error *err = NULL;

    checkpoint = checkpoint ?: checkpoint_open(args, error);
    if (!checkpoint || sbqemu_machine_check(checkpoint, &err)) {
        return checkpoint;
    }
    sbqemu_error_take(error, -ENOEXEC, err);
    store = sbckpt_snapshot_get_store(checkpoint);
    sbckpt_snapshot_close(checkpoint);
    sbqemu_store_put(store);
    return NULL;
}

static void warn_of_private_series(void)
{
    g_autoptr(GArray) drives = sbqemu_drives_list();

    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        BDRVSbckptState *s = sbqemu_node_state(drive->bs);

        if (sbqemu_node_names_series(s) &&
            blk_supports_write_perm(drive->blk)) {
            warn_report("sbckpt: drive '%s' is now a private view of the "
                        "checkpoint's disk, not the disk of series '%s'; if "
                        "no producer saves its writes, QEMU will exit with 1",
                        drive->name, s->options->image);
        }
    }
}

static int devices_restore(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    g_autoptr(GBytes) state = sbqemu_state_read(checkpoint, error);
    const sbckpt_info *info = sbckpt_snapshot_get_info(checkpoint);

    if (!state) {
        return error->code;
    }
    if (sbqemu_replay_is_on()) {
        sbqemu_replay_prepare(checkpoint);
    }
    if (!sbqemu_state_load(state, info->guest_time_ns)) {
        return sbqemu_error_setf(error, -ENOEXEC, "%s: this machine's devices "
                                 "cannot load the saved state", info->id);
    }
    if (sbqemu_replay_is_on()) {
        sbqemu_replay_begin();
    }
    return 0;
}

static int ram_load(sbckpt_snapshot *checkpoint, SbckptMigrationArgs *args,
                    sbckpt_error *error)
{
    sbckpt_pager *pager = sbqemu_ram_pager(error);
    sbckpt_load load;

    if (!pager || sbckpt_load_parse(SbckptLoad_str(args->load), &load, error)) {
        return error->code;
    }
    if (args->rate && args->rate < SBCKPT_PAGE_BYTES) {
        return sbqemu_error_setf(error, -EINVAL, "rate=%" PRIu64 " is less than"
                                 " a page a second; give a unit, as in 100M",
                                 args->rate);
    }
    sbckpt_pager_set_rate(pager, args->rate);
    return sbqemu_ram_restore(checkpoint, load, error);
}

static void clocks_adjust(sbckpt_snapshot *checkpoint,
                          SbckptMigrationArgs *args)
{
    int64_t time_ns = sbckpt_snapshot_get_info(checkpoint)->time_ns;

    if (args->step_clock) {
        sbqemu_clocks_step(time_ns);
    } else if (args->member) {
        sbqemu_clocks_hide_gap(time_ns);
    }
}

/* RAM comes before the devices, which read and write it as they load. */
static int restore_load(sbckpt_snapshot *checkpoint, SbckptMigrationArgs *args,
                        sbckpt_error *error)
{
    SbckptProducer *producer = sbqemu_producer_current();
    bool keeps_generation = args->keep_vmgenid ||
                            replay_mode == REPLAY_MODE_PLAY;
    SbckptGeneration generation;
    sbckpt_frames *frames;
    Error *err = NULL;

    is_restored = true;
    if (sbqemu_externals_replace(checkpoint, error) ||
        sbqemu_drives_move(checkpoint, error) ||
        sbqemu_user_files_detach(error) ||
        ram_load(checkpoint, args, error) ||
        devices_restore(checkpoint, error) ||
        sbqemu_generation_choose(checkpoint, keeps_generation, &generation,
                                 error) ||
        sbqemu_net_read(checkpoint, &frames, error)) {
        /* What does not fit here is a machine that differs, not a misuse. */
        if (error->code == -EINVAL || error->code == -ENOENT) {
            error->code = -ENOEXEC;
        }
        return error->code;
    }
    sbqemu_net_load(frames);
    sbqemu_generation_load(&generation);
    clocks_adjust(checkpoint, args);
    bdrv_activate_all(&err);
    if (err) {
        return sbqemu_error_take(error, -EIO, err);
    }
    if (sbqemu_join_begin(checkpoint, error)) {
        return error->code;
    }
    sbqemu_unsaved_note_restore();
    if (producer) {
        return sbqemu_producer_start(producer, error);
    }
    warn_of_private_series();
    return 0;
}

static void restore_complete(MigrationIncomingState *mis, bool is_member)
{
    /* A guest works on the announcement, which its recording did not. */
    if (!sbqemu_replay_is_stored() && !sbqemu_join_is_on()) {
        qemu_announce_self(&mis->announce_timer, migrate_announce_params());
    }
    if (is_member) {
        runstate_set(RUN_STATE_PAUSED);
        sbqemu_member_start();
    } else if (autostart) {
        vm_start();
    } else {
        runstate_set(RUN_STATE_PAUSED);
    }
    migrate_set_state(&mis->state, MIGRATION_STATUS_ACTIVE,
                      MIGRATION_STATUS_COMPLETED);
    yank_unregister_instance(MIGRATION_YANK_INSTANCE);
}

void sbqemu_start_incoming(SbckptMigrationArgs *args, Error **errp)
{
    MigrationIncomingState *mis = migration_incoming_get_current();
    sbckpt_error error;
    sbckpt_snapshot *checkpoint = restore_prepare(args, &error);
    int ret;

    if (!checkpoint) {
        if (!monitor_cur()) {
            sbqemu_error_exit(&error);
        }
        migrate_set_state(&mis->state, MIGRATION_STATUS_SETUP,
                          MIGRATION_STATUS_NONE);
        sbqemu_error_give(&error, errp);
        return;
    }

    migrate_set_state(&mis->state, MIGRATION_STATUS_SETUP,
                      MIGRATION_STATUS_ACTIVE);
    ret = restore_load(checkpoint, args, &error);
    sbckpt_snapshot_close(checkpoint);
    if (ret == 0) {
        restore_complete(mis, args->member);
        return;
    }

    migrate_set_state(&mis->state, MIGRATION_STATUS_ACTIVE,
                      MIGRATION_STATUS_FAILED);
    if (mis->exit_on_error) {
        sbqemu_error_exit(&error);
    }
    sbqemu_error_give(&error, errp);
}
