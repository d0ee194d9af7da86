/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Takes the last snapshot, after the main loop has ended.  The main thread then
 * waits in sbqemu_main_wait(), so the guest may still run, and may end, until
 * the pause.  Whether it has is therefore asked again at each step.
 */
#include "qemu/osdep.h"
#include "block/export.h"
#include "qemu/error-report.h"
#include "qemu/job.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/capture/exit.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/hooks.h"
#include "sbckpt/main-thread.h"
#include "system/runstate.h"

static ShutdownCause last_cause;
static bool has_begun;

void sbqemu_exit_note_cause(ShutdownCause cause)
{
    last_cause = cause;
}

bool sbqemu_exit_has_begun(void)
{
    return has_begun;
}

/*
 * The main loop is over, so what the guest asks of it now is never done.  That
 * is remembered here, since another signal would overwrite it.
 */
static bool guest_has_ended(void)
{
    ShutdownCause pending = qemu_shutdown_requested_get();

    if (shutdown_caused_by_guest(pending)) {
        last_cause = pending;
    }
    return shutdown_caused_by_guest(last_cause) || runstate_needs_reset() ||
           runstate_check(RUN_STATE_GUEST_PANICKED) ||
           qemu_reset_requested_get() || qemu_suspend_requested_get();
}

int sbqemu_exit_check(sbckpt_save_kind kind, sbckpt_error *error)
{
    bool is_image = kind == SBCKPT_SAVE_DISKS;

    if (!has_begun || kind == SBCKPT_SAVE_FINAL) {
        return 0;
    }
    if (!is_image && guest_has_ended()) {
        return sbqemu_error_setf(error, -ECANCELED, "the guest has ended");
    }
    /* A guest that is held has had its last checkpoint. */
    if (sbqemu_pause_is_held() ||
        !(is_image ? sbqemu_disks_are_unsaved()
                   : sbqemu_machine_is_unsaved())) {
        return sbqemu_error_setf(error, -ECANCELED, "QEMU is exiting");
    }
    return 0;
}

typedef struct Capture {
    sbckpt_error *error;
    int result;
    bool is_done;
} Capture;

static void capture_done(void *opaque, const char *id,
                         const sbckpt_error *failure)
{
    Capture *capture = opaque;

    if (failure && failure->code != -ECANCELED) {
        *capture->error = *failure;
        capture->result = failure->code;
    }
    sbqemu_main_post(sbqemu_set_flag, &capture->is_done);
}

static int snapshot_take(sbckpt_producer *producer, sbckpt_save_kind kind,
                         sbckpt_error *error)
{
    Capture capture = { error };
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options, .kind = kind, .before_exit = true,
                    .on_captured = capture_done, .opaque = &capture);

    if (sbckpt_producer_save(producer, &options, error) < 0) {
        return error->code;
    }
    sbqemu_main_wait(&capture.is_done);
    return capture.result;
}

int sbqemu_exit_save(sbckpt_producer *producer, bool has_final,
                     sbckpt_error *error)
{
    bool is_final;
    int ret;

    has_begun = true;
    sbqemu_pause_forbid_resume();
    /* Their clients could otherwise write after the snapshot. */
    blk_exp_close_all();
    /* QEMU is about to, and one of them may be keeping a drive drained. */
    job_cancel_sync_all();
    ret = snapshot_take(producer, SBCKPT_SAVE_LAST, error);
    /* What kept a checkpoint waiting in vain would do the same to an image. */
    if (((ret == 0 || ret == -ETIMEDOUT) && !guest_has_ended()) ||
        (has_final && !sbqemu_disks_are_unsaved())) {
        return ret;
    }
    vm_stop(RUN_STATE_PAUSED);
    is_final = has_final || last_cause == SHUTDOWN_CAUSE_GUEST_SHUTDOWN;
    return snapshot_take(producer, is_final ? SBCKPT_SAVE_FINAL
                                            : SBCKPT_SAVE_DISKS, error) ?: ret;
}

int sbqemu_exit_check_drives(void)
{
    SBCKPT_FOR_EACH_NODE(bs) {
        BDRVSbckptState *s = sbqemu_node_state(bs);

        if (s && s->is_restored && sbqemu_node_names_series(s) &&
            qatomic_read(&bs->write_gen) && sbqemu_disks_are_unsaved()) {
            error_report("sbckpt: the writes to the drive with image=%s are "
                         "lost, since it was restored and no producer saved "
                         "them; give image=%s@latest if that is meant",
                         s->options->image, s->options->image);
            return -ENOEXEC;
        }
    }
    return 0;
}
