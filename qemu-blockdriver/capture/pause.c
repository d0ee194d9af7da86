/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stops and resumes the guest around a capture.  Every STOP event that is sent
 * here is followed by a RESUME, unless the guest is to stay stopped.  Every
 * wait has a deadline, at which the guest is resumed.  The main thread holds
 * the BQL throughout, except to let the vCPUs halt.
 */
#include "qemu/osdep.h"
#include "block/block.h"
#include "hw/core/cpu.h"
#include "qapi/qapi-events-run-state.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/block/watched.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/guest-clocks.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/replay.h"
#include "system/cpus.h"
#include "system/replay.h"
#include "system/runstate.h"

#define POLL_US 20

/* How long a halted guest waits for a fault or request that slipped in. */
#define GRACE_NS (1 * SCALE_MS)

/*
 * A guest that always has a request with the store would never be paused.  So
 * when the pause has been put off for a while, the vCPUs are halted anyway, to
 * let the requests run out.  A store that stays away is tried ever more rarely.
 */
#define FORCE_AFTER_NS (100 * SCALE_MS)
#define FORCE_GRACE_NS (20 * SCALE_MS)

/*
 * A drive of another driver may always take longer than that to finish what is
 * queued.  It gets this share of the time for which the pause has been put off.
 */
#define SLOW_DRIVE_SHARE 8
#define SLOW_DRIVE_GRACE_NS (1000 * SCALE_MS)

static struct {
    RunState before;
    int64_t began_ns;
    int64_t deferred_ns;    /* since when; 0 if it is not */
    int64_t force_ns;       /* when next to force it */
    bool is_lock_only;      /* only the replay mutex stops the guest */
    bool is_quiet;          /* it sends no events */
    bool is_held;           /* left stopped, and not yet released */
    bool never_resumes;     /* a guest that is held is not let go again */
    bool is_releasing;      /* the devices are being told that it is over */
} state;

static void yield_bql(void)
{
    bql_unlock();
    g_usleep(POLL_US);
    bql_lock();
}

static bool vcpus_are_stopped(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        if (!cpu->stopped) {
            return false;
        }
    }
    return true;
}

/* pause_all_vcpus() would wait without end for a vCPU that is in a fault. */
static bool vcpus_halt(int64_t deadline_ns)
{
    CPUState *cpu;

    if (sbqemu_ram_is_partial() && replay_mode == REPLAY_MODE_NONE) {
        CPU_FOREACH(cpu) {
            cpu_pause(cpu);
        }
        while (!vcpus_are_stopped()) {
            if (get_clock() > deadline_ns &&
                sbckpt_pager_is_waiting(sbqemu_ram_pager_peek())) {
                return false;
            }
            yield_bql();
            CPU_FOREACH(cpu) {
                qemu_cpu_kick(cpu);
            }
        }
    }
    pause_all_vcpus();
    return true;
}

static bool store_is_awaited(void)
{
    return sbqemu_drives_are_waiting() || sbqemu_watches_have_requests() ||
           sbckpt_pager_is_waiting(sbqemu_ram_pager_peek());
}

/*
 * Devices drain their drives as they stop, and first submit what the guest has
 * queued.  Have that submitted now, while it is not too late to go back.
 */
static bool requests_drain(int64_t deadline_ns)
{
    aio_poll(qemu_get_aio_context(), false);
    while (store_is_awaited()) {
        if (get_clock() > deadline_ns) {
            return false;
        }
        g_usleep(POLL_US);
        aio_poll(qemu_get_aio_context(), false);
    }
    return true;
}

/*
 * A reset, sleep or power-off that the main loop has yet to carry out is in no
 * device's state.  A main loop that waits for this pause never would, though.
 */
static bool state_change_is_pending(void)
{
    return !sbqemu_main_is_waiting() &&
           (qemu_reset_requested_get() || qemu_suspend_requested_get() ||
            shutdown_caused_by_guest(qemu_shutdown_requested_get()));
}

bool sbqemu_clocks_ran_on(void)
{
    return state.is_releasing;
}

static void guest_resume(bool devices_stopped)
{
    sbqemu_clocks_thaw();
    if (state.is_lock_only) {
        return;
    }
    runstate_set(state.before);
    if (devices_stopped) {
        state.is_releasing = true;
        vm_state_notify(true, state.before);
        state.is_releasing = false;
    }
    vm_set_suspended(false);
    resume_all_vcpus();
}

/* Returns false if the guest cannot be brought to rest by the deadline. */
static bool guest_quiesce(RunState halted, int64_t deadline_ns)
{
    /*
     * The replay mutex keeps a recorded vCPU out already.  Stopping it as well
     * would tell the devices, and what they did then would be in no replay.
     */
    if (state.is_lock_only) {
        sbqemu_clocks_freeze();
        return sbqemu_record_settle(deadline_ns) &&
               !state_change_is_pending();
    }
    sbqemu_replay_will_stop();
    vm_set_suspended(state.before == RUN_STATE_SUSPENDED);
    runstate_set(halted);
    sbqemu_clocks_freeze();
    if ((state.before == RUN_STATE_RUNNING && !vcpus_halt(deadline_ns)) ||
        !requests_drain(deadline_ns) || state_change_is_pending() ||
        !sbqemu_record_settle(deadline_ns)) {
        return false;
    }
    vm_state_notify(false, halted);
    return true;
}

static void event_send(void (*send)(void))
{
    if (!state.is_quiet) {
        send();
    }
}

static bool guest_stop(RunState halted, int64_t deadline_ns)
{
    event_send(qapi_event_send_stop);
    if (guest_quiesce(halted, deadline_ns)) {
        return true;
    }
    guest_resume(false);
    event_send(qapi_event_send_resume);
    return false;
}

static bool should_force(int64_t now_ns)
{
    if (!state.deferred_ns) {
        state.deferred_ns = now_ns;
        state.force_ns = now_ns + FORCE_AFTER_NS;
    }
    if (now_ns < state.force_ns) {
        return false;
    }
    state.force_ns = now_ns + (now_ns - state.deferred_ns);
    return true;
}

static int64_t forced_grace_ns(int64_t now_ns)
{
    int64_t share_ns = (now_ns - state.deferred_ns) / SLOW_DRIVE_SHARE;

    return sbqemu_watches_have_requests() ?
           MIN(FORCE_GRACE_NS + share_ns, SLOW_DRIVE_GRACE_NS) : FORCE_GRACE_NS;
}

bool sbqemu_pause_begin(bool may_stay, bool is_quiet)
{
    RunState before = runstate_get();
    bool is_live = runstate_is_live(before);
    int64_t now_ns = get_clock();
    bool is_forced = should_force(now_ns) && is_live;
    int64_t grace_ns = is_forced ? forced_grace_ns(now_ns) : GRACE_NS;

    if ((store_is_awaited() && !is_forced) || state_change_is_pending() ||
        (!is_live && !sbqemu_record_settle(now_ns + grace_ns))) {
        return false;
    }

    state.before = before;
    state.began_ns = now_ns;
    state.is_quiet = is_quiet && !may_stay;
    state.is_lock_only = replay_mode == REPLAY_MODE_RECORD && !may_stay;
    if (is_live &&
        !guest_stop(may_stay ? RUN_STATE_FINISH_MIGRATE : RUN_STATE_SAVE_VM,
                    now_ns + grace_ns)) {
        return false;
    }
    state.deferred_ns = 0;

    /* Requests that a drained section holds back would be in no checkpoint. */
    bdrv_drain_all();
    bdrv_drain_all_begin();
    return true;
}

uint64_t sbqemu_pause_end(bool stay_stopped)
{
    bool releases = runstate_is_live(state.before) && !stay_stopped;
    uint64_t pause_ns;

    bdrv_drain_all_end();
    if (stay_stopped) {
        runstate_set(RUN_STATE_FINISH_MIGRATE);
        state.is_held = true;
    }
    if (releases) {
        guest_resume(true);
    }
    pause_ns = get_clock() - state.began_ns;
    if (releases) {
        event_send(qapi_event_send_resume);
    }
    return pause_ns;
}

/* QEMU has no direct way to "paused" from most run states. */
void sbqemu_pause_end_loaded(bool may_run, bool still_holds)
{
    bdrv_drain_all_end();
    if (runstate_is_live(state.before) && may_run) {
        vm_start();
    } else if (runstate_is_live(state.before)) {
        runstate_set(RUN_STATE_RUNNING);
        runstate_set(RUN_STATE_PAUSED);
    } else if (!still_holds && state.before != RUN_STATE_DEBUG) {
        runstate_set(RUN_STATE_PRELAUNCH);
        runstate_set(RUN_STATE_FINISH_MIGRATE);
        runstate_set(RUN_STATE_PAUSED);
    }
}

bool sbqemu_pause_is_held(void)
{
    return state.is_held;
}

void sbqemu_pause_forbid_resume(void)
{
    state.never_resumes = true;
}

void sbqemu_pause_release(bool moved)
{
    bool was_held = state.is_held;

    state.is_held = false;
    if (!was_held || !runstate_check(RUN_STATE_FINISH_MIGRATE)) {
        return;
    }
    if (moved || state.never_resumes) {
        runstate_set(RUN_STATE_POSTMIGRATE);
    } else {
        vm_resume(state.before == RUN_STATE_DEBUG ? RUN_STATE_PAUSED
                                                  : state.before);
    }
}

void sbqemu_pause_start_guest(void)
{
    if (state.is_held && state.before == RUN_STATE_PAUSED) {
        state.before = RUN_STATE_RUNNING;
    } else if (runstate_check(RUN_STATE_PAUSED)) {
        vm_start();
    }
}
