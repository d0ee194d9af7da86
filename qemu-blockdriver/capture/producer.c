/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Creates, starts and closes the process's producer, and has it follow the
 * machine through boot, migration, power-off and exit.  This runs in the main
 * thread with the BQL held.  Opening and closing may wait for the store, and go
 * to another thread if a guest could be held up.
 */
#include "qemu/osdep.h"
#include "exec/memory.h"
#include "hw/qdev-core.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/timer.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/block/watched.h"
#include "sbckpt/capture/exit.h"
#include "sbckpt/capture/first-checkpoint.h"
#include "sbckpt/capture/group-start.h"
#include "sbckpt/capture/handover.h"
#include "sbckpt/capture/migration.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/media.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/replay.h"
#include "system/reset.h"
#include "system/runstate.h"
#include "system/system.h"

/* For what is left to do at exit, which is to give up leases. */
#define EXIT_TIMEOUT_NS (2 * NANOSECONDS_PER_SECOND)

/* While a producer cannot start, as the guest is migrating once more. */
#define RETRY_MS 250

static SbckptProducer *current;

SbckptProducer *sbqemu_producer_current(void)
{
    return current;
}

static void guest_left(void *unused);

/* The main thread must not see the handle until it is at work. */
typedef struct OpenArgs {
    SbckptProducer *producer;
    sbckpt_producer *handle;
} OpenArgs;

static int handle_open(void *opaque, sbckpt_error *error)
{
    OpenArgs *args = opaque;
    SbckptProducer *producer = args->producer;
    SbckptProperties *given = producer->options;
    sbckpt_producer_options options =
        SBCKPT_INIT(sbckpt_producer_options,
                    .host = &sbqemu_capture_host,
                    .opaque = producer,
                    .pager = sbqemu_ram_pager_peek(),
                    .interval_ns = sbqemu_duration_ns(given->interval),
                    .memory_bytes = given->memory,
                    .codec = given->codec == SBCKPT_CODEC_NAME_ZSTD ?
                             SBCKPT_CODEC_ZSTD : SBCKPT_CODEC_LZ4,
                    .append = given->append || producer->has_handed_over ||
                              sbqemu_member_is(given->series),
                    .keep_last = given->keep_last,
                    .keep_within_ns = sbqemu_duration_ns(given->keep_within));
    Error *err = NULL;

    /* Boot files are read now, before they change or -daemonize moves away. */
    if (!sbqemu_machine_read_files(&err)) {
        return sbqemu_error_take(error, -ENOEXEC, err);
    }
    if (sbckpt_producer_open(producer->store, given->series, &options,
                             &args->handle, error) < 0) {
        return error->code;
    }
    if (sbckpt_producer_start(args->handle, error) < 0) {
        sbckpt_producer_close(args->handle, NULL);
        return error->code;
    }
    return 0;
}

static int producer_open(SbckptProducer *producer, sbckpt_error *error)
{
    OpenArgs args = { producer };
    Error *err = NULL;
    int ret;

    if (!sbqemu_ram_pager(error)) {
        return error->code;
    }
    if (sbqemu_replay_is_on()) {
        return sbqemu_error_setf(error, -ENOEXEC,
                                 "a replay cannot take checkpoints");
    }
    if (!sbqemu_capture_check(producer->store, &err)) {
        return sbqemu_error_take(error, -ENOEXEC, err);
    }
    if (sbqemu_series_check_disks(producer->store, producer->options->series,
                                  error) < 0) {
        return error->code;
    }
    sbqemu_migrations_follow(guest_left);
    sbqemu_externals_set_media_max(producer->options->media_max);
    sbqemu_media_read_ahead();

    /* Neither files nor a dead writer's lease may hold up a running guest. */
    ret = runstate_is_running() ? sbqemu_main_offload(handle_open, &args, error)
                                : handle_open(&args, error);
    producer->handle = ret == 0 ? args.handle : NULL;
    return ret;
}

int sbqemu_producer_start(SbckptProducer *producer, sbckpt_error *error)
{
    if (producer->store) {
        return 0;
    }
    producer->store =
        sbqemu_drives_get_store(qapi_SbckptProperties_base(producer->options),
                                error);
    if (!producer->store || producer_open(producer, error) < 0) {
        sbqemu_store_put(g_steal_pointer(&producer->store));
        return error->code;
    }
    return 0;
}

bool sbqemu_producer_save(const sbckpt_save_options *options, Error **errp)
{
    sbckpt_error error;

    if (!current) {
        error_setg(errp, "there is no producer; add one with -object or "
                   "object-add: sbckpt,id=ID,series=NAME");
    } else if (!current->handle) {
        error_setg(errp, sbqemu_guest_has_left() ?
                   "the guest has migrated away" :
                   "the producer is still waiting for the guest");
    } else if (sbckpt_producer_save(current->handle, options, &error) < 0) {
        sbqemu_error_give(&error, errp);
    } else {
        return true;
    }
    return false;
}

static void machine_done(Notifier *notifier, void *data)
{
    SbckptProducer *producer =
        container_of(notifier, SbckptProducer, on_machine_done);
    sbckpt_error error;

    if (!runstate_check(RUN_STATE_INMIGRATE) &&
        sbqemu_producer_start(producer, &error) < 0) {
        sbqemu_error_exit(&error);
    }
}

static void start_after_migration(void *opaque)
{
    sbckpt_error error;

    if (!current || sbqemu_exit_has_begun() || sbqemu_guest_has_left()) {
        return;
    }
    if (sbqemu_log_is_lent()) {
        timer_mod(current->start_timer,
                  qemu_clock_get_ms(QEMU_CLOCK_REALTIME) + RETRY_MS);
    } else if (sbqemu_producer_start(current, &error) < 0) {
        error_report("sbckpt: no checkpoints will be taken: %s", error.message);
    }
}

static void start_again(void *opaque)
{
    sbqemu_main_post(start_after_migration, NULL);
}

/* A guest that came by an ordinary migration is worth more than its series. */
static void run_state_changed(void *opaque, bool running, RunState state)
{
    SbckptProducer *producer = opaque;
    bool is_first = running && !producer->guest_has_run;

    producer->guest_has_run |= running;
    if (running && !producer->store) {
        sbqemu_handover_await(producer->options, start_after_migration);
    } else if (is_first && producer->handle) {
        sbqemu_first_checkpoint_take(producer->handle);
    }
}

static void machine_shuts_down(Notifier *notifier, void *data)
{
    SbckptProducer *producer =
        container_of(notifier, SbckptProducer, on_shutdown);
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options, .kind = SBCKPT_SAVE_FINAL);
    sbckpt_error error;

    sbqemu_exit_note_cause(*(ShutdownCause *)data);
    if (*(ShutdownCause *)data != SHUTDOWN_CAUSE_GUEST_SHUTDOWN ||
        !producer->handle || producer->is_powered_off) {
        return;
    }
    producer->is_powered_off = true;
    producer->final_is_void = false;
    if (sbckpt_producer_save(producer->handle, &options, &error) < 0) {
        error_report("sbckpt: %s", error.message);
    }
}

static void machine_reset(void *opaque)
{
    SbckptProducer *producer = opaque;

    producer->final_is_void |= producer->is_powered_off &&
                               sbqemu_is_rewinding();
    producer->is_powered_off = false;
}

SbckptProducer *sbqemu_producer_new(SbckptProperties *options, Error **errp)
{
    SbckptProducer *producer;
    uint64_t ns;
    sbckpt_error error;

    if (options->keep_within &&
        sbckpt_duration_parse(options->keep_within, &ns, &error) < 0) {
        error_setg(errp, "keep-within: %s", error.message);
        return NULL;
    }
    sbqemu_rewind_await();
    if (current) {
        error_setg(errp, "there is a producer already, on series '%s'",
                   current->options->series);
        return NULL;
    }
    if (global_dirty_tracking & GLOBAL_DIRTY_DIRTY_RATE) {
        error_setg(errp, "the dirty rate is being measured; try again later");
        return NULL;
    }

    current = producer = g_new0(SbckptProducer, 1);
    producer->options = options;
    producer->start_timer = timer_new_ms(QEMU_CLOCK_REALTIME, start_again,
                                         NULL);
    producer->on_shutdown.notify = machine_shuts_down;
    qemu_register_shutdown_notifier(&producer->on_shutdown);
    qemu_register_reset(machine_reset, producer);
    producer->guest_has_run = !runstate_check(RUN_STATE_PRELAUNCH) &&
                              !runstate_check(RUN_STATE_INMIGRATE);
    /* After the devices' own, as a first checkpoint is to find them running. */
    producer->on_run = qemu_add_vm_change_state_handler_prio(run_state_changed,
                                                             producer, INT_MAX);

    if (!phase_check(PHASE_MACHINE_READY)) {
        producer->on_machine_done.notify = machine_done;
        qemu_add_machine_init_done_notifier(&producer->on_machine_done);
    } else if (!runstate_check(RUN_STATE_INMIGRATE) &&
               sbqemu_producer_start(producer, &error) < 0) {
        sbqemu_error_give(&error, errp);
        sbqemu_producer_free(producer);
        return NULL;
    }
    return producer;
}

static void handle_stopped(void *flag)
{
    sbqemu_main_post(sbqemu_set_flag, flag);
}

/* It waits for the store, and with automatic retention frees space. */
static int handle_close(void *handle, sbckpt_error *error)
{
    return sbckpt_producer_close(handle, error);
}

/* The producer stays, stopped, for whoever owns it to free. */
static int producer_close(SbckptProducer *producer, bool saves)
{
    sbckpt_producer *handle = g_steal_pointer(&producer->handle);
    bool is_stopped = false;
    sbckpt_error error, close_error;
    int ret;

    if (!handle) {
        return 0;
    }
    sbqemu_rewind_await();
    ret = saves ? sbqemu_exit_save(handle, producer->is_powered_off, &error)
                : 0;
    sbckpt_producer_stop(handle, handle_stopped, &is_stopped);
    sbqemu_main_wait(&is_stopped);
    if (sbqemu_main_offload(handle_close, handle, &close_error) < 0) {
        error = close_error;
        ret = error.code;
    }
    if (ret < 0) {
        error_report("sbckpt: could not finish series '%s': %s",
                     producer->options->series, error.message);
    }
    sbqemu_record_end();
    sbqemu_log_stop();
    sbqemu_watches_end();
    sbqemu_uses_stop();
    return ret;
}

/* It starts again if the guest runs here after all. */
static void guest_left(void *unused)
{
    if (current && current->handle && sbqemu_guest_has_left()) {
        current->has_handed_over = true;
        producer_close(current, false);
        sbqemu_store_put(g_steal_pointer(&current->store));
    }
}

void sbqemu_producer_free(SbckptProducer *producer)
{
    if (!producer) {
        return;
    }
    producer_close(producer, false);
    if (producer->on_machine_done.notify) {
        qemu_remove_machine_init_done_notifier(&producer->on_machine_done);
    }
    notifier_remove(&producer->on_shutdown);
    qemu_unregister_reset(machine_reset, producer);
    qemu_del_vm_change_state_handler(producer->on_run);
    timer_free(producer->start_timer);
    sbqemu_store_put(producer->store);
    g_bytes_unref(producer->description);
    g_free(producer);
    current = NULL;
}

void sbqemu_generation_provide(void)
{
    if (current && current->options->vmgenid &&
        !runstate_check(RUN_STATE_INMIGRATE)) {
        sbqemu_generation_add();
    }
}

bool sbqemu_allows(const char *command, Error **errp)
{
    if (current) {
        error_setg(errp, "%s would spoil the checkpoints of series '%s'; "
                   "delete the sbckpt object first", command,
                   current->options->series);
        return false;
    }
    if (sbqemu_rewind_is_under_way()) {
        error_setg(errp, "%s has to wait until the rewind is done", command);
        return false;
    }
    /* An earlier rewind has left it running. */
    sbqemu_log_stop();
    return true;
}

static int producer_finish(SbckptProducer *producer)
{
    bool saves = producer->options->on_exit == SBCKPT_ON_EXIT_SAVE &&
                 !runstate_check(RUN_STATE_INMIGRATE) &&
                 !sbqemu_guest_has_left();
    sbckpt_error error;

    sbqemu_migration_give_up();
    /* A guest that came by an ordinary migration may have run without it. */
    if (saves && sbqemu_machine_is_unsaved() &&
        sbqemu_producer_start(producer, &error) < 0) {
        error_report("sbckpt: the guest is not saved: %s", error.message);
        return error.code;
    }
    return producer_close(producer, saves);
}

int sbqemu_finish(int status)
{
    int ret;

    sbqemu_rewind_finish();
    ret = current ? producer_finish(current) : sbqemu_exit_check_drives();
    status = status ?: sbckpt_exit_status(ret);
    sbqemu_replay_finish();
    if (!sbqemu_drives_are_durable()) {
        sbqemu_stores_set_timeout(EXIT_TIMEOUT_NS);
        sbqemu_ram_exit_if_stuck(EXIT_TIMEOUT_NS / 2, status);
    }
    sbckpt_pager_save_hints(sbqemu_ram_pager_peek());
    return status;
}
