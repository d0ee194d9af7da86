/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The monitor's commands that save and load.  They run in the main thread with
 * the BQL held, and wait there without blocking it, since the pause itself
 * needs the main thread.
 */
#include "qemu/osdep.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-sbckpt.h"
#include "qemu/coroutine.h"
#include "qemu/main-loop.h"
#include "qemu/module.h"
#include "qobject/qdict.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/main-thread.h"
#include "system/runstate.h"

typedef struct Command {
    SbckptWorkFn *on_done;  /* takes the Command, in the main thread */
    void *waiter;
    bool prints_id;
    char *id;
    Error *err;
} Command;

static void command_end(void *opaque, const char *id,
                        const sbckpt_error *failure)
{
    Command *command = opaque;

    if (failure) {
        sbqemu_error_give(failure, &command->err);
    } else {
        command->id = g_strdup(id);
    }
    sbqemu_main_post(command->on_done, command);
}

static void save_start(Command *command, const char *tag)
{
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options,
                    .tag = tag, .on_captured = command_end, .opaque = command);

    command->prints_id = true;
    if (!sbqemu_producer_save(&options, &command->err)) {
        sbqemu_main_post(command->on_done, command);
    }
}

static void qmp_done(void *opaque)
{
    aio_co_schedule(qemu_get_aio_context(), ((Command *)opaque)->waiter);
}

static bool coroutine_fn qmp_await(Command *command, Error **errp)
{
    qemu_coroutine_yield();
    error_propagate(errp, command->err);
    return command->id;
}

SbckptSaved *coroutine_fn qmp_sbckpt_save(const char *tag, Error **errp)
{
    Command command = { qmp_done, qemu_coroutine_self() };

    save_start(&command, tag);
    if (!qmp_await(&command, errp)) {
        return NULL;
    }
    return g_memdup2(&(SbckptSaved) { command.id }, sizeof(SbckptSaved));
}

SbckptLoaded *coroutine_fn qmp_sbckpt_load(const char *id, bool has_keep,
                                           bool keep, bool has_files,
                                           bool files_are_loaded,
                                           const char *x_dump, Error **errp)
{
    Command command = { qmp_done, qemu_coroutine_self() };
    sbckpt_rewind_result result;
    SbckptRewind rewind = { id, ON_OFF_AUTO_AUTO, &result, command_end,
                            &command, .files_are_loaded = files_are_loaded,
                            .dump_dir = x_dump };
    SbckptLoaded *loaded;

    if (files_are_loaded && !runstate_check(RUN_STATE_PRELAUNCH)) {
        error_setg(errp, "files-are-loaded is for a guest that has not run");
        return NULL;
    }
    if (has_keep) {
        rewind.keep_vmgenid = keep ? ON_OFF_AUTO_ON : ON_OFF_AUTO_OFF;
    }
    sbqemu_rewind_start(&rewind, sbqemu_producer_current());
    if (!qmp_await(&command, errp)) {
        return NULL;
    }
    loaded = g_new(SbckptLoaded, 1);
    *loaded = (SbckptLoaded) {
        .id = command.id,
        .pause_ns = result.pause_ns,
        .copied_pages = result.copied_pages,
        .dropped_pages = result.dropped_pages,
    };
    return loaded;
}

static void hmp_print(Monitor *mon, Command *command)
{
    if (command->err) {
        monitor_printf(mon, "Error: %s\n", error_get_pretty(command->err));
    } else if (command->prints_id) {
        monitor_printf(mon, "%s\n", command->id);
    }
    error_free(command->err);
    g_free(command->id);
    g_free(command);
}

static void hmp_resume(void *opaque)
{
    Monitor *mon = ((Command *)opaque)->waiter;

    hmp_print(mon, opaque);
    monitor_resume(mon);
}

static void hmp_wake(void *opaque)
{
    sbqemu_set_flag(((Command *)opaque)->waiter);
}

/* The monitor of a human-monitor-command cannot be suspended, so that waits. */
static void hmp_run(Monitor *mon, void (*start)(Command *, const char *),
                    const char *argument)
{
    Command *command = g_new0(Command, 1);
    bool is_suspended = monitor_suspend(mon) == 0;
    bool is_done = false;

    command->on_done = is_suspended ? hmp_resume : hmp_wake;
    command->waiter = is_suspended ? (void *)mon : &is_done;
    start(command, argument);
    if (!is_suspended) {
        sbqemu_main_wait(&is_done);
        hmp_print(mon, command);
    }
}

static void load_start(Command *command, const char *id)
{
    SbckptRewind rewind = { id, .done = command_end, .opaque = command };

    sbqemu_rewind_start(&rewind, sbqemu_producer_current());
}

static void hmp_sbckpt_save(Monitor *mon, const QDict *qdict)
{
    hmp_run(mon, save_start, qdict_get_try_str(qdict, "tag"));
}

static void hmp_sbckpt_load(Monitor *mon, const QDict *qdict)
{
    hmp_run(mon, load_start, qdict_get_str(qdict, "id"));
}

static bool hmp_take(Monitor *mon, void (*start)(Command *, const char *),
                     const char *argument)
{
    if (!sbqemu_producer_current()) {
        return false;
    }
    /* It would note a snapshot that none of its disks has. */
    if (sbqemu_externals_are_libvirts()) {
        monitor_printf(mon, "Error: libvirt's internal snapshots do not go "
                       "with a producer; use \"cpstore commit\"\n");
        return true;
    }
    hmp_run(mon, start, argument);
    return true;
}

bool sbqemu_takes_savevm(Monitor *mon, const char *tag)
{
    return hmp_take(mon, save_start, tag);
}

bool sbqemu_takes_loadvm(Monitor *mon, const char *tag)
{
    return hmp_take(mon, load_start, tag);
}

static void commands_register(void)
{
    monitor_register_hmp("sbckpt_save", false, hmp_sbckpt_save);
    monitor_register_hmp("sbckpt_load", false, hmp_sbckpt_load);
}

type_init(commands_register);
