/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * These are the callbacks by which libsbckpt's rewinder drives QEMU, in the
 * order that it calls them.  Those from host_pause() to host_resume() run
 * together in the main thread, with the BQL held.  The others run on the
 * rewind's thread, and hand the main thread whatever needs it.
 */
#include "qemu/osdep.h"
#include "block/blockjob.h"
#include "block/dirty-bitmap.h"
#include "exec/ram_addr.h"
#include "migration/misc.h"
#include "qapi/error.h"
#include "qemu/timer.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/capture/state.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/net-hold.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/machine/user-files.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/replay.h"
#include "system/replay.h"
#include "system/runstate.h"

/* What a load gives the machine besides RAM and disks. */
typedef struct Devices {
    GBytes *state;
    int64_t guest_time_ns;
    uint64_t *block_sizes;
} Devices;

/* From host_begin() to host_end(). */
static struct {
    sbckpt_snapshot *target;
    GBytes *description;
    GPtrArray *blocks;
    Devices theirs, ours;
    SbckptGeneration generation;
    sbckpt_frames *frames;
    SbckptReplayPlace *place;   /* if this is a replay */
    bool is_loading;
    const char *loading_id;
} job;

/* The last target that was found to be of this machine, as it was then. */
static struct {
    GBytes *description;
    char *id;
    int64_t time_ns;
} checked;

bool sbqemu_is_rewinding(void)
{
    return job.is_loading;
}

const char *sbqemu_rewind_target(void)
{
    return job.loading_id;
}

static const char *drives_refusal(void)
{
    WITH_JOB_LOCK_GUARD() {
        if (block_job_next_locked(NULL)) {
            return "a block job would not see the disks change";
        }
    }
    SBCKPT_FOR_EACH_NODE(bs) {
        if (bdrv_has_named_bitmaps(bs)) {
            return "a drive's dirty bitmap would not see its disk change";
        }
    }
    return NULL;
}

static const char *refusal(const SbckptRewindSetting *setting)
{
    if (setting->is_cancelled) {
        return "QEMU is exiting";
    }
    if (replay_mode != REPLAY_MODE_NONE && !sbqemu_replay_is_on()) {
        return "the guest is being recorded, or replayed from a file";
    }
    if (runstate_check(RUN_STATE_INMIGRATE) || migration_is_running() ||
        migration_in_incoming_postcopy()) {
        return "a migration is in progress";
    }
    if (sbqemu_pause_is_held() || runstate_check(RUN_STATE_POSTMIGRATE)) {
        return "the guest has been swapped out, or has migrated away";
    }
    if (global_dirty_tracking & GLOBAL_DIRTY_DIRTY_RATE) {
        return "the dirty rate is being measured";
    }
    if (sbqemu_ram_is_used_by_kernel() != setting->kernel_uses_ram) {
        return "a dump or vhost has been started meanwhile";
    }
    if (sbqemu_net_is_held()) {
        return "the guest's group is being checkpointed";
    }
    return drives_refusal();
}

static bool rewind_is_possible(const SbckptRewindSetting *setting, Error **errp)
{
    const char *cause = refusal(setting);

    if (cause) {
        error_setg(errp, "%s", cause);
        return false;
    }
    return sbqemu_capture_check(setting->store, errp) &&
           sbqemu_user_files_allow_rewind(errp);
}

static bool machine_check(Error **errp)
{
    const sbckpt_info *info = sbckpt_snapshot_get_info(job.target);
    g_autoptr(GBytes) description = sbqemu_machine_describe();

    if (description == checked.description &&
        !g_strcmp0(info->id, checked.id) && info->time_ns == checked.time_ns) {
        return true;
    }
    g_clear_pointer(&checked.id, g_free);
    if (!sbqemu_machine_check(job.target, errp)) {
        return false;
    }
    g_bytes_unref(checked.description);
    /* The check may have added the digests of media to it. */
    checked.description = sbqemu_machine_describe();
    checked.id = g_strdup(info->id);
    checked.time_ns = info->time_ns;
    return true;
}

static void blocks_list(sbckpt_parts *parts)
{
    job.blocks = sbqemu_ram_blocks_hold();
    job.theirs.block_sizes = g_new(uint64_t, job.blocks->len);
    for (unsigned i = 0; i < job.blocks->len; i++) {
        sbckpt_ram_block block = sbqemu_ram_describe(job.blocks->pdata[i]);

        block.size_bytes = sbqemu_ram_size_in(job.blocks->pdata[i], job.target);
        job.theirs.block_sizes[i] = block.size_bytes;
        sbckpt_parts_add_ram(parts, &block);
    }
}

typedef struct BeginArgs {
    SbckptRewindSetting *setting;
    sbckpt_parts *parts;
    Error *err;
} BeginArgs;

static void begin_in_main(void *opaque)
{
    BeginArgs *args = opaque;

    if (rewind_is_possible(args->setting, &args->err) &&
        machine_check(&args->err) &&
        (args->setting->files_are_loaded ||
         sbqemu_externals_allow_rewind(job.target, &args->err)) &&
        (job.place || sbqemu_log_start(&args->err))) {
        job.description = sbqemu_machine_describe();
        blocks_list(args->parts);
        sbqemu_drives_add(args->parts);
    }
}

static void devices_clear(Devices *devices)
{
    g_bytes_unref(devices->state);
    g_free(devices->block_sizes);
}

static void end_in_main(void *unused)
{
    if (job.blocks) {
        g_ptr_array_unref(job.blocks);
        sbqemu_disks_release();
    }
    g_bytes_unref(job.description);
    devices_clear(&job.theirs);
    devices_clear(&job.ours);
    sbckpt_frames_free(job.frames);
    memset(&job, 0, sizeof(job));
}

static void host_end(void *opaque)
{
    sbqemu_replay_place_close(job.place);
    sbqemu_main_post(end_in_main, NULL);
}

/* The main thread then finds the description in a cache. */
static int target_read(sbckpt_error *error)
{
    sbckpt_machine *machine = NULL;
    int ret = sbckpt_machine_load(job.target, "QEMU", &machine, error);

    sbckpt_machine_free(machine);
    if (ret < 0 && ret != -EPROTO) {
        return ret;
    }
    if (sbqemu_replay_is_on()) {
        job.place = sbqemu_replay_place_open(job.target, error);
        if (!job.place) {
            return error->code;
        }
    }
    job.theirs.guest_time_ns =
        sbckpt_snapshot_get_info(job.target)->guest_time_ns;
    job.theirs.state = sbqemu_state_read(job.target, error);
    return job.theirs.state ? sbqemu_net_read(job.target, &job.frames, error)
                            : error->code;
}

static int host_begin(void *opaque, sbckpt_snapshot *target,
                      sbckpt_parts *parts, sbckpt_error *error)
{
    BeginArgs args = { opaque, parts };
    int ret;

    job.target = target;
    ret = target_read(error);
    if (ret == 0) {
        sbqemu_main_call(begin_in_main, &args);
        ret = args.err ? sbqemu_error_take(error, -ENOEXEC, args.err) :
              sbqemu_generation_choose(target,
                                       args.setting->keeps_vmgenid || job.place,
                                       &job.generation, error);
    }
    if (ret < 0) {
        host_end(opaque);
    }
    return ret;
}

static void host_log_sync(void *opaque, bool paused)
{
    sbqemu_log_sync(paused);
}

static void host_log_read(void *opaque, size_t block, uint64_t first_page,
                          uint64_t count, uint64_t *bits, bool paused)
{
    sbqemu_log_read(job.blocks->pdata[block], first_page, count, bits, paused);
}

static void host_log_done(void *opaque, bool paused)
{
    sbqemu_log_done(paused);
}

static void host_run_pause(void *opaque, void (*run)(void *), void *context)
{
    sbqemu_main_call(run, context);
}

static int host_pause(void *opaque, sbckpt_error *error)
{
    g_autoptr(GBytes) description = sbqemu_machine_describe();
    const char *cause = description == job.description ? refusal(opaque) :
                        "the machine has changed meanwhile";

    if (cause) {
        return sbqemu_error_setf(error, -ENOEXEC, "%s", cause);
    }
    if (job.place) {
        sbqemu_replay_leave();
    }
    return sbqemu_pause_begin(false, false) ? 0 :
           sbqemu_error_setf(error, -EAGAIN, "the guest cannot pause now");
}

static int host_save(void *opaque, sbckpt_error *error)
{
    job.ours.block_sizes = g_new(uint64_t, job.blocks->len);
    for (unsigned i = 0; i < job.blocks->len; i++) {
        job.ours.block_sizes[i] =
            qemu_ram_get_used_length(job.blocks->pdata[i]);
    }
    job.ours.guest_time_ns = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
    job.ours.state = sbqemu_state_take(error);
    return job.ours.state ? 0 : error->code;
}

static void host_reset(void *opaque, bool undoes)
{
    const uint64_t *sizes = (undoes ? job.ours : job.theirs).block_sizes;

    job.is_loading = true;
    qemu_system_reset(SHUTDOWN_CAUSE_SNAPSHOT_LOAD);
    if (job.place) {
        sbqemu_replay_leave();
    }
    for (unsigned i = 0; i < job.blocks->len; i++) {
        if (sizes[i] != qemu_ram_get_used_length(job.blocks->pdata[i])) {
            qemu_ram_resize(job.blocks->pdata[i], sizes[i], &error_abort);
        }
    }
}

static void host_changed(void *opaque, size_t block, uint64_t first_page,
                         uint64_t count)
{
    sbqemu_ram_invalidate(job.blocks->pdata[block],
                          first_page * SBCKPT_PAGE_BYTES,
                          count * SBCKPT_PAGE_BYTES);
}

static int host_load(void *opaque, bool undoes, sbckpt_error *error)
{
    const SbckptBookmark *bookmark = ((SbckptRewindSetting *)opaque)->bookmark;
    Devices devices = undoes ? job.ours : job.theirs;
    bool loaded;

    if (bookmark && !undoes) {
        sbqemu_bookmark_lay_ram(bookmark);
        devices.state = bookmark->state;
        devices.guest_time_ns = bookmark->guest_time_ns;
    }
    job.loading_id = undoes ? NULL : sbckpt_snapshot_get_info(job.target)->id;
    loaded = sbqemu_state_load(devices.state, devices.guest_time_ns);
    job.loading_id = NULL;
    return loaded ? 0 : sbqemu_error_setf(error, -ENOEXEC, "this machine's "
                                          "devices cannot load its state");
}

static void host_resume(void *opaque, sbckpt_rewound outcome)
{
    const SbckptRewindSetting *setting = opaque;
    Error *err = NULL;

    job.is_loading = false;
    if (outcome == SBCKPT_REWOUND_NOT) {
        sbqemu_pause_end(false);
        return;
    }
    if (outcome != SBCKPT_REWOUND_UNDONE) {
        if (!setting->files_are_loaded) {
            sbqemu_user_files_detach_flash();
        }
        sbqemu_note_load(outcome == SBCKPT_REWOUND_WHOLE);
    }
    if (outcome == SBCKPT_REWOUND_WHOLE) {
        qemu_system_drop_guest_requests();
        sbqemu_drives_refresh_sizes();
        sbqemu_net_load(g_steal_pointer(&job.frames));
        sbqemu_generation_load(&job.generation);
        sbqemu_unsaved_note_rewind();
        if (job.place) {
            sbqemu_replay_take_up(job.place);
        }
        if (setting->bookmark) {
            sbqemu_bookmark_lay_rest(setting->bookmark);
        }
    }
    if (setting->dump_dir && !sbqemu_dump(setting->dump_dir, &err)) {
        error_report_err(err);
    }
    sbqemu_pause_end_loaded(outcome != SBCKPT_REWOUND_PARTLY,
                            outcome == SBCKPT_REWOUND_UNDONE);
}

const sbckpt_rewind_host sbqemu_rewind_host = {
    .size = sizeof(sbckpt_rewind_host),
    .begin = host_begin,
    .end = host_end,
    .log_sync = host_log_sync,
    .log_read = host_log_read,
    .log_done = host_log_done,
    .run_pause = host_run_pause,
    .pause = host_pause,
    .save = host_save,
    .reset = host_reset,
    .changed = host_changed,
    .load = host_load,
    .resume = host_resume,
};
