/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Knows the starts of a recording, and runs from one break to the next. */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "qemu/timer.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/debug/seek.h"
#include "sbckpt/replay/internal.h"
#include "system/runstate.h"

#define POLL_NS (100 * SCALE_US)

/* Each bookmark leaves this part of the way, until too little is left. */
#define MARK_DIVISOR 16
#define MARK_DISTANCE_MIN 2000
#define BOOKMARKS_MAX 12

typedef struct Checkpoint {
    uint64_t number, icount;
} Checkpoint;

static GArray *checkpoints;     /* before the replay's end, oldest first */
static GPtrArray *bookmarks;    /* of one interval, earliest first */

static struct {
    void (*arrived)(void);      /* NULL if no seek is running */
    uint64_t target;
} seek;

static const sbckpt_info *last_info(void)
{
    return sbckpt_snapshot_get_info(sbqemu_replay_last());
}

static int checkpoint_note(void *list, const sbckpt_info *info)
{
    Checkpoint found = { info->number, info->instructions };

    if (info->number >= last_info()->number) {
        return 1;
    }
    if (info->kind == SBCKPT_CHECKPOINT &&
        info->recording == last_info()->recording) {
        g_array_append_val((GArray *)list, found);
    }
    return 0;
}

bool sbqemu_seek_is_running(void)
{
    return seek.arrived;
}

static void seek_end(void)
{
    if (seek.arrived) {
        seek.arrived = NULL;
        replay_delete_break();
        sbqemu_replay_set_seeking(false);
        cpu_single_step(first_cpu, 0);
    }
}

static void run_state_changed(void *opaque, bool running, RunState state)
{
    if (!running) {
        seek_end();
    }
}

static bool checkpoints_list(Error **errp)
{
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(Checkpoint));
    sbckpt_error error;

    sbqemu_watchdog_kick(false);
    if (sbckpt_series_list(sbckpt_snapshot_get_store(sbqemu_replay_last()),
                           last_info()->series, 0, checkpoint_note, list,
                           &error) < 0) {
        sbqemu_error_give(&error, errp);
        return false;
    }
    if (list->len == 0) {
        error_setg(errp, "the recording's checkpoints have been removed");
        return false;
    }
    checkpoints = g_steal_pointer(&list);
    return true;
}

bool sbqemu_seek_prepare(uint64_t *first_icount, uint64_t *last_icount,
                         Error **errp)
{
    if (!sbqemu_replay_last() || sbqemu_rewind_is_under_way()) {
        error_setg(errp, "the replay is being loaded, or is over");
        return false;
    }
    if (!bookmarks) {
        bookmarks = g_ptr_array_new_with_free_func(sbqemu_bookmark_free);
        qemu_add_vm_change_state_handler(run_state_changed, NULL);
    }
    if (!checkpoints && !checkpoints_list(errp)) {
        return false;
    }
    *first_icount = g_array_index(checkpoints, Checkpoint, 0).icount;
    *last_icount = last_info()->instructions;
    return true;
}

static Checkpoint checkpoint_before(uint64_t icount)
{
    unsigned i = checkpoints->len - 1;

    while (i > 0 && g_array_index(checkpoints, Checkpoint, i).icount > icount) {
        i--;
    }
    return g_array_index(checkpoints, Checkpoint, i);
}

static SbckptBookmark *bookmark_latest(void)
{
    return bookmarks->len ? bookmarks->pdata[bookmarks->len - 1] : NULL;
}

/* Keeps the bookmarks on the way from @first to @last, and gives the latest. */
static SbckptBookmark *bookmarks_keep(uint64_t first, uint64_t last)
{
    for (unsigned i = bookmarks->len; i-- > 0;) {
        const SbckptBookmark *each = bookmarks->pdata[i];

        if (each->icount < first || each->icount > last) {
            g_ptr_array_remove_index(bookmarks, i);
        }
    }
    return bookmark_latest();
}

static void load_done(void *errp, const char *id, const sbckpt_error *failure)
{
    if (failure) {
        sbqemu_error_give(failure, errp);
    }
}

/* A checkpoint that cannot be loaded may have been removed since the list. */
bool sbqemu_seek_load(uint64_t icount, Error **errp)
{
    Checkpoint checkpoint = checkpoint_before(icount);
    g_autofree char *id = g_strdup_printf("%s@%" PRIu64, last_info()->series,
                                          checkpoint.number);
    Error *err = NULL;
    SbckptRewind request = {
        .id = id, .done = load_done, .opaque = &err,
        .bookmark = bookmarks_keep(checkpoint.icount, icount),
    };

    if (request.bookmark) {
        request.id = request.bookmark->id;
    }
    if (runstate_is_live(runstate_get())) {
        vm_stop(RUN_STATE_RESTORE_VM);
    }
    sbqemu_rewind_start(&request, NULL);
    sbqemu_rewind_await();
    if (err) {
        g_clear_pointer(&checkpoints, g_array_unref);
        g_ptr_array_set_size(bookmarks, 0);
    }
    error_propagate(errp, err);
    return !err;
}

bool sbqemu_seek_approach(uint64_t icount, Error **errp)
{
    uint64_t now = replay_get_current_icount();
    uint64_t start = checkpoint_before(icount).icount;
    const SbckptBookmark *bookmark = bookmarks_keep(start, icount);

    return (now <= icount && now >= (bookmark ? bookmark->icount : start)) ||
           sbqemu_seek_load(icount, errp);
}

static void break_reached(void *opaque);

static void break_set(uint64_t distance)
{
    replay_delete_break();
    replay_break(seek.target - (distance < MARK_DISTANCE_MIN ? 0 : distance),
                 break_reached, NULL);
    if (replay_break_icount == replay_get_current_icount()) {
        timer_mod(replay_break_timer, 0);
    }
}

static bool bookmark_add(void)
{
    SbckptBookmark *bookmark;

    sbqemu_watchdog_kick(false);
    bookmark = sbqemu_bookmark_take(bookmark_latest());
    if (bookmark && bookmarks->len == BOOKMARKS_MAX) {
        g_ptr_array_remove_index(bookmarks, 0);
    }
    if (bookmark) {
        g_ptr_array_add(bookmarks, bookmark);
    }
    return bookmark;
}

static void break_reached(void *opaque)
{
    uint64_t distance = seek.target - replay_get_current_icount();
    void (*arrived)(void) = seek.arrived;

    if (replay_state.data_kind != EVENT_INSTRUCTION &&
        !sbqemu_replay_is_at_end()) {
        timer_mod(replay_break_timer,
                  qemu_clock_get_ns(QEMU_CLOCK_REALTIME) + POLL_NS);
    } else if (distance > 0) {
        break_set(distance / (bookmark_add() ? MARK_DIVISOR : 2));
    } else {
        seek_end();
        arrived();
    }
}

void sbqemu_seek_run(uint64_t icount, bool marks, void (*arrived)(void))
{
    seek.target = icount;
    seek.arrived = arrived;
    sbqemu_replay_set_seeking(true);
    break_set(marks ? (icount - replay_get_current_icount()) / MARK_DIVISOR
                    : 0);
    vm_start();
}
