/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * replay-seek, and gdb's reverse-stepi and reverse-continue.  To find the last
 * break before here, it *scans*: it replays the stretch since the nearest
 * start, and notes the breaks that the vCPU passes.  If there is none it scans
 * the stretch before.  The replay mutex guards the state below.
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "sbckpt/debug/seek.h"
#include "sbckpt/replay/internal.h"
#include "system/runstate.h"

typedef enum Hit {
    HIT_NONE,
    HIT_BREAKPOINT,
    HIT_WATCHPOINT,
} Hit;

static struct {
    bool is_for_gdb;
    bool is_scanning;
    uint64_t floor;             /* where it stops if there is no hit */
    const char *floor_bound;    /* "begin" if the recording does there */
    uint64_t start, end;        /* of the stretch */

    Hit hit;                    /* the latest */
    uint64_t hit_icount;        /* before the instruction that made it */
    CPUWatchpoint *watchpoint;
} reverse;

/* An instruction that faults is not counted; only its breakpoint finds it. */
bool sbqemu_reverse_passes_breaks(void)
{
    return reverse.is_for_gdb && sbqemu_seek_is_running() &&
           (reverse.is_scanning || reverse.hit != HIT_BREAKPOINT ||
            replay_state.current_icount < reverse.hit_icount);
}

static void hit_note(Hit hit, uint64_t icount, CPUWatchpoint *watchpoint)
{
    if (sbqemu_seek_is_running() && reverse.is_scanning &&
        icount >= reverse.floor && icount < reverse.end) {
        reverse.hit = hit;
        reverse.hit_icount = icount;
        reverse.watchpoint = watchpoint;
    }
}

void sbqemu_reverse_note_breakpoint(void)
{
    hit_note(HIT_BREAKPOINT, replay_get_current_icount(), NULL);
}

/* The instruction is under way, and has been counted. */
void sbqemu_reverse_note_watchpoint(CPUWatchpoint *watchpoint)
{
    hit_note(HIT_WATCHPOINT, replay_get_current_icount() - 1, watchpoint);
}

static void debugger_tell(void)
{
    first_cpu->watchpoint_hit = reverse.watchpoint;
    sbqemu_replay_stop_for_debugger(reverse.hit ? NULL : reverse.floor_bound);
    first_cpu->watchpoint_hit = NULL;
}

static bool result_approach(Error **errp)
{
    uint64_t icount = reverse.hit ? reverse.hit_icount : reverse.floor;

    reverse.is_scanning = false;
    if (!sbqemu_seek_approach(icount, errp)) {
        return false;
    }
    sbqemu_seek_run(icount, true, debugger_tell);
    return true;
}

static void scan_done(void);

static bool scan_start(uint64_t end, Error **errp)
{
    if (!sbqemu_seek_load(end - 1, errp)) {
        return false;
    }
    reverse.is_scanning = true;
    reverse.start = replay_get_current_icount();
    reverse.end = end;
    sbqemu_seek_run(end, false, scan_done);
    return true;
}

/* gdb is waiting for a stop, and can be told of no error. */
static void scan_done(void)
{
    bool goes_on = !reverse.hit && reverse.start > reverse.floor;
    Error *err = NULL;

    if (!(goes_on ? scan_start(reverse.start, &err) : result_approach(&err))) {
        error_reportf_err(err, "cannot go further back: ");
        vm_start();
        sbqemu_replay_stop_for_debugger("begin");
    }
}

static bool reverse_start(bool is_step, Error **errp)
{
    uint64_t now = replay_get_current_icount(), first, last;
    bool has_breaks = !QTAILQ_EMPTY(&first_cpu->watchpoints) ||
                      (!is_step && !QTAILQ_EMPTY(&first_cpu->breakpoints));

    if (!sbqemu_seek_prepare(&first, &last, errp)) {
        return false;
    }
    first = MIN(first, now);
    memset(&reverse, 0, sizeof(reverse));
    reverse.is_for_gdb = true;
    reverse.floor = is_step && now > first ? now - 1 : first;
    reverse.floor_bound = is_step && now > first ? NULL : "begin";
    if (now == first) {
        sbqemu_seek_run(now, false, debugger_tell);
        return true;
    }
    return has_breaks ? scan_start(now, errp) : result_approach(errp);
}

static bool reverse_try(bool is_step)
{
    Error *err = NULL;

    if (!reverse_start(is_step, &err)) {
        error_reportf_err(err, "cannot go back: ");
    }
    return !err;
}

bool sbqemu_reverse_step(void)
{
    return reverse_try(true);
}

bool sbqemu_reverse_continue(void)
{
    return reverse_try(false);
}

static void guest_pause(void)
{
    vm_stop(RUN_STATE_PAUSED);
}

void sbqemu_reverse_seek(int64_t icount, Error **errp)
{
    uint64_t first, last;

    if (!sbqemu_seek_prepare(&first, &last, errp)) {
        return;
    }
    if (icount < 0 || icount < first || icount > last) {
        error_setg(errp, "the replay goes from instruction %" PRIu64 " to "
                   "%" PRIu64, first, last);
        return;
    }
    memset(&reverse, 0, sizeof(reverse));
    if (sbqemu_seek_approach(icount, errp)) {
        sbqemu_seek_run(icount, true, guest_pause);
    }
}
