/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * These are the callbacks by which libsbckpt's producer drives QEMU, in the
 * order that it calls them.
 *
 * The producer's threads call them without the BQL, and they hand the main
 * thread whatever needs it.  Those from host_pause() to host_resume() are the
 * exception.  They run together in the main thread, with the BQL held, and
 * nothing in them may wait for the store.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-events-sbckpt.h"
#include "qemu/error-report.h"
#include "qemu/timer.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/exit.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/capture/state.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/media.h"
#include "sbckpt/machine/net-hold.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/machine/tables.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/replay.h"
#include "system/cpu-timers.h"
#include "system/runstate.h"

/* How a checkpoint that was asked for waits for a migration or a digest. */
#define READY_TIMEOUT_NS (120 * NANOSECONDS_PER_SECOND)
#define READY_POLL_US 20000

static bool is_image(sbckpt_save_kind kind)
{
    return kind == SBCKPT_SAVE_FINAL || kind == SBCKPT_SAVE_DISKS;
}

/* A producer that is closing waits for nothing but its last checkpoint. */
static bool may_wait(SbckptProducer *producer, sbckpt_save_kind kind)
{
    return producer->handle ||
           (kind == SBCKPT_SAVE_LAST && sbqemu_exit_has_begun());
}

/* -EAGAIN while a digest is being computed. */
static int media_check(SbckptProducer *producer, sbckpt_save_kind kind,
                       sbckpt_error *error)
{
    Error *err = NULL;
    int ret = sbqemu_media_poll(&err);

    if (ret == -EAGAIN && !may_wait(producer, kind)) {
        ret = -ECANCELED;
    }
    return ret < 0 ? sbqemu_error_take(error, ret, err) : 0;
}

static int capture_check(SbckptProducer *producer, sbckpt_save_kind kind,
                         sbckpt_error *error)
{
    Error *err = NULL;

    if (sbqemu_exit_check(kind, error) < 0) {
        return error->code;
    }
    if (kind == SBCKPT_SAVE_FINAL && producer->final_is_void &&
        !sbqemu_exit_has_begun()) {
        return sbqemu_error_setf(error, -ECANCELED, "the guest was rewound");
    }
    /* A job's results are kept even if its last moments could not be. */
    if (kind == SBCKPT_SAVE_FINAL ||
        (kind == SBCKPT_SAVE_DISKS && sbqemu_exit_has_begun())) {
        return 0;
    }
    if (kind == SBCKPT_SAVE_TIMED &&
        (!runstate_is_running() || producer->is_powered_off)) {
        return sbqemu_error_setf(error, -ECANCELED, "the guest is not running");
    }
    if (producer->is_powered_off || runstate_needs_reset()) {
        return sbqemu_error_setf(error, -ENOEXEC, "the guest has stopped for "
                                 "good, so there is nothing to resume from");
    }
    if (sbqemu_pause_is_held()) {
        return sbqemu_error_setf(error, -EALREADY,
                                 "the guest's last checkpoint is being saved");
    }
    if (sbqemu_outgoing_check(error) < 0 ||
        (!is_image(kind) && sbqemu_whole_check(error) < 0)) {
        if (error->code == -EAGAIN &&
            (kind == SBCKPT_SAVE_TIMED || !may_wait(producer, kind))) {
            error->code = -ECANCELED;
        }
        return error->code;
    }
    if (!sbqemu_capture_check(producer->store, &err)) {
        return sbqemu_error_take(error, -ENOEXEC, err);
    }
    return is_image(kind) ? 0 : media_check(producer, kind, error);
}

static void add_ram(sbckpt_parts *parts, GPtrArray *blocks)
{
    for (unsigned i = 0; i < blocks->len; i++) {
        sbckpt_ram_block block = sbqemu_ram_describe(blocks->pdata[i]);

        sbckpt_parts_add_ram(parts, &block);
    }
}

/* Describing the machine now leaves nothing of that work to the pause. */
static bool checkpoint_prepare(sbckpt_parts *parts, Error **errp)
{
    g_bytes_unref(sbqemu_machine_describe());
    sbqemu_uses_prepare();
    sbqemu_generation_save(parts);
    sbqemu_tables_add(parts);
    return sbqemu_machine_save_files(parts, errp) && sbqemu_log_start(errp);
}

typedef struct BeginArgs {
    SbckptProducer *producer;
    sbckpt_save_kind kind;
    sbckpt_parts *parts;
    sbckpt_error *error;
    int result;
} BeginArgs;

static void begin_in_main(void *opaque)
{
    BeginArgs *args = opaque;
    Error *err = NULL;

    args->result = capture_check(args->producer, args->kind, args->error) ?:
                   sbqemu_externals_watch(args->error);
    if (args->result < 0) {
        return;
    }
    if (!is_image(args->kind) && !checkpoint_prepare(args->parts, &err)) {
        args->result = sbqemu_error_take(args->error, -ENOEXEC, err);
        return;
    }
    args->producer->blocks = sbqemu_ram_blocks_hold();
    add_ram(args->parts, args->producer->blocks);
    sbqemu_drives_add(args->parts);
    sbqemu_externals_add(args->parts, !is_image(args->kind));
}

static int host_begin(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts,
                      sbckpt_error *error)
{
    BeginArgs args = { opaque, kind, parts, error };
    int64_t deadline_ns = get_clock() + READY_TIMEOUT_NS;

    for (;;) {
        sbqemu_main_call(begin_in_main, &args);
        if (args.result != -EAGAIN || get_clock() > deadline_ns) {
            return args.result;
        }
        g_usleep(READY_POLL_US);
    }
}

static void host_log_sync(void *opaque, bool paused)
{
    sbqemu_log_sync(paused);
}

static void host_log_read(void *opaque, size_t block, uint64_t first_page,
                          uint64_t count, uint64_t *bits, bool paused)
{
    SbckptProducer *producer = opaque;

    sbqemu_log_read(producer->blocks->pdata[block], first_page, count, bits,
                    paused);
}

static void host_log_done(void *opaque, bool paused)
{
    sbqemu_log_done(paused);
}

/* There, no "stop", "cont" or reset can come between halt and release. */
static void host_run_pause(void *opaque, void (*run)(void *), void *context)
{
    sbqemu_main_call(run, context);
}

static int host_pause(void *opaque, sbckpt_save_kind kind, sbckpt_error *error)
{
    SbckptProducer *producer = opaque;
    Error *err = NULL;
    int ret;

    if (capture_check(producer, kind, error) < 0) {
        return error->code;
    }
    /* A migration may have come and gone since the checkpoint began. */
    if (!is_image(kind) && !sbqemu_log_start(&err)) {
        return sbqemu_error_take(error, -ENOEXEC, err);
    }
    if (!sbqemu_pause_begin(kind == SBCKPT_SAVE_LAST,
                            !producer->options->events)) {
        return sbqemu_error_setf(error, -EAGAIN, "the guest cannot pause now");
    }
    ret = is_image(kind) ? 0 : sbqemu_machine_settle(&err);
    if (ret == 0) {
        return 0;
    }
    sbqemu_pause_end(false);
    if (ret == -EBUSY) {
        ret = runstate_is_running() ? -EAGAIN : -ENOEXEC;
    }
    return sbqemu_error_take(error, ret, err);
}

static int host_save(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts,
                     sbckpt_error *error)
{
    SbckptProducer *producer = opaque;
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    GBytes *machine;

    g_clear_pointer(&producer->description, g_bytes_unref);
    /* The guest may have ended as it was being halted. */
    if (sbqemu_exit_check(kind, error) < 0 ||
        sbqemu_externals_watch(error) < 0) {
        return error->code;
    }
    add_ram(parts, blocks);
    sbqemu_drives_add(parts);
    sbqemu_externals_add(parts, !is_image(kind));
    sbckpt_parts_set_guest_time(parts, qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL));
    if (icount_enabled()) {
        sbckpt_parts_set_instructions(parts, icount_get_raw());
    }
    if (sbqemu_record_mark(parts, error) < 0) {
        return error->code;
    }
    if (is_image(kind)) {
        return 0;
    }

    machine = producer->description = sbqemu_machine_describe();
    sbckpt_parts_add_bytes(parts, SBCKPT_MACHINE_VOLUME,
                           g_bytes_get_data(machine, NULL),
                           g_bytes_get_size(machine));
    sbqemu_uses_save(parts);
    sbqemu_net_save(parts);
    return sbqemu_state_save(parts, error);
}

static void reference_make(const SbckptProperties *options, const char *id)
{
    g_auto(GStrv) numbers = NULL;
    g_autofree char *dir = NULL;
    Error *err = NULL;

    if (!options->x_reference || !options->x_reference_dir) {
        return;
    }
    numbers = g_strsplit(options->x_reference, ":", -1);
    dir = g_build_filename(options->x_reference_dir, id, NULL);
    if (g_strv_contains((const char **)numbers, strchr(id, '@') + 1) &&
        !sbqemu_dump(dir, &err)) {
        error_report_err(err);
    }
}

static void host_inspect(void *opaque, const char *id)
{
    SbckptProducer *producer = opaque;

    sbqemu_unsaved_note_capture(g_steal_pointer(&producer->description));
    reference_make(producer->options, id);
}

static uint64_t host_resume(void *opaque, bool stay_stopped)
{
    return sbqemu_pause_end(stay_stopped);
}

static void end_in_main(void *blocks)
{
    g_ptr_array_unref(blocks);
    sbqemu_disks_release();
}

/* Not awaited, as closing a disk may in turn wait for the producer. */
static void host_end(void *opaque)
{
    SbckptProducer *producer = opaque;

    sbqemu_main_post(end_in_main, g_steal_pointer(&producer->blocks));
}

typedef struct Outcome {
    char *id;
    char *failure;
} Outcome;

static char last_stable_id[SBCKPT_ID_BYTES];

/* A cause that fails one checkpoint after another is printed once. */
static void settled_in_main(void *opaque)
{
    static char *last_failure;
    g_autofree Outcome *outcome = opaque;

    if (!outcome->failure) {
        g_strlcpy(last_stable_id, outcome->id, sizeof(last_stable_id));
        qapi_event_send_sbckpt_stable(outcome->id);
    } else {
        qapi_event_send_sbckpt_failed(outcome->id, outcome->failure);
        if (g_strcmp0(outcome->failure, last_failure)) {
            error_report("sbckpt: %s failed: %s",
                         *outcome->id ? outcome->id : "a checkpoint",
                         outcome->failure);
        }
    }
    g_free(last_failure);
    last_failure = outcome->failure;
    g_free(outcome->id);
}

static void host_settled(void *opaque, const char *id,
                         const sbckpt_error *failure)
{
    Outcome *outcome = g_new(Outcome, 1);

    if (failure) {
        sbqemu_unsaved_note_failure();
    }
    outcome->id = g_strdup(id);
    outcome->failure = failure ? g_strdup(failure->message) : NULL;
    sbqemu_main_post(settled_in_main, outcome);
}

/* No snapshot can follow that of a guest that stays stopped. */
static void swapped_out_in_main(void *succeeded)
{
    sbqemu_pause_release(succeeded);
    if (succeeded) {
        qapi_event_send_sbckpt_swapped_out(last_stable_id);
        sbqemu_main_quit(SHUTDOWN_CAUSE_HOST_QMP_QUIT, EXIT_SUCCESS);
    }
}

static void host_swapped_out(void *opaque, const sbckpt_error *failure)
{
    sbqemu_main_post(swapped_out_in_main, GINT_TO_POINTER(!failure));
}

static void hold_in_main(void *error)
{
    ((sbckpt_error *)error)->code = sbqemu_net_hold(error);
}

static int host_hold_frames(void *opaque, sbckpt_error *error)
{
    sbqemu_main_call(hold_in_main, error);
    return error->code;
}

static void release_in_main(void *opaque)
{
    sbqemu_net_release();
}

static void host_release_frames(void *opaque)
{
    sbqemu_main_post(release_in_main, NULL);
}

typedef struct RewindArgs {
    SbckptProducer *producer;
    SbckptRewind rewind;
} RewindArgs;

static void rewind_in_main(void *opaque)
{
    g_autofree RewindArgs *args = opaque;

    sbqemu_rewind_start(&args->rewind, args->producer);
}

static void host_rewind(void *opaque, const char *id, sbckpt_saved_fn *done,
                        void *context)
{
    RewindArgs args = {
        opaque, { id, .done = done, .opaque = context, .saves_first = true }
    };

    sbqemu_main_post(rewind_in_main, g_memdup2(&args, sizeof(args)));
}

const sbckpt_host sbqemu_capture_host = {
    .size = sizeof(sbckpt_host),
    .begin = host_begin,
    .end = host_end,
    .log_sync = host_log_sync,
    .log_read = host_log_read,
    .log_done = host_log_done,
    .run_pause = host_run_pause,
    .pause = host_pause,
    .save = host_save,
    .inspect = host_inspect,
    .resume = host_resume,
    .settled = host_settled,
    .swapped_out = host_swapped_out,
    .hold_frames = host_hold_frames,
    .release_frames = host_release_frames,
    .rewind = host_rewind,
};
