/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Remembers the guest's time, its count of writes and its description as of the
 * last snapshot, to compare them at exit.  After a failure, nothing counts as
 * saved until the next capture.  That flag is atomic, and the rest is under the
 * BQL.
 */
#include "qemu/osdep.h"
#include "chardev/char.h"
#include "qemu/timer.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/watched.h"
#include "sbckpt/capture/unsaved.h"
#include "sbckpt/machine/machine.h"
#include "system/runstate.h"

/* All zeros is a machine that has never run. */
static struct {
    int64_t guest_time_ns;
    uint64_t writes;
    bool is_past_reset;     /* a stopped guest that is reset is "prelaunch" */
    GBytes *description;    /* or NULL */
} checkpoint;

static uint64_t snapshot_writes;    /* in the newest of either kind */
static uint64_t rewinds;            /* each counts as a write */
static bool has_failed;

static uint64_t writes_count(void)
{
    uint64_t writes = rewinds + sbqemu_watches_count_changes();

    SBCKPT_FOR_EACH_NODE(bs) {
        if (sbqemu_node_state(bs)) {
            writes += qatomic_read(&bs->write_gen);
        }
    }
    return writes;
}

void sbqemu_unsaved_note_restore(void)
{
    checkpoint.guest_time_ns = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
    checkpoint.writes = snapshot_writes = writes_count();
    checkpoint.is_past_reset = !runstate_check(RUN_STATE_PRELAUNCH);
}

void sbqemu_unsaved_note_rewind(void)
{
    rewinds++;
}

void sbqemu_unsaved_note_capture(GBytes *description)
{
    qatomic_set(&has_failed, false);
    if (!description) {
        snapshot_writes = writes_count();
        return;
    }
    sbqemu_unsaved_note_restore();
    g_bytes_unref(checkpoint.description);
    checkpoint.description = description;
}

void sbqemu_unsaved_note_failure(void)
{
    qatomic_set(&has_failed, true);
}

bool sbqemu_disks_are_unsaved(void)
{
    return writes_count() != (qatomic_read(&has_failed) ? 0 : snapshot_writes);
}

/* What can be done to a guest that stands still, besides writing its disks. */
static bool machine_was_altered(void)
{
    g_autoptr(GBytes) description =
        checkpoint.description ? sbqemu_machine_describe() : NULL;

    return description != checkpoint.description || qemu_chr_find("gdb") ||
           (checkpoint.is_past_reset && runstate_check(RUN_STATE_PRELAUNCH));
}

bool sbqemu_machine_is_unsaved(void)
{
    return runstate_is_running() || qatomic_read(&has_failed) ||
           qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) != checkpoint.guest_time_ns ||
           writes_count() != checkpoint.writes || machine_was_altered();
}
