/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * -icount rr=replay,rrfile=sbckpt:ID replays the restored guest as far as ID,
 * compares it with each snapshot on the way, and exits.  The vCPU cannot pass a
 * mark in the log, so a timer in the main loop compares it there and lets it
 * on.  The replay mutex guards the state below.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-events-sbckpt.h"
#include "qapi/qapi-visit-sbckpt.h"
#include "qapi/qobject-input-visitor.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "qobject/qdict.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/internal.h"
#include "system/cpus.h"
#include "system/runstate.h"

#define TICK_NS (1 * SCALE_MS)
#define FOUND 1
#define POLL_US 20

/*
 * Nothing in a replay waits for time to pass.  If the main loop and the vCPU
 * have each had so many turns to no effect, and no disk is busy, none will.
 */
#define IDLE_ITERATIONS_MAX 1000

struct SbckptReplayPlace {
    sbckpt_snapshot *from, *to;
    uint64_t offset, end_offset;    /* in the log, just past their marks */
    GBytes *state;
};

static struct {
    SbckptReplayOptions *options;
    sbckpt_snapshot *last;
    const sbckpt_volume *log;   /* the last's, which begins with all others */

    SbckptReplayPlace *first;   /* until the devices are loaded */
    sbckpt_snapshot *from;
    sbckpt_snapshot *to;        /* NULL once the replay is over, or is left */
    uint64_t end_offset;        /* in the log, just past the mark of @to */
    bool is_left;
    bool is_seeking;
    bool is_at_end;             /* and stays there, to be taken back */
    const char *stop_reason;

    QEMUTimer tick;
    uint64_t progress;
    unsigned idle_iterations;
    bool vcpu_has_run;
} play;

bool sbqemu_replay_is_on(void)
{
    return play.options;
}

void sbqemu_replay_configure(const char *address)
{
    g_autoptr(QDict) given = qdict_new();
    Visitor *v;

    sbqemu_name_parse(address, "until", given, &error_fatal);
    v = qobject_input_visitor_new_keyval(QOBJECT(given));
    visit_type_SbckptReplayOptions(v, NULL, &play.options, &error_fatal);
    visit_free(v);
}

static const sbckpt_info *info_of(sbckpt_snapshot *snapshot)
{
    return sbckpt_snapshot_get_info(snapshot);
}

void sbqemu_replay_lost(const char *cause)
{
    if (play.to) {
        sbqemu_report_exit(SBCKPT_REPLAY_FAILURE_DIVERGED,
                           "the replay from %s to %s has diverged after "
                           "%" PRIu64 " instructions: %s",
                           info_of(play.from)->id, info_of(play.to)->id,
                           replay_state.current_icount -
                           info_of(play.from)->instructions, cause);
    }
}

/* The guest went on until its final image was taken, and so must the replay. */
bool sbqemu_replay_ignores_shutdown(ShutdownCause cause)
{
    return play.to && cause == SHUTDOWN_CAUSE_GUEST_SHUTDOWN;
}

static int boundary_note(void *id, const sbckpt_info *info)
{
    if (info->number >= info_of(play.last)->number) {
        return FOUND;
    }
    if (info->kind != SBCKPT_CHECKPOINT) {
        return 0;
    }
    g_strlcpy(id, info->id, SBCKPT_ID_BYTES);
    return FOUND;
}

/* Opens the snapshot at which the interval from @from ends. */
static int interval_open(sbckpt_snapshot *from, sbckpt_snapshot **to,
                         uint64_t *end_offset, sbckpt_error *error)
{
    sbckpt_store *store = sbckpt_snapshot_get_store(play.last);
    const sbckpt_info *start = info_of(from);
    const sbckpt_volume *log;
    char id[SBCKPT_ID_BYTES] = "";

    if (start->number + 1 != info_of(play.last)->number &&
        sbckpt_series_list(store, start->series, start->number, boundary_note,
                           id, error) < 0) {
        return error->code;
    }
    if (!*id) {
        *to = sbckpt_snapshot_ref(play.last);
    } else if (sbckpt_snapshot_open(store, id, to, error) < 0) {
        return error->code;
    }
    if (sbqemu_replay_log_find(*to, start->recording, &log, error) < 0) {
        return error->code;
    }
    *end_offset = sbckpt_volume_size(log);
    return 0;
}

static void replay_end(int status)
{
    play.to = NULL;
    sbqemu_main_quit(SHUTDOWN_CAUSE_HOST_QMP_QUIT, status);
}

const char *sbqemu_replay_stop_reason(void)
{
    return play.stop_reason ?: "";
}

void sbqemu_replay_stop_for_debugger(const char *bound)
{
    g_autofree char *reason = g_strconcat("replaylog:", bound, ";", NULL);

    play.stop_reason = bound ? reason : NULL;
    vm_stop(RUN_STATE_DEBUG);
    play.stop_reason = NULL;
}

static void end_reached(void)
{
    if (play.is_seeking && replay_break_timer) {
        return;
    }
    if (gdb_awaits_stop()) {
        sbqemu_replay_stop_for_debugger("end");
    } else {
        play.is_at_end = false;
        replay_end(EXIT_SUCCESS);
    }
}

static void mismatch_report(SbckptReplayed *interval)
{
    g_autoptr(GString) text = g_string_new("");

    g_string_printf(text, "the replay from %s does not match %s:", interval->id,
                    interval->next);
    for (SbckptDifferenceList *d = interval->differences; d; d = d->next) {
        g_string_append_printf(text, " %s differs in %" PRIu64 " page%s, first "
                               "at 0x%" PRIx64 "%s", d->value->volume,
                               d->value->pages, d->value->pages == 1 ? "" : "s",
                               d->value->first_offset, d->next ? ";" : "");
    }
    sbqemu_report_failure(SBCKPT_REPLAY_FAILURE_MISMATCH, text->str);
}

static void interval_finish(void)
{
    g_autoptr(SbckptReplayed) interval = g_new0(SbckptReplayed, 1);
    bool is_last = info_of(play.to)->number == info_of(play.last)->number;
    bool is_passed;
    sbckpt_error error;

    if (replay_get_current_icount() != info_of(play.to)->instructions) {
        sbqemu_replay_lost("the snapshot was taken at another instruction");
    }
    sbqemu_watchdog_kick(false);
    if (sbqemu_compare(play.from, play.to, &interval->differences, &error)) {
        sbqemu_report_error_exit(&error);
    }
    interval->id = g_strdup(info_of(play.from)->id);
    interval->next = g_strdup(info_of(play.to)->id);
    interval->instructions = replay_get_current_icount() -
                             info_of(play.from)->instructions;
    interval->matches_next = !interval->differences;
    is_passed = play.is_seeking && interval->matches_next && !is_last;
    if (play.options->hold && interval->matches_next && !is_last &&
        !is_passed) {
        vm_stop(RUN_STATE_PAUSED);
    }
    if (!is_passed) {
        qapi_event_send_sbckpt_replayed(interval);
    }

    sbckpt_snapshot_close(play.from);
    play.from = play.to;
    if (!interval->matches_next) {
        mismatch_report(interval);
        replay_end(EXIT_FAILURE);
    } else if (is_last) {
        play.to = NULL;
        play.is_at_end = true;
        end_reached();
    } else if (interval_open(play.from, &play.to, &play.end_offset, &error)) {
        sbqemu_report_error_exit(&error);
    }
}

/* Other marks are of snapshots that failed, were removed or are behind us. */
static void mark_reached(void)
{
    uint64_t offset = ftell(replay_file);

    if (offset == play.end_offset) {
        interval_finish();
    } else if (offset > play.end_offset) {
        sbqemu_replay_lost("the log has no place for the snapshot");
    } else {
        sbqemu_replay_devices_forget();
        replay_finish_event();
        qemu_clock_notify(QEMU_CLOCK_VIRTUAL);
    }
}

static const char *awaited_event(void)
{
    switch (replay_state.data_kind) {
    case EVENT_INSTRUCTION:
        return "the guest sleeps, faults or has a timer due where the "
               "recorded one ran on";
    case EVENT_INTERRUPT:
    case EVENT_EXCEPTION:
        return "the guest does not take the recorded interrupt or exception";
    case EVENT_CHECKPOINT ... EVENT_CHECKPOINT_LAST:
        return "a recorded timer or reset does not come";
    default:
        return "the guest does not make the recorded request of a device";
    }
}

void sbqemu_replay_note_turn(void)
{
    play.vcpu_has_run = true;
}

static bool progress_check(void)
{
    uint64_t progress = replay_state.current_event +
                        replay_get_current_icount();
    bool has_moved = progress != play.progress;

    play.progress = progress;
    if (has_moved || sbqemu_replay_has_requests(false)) {
        play.idle_iterations = 0;
    } else if ((play.vcpu_has_run || all_cpu_threads_idle()) &&
               ++play.idle_iterations > IDLE_ITERATIONS_MAX) {
        sbqemu_replay_lost(awaited_event());
    }
    play.vcpu_has_run = false;
    return has_moved;
}

/* It also hurries the main loop through the time for which the guest slept. */
static void tick(void *opaque)
{
    bool is_due;

    if (play.is_at_end && runstate_is_running()) {
        end_reached();
    }
    if (!play.to || !runstate_is_running()) {
        return;
    }
    sbqemu_watchdog_kick(true);
    /* What the recording's pauses and monitors read, nothing here asks for. */
    while (replay_state.data_kind >= EVENT_CLOCK &&
           replay_state.data_kind <= EVENT_CLOCK_LAST) {
        replay_read_next_clock(replay_state.data_kind - EVENT_CLOCK);
    }
    if (replay_state.data_kind == SBCKPT_MARK_EVENT) {
        mark_reached();
    }
    is_due = progress_check() && replay_state.data_kind != EVENT_INSTRUCTION;
    timer_mod(&play.tick,
              qemu_clock_get_ns(QEMU_CLOCK_REALTIME) + (is_due ? 0 : TICK_NS));
}

static void run_state_changed(void *opaque, bool running, RunState state)
{
    sbqemu_watchdog_kick(running && !play.is_at_end);
    timer_mod(&play.tick, 0);
}

static int place_fill(SbckptReplayPlace *place, sbckpt_error *error)
{
    const sbckpt_info *start = info_of(place->from), *last = info_of(play.last);
    const sbckpt_volume *log;

    if (sbqemu_replay_log_find(place->from, last->recording, &log, error) < 0) {
        return error->code;
    }
    place->offset = sbckpt_volume_size(log);
    if (!g_str_equal(start->series, last->series) ||
        place->offset >= sbckpt_volume_size(play.log)) {
        return sbqemu_error_setf(error, -EINVAL, "%s does not come after %s",
                                 last->id, start->id);
    }
    place->state = sbqemu_replay_state_read(place->from, error);
    return place->state ?
           interval_open(place->from, &place->to, &place->end_offset, error) :
           error->code;
}

SbckptReplayPlace *sbqemu_replay_place_open(sbckpt_snapshot *checkpoint,
                                            sbckpt_error *error)
{
    SbckptReplayPlace *place = g_new0(SbckptReplayPlace, 1);

    place->from = sbckpt_snapshot_ref(checkpoint);
    if (place_fill(place, error) < 0) {
        g_clear_pointer(&place, sbqemu_replay_place_close);
    }
    return place;
}

void sbqemu_replay_place_close(SbckptReplayPlace *place)
{
    if (place) {
        sbckpt_snapshot_close(place->from);
        sbckpt_snapshot_close(place->to);
        g_bytes_unref(place->state);
        g_free(place);
    }
}

void sbqemu_replay_leave(void)
{
    sbqemu_watchdog_kick(false);
    if (!play.is_left) {
        play.is_left = true;
        play.is_at_end = false;
        sbckpt_snapshot_close(g_steal_pointer(&play.from));
        sbckpt_snapshot_close(g_steal_pointer(&play.to));
        sbqemu_replay_log_leave();
    }
    while (replay_has_events() || sbqemu_replay_has_requests(true)) {
        replay_flush_events();
        if (!aio_poll(qemu_get_aio_context(), false)) {
            g_usleep(POLL_US);
        }
    }
}

/* It begins on the checkpoint's own mark, where it rests until it is run. */
void sbqemu_replay_take_up(SbckptReplayPlace *place)
{
    sbckpt_error error;

    if (!sbqemu_replay_state_load(place->state)) {
        sbqemu_error_setf(&error, -EBADMSG, "%s: its replay-state volume is "
                          "malformed", info_of(place->from)->id);
        sbqemu_report_error_exit(&error);
    }
    if (play.is_left) {
        sbqemu_compare_stop();
        sbqemu_compare_start(&error_fatal);
    }
    play.is_left = false;
    play.from = sbckpt_snapshot_ref(place->from);
    play.to = sbckpt_snapshot_ref(place->to);
    play.end_offset = place->end_offset;
    play.idle_iterations = 0;
    if (replay_break_icount < replay_get_current_icount()) {
        replay_delete_break();
    }
    sbqemu_replay_log_read_from(play.log, place->offset - 1,
                                sbqemu_replay_lost);
    sbqemu_watchdog_kick(false);
}

void sbqemu_replay_check_taken_up(const sbckpt_error *cause)
{
    if (play.is_left) {
        sbqemu_report_error_exit(cause);
    }
}

void sbqemu_replay_prepare(sbckpt_snapshot *checkpoint)
{
    sbckpt_store *store = sbckpt_snapshot_get_store(checkpoint);
    uint64_t recording = info_of(checkpoint)->recording;
    const sbckpt_volume *log;
    sbckpt_error error;

    if (sbqemu_replay_log_find(checkpoint, recording, &log, &error) ||
        sbckpt_snapshot_open(store, play.options->until, &play.last, &error) ||
        sbqemu_replay_log_find(play.last, recording, &play.log, &error) ||
        sbqemu_replay_log_check(play.log, &error)) {
        sbqemu_report_error_exit(&error);
    }
    play.first = sbqemu_replay_place_open(checkpoint, &error);
    if (!play.first) {
        sbqemu_report_error_exit(&error);
    }
    play.from = play.first->from;
    play.to = play.first->to;
    sbqemu_compare_start(&error_fatal);
}

void sbqemu_replay_begin(void)
{
    sbqemu_replay_take_up(play.first);
    g_clear_pointer(&play.first, sbqemu_replay_place_close);
    timer_init_ns(&play.tick, QEMU_CLOCK_REALTIME, tick, NULL);
    qemu_add_vm_change_state_handler(run_state_changed, NULL);
    sbqemu_watchdog_start(info_of(play.from)->id);
}

void sbqemu_replay_finish(void)
{
    play.to = NULL;
    play.is_at_end = false;
    sbqemu_watchdog_kick(false);
    sbqemu_compare_stop();
}

sbckpt_snapshot *sbqemu_replay_last(void)
{
    return sbqemu_replay_from() ? play.last : NULL;
}

sbckpt_snapshot *sbqemu_replay_from(void)
{
    return !play.first && (play.to || play.is_at_end) ? play.from : NULL;
}

void sbqemu_replay_set_seeking(bool is_seeking)
{
    play.is_seeking = is_seeking;
}

bool sbqemu_replay_is_at_end(void)
{
    return play.is_at_end;
}
